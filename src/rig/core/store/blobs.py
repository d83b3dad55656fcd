"""File content, stored once under its git blob id for as long as some change set uses it.

Small content is a row in the database, so that thousands of files cost one wait for the disk. Large content is a file.
A use is `needed` if landing or undoing takes it. Any other only serves a diff, and goes first when room is short.
"""

import contextlib
import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from rig.core.basics import disk
from rig.core.basics.changes import Entry
from rig.core.basics.files import Files, blob_id
from rig.core.basics.state import private_folder
from rig.core.store.database import Database

_MAX_IN_ROW, _BATCH_BYTES = 128 << 10, 8 << 20


class Blobs:
    def __init__(self, database: Database, state: Path) -> None:
        self._database, self._folder = database, private_folder(state / "blobs")

    def present(self, ids: Iterable[str]) -> set[str]:
        return {found for (found,) in self._database.look_up("SELECT id FROM blobs WHERE id IN", ids)}

    def keep(self, change_set: str, files: Files, entries: Mapping[str, Entry], *, needed: bool) -> list[str]:
        """Copy these files, in a transaction. Returns the paths that are no longer as they were described."""
        kept = self.present({entry.content for entry in entries.values()})
        changed, rows, size = [], [], 0
        for path, entry in entries.items():
            if entry.content in kept:
                continue
            try:
                if entry.size <= _MAX_IN_ROW:
                    content = b"".join(files.blocks(path))
                    is_intact = blob_id(content) == entry.content
                else:
                    content = None
                    is_intact = self._write_file(files.blocks(path), entry)
            except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
                is_intact = False
            if not is_intact:
                changed.append(path)
                continue
            kept.add(entry.content)
            rows.append((entry.content, entry.size, content))
            size += entry.size
            if size > _BATCH_BYTES:
                self._database.run_for_each("INSERT INTO blobs VALUES (?, ?, ?)", rows)
                rows, size = [], 0
        self._database.run_for_each("INSERT INTO blobs VALUES (?, ?, ?)", rows)
        self._use(change_set, kept, needed)
        return changed

    def keep_bytes(self, change_set: str, blob: str, content: bytes, *, needed: bool) -> None:
        self._database.run("INSERT OR IGNORE INTO blobs VALUES (?, ?, ?)", blob, len(content), content)
        self._use(change_set, [blob], needed)

    def _write_file(self, blocks: Iterable[bytes], entry: Entry) -> bool:
        digest, partial = hashlib.sha1(b"blob %d\0" % entry.size), self._folder / "partial"
        try:
            with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
                for block in blocks:
                    digest.update(block)
                    file.write(block)
                file.flush()
                disk.sync_file(file.fileno())
            if digest.hexdigest() != entry.content:
                return False
            partial.rename(self._folder / entry.content)
        finally:
            partial.unlink(missing_ok=True)
        disk.sync_path(self._folder)
        return True

    def _use(self, change_set: str, ids: Iterable[str], needed: bool) -> None:
        statement = f"INSERT OR {'REPLACE' if needed else 'IGNORE'} INTO uses VALUES (?, ?, ?)"
        self._database.run_for_each(statement, [(blob, change_set, needed) for blob in sorted(ids)])

    def need(self, change_set: str, ids: Iterable[str]) -> None:
        """Of these, keep those that are there for as long as this change set lasts."""
        self._use(change_set, self.present(ids), needed=True)

    def need_only(self, change_set: str, ids: Iterable[str]) -> None:
        with self._database.transaction():
            self._database.run("UPDATE uses SET is_needed = 0 WHERE change_set = ?", change_set)
            self._use(change_set, ids, needed=True)

    def release(self, change_set: str, *, needed_too: bool) -> None:
        """End a change set's uses, and forget the content that no other one uses."""
        where = "FROM uses WHERE change_set = ? AND (? OR NOT is_needed)"
        ids = self._database.run(f"SELECT blob {where}", change_set, needed_too)
        self._database.run(f"DELETE {where}", change_set, needed_too)
        unused = "DELETE FROM blobs WHERE id = ? AND NOT EXISTS (SELECT 1 FROM uses WHERE blob = blobs.id)"
        self._database.run_for_each(unused, ids)

    def remove_unused_files(self) -> None:
        """A file goes only after its row has, so that a crash in between loses nothing."""
        used = set(self._database.column("SELECT id FROM blobs WHERE content IS NULL"))
        for name in set(os.listdir(self._folder)) - used:
            os.unlink(self._folder / name)

    def blocks(self, blob: str) -> Iterator[bytes]:
        """The content, a piece at a time. There is none if it is not kept."""
        content = self._database.value("SELECT content FROM blobs WHERE id = ?", blob)
        if content is not None:
            yield content
            return
        with contextlib.suppress(FileNotFoundError), open(self._folder / blob, "rb") as file:
            while block := file.read(1 << 18):
                yield block

    def read(self, blob: str, limit: int) -> bytes | None:
        """None if it is not kept, or is larger than `limit`."""
        size = self._database.value("SELECT size FROM blobs WHERE id = ?", blob)
        return b"".join(self.blocks(blob)) if size is not None and size <= limit else None

    def is_intact(self, entry: Entry) -> bool:
        digest = hashlib.sha1(b"blob %d\0" % entry.size)
        for block in self.blocks(entry.content):
            digest.update(block)
        return digest.hexdigest() == entry.content
