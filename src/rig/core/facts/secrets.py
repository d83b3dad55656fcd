"""Which files hold secrets, under whatever names, and whether a change set would lose one to its stand-in."""

import os
import re
import stat
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from rig.core.basics.credentials import MARK, hide_in_git_file
from rig.core.basics.files import Files, blob_id
from rig.core.basics.repository import Repository
from rig.core.basics.settings_files import hide_values
from rig.core.basics.sides import Sides
from rig.core.basics.stand_ins import MAX_READ, stand_in
from rig.core.facts import env_files
from rig.core.facts.advising import Remembered
from rig.core.facts.git_tokens import GitTokens
from rig.core.facts.survey import Survey
from rig.core.git.history import Tree, versions_of

if TYPE_CHECKING:
    from rig.core.policy.rules import Policy

_TEST_KEY = re.compile(
    r"(?i)(.*/)?(tests?|__tests__|specs?|fixtures?|__fixtures__|test[_-]?data)/(.*/)?"
    r"([^/.][^/]*\.(pem|key|p12|pfx|p8|jks|keystore)|id_(rsa|dsa|ecdsa|ed25519)[^/]*)"
)


class SecretIndex:
    """`find` brings the survey's files that are secret for their content up to date."""

    def __init__(
        self,
        repository: Repository,
        survey: Survey,
        policy: "Policy",
        ledger: Remembered,
        find: Callable[[Files], None],
    ) -> None:
        self._find = find
        self._repository, self._survey, self._policy, self._ledger = repository, survey, policy, ledger
        # By inode and change time: whether a key is just as a call made it.
        self._made_by_a_call: dict[tuple[int, int], bool] = {}
        self.git_tokens = GitTokens(repository, survey)
        # The files of the user's own last commit. It is filled in only where `may_have_test_keys`.
        self.baseline: Tree = {}
        # The id of that commit.
        self.baseline_id: object = None
        # The env files that have the allowed variables, as the last stand-ins show them.
        self._env_files: dict[str, bytes] = {}
        # It is off while stand-ins are made to be stored.
        self.shows_values = True
        # The secrets that have several hard links, and all of their paths. Finding those takes a full walk.
        self._linked_secrets: set[tuple[int, int, int]] = set()
        self._hard_links: set[str] = set()

    @property
    def mark(self) -> object:
        return self.baseline_id, self.shows_values and self._policy.allowed_variables()

    def variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """The allowed ones that the env files give."""
        return env_files.variables(self._env_files, self._policy.allowed_variables(), environment)

    def files(self, real: Files) -> dict[str, list[str]]:
        """Each file in the work tree that holds a secret, with the secret names that lead to it."""
        repository = self._repository
        found: dict[str, os.stat_result] = {}
        names: dict[int, list[str]] = {}
        self._find(real)
        for name in sorted(self._survey.secrets | self._survey.found):
            target = Path(os.path.realpath(repository.absolute(name)))
            path = repository.relative(target)
            if target.is_relative_to(repository.top) and (status := real.status(path)) and stat.S_ISREG(status.st_mode):
                if name == path and self._is_models_own_key(real, path, status):
                    continue
                found[path] = status
                names.setdefault(status.st_ino, []).append(name)
        found |= {path: status for path in self._other_names(real, found) if (status := real.status(path))}
        return {path: names.get(status.st_ino, []) for path, status in found.items()}

    def _is_models_own_key(self, real: Files, path: str, status: os.stat_result) -> bool:
        """Such a key is no secret from the model, and its tests may need it."""
        if not self._policy.is_key(path):
            return False
        if (stamp := (status.st_ino, status.st_ctime_ns)) not in self._made_by_a_call:
            rows = self._ledger.written([(path, blob_id(real.read(path, MAX_READ)))])
            self._made_by_a_call[stamp] = any(row.by == "foreground" and not row.over for row in rows.values())
        return self._made_by_a_call[stamp]

    def _other_names(self, real: Files, found: Mapping[str, os.stat_result]) -> set[str]:
        linked = {
            (status.st_ino, status.st_nlink, status.st_ctime_ns)
            for path, status in found.items()
            if status.st_nlink > 1 and stand_in(path, real.read(path, MAX_READ), hide_settings=True)
        }
        if linked != self._linked_secrets or not all(map(real.status, self._hard_links)):
            inodes = {inode for inode, _, _ in linked}
            self._linked_secrets, self._hard_links = linked, set()
            if inodes:
                self._hard_links = {p for p in real.walk(".") if (status := real.status(p)) and status.st_ino in inodes}
        return self._hard_links

    def stand_ins(self, real: Files) -> dict[str, bytes]:
        found = {path: hide_in_git_file(path, real.read(path)) for path in self.with_tokens(real)}
        files = self.files(real)
        self._env_files = env_files.as_shown(real, files, self._policy) if self.shows_values else {}
        for path, names in files.items():
            content, is_named = real.read(path, MAX_READ), any(map(self._policy.is_named_secret, (path, *names)))
            if not is_named and self._is_test_key(real, path, names):
                continue
            if self._survey.secrets.isdisjoint(names) and names:
                found[path] = hide_values(path, content)
            elif shown := stand_in(path, content, hide_settings=is_named):
                found[path] = self._env_files.get(path, shown)
        return found

    def with_tokens(self, real: Files) -> set[str]:
        """Git's own files in which a token is hidden. One that is a secret file as well is hidden whole."""
        found = self.git_tokens.files(real)
        return found - self.files(real).keys() if found else found

    def for_file_tools(self, real: Files, path: str, limit: int) -> bytes:
        """A secret file is read as it is, after a yes. Git's own files need none, so their tokens are hidden."""
        content = real.read(path, limit)
        return hide_in_git_file(path, content) if path in self.with_tokens(real) else content

    def may_have_test_keys(self) -> bool:
        return any(map(_is_named_as_test_key, self._survey.secrets))

    def _is_test_key(self, real: Files, path: str, names: list[str]) -> bool:
        """Only the user can have put it in their commit, and `git show` would print it from there in any case."""
        committed = self.baseline.get(path)
        is_unmodified = committed is not None and committed in versions_of(real.describe(path), lambda: real.read(path))
        return is_unmodified and all(map(_is_named_as_test_key, (path, *names)))


def _is_named_as_test_key(path: str) -> bool:
    return bool(_TEST_KEY.fullmatch(path)) and not env_files.FOR_REAL_USE.search(path)


def overwritten_secrets(sides: Sides, hidden: Mapping[str, str], secrets: Collection[str]) -> list[str]:
    """The secret files whose real text would give way to their stand-ins. `hidden` has the stand-ins' ids."""
    found = []
    for change in (c for c in sides.changes.values() if c.path in secrets and c.before and c.edits):
        if change.after:
            # A command saw only the stand-in, so that is what it edited.
            is_lost = change.path in hidden or MARK.encode() in sides.read(change.path, after=True)
        else:
            is_lost = any(c.after and c.after.content == hidden.get(change.path) for c in sides.changes.values())
        if is_lost:
            found.append(change.path)
    return found
