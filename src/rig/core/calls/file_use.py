"""What a file tool may read of the real files, and do outside the project. Its writes inside go through the gate."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from rig.core.approvals import Approvals
from rig.core.basics.errors import PathError, RigError
from rig.core.basics.files import Files
from rig.core.basics.text import visible
from rig.core.basics.types import Result, Verdict
from rig.core.calls import direct
from rig.core.calls.actions import MAX_FILE, FileUse
from rig.core.calls.commands import CommandRunner
from rig.core.policy import calls
from rig.core.workspace import Workspace


class FileAccess:
    def __init__(
        self,
        workspace: Workspace,
        runner: CommandRunner,
        approvals: Approvals,
        advice: Callable[[str], str],
        refusal: Callable[[Sequence[Verdict], str], Result],
    ) -> None:
        """`advice` says which path the model may have meant, and `refusal` words a no."""
        self._repository, self._policy = workspace.repository, workspace.policy
        self._runner, self._approvals, self._advice, self._refusal = runner, approvals, advice, refusal

    def read(self, action: FileUse, real: Files, path: str, given: str) -> bytes | Result:
        """A real file's content, or a refusal. `given` is the path before its links were followed."""
        if not any(self._repository.absolute(path).is_relative_to(tree) for tree in self._repository.trees):
            raise RigError(f"{visible(given)} is outside the project")
        is_shown = action.reads and not real.is_folder(path)
        secrets, shown = self._runner.inspector.secrets, self._repository.from_workspace(path)
        verdict = calls.reading(self._policy, path, [given, *secrets.files(real).get(path, [])]) if is_shown else None
        if verdict and not self._approvals.ask("read", [verdict], paths=[shown]).allowed:
            return self._refusal(self._approvals.as_seen([verdict]), "Nothing was read.")
        return secrets.for_file_tools(real, path, MAX_FILE)

    def outside(self, action: FileUse, target: Path) -> Result:
        """A person sees where the path leads. The model does not, or it could read any link on the machine."""
        repository, policy = self._repository, self._policy
        given = repository.workspace / os.path.expanduser(action.path)
        verb, by_name = ("writes", policy.write_verdict) if action.writes else ("reads", policy.read_verdict)

        def refused(verdict: Verdict, why: str, hint: str = "") -> Result:
            told = replace(verdict, reason=f"{verb} {visible(action.path)}, {why}")
            return replace(self._refusal([told], f"Nothing ran.{hint}"), refused=self._approvals.as_seen([verdict]))

        for name in map(repository.relative, (given, target)):
            if (found := by_name(name)) and found.decision == "deny":
                denial = replace(found, reason=f"{verb} {name}, {found.reason}", paths=(name,))
                self._approvals.ask("outside", [denial])
                return refused(denial, found.reason)
        if _is_invented(Path(action.path)) and not by_name(repository.relative(target)):
            raise PathError(f"there is no folder {given.parent}.")
        why = "which is outside the workspace"
        verdict = calls.unconfined(policy, "path.outside", f"{verb} {target}, {why}")
        if allowed := direct.after_a_yes([verdict], self._approvals, repository.workspace):
            return allowed.use_file(replace(action, path=str(target)))
        hint = f" File tools stay in the workspace. {self._advice(action.path)}"
        return refused(verdict, why, hint)


def _is_invented(path: Path) -> bool:
    """Whether the path starts in a top folder or a home that this machine lacks, such as /app or /home/user.

    Nothing deeper is looked at: the difference between advice and a question would tell which files exist.
    """
    depth = 3 if path.parts[1:2] in (("home",), ("Users",)) else 2
    is_plain = path.is_absolute() and ".." not in path.parts and len(path.parts) > depth
    return is_plain and not os.path.isdir(Path(*path.parts[:depth]))
