"""Keeps up with a workspace's secret files, so that the journal knows which values to leave out."""

import contextlib
import os
import stat

from rig.core.files import Files
from rig.core.journal.secrets import Secrets
from rig.core.policy.rules import Policy
from rig.core.sandbox.masks import stand_in
from rig.workspace.store import Store
from rig.workspace.survey import Survey

_MAX_READ = 100_000


class Watch:
    def __init__(self, store: Store, policy: Policy, secrets: Secrets) -> None:
        self._store, self._secrets = store, secrets
        self._learnt: set[tuple[int, int]] = set()
        self.survey = Survey(
            store.repository,
            policy.may_be_secret,
            policy.is_secret,
            lambda path: bool(policy.write_verdict(path, True)),
        )

    def learn_secrets(self) -> None:
        repository = self._store.repository
        with self._store.lock(), Files(repository.workspace) as real:
            self.survey.refresh(real)
        # Nearest first, as only so many values are kept.
        for name in sorted(self.survey.secrets, key=len):
            with contextlib.suppress(OSError):
                status = os.stat(f"{repository.workspace}/{name}")
                if stat.S_ISREG(status.st_mode) and (stamp := (status.st_ino, status.st_ctime_ns)) not in self._learnt:
                    with (path := repository.absolute(name)).open("rb") as file:
                        content = file.read(_MAX_READ)
                    if stand_in(name, content):
                        self._secrets.learn_file(path, content.decode("utf-8-sig", errors="replace"))
                    self._learnt.add(stamp)
