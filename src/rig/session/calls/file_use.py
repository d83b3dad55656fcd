"""The file tools on the real files. A write is a draft of one file, which is judged like any other."""

import errno
import os
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from rig.core.basics.changes import parents
from rig.core.basics.errors import ToolError
from rig.core.basics.files import Files
from rig.core.basics.repository import Repository
from rig.core.basics.types import Result
from rig.core.calls.actions import FileUse
from rig.core.calls.commands import CommandRunner
from rig.core.calls.file_use import FileAccess
from rig.core.facts.outside import Start
from rig.core.sandbox.draft import Draft


class RealFileUse:
    def __init__(
        self, repository: Repository, runner: CommandRunner, access: FileAccess, land: Callable[[Draft, Start], Result]
    ) -> None:
        self._repository, self._runner, self._access, self._land = repository, runner, access, land

    def perform(self, action: FileUse) -> Result:
        repository = self._repository
        given = repository.workspace / os.path.expanduser(action.path)
        # Links are resolved once, here. From then on the path is walked without following any.
        target = Path(os.path.realpath(given))
        try:
            if not any(target.is_relative_to(tree) for tree in repository.trees):
                return self._access.outside(action, target)
            with Files(repository.top) as real:
                return self._inside(action, repository.relative(given), repository.relative(target), real)
        except OSError as error:
            if error.errno == errno.ENAMETOOLONG:
                raise ToolError("a name in the path is too long.") from error
            raise

    def _inside(self, action: FileUse, given: str, path: str, real: Files) -> Result:
        start = self._runner.start(real)
        start.is_foreground = True
        status, shown = real.status(path), self._repository.from_workspace(path)
        content = self._access.read(action, real, path, given)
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
            result = self._land(draft, start)
        return result if result.refused else replace(result, output=f"Wrote {shown}.")
