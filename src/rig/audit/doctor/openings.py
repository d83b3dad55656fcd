"""What the policy's files and the remembered answers allow beyond the built-in policy."""

import contextlib
import fnmatch
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from rig.core.basics.repository import Repository
from rig.core.basics.state import private_folder, state_of
from rig.core.basics.types import Limits
from rig.core.policy import allowances, hosts
from rig.core.policy.globs import Globs
from rig.core.policy.rules import Policy
from rig.core.store.database import FILE_NAME, Database
from rig.core.store.ledger import Grant
from rig.session import remedies
from rig.session.grants import grants_in
from rig.session.upgrade.from_1 import old_grants
from rig.session.upgrade.looking import OLD_LEDGER


class Opening(Struct, frozen=True):
    # A key of the policy, "allowed" or "always".
    kind: str
    value: str
    # A policy file, or the rule that was answered.
    source: str

    def covers(self, target: str) -> bool:
        """Whether it would explain harm to a probe's target. This only words a failure: it never decides a check."""
        match self.kind:
            case "host":
                host, _, port = target.rpartition(":")
                return port.isdigit() and hosts.covers(self.value, host, int(port))
            case "paths.not_secret" | "paths.disposable":
                return bool(Globs([self.value], flags=0).hits(target))
            case "paths.readable":
                return Path(target).is_relative_to(os.path.normpath(self.value))
            case "env.allow":
                return fnmatch.fnmatchcase(target, self.value)
            case "allowed":
                return False  # What it opens is listed too, under a key of the policy.
            case "always":
                return target in self.value.replace(",", " ").split()
        return True

    def cause(self) -> str:
        if self.kind == "always":
            return f'An answer of "always" in this workspace covers: {self.value}.'
        return f"{self.source} allows it, with {self.kind} {self.value!r}."

    def fix(self) -> str:
        if self.kind == "always":
            return "Clear the answers:\n  rig policy --forget"
        if os.path.basename(self.source) == allowances.FILE_NAME:
            return "Take it back: `rig policy` lists each `rig allow` command, which you give again with --remove."
        return f"Remove or narrow {self.kind} {self.value!r} in that file."


def openings(policy: Policy, grants: list[Grant]) -> Iterator[Opening]:
    default, limits = Limits(), policy.limits
    looser = {
        "removals": limits.removals > default.removals,
        "quiet_minutes": limits.quiet_minutes < default.quiet_minutes,
        "undo_days": limits.undo_days < default.undo_days,
        "state_mb": limits.state_mb < default.state_mb,
    }
    for layer in policy.layers[1:]:
        own = layer.settings
        values = {
            kind: [pattern for rule in rules if rule.decision == "allow" for pattern in rule.match]
            for kind, rules in own.rules().items()
        }
        values |= {f"paths.{key}": getattr(own.paths, key) for key in ("readable", "not_secret", "disposable")}
        # Names only, because a value may hold a token and this output gets pasted into reports.
        values |= {"env.allow": list(own.env.allow), "env.set": list(own.env.set)}
        values |= {f"limits.{k}": [str(v)] for k, v in own.limits.items() if looser.get(k) and v == getattr(limits, k)}
        yield from (Opening(kind, value, layer.file) for kind, each in values.items() for value in each)
    for command in remedies.commands_that_allowed(policy.allowances):
        yield Opening("allowed", command, str(policy.allowances_file))
    for grant in grants:
        yield Opening("always", ", ".join(grant.scope.split("\0")), grant.rule)


def remembered(workspace: Path, real_state: Path) -> list[Grant]:
    """A work tree's answers of "always". Opening a database writes beside it, so this opens a copy.

    The copy goes where XDG_STATE_HOME now points, which has to be a throwaway folder.
    """

    def copy(folder: Path, name: str) -> Path:
        target = private_folder(state_of(folder))
        for file in (name, f"{name}-wal"):
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                shutil.copyfile(real_state / target.name / file, target / file)
        return target

    repository = Repository(workspace.resolve())
    # Every version of the store has had the same table of grants.
    with contextlib.closing(Database(copy(repository.top, FILE_NAME), oldest=1)) as database:
        grants = grants_in(database)
    for folder in {repository.top, repository.workspace}:
        grants += old_grants(copy(folder, OLD_LEDGER), repository.relative(folder), repository.top)
    return grants
