"""The folder that rig was started in, with the policy and the store of its work tree."""

import copy
import os
from pathlib import Path

from rig.core.basics.errors import UsageError
from rig.core.basics.repository import Repository, stamp_of
from rig.core.basics.types import Tell
from rig.core.policy.load import load_layers
from rig.core.policy.schema import CommandReader
from rig.core.store.opening import open_store


class Workspace:
    def __init__(self, folder: Path, policy: str | None, commands: CommandReader, tell: Tell) -> None:
        self.folder, self.tell = folder.resolve(), tell
        if not self.folder.is_dir():
            raise UsageError(f"the workspace {self.folder} is not a folder.")
        self.repository = repository = Repository(self.folder)
        self.policy, self._commands = load_layers(self.folder, repository.top, policy, commands), commands
        # What `--policy` was, in a form that holds in any folder.
        self.policy_choice = (
            os.path.abspath(os.path.expanduser(policy)) if policy and policy not in ("guarded", "classic") else policy
        )
        if self.policy.is_secret(f"{self.folder.name}/_") or self.policy.is_secret(f"{repository.folder}/_"):
            raise UsageError(f"{self.folder} is a secret folder. Change to a project's folder.")
        self.store = open_store(repository, self.policy.limits, tell)
        self.state = self.store.state
        try:
            with self.store.lock():
                self.store.retention.expire()
        except BaseException:
            self.close()
            raise

    def reread_policy(self) -> bool:
        """Returns whether the policy has changed. Raises RigError for as long as one of its files is wrong."""
        if all(stamp_of(file) == stamp for file, stamp in self.policy.stamps.items()):
            return False
        return self.policy.take_over(load_layers(self.folder, self.repository.top, self.policy_choice, self._commands))

    def as_started(self, folder: str, policy: str | None) -> "Workspace":
        """The same work tree and store, as a rig sees them that was started in another folder of it."""
        other = copy.copy(self)
        other.repository = copy.copy(self.repository)
        other.folder = other.repository.workspace = self.repository.absolute(folder)
        other.repository.folder = folder
        other.policy = load_layers(other.folder, self.repository.top, self.policy_choice or policy, self._commands)
        return other

    def close(self) -> None:
        self.store.close()
