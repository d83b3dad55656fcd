"""What is on disk about a wrapped run, so that a crash loses none of its work.

    runs/ID/lock     held for as long as its rig lives
    runs/ID/work/    the top layer of its view
    runs/ID/layer*/  git's values as they were last settled
    runs/ID/log      a line of JSON about the run, and then one for each time that something was settled

The next rig to find such a folder unlocked holds all that was not settled, for review.
"""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from rig.core.basics.errors import GitError, RigError
from rig.core.basics.state import locked, new_id, private_folder, remove_tree
from rig.core.workspace import Workspace

if TYPE_CHECKING:
    from rig.session.live.outgoing import Outgoing

VERSION = 1
LOST = "Whatever had not yet landed or been held was in memory, and is lost. `rig doctor` says how to keep it on disk."


class RunRecord(Struct, frozen=True):
    version: int
    command: str
    conversation: str
    # The folder that it was started in, and its `--policy`.
    folder: str
    policy: str | None
    own_files: list[str]
    # As in a container. Its layers are then not in this folder, and end with its rig.
    is_in_memory: bool = False


class SettledPath(Struct):
    """A stamp of None is for a path that is no longer on record."""

    stamps: dict[str, tuple[int, ...] | None] = {}
    # The real paths that the view did not show yet, and up to when that is known.
    behind: list[str] = []
    known_until: int = 0
    began: int = 0
    git_layer: str = ""
    git_folders: list[str] = []
    skipped: list[str] = []


class RunFolder:
    """Make it inside `with store.lock()`."""

    def __init__(self, state: Path, run: RunRecord) -> None:
        self.path, self._cleanup = private_folder(state / "runs" / new_id()), contextlib.ExitStack()
        self._cleanup.enter_context(locked(self.path / "lock"))
        self._last: object = None
        self._append(run)

    def _append(self, record: Struct) -> None:
        # This is Python's json, because msgspec's refuses a file name that is not valid UTF-8.
        with (self.path / "log").open("a", encoding="ascii") as log:
            log.write(f"\n{json.dumps(msgspec.to_builtins(record))}")

    def note(self, outgoing: "Outgoing") -> None:
        behind, values, news = outgoing.behind, outgoing.git.values, outgoing.written.news
        if news or self._last != (values, behind.paths):
            git = (values.layer.path.name if values.layer else "", list(values.folders), list(values.skipped))
            self._append(SettledPath(news, list(behind.paths), behind.known_until, outgoing.began, *git))
            self._last = (values, set(behind.paths))
            news.clear()

    def close(self, *, removes: bool) -> None:
        with self._cleanup:
            if removes:
                remove(self.path)


def remove(folder: Path) -> None:
    """It stops being a run in one step."""
    (folder / "log").unlink(missing_ok=True)
    remove_tree(folder)


def read_log(folder: Path) -> tuple[RunRecord, SettledPath] | None:
    """None if its agent never began."""
    records = []
    for line in (folder / "log").read_bytes().splitlines() if (folder / "log").exists() else ():
        with contextlib.suppress(ValueError):  # A kill or a full disk cut it short.
            records.append(json.loads(line))
    if len(records) < 2:
        return None
    if records[0].get("version") != VERSION:
        raise RigError(f"{folder} was written by a newer rig. Upgrade rig")
    settled = msgspec.convert(records[-1], SettledPath)
    settled.stamps = {}
    for record in records[1:]:
        settled.stamps |= msgspec.convert(record, SettledPath).stamps
    return msgspec.convert(records[0], RunRecord), settled


def _abandoned(state: Path) -> Iterator[Path]:
    for folder in sorted(state.glob("runs/*")):
        with contextlib.suppress(BlockingIOError, FileNotFoundError), locked(folder / "lock", wait=False):
            yield folder


def cause_of(error: Exception) -> str:
    return "git cannot read it" if isinstance(error, GitError) else str(error).rstrip(".")


def recover_runs(workspace: Workspace) -> None:
    if not any(workspace.state.glob("runs/*")):
        return
    with workspace.store.lock():
        for folder in _abandoned(workspace.state):
            from rig.session.live.recovery import hold_the_rest  # Late, because it needs the sandbox.

            try:
                run, settled = read_log(folder) or (None, SettledPath())
                if run and run.is_in_memory:
                    workspace.tell(f"Warning: a wrapped agent's run was cut off. {LOST}")
                elif run:
                    hold_the_rest(workspace.as_started(run.folder, run.policy), folder, run, settled)
                remove(folder)
            except (RigError, OSError, GitError, msgspec.ValidationError) as error:
                workspace.tell(
                    f"Warning: a wrapped agent's last work cannot be held for review: {cause_of(error)}. "
                    f"Its files are in {folder / 'work/0'}. Remove {folder} once you no longer need them."
                )
