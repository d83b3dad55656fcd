"""The folder that rig was started in, with the policy and the store of its work tree."""

import contextlib
import copy
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from rig.core.basics.errors import RigError, UsageError
from rig.core.basics.repository import Repository, git_folders, stamp_of
from rig.core.basics.state import open_state
from rig.core.basics.types import Limits, Tell
from rig.core.policy.load import load_layers
from rig.core.policy.rules import Policy, TextChecks
from rig.core.store.records import ChangeSet
from rig.core.store.store import Store, StoreHelpers

if TYPE_CHECKING:
    from rig.core.basics.sides import Sides
    from rig.core.facts.advising import Advisor, RunScript
    from rig.core.git.proposal import ReadGit
    from rig.core.sandbox.fittings import Fittings


class Helpers(NamedTuple):
    """What the core is handed from outside. docs/security.md says what each is trusted to do."""

    text: TextChecks
    advisor: "Advisor"
    store: StoreHelpers
    # Takes over what an earlier rig stored about a work tree, or what was stored before that tree moved.
    convert: Callable[[Repository, Limits, Tell], None]
    # Gives a held change set as a diff.
    show: Callable[["Workspace", ChangeSet], str]
    # Adds the fix to the cause for which no sandbox can start.
    explain: Callable[[str], str]
    fittings: Callable[[], "Fittings"]
    # These two help to make a proposal, which is then judged in full. The second names changes to leave out of it.
    read_git: "ReadGit"
    only_read: Callable[["Sides", "RunScript"], set[str]]


class Workspace:
    def __init__(self, folder: Path, policy: str | None, helpers: Helpers, tell: Tell) -> None:
        self.folder, self.helpers, self.tell = folder.resolve(), helpers, tell
        if not self.folder.is_dir():
            raise UsageError(f"the workspace {self.folder} is not a folder.")
        self.repository = repository = Repository(self.folder)
        self.policy = load_layers(self.folder, repository.top, policy, helpers.text)
        # What `--policy` was, in a form that holds in any folder.
        self.policy_choice = (
            os.path.abspath(os.path.expanduser(policy)) if policy and policy not in ("guarded", "classic") else policy
        )
        if self.policy.is_secret(f"{self.folder.name}/_") or self.policy.is_secret(f"{repository.folder}/_"):
            raise UsageError(f"{self.folder} is a secret folder. Change to a project's folder.")
        helpers.convert(repository, self.policy.limits, tell)
        self.state = open_state(repository.top, repository.trees)
        self.store = Store(repository, self.state, self.policy.limits, tell, helpers.store)
        self._git_folders = git_folders(repository.top)
        # While this is open, no other folder can get the same inode.
        self._top = os.open(repository.top, getattr(os, "O_PATH", os.O_RDONLY))
        self._cleanup = contextlib.ExitStack()
        self._cleanup.callback(os.close, self._top)
        try:
            with self.store.lock():
                self.store.retention.expire(self.store.git.still_there)
        except BaseException:
            self.close()
            raise

    def newer_policy(self) -> Policy | None:
        """None if its files still say the same. Raises RigError for as long as one of them is wrong."""
        if all(stamp_of(file) == stamp for file, stamp in self.policy.stamps.items()):
            return None
        newer = load_layers(self.folder, self.repository.top, self.policy_choice, self.helpers.text)
        if newer.written_layers != self.policy.written_layers:
            return newer
        self.policy.stamps = newer.stamps
        return None

    def require_same_place(self) -> None:
        """All that rig knows of secrets and of git is about the folders that it started with."""
        top = self.repository.top
        is_same_folder = (
            os.path.realpath(top) == str(top)
            and os.path.exists(top)
            and os.path.samestat(os.stat(top), os.fstat(self._top))
        )
        if not is_same_folder or git_folders(top) != self._git_folders:
            raise RigError(f"{top} or its git directory has been moved or replaced. Start rig again there")

    def as_started(self, folder: str, policy: str | None) -> "Workspace":
        """The same work tree and store, as a rig sees them that was started in another folder of it."""
        other = copy.copy(self)
        other.repository = copy.copy(self.repository)
        other.folder = other.repository.workspace = self.repository.absolute(folder)
        other.repository.folder = folder
        other.policy = load_layers(other.folder, self.repository.top, self.policy_choice or policy, self.helpers.text)
        return other

    def close(self) -> None:
        with self._cleanup:
            self.store.close()
