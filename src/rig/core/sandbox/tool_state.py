"""What tools keep for the user: stores of packages, installed hooks and global settings.

A project's files only say whether a row of toolchains.toml is needed. Where it leads comes from the user alone.
"""

import contextlib
import os
import re
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from rig.core.basics.credentials import hide_in_text
from rig.core.basics.repository import passes_through, text_of
from rig.core.sandbox.toolchains import PLACES, downloads, is_trusted, is_trusted_folder

Row = Mapping[str, Any]
# The whole view has to fit in one message to the keeper.
_MAX_PARTS, _MAX_BYTES, _MAX_TEXT = 200, 64 << 10, 8 << 10
_SETTING = re.compile(r"""(?m)^\ufeff?([\w-]+)[ \t]*[=:][ \t]*["']?([^"'\r\n]*[^"'\s])""")


class ToolState:
    """`trees` are the folders that commands can write. No file that `is_secret` is copied."""

    def __init__(self, trees: list[Path], is_secret: Callable[[str], bool] = lambda path: False) -> None:
        self._trees, self._is_secret, self._home = trees, is_secret, Path.home().resolve()
        self._is_trusted, self._is_folder = partial(is_trusted, trees), partial(is_trusted_folder, trees)

    def _may_copy(self, file: Path) -> bool:
        return self._is_trusted(file) and not self._is_secret(str(file.resolve())[1:])

    def _is_needed(self, row: Row) -> bool:
        return any(any(tree.glob(pattern)) for tree in self._trees for pattern in row.get("needed_for", []))

    def _users_file(self, name: str) -> Path:
        return downloads({name: ""}, self._home, os.environ)[self._home / name]

    def _named_places(self, row: Row) -> list[Path]:
        """Where the user's variables and settings put a store, with the one that counts first."""
        texts = map(text_of, filter(self._is_trusted, map(self._users_file, row["reads"])))
        values = {name: value for text in texts for name, value in _SETTING.findall(text)} | dict(os.environ)
        found = []
        for name, _, rest in (place.partition("/") for place in row["places"]):
            if name == "..":  # Others may write above the project, so a link there does not count.
                beside = [folder / rest for folder in reversed(self._trees[0].parents)]
                found += [path for path in beside if os.path.isdir(path) and not path.is_symlink()]
            elif value := values.get(name):
                found.append(Path(os.path.expanduser(os.path.expandvars(value.partition(":")[0])), rest))
        return [Path(os.path.normpath(path)) for path in found]

    def _store(self, row: Row) -> Path | None:
        return next(filter(self._is_folder, [*self._named_places(row), self._home / row["usual"]]), None)

    def stores(self) -> list[Path]:
        return list(filter(None, map(self._store, PLACES["stores"])))

    def _store_inside(self, row: Row, is_read_only: Callable[[Path], bool]) -> Path:
        """One in the project is in view anyway. If the user has none yet, it starts where a command can write."""
        named, usual = self._named_places(row), self._home / row["usual"]
        if named and (not named[0].is_absolute() or passes_through(named[0], self._trees)):
            return named[0]
        return self._store(row) or (Path("/var/tmp", row["usual"]) if is_read_only(usual) else usual)

    def settings(self, is_read_only: Callable[[Path], bool]) -> dict[Path, bytes]:
        """The files for the sandbox's home: the listed parts of the user's own, and where each store is."""
        above = [folder for folder in self._trees[0].parents if self._home in folder.parents]
        texts: dict[Path, str] = {}
        for row in PLACES["settings"]:
            files = {self._home / name: self._users_file(name) for name in row["files"]}
            files |= {folder / name: folder / name for name in row["files"] if "/" not in name for folder in above}
            for place in (each for each in files if self._may_copy(files[each])):
                text = re.sub(row.get("drops", "(?!)"), "", text_of(files[place]).removeprefix("\ufeff"))
                kept = re.finditer(row["keeps"], text, re.MULTILINE)
                texts[place] = hide_in_text("".join(f"{part[0].rstrip()}\n" for part in kept))
        for row in PLACES["stores"]:
            if self._named_places(row) or self._is_needed(row):
                store = self._store_inside(row, is_read_only)
                for name, line in row.get("tells", {}).items():
                    texts[self._home / name] = texts.get(self._home / name, "") + line.format(store) + "\n"
        return {place: os.fsencode(text) for place, text in texts.items() if 0 < len(text) < _MAX_TEXT}

    def installed(self) -> Iterator[tuple[Path, Path, list[str], dict[str, bytes]]]:
        """Each folder of installed programs: its usual place, the real one, its parts to show, and files to copy."""
        for row in filter(self._is_needed, PLACES["installed"]):
            [(usual, folder)] = downloads({row["usual"]: row["variable"]}, self._home, os.environ).items()
            if not self._is_folder(folder):
                continue
            parts = [part for pattern in row["parts"] for part in folder.glob(pattern) if not os.path.islink(part)]
            parts = sorted(filter(os.path.isdir, parts), key=os.path.getmtime)[-_MAX_PARTS:]
            parts = [part for part in parts if not _names_a_login(part, row.get("records", []))]
            files = {name: _copy_of(folder / name) for name in row.get("copies", []) if self._may_copy(folder / name)}
            files = {name: content for name, content in files.items() if 0 < len(content) < _MAX_BYTES}
            yield usual, folder, [str(part.relative_to(folder)) for part in parts], files


def _names_a_login(part: Path, records: list[str]) -> bool:
    """Whether it was installed from an address with a credential in it."""
    texts = (text_of(file) for pattern in records for file in part.glob(pattern))
    return any("@" in text and hide_in_text(text) != text for text in texts)


def _copy_of(file: Path) -> bytes:
    """With no credential in it. Of a database, the rows that hold one are left out."""
    if file.suffix != ".db":
        return os.fsencode(hide_in_text(text_of(file)))
    with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect(":memory:")) as copy:
        with contextlib.closing(sqlite3.connect(f"{file.as_uri()}?immutable=1", uri=True)) as real:
            statements = [line for line in real.iterdump() if hide_in_text(line) == line]
        copy.executescript("".join(["PRAGMA page_size = 512;", *statements]))
        return copy.serialize()
    return b""
