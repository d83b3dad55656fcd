"""A named draft's folder in rig's state, and what is noted there about it. Nothing in it is ever evicted.

draft.json    how the draft was made. A folder without it is a draft that was never finished
report.json   what has happened in it, for the review
check.json    the result of its last check: see ../checks/records.py
work/         its files
objects/      hard links to git's objects, which `git gc` outside cannot take away
base*         what its files were at the start: see base.py
private/      its own /tmp and caches
agents/       the history of the agents that were wrapped in it
"""

import contextlib
import fcntl
import json
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from rig.core.basics import disk
from rig.core.basics.errors import DiskFull, RigError, UsageError
from rig.core.basics.state import locked, private_folder, remove_tree, write_whole

VERSION = 1
# A name must also do as part of a branch's name.
_NAME = re.compile(r"(?!.*\.\.)(?!.*\.(lock)?$)[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
# The depths of `work/0/src` and of `work/0/.git/objects/ab`.
_OF_SOURCE, _OF_OBJECTS = 3, 5
_Record = TypeVar("_Record")


class Setup(Struct, frozen=True):
    version: int
    # In nanoseconds. A file that shows through and was changed later than this was changed by the user.
    made: int
    # The large ignored folders and files, which were not copied: the draft sees the real ones.
    shown_through: list[str]
    object_folders: list[str]
    # The secret files that it has stand-ins for, and the paths that git was told to skip for that reason.
    hidden: list[str]
    skipped: list[str]
    # The folder that its rigs were started in, and their `--policy`. It is judged by those, wherever it is reviewed.
    folder: str = "."
    policy: str | None = None
    # Patterns for the files that another agent keeps for itself in the project. They never land.
    own_files: list[str] = []
    # The inode of each folder that shows through, by which one that the user has put in its place is known.
    inodes: dict[str, int] = {}


class Report(Struct):
    version: int = VERSION
    task: str = ""
    # How the agent's last turn ended. It is empty while one is under way, and stays so if rig is killed.
    ended: str = ""
    answer: str = ""
    last_command: str = ""
    refused: list[str] = []
    # The conversations of the wrapped agents that have worked in it. Their journals have the calls.
    wrapped: list[str] = []
    # If a person has been shown the draft: a token for each thing in it that needed a yes.
    seen: list[str] | None = None


class NamedDraft:
    """Make, join, land and drop it inside `with store.lock()`."""

    def __init__(self, state: Path, name: str) -> None:
        if not _NAME.fullmatch(name):
            raise UsageError(
                f"{name[:70]!r} cannot name a draft. Use up to 64 letters, digits, dots, dashes and underscores, "
                "as in `fix-login`."
            )
        self.name, self.path = name, state / "drafts" / name
        # Whether this rig made it.
        self.is_new = False
        self._fate_file = state / "drafts" / f".{name}.fate"

    def exists(self) -> bool:
        return (self.path / "draft.json").exists()

    def setup(self) -> Setup:
        return self._read("draft.json", Setup)

    def save_setup(self, setup: Setup) -> None:
        write_whole(self.path / "draft.json", json.dumps(msgspec.to_builtins(setup)).encode())

    def report(self) -> Report:
        try:
            return self._read("report.json", Report)
        except RigError:
            return Report()  # The work can still be landed without it.

    def note(self, change: Callable[[Report], None]) -> None:
        """A report that cannot be written is no reason to stop the work."""
        with contextlib.suppress(OSError, DiskFull), locked(self.path / "report.lock"):
            report = self.report()
            change(report)
            write_whole(self.path / "report.json", json.dumps(msgspec.to_builtins(report)).encode(), sync=False)

    def _read(self, name: str, kind: type[_Record]) -> _Record:
        file = self.path / name
        try:
            # This is Python's json, because msgspec's refuses a file name that is not valid UTF-8.
            data = json.loads(file.read_bytes())
            if data["version"] != VERSION:
                raise RigError(f"{file} has version {data['version']}, and this rig reads {VERSION}. Upgrade rig")
            return msgspec.convert(data, kind)
        except (FileNotFoundError, ValueError, LookupError, TypeError):
            raise self.damaged(name) from None

    def damaged(self, name: str) -> RigError:
        return RigError(
            f"{self.path / name} is damaged. The draft's files are in {self.path / 'work/0'}. "
            f"Copy what you need, and then run `rig review drop {self.name}`"
        )

    @contextlib.contextmanager
    def joined(self) -> Iterator[None]:
        """Any number of rigs can be in a draft. The kernel lets go of the lock if one dies."""
        descriptor = os.open(private_folder(self.path) / "in-use", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            yield
        finally:
            os.close(descriptor)

    def is_in_use(self) -> bool:
        try:
            with locked(self.path / "in-use", wait=False):
                return False
        except BlockingIOError:
            return True

    def remove(self, fate: str) -> None:
        """It stops being a draft in one step, so that a kill cannot leave half of one."""
        if fate == "landed" and (self.path / "agents").exists():
            from rig.core.guest.history import keep_history  # Late, because most drafts have none.

            keep_history(self.path, self.path.parents[1])
        with contextlib.suppress(OSError):
            self._fate_file.write_text(fate, encoding="utf-8")
        (self.path / "draft.json").unlink(missing_ok=True)
        disk.sync_path(self.path)
        _remove_side_by_side(self.path)

    def fate(self) -> str:
        """What became of the last draft of this name: `landed` or `dropped`."""
        return self._fate_file.read_text(encoding="utf-8") if self._fate_file.exists() else "dropped"


def _remove_side_by_side(top: Path) -> None:
    """Removing a file mostly waits for the disk, so the folders of one level go at the same time."""
    from concurrent.futures import ThreadPoolExecutor

    levels = [[top]]
    with contextlib.suppress(OSError), ThreadPoolExecutor(4) as pool:
        for _ in range(_OF_OBJECTS):
            below = (each for folder in levels[-1] for each in os.scandir(folder))
            levels.append([Path(each.path) for each in below if each.is_dir(follow_symlinks=False)])
        for depth in (_OF_OBJECTS, _OF_SOURCE):
            list(pool.map(remove_tree, levels[depth]))
    remove_tree(top)


def all_drafts(state: Path) -> list[NamedDraft]:
    """Oldest first. The remains of one that was cut off while it was made or removed are cleared away."""
    drafts = [NamedDraft(state, each.name) for each in (state / "drafts").glob("*") if _NAME.fullmatch(each.name)]
    for draft in drafts:
        if draft.path.is_dir() and not draft.exists() and not draft.is_in_use():
            remove_tree(draft.path)
    return sorted(filter(NamedDraft.exists, drafts), key=lambda draft: (draft.path / "draft.json").stat().st_mtime_ns)
