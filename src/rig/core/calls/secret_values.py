"""Keeps up with a work tree's secret files, so that their values are left out of the journal and model requests."""

import contextlib
import os
import stat

from rig.core.basics.files import Files
from rig.core.basics.known_secrets import Secrets
from rig.core.basics.settings_files import max_size, secrets_in
from rig.core.basics.stand_ins import stand_in
from rig.core.door.login_places import forms_of
from rig.core.facts.survey import Survey
from rig.core.secret_settings import find_secret_settings
from rig.core.workspace import Workspace

_MAX_READ = 100_000


class SecretValues:
    def __init__(self, workspace: Workspace, secrets: Secrets) -> None:
        self._workspace, self._secrets = workspace, secrets
        self.survey = Survey(workspace.repository, workspace.policy)
        # The inode and the change time of each file that has been read.
        self._learnt: set[tuple[int, int]] = set()

    def catch_up(self, *, follows_edits: bool) -> None:
        repository = self._workspace.repository
        with self._workspace.store.lock(), Files(repository.top) as real:
            if follows_edits:
                self.survey.follow_edits(real)
            self.survey.refresh(real)
            find_secret_settings(self._workspace, self.survey, real)
        self.read_files()
        for form in forms_of(login.read() for login in self._workspace.policy.allowances.all_logins()):
            self._secrets.learn(form)

    def read_files(self) -> None:
        """Learns from the secret files that the survey has found, if they are new or changed. Any thread may."""
        repository = self._workspace.repository
        # Nearest first, as only so many values are kept.
        for name in sorted(self.survey.secrets | self.survey.found, key=len):
            with contextlib.suppress(OSError):
                status = os.stat(f"{repository.top}/{name}")
                stamp = (status.st_ino, status.st_ctime_ns)
                if stat.S_ISREG(status.st_mode) and stamp not in self._learnt:
                    path = repository.absolute(name)
                    with path.open("rb") as file:
                        content = file.read(_MAX_READ if name in self.survey.secrets else max_size(name))
                    if name not in self.survey.secrets:
                        for value in secrets_in(name, content):
                            self._secrets.learn(value)
                    elif stand_in(name, content):
                        self._secrets.learn_file(path, content.decode("utf-8-sig", errors="replace"))
                    self._learnt.add(stamp)
