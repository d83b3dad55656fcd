"""The file tools in a named draft. They read and write the draft's files, never the real ones."""

import os
import stat
from collections.abc import Callable
from pathlib import Path

from rig.core.approvals import Approvals
from rig.core.basics.changes import parents
from rig.core.basics.errors import ToolError
from rig.core.basics.files import Files, blob_id
from rig.core.basics.types import Result
from rig.core.calls.actions import MAX_FILE, FileUse
from rig.core.calls.commands import CommandRunner
from rig.core.policy import calls
from rig.core.sandbox.lasting import LastingView
from rig.core.workspace import Workspace
from rig.session.calls.file_use import FileTools
from rig.wording.refusal import refusal

_MAX_LINKS = 40


class DraftFileTools(FileTools):
    def __init__(
        self,
        view: LastingView,
        workspace: Workspace,
        runner: CommandRunner,
        approvals: Approvals,
        advice: Callable[[str], str],
    ) -> None:
        super().__init__(workspace, runner, approvals, advice)
        self._view = view
        runner.hide_new_secrets()
        view.forget_lookups()

    def _resolve(self, given: Path) -> Path:
        """As `realpath` would, but with the draft's links in place of the real project's."""
        here, names, links = Path("/"), list(reversed(given.parts[1:])), 0
        with self._view.files() as files:
            while names:
                here = Path(os.path.normpath(here / names.pop()))
                if target := self._link_at(here, files):
                    if (links := links + 1) > _MAX_LINKS:
                        raise ToolError("the path leads round in a circle of links.")
                    names += reversed([name for name in target.split("/") if name])
                    here = Path("/") if target.startswith("/") else here.parent
        return here

    def _link_at(self, place: Path, files: Files) -> str:
        if not self._is_in_project(place):
            return os.readlink(place) if os.path.islink(place) else ""
        status = files.status(path := self._repository.relative(place))
        entry = files.describe(path) if status and stat.S_ISLNK(status.st_mode) else None
        return entry.content if entry else ""

    def _inside(self, action: FileUse, given: str, path: str, real: Files) -> Result:
        with self._view.files() as files:
            status, shown = files.status(path), self._repository.from_workspace(path)
            is_read = action.reads and not files.is_folder(path)
            really = self._access.read(action, real, path, given) if is_read else b""
            if isinstance(really, Result):
                return really
            if action.writes and (denial := calls.writing_in_draft(self._workspace.policy, path, given)):
                self._approvals.ask("changes", [denial], paths=[shown])
                return refusal(self._approvals.as_seen([denial]), "Nothing was written.")
            action.check(status)
            content = files.read(path, MAX_FILE)
            if is_read and not action.writes and path in self._runner.inspector.secrets.files(real):
                # The yes was to reading the secret itself. An edit works on the stand-in, so no command sees more.
                stand_ins = (masks.hidden.get(path) for masks in (self._runner.drafts.masks, self._view.draft.masks))
                content = really if blob_id(content) in stand_ins else content
            outcome = action.use(content)
            if isinstance(outcome, str):
                return Result(outcome)
            self._require_writable(path, files)
            _write(path, outcome, files)
        return Result(f"Wrote {shown}.", changed=(shown,))


def _write(path: str, content: bytes, files: Files) -> None:
    """The file is replaced in one step, so that a kill or a full disk cannot leave half of it."""
    for missing in reversed([each for each in parents(path) if not files.status(each)]):
        folder, name = files.at(missing, write=True)
        os.mkdir(name, dir_fd=folder)
    status, partial = files.status(path), f".rig-{os.urandom(6).hex()}"
    folder, name = files.at(path, write=True)
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder), "wb") as file:
            file.write(content)
            if status:
                os.fchmod(file.fileno(), stat.S_IMODE(status.st_mode))
        os.rename(partial, name, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        os.unlink(partial, dir_fd=folder)
        raise
