"""An agent's history in one project or draft, which is all that lasts of its home.

agents/NAME/history/folders/*   each is mounted in the home, so a rig that is killed loses nothing
agents/NAME/history/files/      the home has links to these
agents/NAME/home/               a whole home, of version 1. Its history is moved out of it

A run can plant links in them, and may be doing so now. So they are read and written without following any.
"""

import contextlib
import json
import os
import re
import stat
from collections.abc import Callable, Iterable
from pathlib import Path

from rig.core.basics.changes import name_of, parents
from rig.core.basics.credentials import MARK
from rig.core.basics.files import Files
from rig.core.basics.state import locked, new_id, private_folder
from rig.core.guest.belongings import Belongings
from rig.core.guest.profile import HistoryPlace
from rig.core.sandbox.view import Mount

FILES = "/var/lib/rig/history"
# Of the conversations that were held elsewhere, it gets the newest. Each is copied once.
MAX_COPIED_MB = 64
_HEAD = 4096
_MARKER = re.compile(rb"\[?%b\]?" % MARK.encode())
Hide = Callable[[bytes], bytes]


class AgentHistory:
    """`draft` is the folder of its named draft, if any. `hide` takes the secrets out of the conversations it gets."""

    def __init__(self, agent: str, given: Belongings, state: Path, draft: Path | None, hide: Hide) -> None:
        own = Path("agents", re.sub(r"^\.|[^A-Za-z0-9._-]", "_", agent)[:64])
        self.mounts, self.has_left_out, self._hide = list[Mount](), False, hide
        if not given.profile.history:
            return
        lasting, store = state / own / "history", (draft or state) / own / "history"
        with locked(private_folder(state / own) / "lock"):
            for row in given.profile.history:
                place = given.inside(row.path)
                if row.kind == "folder":
                    name = "folders/" + re.sub(r"\W", "_", row.path.replace("{folder}", given.subfolder))[-200:]
                    self.mounts.append(Mount("private", str(place), [str(store / name)]))
                else:
                    name = f"files/{place.name}"
                    self.mounts.append(Mount("link", str(place), [f"{FILES}/{place.name}"]))
                _take_from_version_1(state / own, f"home/{place.relative_to(given.home)}", f"history/{name}", row)
                if row.kind == "folder":
                    self._add_conversations(given, row, lasting / name, private_folder(store / name))
        self.mounts.append(Mount("private", FILES, [str(private_folder(store / "files"))]))

    def _add_conversations(self, given: Belongings, row: HistoryPlace, lasting: Path, store: Path) -> None:
        mark = os.fsencode(row.marked_by.replace("{path}", json.dumps(str(given.workspace), ensure_ascii=False)[1:-1]))
        memory = [given.inside(name) for name in given.profile.memory]

        def belongs(source: Files, path: str) -> bool:
            is_memory = any(map((given.inside(row.path) / path).is_relative_to, memory))
            return not is_memory and (not mark or mark in source.read(path, _HEAD))

        for source in {given.real(row.path).resolve(), lasting} - {store}:
            self.has_left_out |= not _copy_newer(source, store, belongs, self._hide, MAX_COPIED_MB << 20)


def _take_from_version_1(folder: Path, old: str, new: str, row: HistoryPlace) -> None:
    private_folder((folder / new).parent)
    with contextlib.suppress(OSError), Files(folder) as source, Files(folder) as target:
        if (source.is_folder(old) if row.kind == "folder" else source.is_file(old)) and not target.status(new):
            for end in ("", "-wal") if row.kind == "database" else ("",):
                _move(source, old + end, target, new + end)


def keep_history(draft: Path, state: Path) -> None:
    """For a draft that has landed. A database is set beside the project's, and joins it at the agent's next start."""
    for history in draft.glob("agents/*/history"):
        lasting, landed = state / history.relative_to(draft), f"landed-{new_id()}"
        for folder in history.glob("folders/*"):
            _copy_newer(folder, private_folder(lasting / "folders" / folder.name), lambda *_: True, bytes, 1 << 62)
        with (
            contextlib.suppress(OSError),
            Files(history / "files") as source,
            Files(private_folder(lasting / "files")) as target,
        ):
            for name in (each for each in source.children(".") if _has_content(source.status(each))):
                if name.endswith(".jsonl"):
                    _join(target, name, source.read(name), bytes, None)
                else:
                    _write(target, f"{landed}/{name}", source.blocks(name), None)


def _copy_newer(top: Path, store: Path, belongs: Callable[[Files, str], bool], hide: Hide, room: int) -> bool:
    """Returns whether there was room for all. The newest is copied whatever its size."""
    with contextlib.suppress(OSError), Files(top) as source, Files(store) as target:
        found = {path: status for path in source.walk(".") if (status := source.status(path))}
        paths = [path for path, status in found.items() if _has_content(status) and belongs(source, path)]
        for path in sorted(paths, key=lambda path: -found[path].st_mtime_ns):
            if room < 0:
                return False
            room, there = room - found[path].st_size, target.status(path)
            time, time_there = found[path].st_mtime_ns, there.st_mtime_ns if there else -1
            with contextlib.suppress(OSError):  # A run has put something else in its way.
                if path.endswith(".jsonl") and time != time_there:
                    _join(target, path, source.read(path), hide, max(time, time_there))
                elif time > time_there:
                    _write(target, path, [hide(source.read(path))], time)
    return True


def _has_content(status: os.stat_result | None) -> bool:
    """A run can make a file of any size that is all holes. Compression accounts for far less."""
    return bool(status and stat.S_ISREG(status.st_mode) and status.st_size < (1 << 20) + 100 * 512 * status.st_blocks)


def _join(files: Files, path: str, theirs: bytes, hide: Hide, time: int | None) -> None:
    """A conversation that went on in two places keeps the lines of both. A running agent may have the file open."""
    if not _has_content(files.status(path)):
        _write(files, path, [hide(theirs)], time)
    elif new := _missing(hide(files.read(path)), hide(theirs)):
        (folder, name), flags = files.at(path, write=True), os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK
        with open(os.open(name, flags, dir_fd=folder), "wb") as file:
            file.write(new)


def _missing(ours: bytes, theirs: bytes) -> bytes:
    if theirs.startswith(ours):
        return theirs[len(ours) :]
    known = set(ours.splitlines())
    # A secret that was hidden in our copy may have been replaced since, and so be unknown now.
    masked = [_MARKER.split(line) for line in known if MARK.encode() in line]
    new = [line for line in theirs.splitlines() if line not in known and not any(_fits(line, each) for each in masked)]
    return b"\n" * (not ours.endswith(b"\n")) + b"\n".join(new) + b"\n" if new else b""


def _fits(line: bytes, parts: list[bytes]) -> bool:
    """Whether it is these parts with anything between them. A run may have written them, so nothing backtracks."""
    if not line.startswith(parts[0]):
        return False
    done = len(parts[0])
    for part in parts[1:-1]:
        if (found := line.find(part, done)) < 0:
            return False
        done = found + len(part)
    return line.endswith(parts[-1], done)


def _write(files: Files, path: str, blocks: Iterable[bytes], time: int | None) -> None:
    for above in reversed([each for each in parents(path) if each != "." and not files.is_folder(each)]):
        os.mkdir(name_of(above), 0o700, dir_fd=files.at(above, write=True)[0])
    (folder, name), partial = files.at(path, write=True), f".rig-{os.urandom(6).hex()}"
    with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as file:
        file.writelines(blocks)
        file.flush()
        if time is not None:
            os.utime(file.fileno(), ns=(time, time))
    os.rename(partial, name, src_dir_fd=folder, dst_dir_fd=folder)


def _move(source: Files, old: str, target: Files, new: str) -> None:
    ours, theirs = source.at(old, write=True)[0], target.at(new, write=True)[0]
    os.rename(name_of(old), name_of(new), src_dir_fd=ours, dst_dir_fd=theirs)
