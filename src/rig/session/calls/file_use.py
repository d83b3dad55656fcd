"""The file tools on the real files. A write is a draft of one file, which is judged like any other."""

import errno
import os
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from rig.core.approvals import Approvals
from rig.core.basics.changes import parents
from rig.core.basics.errors import ToolError
from rig.core.basics.files import Files
from rig.core.basics.types import Result
from rig.core.calls.actions import FileUse
from rig.core.calls.commands import CommandRunner
from rig.core.calls.file_use import FileAccess
from rig.core.workspace import Workspace
from rig.session.landing import judge_and_land
from rig.wording.refusal import refusal


class FileTools:
    """`advice` says which path the model may have meant."""

    def __init__(
        self, workspace: Workspace, runner: CommandRunner, approvals: Approvals, advice: Callable[[str], str]
    ) -> None:
        self._workspace, self._repository = workspace, workspace.repository
        self._runner, self._approvals = runner, approvals
        self._access = FileAccess(workspace, runner, approvals, advice, refusal)

    def perform(self, action: FileUse) -> Result:
        repository = self._repository
        given = repository.workspace / os.path.expanduser(action.path)
        try:
            # Links are resolved once, here. From then on the path is walked without following any.
            if not self._is_in_project(target := self._resolve(given)):
                return self._access.outside(action, target)
            with Files(repository.top) as real:
                return self._inside(action, repository.relative(given), repository.relative(target), real)
        except OSError as error:
            if error.errno == errno.ENAMETOOLONG:
                raise ToolError("a name in the path is too long.") from error
            raise

    def _is_in_project(self, place: Path) -> bool:
        return any(place.is_relative_to(tree) for tree in self._repository.trees)

    def _resolve(self, given: Path) -> Path:
        return Path(os.path.realpath(given))

    def _inside(self, action: FileUse, given: str, path: str, real: Files) -> Result:
        start = self._runner.start(real)
        start.is_foreground = True
        status, content = real.status(path), self._access.read(action, real, path, given)
        if isinstance(content, Result):
            return content
        action.check(status)
        outcome = action.use(content)
        if isinstance(outcome, str):
            return Result(outcome)
        self._require_writable(path, real)
        with self._runner.new_draft(real) as draft:
            with draft.files.create(path, real) as file:
                file.write(outcome)
            draft.saw_stand_ins = False
            real.relock()
            result = judge_and_land(self._workspace, self._runner.inspector, self._approvals, draft, start)
        return result if result.refused else replace(result, output=f"Wrote {self._repository.from_workspace(path)}.")

    def _require_writable(self, path: str, files: Files) -> None:
        nearest, shown = next(filter(files.status, (path, *parents(path)))), self._repository.from_workspace
        if nearest != path and not files.is_folder(nearest):
            raise ToolError(f"{shown(nearest)} is a file, so it cannot hold {shown(path)}.")
        folder, name = files.at(nearest)
        if not os.access(name, os.W_OK, dir_fd=folder):
            raise ToolError(f"{shown(nearest)} is read-only.")
