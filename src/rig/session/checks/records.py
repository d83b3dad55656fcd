"""The last check of a draft or a held change set. It is kept in rig's state, which no command can see."""

import json
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from rig.core.basics.state import private_folder, write_whole
from rig.core.workspace import Workspace
from rig.session.checks.users_work import digest_of_users_work
from rig.session.named.folder import NamedDraft


class CheckRecord(Struct, frozen=True, kw_only=True):
    version: Literal[1] = 1
    command: str
    # The folder that it ran in, from the top of the project.
    folder: str
    time: float
    # It is "unfinished" while it runs, and stays so if rig is stopped.
    outcome: Literal["unfinished", "exited", "stopped", "not run"] = "unfinished"
    code: int = 0
    # Why it was stopped, or not run.
    why: str = ""
    # Digests of the two sides that were merged. They are empty if it ended before that.
    work: str = ""
    users_work: str = ""
    # The branches with commits of the work that it did not run on.
    without: tuple[str, ...] = ()

    @property
    def has_passed(self) -> bool:
        return self.outcome == "exited" and self.code == 0


class Standing(NamedTuple):
    """A check, and which of its two sides have changed since."""

    check: CheckRecord
    work_has_changed: bool = False
    users_work_has_changed: bool = False


def file_of_draft(draft: NamedDraft) -> Path:
    return draft.path / "check.json"


def file_of_held(state: Path, change_set: str) -> Path:
    return state / "checks" / f"{change_set}.json"


def read_check(file: Path) -> CheckRecord | None:
    """A record that cannot be read counts as none."""
    try:
        return msgspec.convert(json.loads(file.read_bytes()), CheckRecord)
    except (OSError, ValueError):
        return None


def write_check(file: Path, check: CheckRecord) -> None:
    # This is Python's json, because msgspec's refuses a folder's name that is not valid UTF-8.
    write_whole(file, json.dumps(msgspec.to_builtins(check)).encode())


def make_room_for_held(workspace: Workspace) -> None:
    """Clears away the records of change sets that no longer wait."""
    held = set(workspace.store.catalogue.ids("held"))
    for file in private_folder(workspace.state / "checks").glob("*.json"):
        if file.stem not in held:
            file.unlink()


def standing_of(workspace: Workspace, file: Path, work: str) -> Standing | None:
    """`work` is the digest of the waiting work as it is now."""
    if not (check := read_check(file)):
        return None
    if not check.work:
        return Standing(check)
    return Standing(check, work != check.work, digest_of_users_work(workspace) != check.users_work)
