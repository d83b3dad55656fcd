"""File content, stored once under its git blob id for as long as some change set uses it.

Large content is stored in blocks, which its versions share. When a large file only grows, the blocks that stay in it
are not copied: they are read from the file, until a later change set replaces that and so keeps them.
"""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from enum import IntEnum
from os import fsdecode, fsencode
from pathlib import Path

from rig.core.basics.changes import Entry
from rig.core.basics.files import Files, blob_id, blob_id_of_start
from rig.core.store.database import Database

BLOCK, _BATCH_BYTES = 512 << 10, 8 << 20


class Rank(IntEnum):
    """Why content is kept. When room is short it goes in this order, and what is needed goes only with a yes."""

    # It alone passes the limit, and a person has agreed that it need not be kept.
    GIVEN_UP = -1
    SHOWN = 0
    REBUILDABLE = 1
    # One foreground call wrote it, and a later one overwrote it.
    SUPERSEDED = 2
    NEEDED = 3


class Blobs:
    def __init__(self, database: Database, top: Path) -> None:
        self._database, self._top = database, top

    def present(self, ids: Iterable[str]) -> set[str]:
        return {found for (found,) in self._database.look_up("SELECT id FROM blobs WHERE id IN", ids)}

    def keep(
        self, change_set: str, files: Files, entries: Mapping[str, Entry], rank: Rank, staying: Mapping[str, int] = {}
    ) -> list[str]:
        """Copy these files, in a transaction. Returns the paths that are no longer as they were described.

        `staying` has, for a real file, how many bytes at its start will stay as they are.
        """
        kept = self.present({entry.content for entry in entries.values() if entry.size <= BLOCK})
        changed, rows, size = [], [], 0
        for path, entry in entries.items():
            if entry.content in kept:
                continue
            try:
                if entry.size > BLOCK:
                    is_intact = self._keep_blocks(files, path, entry, staying.get(path, 0))
                else:
                    known = files.contents.get(entry.content)
                    content = files.read_small(path, entry.size) if known is None else known
                    if is_intact := known is not None or blob_id(content) == entry.content:
                        rows.append((entry.content, entry.size, content))
                        size += entry.size
            except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
                is_intact = False
            if is_intact:
                kept.add(entry.content)
            else:
                changed.append(path)
            if size > _BATCH_BYTES:
                self._database.run_for_each("INSERT INTO blobs VALUES (?, ?, ?, NULL)", rows)
                rows, size = [], 0
        self._database.run_for_each("INSERT INTO blobs VALUES (?, ?, ?, NULL)", rows)
        self._use(change_set, kept, rank)
        return changed

    def _keep_blocks(self, files: Files, path: str, entry: Entry, staying: int) -> bool:
        digest, parts = hashlib.sha1(b"blob %d\0" % entry.size), list[tuple[str, int, bytes]]()
        if self._rest_is_in(entry) not in (None, fsencode(path)):  # It can depend on one file only.
            staying = 0
        for number, (name, block) in enumerate(_blocks_of(files, path)):
            digest.update(block)
            parts.append((entry.content, number, name))
            if (number + 1) * BLOCK > staying and not self._has_block(name):
                self._database.run("INSERT INTO blocks VALUES (?, ?)", name, block)
        if digest.hexdigest() != entry.content:
            return False
        self._database.run("INSERT OR IGNORE INTO blobs VALUES (?, ?, NULL, NULL)", entry.content, entry.size)
        self._database.run_for_each("INSERT OR IGNORE INTO parts VALUES (?, ?, ?)", parts)
        if staying:
            self._database.run("UPDATE blobs SET rest_is_in = ? WHERE id = ?", fsencode(path), entry.content)
        return True

    def _rest_is_in(self, entry: Entry) -> bytes | None:
        return self._database.value("SELECT rest_is_in FROM blobs WHERE id = ?", entry.content) or None

    def _has_block(self, name: bytes) -> bool:
        return bool(self._database.run("SELECT 1 FROM blocks WHERE id = ?", name))

    def cost(self, files: Files, entries: Mapping[str, Entry], staying: Mapping[str, int]) -> int:
        """How many bytes it would add to keep these."""
        small = {entry.content: entry.size for entry in entries.values() if entry.size <= BLOCK}
        large = (path for path, entry in entries.items() if entry.size > BLOCK)
        blocks = {
            name: len(block)
            for path in large
            for number, (name, block) in enumerate(_blocks_of(files, path))
            if (number + 1) * BLOCK > staying.get(path, 0) and not self._has_block(name)
        }
        return sum(small[blob] for blob in small.keys() - self.present(small)) + sum(blocks.values())

    def keep_file(self, change_set: str, file: Path) -> str:
        """For one of rig's own files, which is needed. Returns its blob id."""
        with Files(Path("/", file.parent.name), file.parent.parent) as files:
            entry = files.describe(file.name)
            if not entry or self.keep(change_set, files, {file.name: entry}, Rank.NEEDED):
                raise FileNotFoundError(file)
        return entry.content

    def _use(self, change_set: str, ids: Iterable[str], rank: Rank) -> None:
        statement = "INSERT INTO uses VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET rank = max(rank, excluded.rank)"
        self._database.run_for_each(statement, [(change_set, blob, int(rank)) for blob in sorted(ids)])

    def need(self, change_set: str, ids: Iterable[str]) -> None:
        """Of these, keep those that are there for as long as this change set lasts."""
        self._use(change_set, self.present(ids), Rank.NEEDED)

    def lower(self, change_set: str, ids: Iterable[str], rank: Rank) -> None:
        statement = "UPDATE uses SET rank = ? WHERE change_set = ? AND blob = ?"
        self._database.run_for_each(statement, [(int(rank), change_set, blob) for blob in ids])

    def needed_by(self, change_set: str) -> set[str]:
        return set(self._database.column("SELECT blob FROM uses WHERE change_set = ? AND rank = 3", change_set))

    def release(self, change_set: str, rank: Rank | None = None) -> bool:
        """End a change set's uses of one rank, or of all. Unused content goes. Returns whether it had any."""
        where, run = "FROM uses WHERE change_set = ? AND rank = ifnull(?, rank)", self._database.run_for_each
        ids = self._database.run(f"SELECT blob {where}", change_set, rank)
        self._database.run(f"DELETE {where}", change_set, rank)
        run("DELETE FROM blobs WHERE id = ? AND NOT EXISTS (SELECT 1 FROM uses WHERE blob = blobs.id)", ids)
        return bool(ids)

    def blocks(self, blob: str) -> Iterator[bytes]:
        """The content, a piece at a time. It ends early if it is not all kept."""
        for content, rest_is_in in self._database.run("SELECT content, rest_is_in FROM blobs WHERE id = ?", blob):
            if content is not None:
                yield content
                return
            for number, name in self._database.run("SELECT number, block FROM parts WHERE blob = ? ORDER BY 1", blob):
                block = self._database.value("SELECT content FROM blocks WHERE id = ?", name)
                if not (block := block or self._from_file(rest_is_in, number, name)):
                    return
                yield block

    def _from_file(self, path: bytes | None, number: int, name: bytes) -> bytes:
        with Files(self._top) as real:
            if not path or not real.is_file(fsdecode(path)):
                return b""
            with real.open(fsdecode(path)) as file:
                file.seek(number * BLOCK)
                block = file.read(BLOCK)
        return block if hashlib.sha1(block).digest() == name else b""

    def read(self, blob: str, limit: int) -> bytes | None:
        """None if it is not kept, or is larger than `limit`."""
        size = self._database.value("SELECT size FROM blobs WHERE id = ?", blob)
        content = b"".join(self.blocks(blob)) if size is not None and size <= limit else None
        return content if content is not None and len(content) == size else None

    def is_intact(self, entry: Entry) -> bool:
        return blob_id_of_start(self.blocks(entry.content), entry.size) == entry.content

    def lacking(self, entries: Mapping[str, Entry]) -> Collection[str]:
        """The paths whose content has been dropped, or lay partly in a file that has changed."""
        present = self.present({entry.content for entry in entries.values()})
        in_files = (entry for entry in entries.values() if entry.size > BLOCK and self._rest_is_in(entry))
        present -= {entry.content for entry in in_files if not self.is_intact(entry)}
        return {path for path, entry in entries.items() if entry.content not in present}


def _blocks_of(files: Files, path: str) -> Iterator[tuple[bytes, bytes]]:
    with files.open(path) as file:
        while block := file.read(BLOCK):
            yield hashlib.sha1(block).digest(), block
