"""The file tools under the guarded policy. A write is a draft of one file."""

import errno
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from rig.core.approvals import Approvals
from rig.core.basics.changes import parents
from rig.core.basics.errors import PathError, ToolError
from rig.core.basics.files import Files
from rig.core.basics.text import visible
from rig.core.basics.types import Result, Verdict
from rig.core.calls import direct
from rig.core.calls.actions import MAX_FILE, FileUse
from rig.core.calls.commands import CommandRunner
from rig.core.facts.outside import Start
from rig.core.policy import calls
from rig.core.sandbox.draft import Draft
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

    def perform(self, action: FileUse, judge_and_land: Callable[[Draft, Start], Result]) -> Result:
        repository = self._repository
        given = repository.workspace / os.path.expanduser(action.path)
        # Links are resolved once, here. From then on the path is walked without following any.
        target = Path(os.path.realpath(given))
        try:
            if not any(target.is_relative_to(tree) for tree in repository.trees):
                return self.outside(action, target)
            with Files(repository.top) as real:
                start = self._runner.start(real)
                start.is_foreground = True
                paths = (repository.relative(given), repository.relative(target))
                return self._inside(action, *paths, real, start, judge_and_land)
        except OSError as error:
            if error.errno == errno.ENAMETOOLONG:
                raise ToolError("a name in the path is too long.") from error
            raise

    def _inside(
        self,
        action: FileUse,
        given: str,
        path: str,
        real: Files,
        start: Start,
        judge_and_land: Callable[[Draft, Start], Result],
    ) -> Result:
        status, shown = real.status(path), self._repository.from_workspace(path)
        content = self.read(real, path, given, is_shown=action.reads and not real.is_folder(path))
        if isinstance(content, Result):
            return content
        action.check(status)
        outcome = action.use(content)
        if isinstance(outcome, str):
            return Result(outcome)
        nearest = next(filter(real.status, (path, *parents(path))))
        if nearest != path and not real.is_folder(nearest):
            raise ToolError(f"{self._repository.from_workspace(nearest)} is a file, so it cannot hold {shown}.")
        if not os.access(self._repository.absolute(nearest), os.W_OK):
            raise ToolError(f"{self._repository.from_workspace(nearest)} is read-only.")
        with self._runner.new_draft(real) as draft:
            with draft.files.create(path, real) as file:
                file.write(outcome)
            draft.saw_stand_ins = False
            real.relock()
            result = judge_and_land(draft, start)
        return result if result.refused else replace(result, output=f"Wrote {shown}.")

    def read(self, real: Files, path: str, given: str, *, is_shown: bool = True) -> bytes | Result:
        """A real file's content, or a refusal. `given` is the path before its links were followed."""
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
