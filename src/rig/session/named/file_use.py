"""The file tools in a named draft. They read and write the draft's files, never the real ones."""

import errno
import os
import stat
from pathlib import Path

from rig.core.approvals import Approvals
from rig.core.basics.changes import parent, parents
from rig.core.basics.errors import ToolError
from rig.core.basics.files import Files, blob_id
from rig.core.basics.types import Result
from rig.core.calls.actions import MAX_FILE, FileUse
from rig.core.calls.commands import CommandRunner
from rig.core.calls.file_use import FileAccess
from rig.core.policy import calls
from rig.core.sandbox.lasting import LastingView
from rig.core.workspace import Workspace
from rig.wording.refusal import refusal

_MAX_LINKS = 40


class DraftFileAccess:
    def __init__(
        self, workspace: Workspace, runner: CommandRunner, view: LastingView, approvals: Approvals, access: FileAccess
    ) -> None:
        self._access, self._view = access, view
        self._repository, self._policy = workspace.repository, workspace.policy
        self._runner, self._approvals = runner, approvals

    def perform(self, action: FileUse) -> Result | Path:
        """For a path that leads out of the project, it does nothing and returns where that leads."""
        repository = self._repository
        given = repository.workspace / os.path.expanduser(action.path)
        self._runner.hide_new_secrets()
        self._view.forget_lookups()
        with self._view.files() as files, Files(repository.top) as real:
            target = self._resolve(given, files)
            if not self._is_in_project(target):
                return target
            return self._inside(action, repository.relative(given), repository.relative(target), files, real)

    def _is_in_project(self, place: Path) -> bool:
        return any(place.is_relative_to(tree) for tree in self._repository.trees)

    def _resolve(self, given: Path, files: Files) -> Path:
        """As `realpath` would, but with the draft's links in place of the real project's."""
        here, names, links = Path("/"), list(reversed(given.parts[1:])), 0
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
        path = self._repository.relative(place)
        try:
            status = files.status(path)
        except OSError as error:
            if error.errno == errno.ENAMETOOLONG:
                raise ToolError("a name in the path is too long.") from error
            raise
        entry = files.describe(path) if status and stat.S_ISLNK(status.st_mode) else None
        return entry.content if entry else ""

    def _inside(self, action: FileUse, given: str, path: str, files: Files, real: Files) -> Result:
        status, shown, secrets = (
            files.status(path),
            self._repository.from_workspace(path),
            self._runner.inspector.secrets,
        )
        is_read = action.reads and not files.is_folder(path)
        really = self._access.read(action, real, path, given) if is_read else b""
        if isinstance(really, Result):
            return really
        if action.writes and (denial := calls.writing_in_draft(self._policy, path, given)):
            self._approvals.ask("changes", [denial], paths=[shown])
            return refusal(self._approvals.as_seen([denial]), "Nothing was written.")
        action.check(status)
        content = files.read(path, MAX_FILE)
        if is_read and not action.writes and path in secrets.files(real):
            # The yes was to reading the secret itself. An edit works on the stand-in, so that no command sees more.
            stand_ins = (masks.hidden.get(path) for masks in (self._runner.drafts.masks, self._view.draft.masks))
            content = really if blob_id(content) in stand_ins else content
        outcome = action.use(content)
        if isinstance(outcome, str):
            return Result(outcome)
        self._write(path, outcome, files)
        return Result(f"Wrote {shown}.", changed=(shown,))

    def _write(self, path: str, content: bytes, files: Files) -> None:
        """The file is replaced in one step, so that a kill or a full disk cannot leave half of it."""
        nearest = next(filter(files.status, (path, *parents(path))))
        status, name_for_model = files.status(nearest), self._repository.from_workspace(nearest)
        if nearest != path and not files.is_folder(nearest):
            raise ToolError(f"{name_for_model} is a file, so it cannot hold {self._repository.from_workspace(path)}.")
        if status and os.geteuid() != 0 and not status.st_mode & stat.S_IWUSR:
            raise ToolError(f"{name_for_model} is read-only.")
        for missing in reversed([each for each in parents(path) if not files.status(each) and parent(each) != each]):
            folder, name = files.at(missing, write=True)
            os.mkdir(name, dir_fd=folder)
        folder, name = files.at(path, write=True)
        partial = f".rig-{os.urandom(6).hex()}"
        try:
            with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder), "wb") as file:
                file.write(content)
                if status and nearest == path:
                    os.fchmod(file.fileno(), stat.S_IMODE(status.st_mode))
            os.rename(partial, name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            os.unlink(partial, dir_fd=folder)
            raise
