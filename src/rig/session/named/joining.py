"""Opens a named draft for calls to work in. It is made first, if there is none of that name."""

import os
import threading
from collections.abc import Collection

from msgspec.structs import replace

from rig.core.basics.changes import name_of
from rig.core.basics.errors import GitError, RigError
from rig.core.basics.files import Files
from rig.core.calls.in_draft import DraftRunner
from rig.core.calls.skipping import indexes_that_skip
from rig.core.facts.survey import Survey
from rig.core.workspace import Workspace
from rig.session.named.base import Base, BaseFile
from rig.session.named.folder import NamedDraft
from rig.session.named.ignored import ignored_paths
from rig.session.named.making import make_draft


def join(workspace: Workspace, survey: Survey, idle: threading.Lock, draft: NamedDraft) -> DraftRunner:
    runner = DraftRunner(workspace, survey, idle, draft.path)
    try:
        if not runner.require_sandbox().is_on_disk:
            raise RigError(
                f"a draft cannot be kept in {workspace.state}, because the sandbox cannot use that file system. "
                "Point XDG_STATE_HOME at a folder on an ordinary disk or volume"
            )
        with workspace.store.lock(), Files(workspace.repository.top) as real:
            if not draft.exists():
                _make(workspace, runner, survey, draft, real)
            setup = draft.setup()
            # A rig that joins from further up may change more, just as it could outside a draft.
            folder = os.path.commonpath([setup.folder, workspace.repository.folder]) or "."
            joined = replace(setup, folder=folder, policy=workspace.policy_choice or setup.policy)
            if joined != setup:
                draft.save_setup(joined)
        runner.mount(setup.shown_through, _Copies(workspace, draft))
    except BaseException:
        runner.close()
        raise
    return runner


def _make(workspace: Workspace, runner: DraftRunner, survey: Survey, draft: NamedDraft, real: Files) -> None:
    runner.start(real)
    masks = runner.drafts.hide(runner.inspector.secrets, real)
    try:
        ignored = ignored_paths(workspace, survey.repositories, runner.inspector.global_ignores)
    except GitError:  # Without git's word, only the usual names tell what is no source.
        ignored = {path for path in real.children(".") if name_of(path) in workspace.policy.builtin.dependencies}
    skipping = indexes_that_skip(workspace.store.git, real, set(masks.secret_files))
    make_draft(draft, workspace.repository, real, masks, skipping, ignored, survey.inodes, workspace.policy_choice)


class _Copies:
    """The draft's copies of files that have become secret since it was made."""

    def __init__(self, workspace: Workspace, draft: NamedDraft) -> None:
        self._draft, self._state_of = draft, workspace.store.catalogue.state_of
        self._known = set(draft.setup().hidden)

    def unedited(self, paths: Collection[str], files: Files) -> Collection[str]:
        if not (new := set(paths) - self._known):
            return ()
        self._known |= new
        base = Base(self._draft, self._state_of)
        return [p for p in new if (was := base.entry(p)) and (now := files.describe(p)) and was.content == now.content]

    def note_hidden(self, stand_ins: dict[str, str]) -> None:
        base = Base(self._draft, self._state_of)
        hidden: dict[str, BaseFile | None] = {
            path: replace(file, stand_in=blob) for path, blob in stand_ins.items() if (file := base.files.get(path))
        }
        base.advance("", hidden)
