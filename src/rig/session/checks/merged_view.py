"""Makes a merge the view of a runner's commands. All is written to a layer in its scratch folder, which never lands."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from rig.core.basics.changes import Entry
from rig.core.basics.errors import GitError, GitFailed
from rig.core.calls.commands import CommandRunner
from rig.core.git.crossing import Crossing
from rig.core.git.proposal import GitProposal
from rig.core.git.values import Pack
from rig.core.sandbox.live import LiveView
from rig.core.sandbox.reader import Reader
from rig.core.workspace import Workspace
from rig.session.late_landing import Proposal


def set_aside(runner: CommandRunner, proposal: Proposal, was_in_view: Callable[[str, Entry | None], bool]) -> None:
    """Keep the merged files for `show`.

    A merge can hold a secret's real text. So a secret keeps its stand-in, unless commands could see that version.
    """
    files = proposal.draft.files
    for path in filter(files.is_file, proposal.draft.masks.hidden):
        if not was_in_view(path, files.describe(path)):
            folder, name = files.at(path, write=True)
            os.unlink(name, dir_fd=folder)
    files.relock()
    files.path.rename(runner.require_sandbox().scratch / "work")


def show(workspace: Workspace, runner: CommandRunner, git: GitProposal) -> None:
    """The files that were set aside go on top of the real ones, and git's values cross as they do in a landing."""
    view = runner.view_for_guest(runner.require_sandbox().scratch)
    try:
        _apply(workspace, view, git)
    except GitError as error:
        raise GitFailed(str(error)) from error


def _apply(workspace: Workspace, view: LiveView, git: GitProposal) -> None:
    def open_reader(_: Iterable[str]) -> Reader:
        return Reader(workspace.store.git.readers, lambda _: view.trees)

    packs = [Pack(common, pack.file.name, are_promised=pack.are_promised) for common, pack in git.packs.items()]
    blocks = partial(_blocks, view.draft.files.path)
    with view.files() as files, contextlib.closing(Crossing(files, open_reader, blocks, (), (), 0)) as crossing:
        crossing.prepare(packs, git.changes, [])
        crossing.move_refs(git.changes, "rig: check")
        crossing.finish("rig: check")


def _blocks(folder: Path, name: str) -> Iterator[bytes]:
    with (folder / name).open("rb") as file:
        yield from iter(partial(file.read, 1 << 20), b"")
