"""Lands work that the user's own has overtaken: merges the two on a new draft, and takes that through the gate."""

import contextlib
import threading
from collections.abc import Iterable, Iterator

from msgspec import Struct

from rig.core.approvals import Approvals, Deciders
from rig.core.basics.changes import Entry
from rig.core.basics.errors import RigError
from rig.core.basics.files import Files
from rig.core.basics.text import visible
from rig.core.basics.types import Answer, Call, Question, Result
from rig.core.calls.commands import CommandRunner
from rig.core.facts.outside import Start
from rig.core.facts.survey import Survey
from rig.core.gate import judge_and_land
from rig.core.journal import Journal
from rig.core.sandbox.draft import Draft
from rig.core.sandbox.merging.merge import Merge, Merged, minor_paths
from rig.core.sandbox.merging.through_git import GitMerger
from rig.core.sandbox.merging.work import Work
from rig.core.store.records import ChangeSet
from rig.core.workspace import Workspace


class LateLanding(Struct, frozen=True):
    merged: Merged
    # Empty if nothing was tried, because the two sides clash.
    result: Result


class _HeldVersions:
    def __init__(self, workspace: Workspace, change_set: ChangeSet) -> None:
        self._blobs, self._top, self._git_state = workspace.store.blobs, workspace.repository.top, change_set.git_state
        self._time = change_set.time

    def content(self, path: str, entry: Entry, *, after: bool) -> Iterable[bytes] | None:
        return self._blobs.blocks(entry.content) if self._blobs.is_intact(entry) else None

    def unchanged(self, path: str) -> bytes:
        if path in self._git_state:
            return self._git_state[path].encode(errors="surrogateescape")
        with Files(self._top) as real:
            return real.read(path)

    def has_user_changed(self, path: str) -> bool:
        with Files(self._top) as real:
            status = real.status(path)
        return status is not None and status.st_mtime > self._time

    def added_by_user(self) -> Iterable[str]:
        """A change set knows nothing of the files that it left alone."""
        return ()


@contextlib.contextmanager
def open_runner(workspace: Workspace) -> Iterator[CommandRunner]:
    with (
        contextlib.closing(Survey(workspace.repository, workspace.policy)) as survey,
        contextlib.closing(CommandRunner(workspace, survey, threading.Lock(), workspace.state)) as runner,
    ):
        yield runner


@contextlib.contextmanager
def merged_draft(workspace: Workspace, runner: CommandRunner, merge: Merge) -> Iterator[tuple[Draft, Start, Merged]]:
    with contextlib.ExitStack() as cleanup:
        with Files(workspace.repository.top) as real:
            start = cleanup.enter_context(contextlib.closing(runner.start(real)))
            draft = cleanup.enter_context(runner.new_draft(real))
            secrets, git = runner.inspector.secrets.files(real), runner.inspector.git_program
            merged = merge.fill(draft, real, secrets, GitMerger(runner.require_sandbox, git))
        yield draft, start, merged


def require_all_kept(merged: Merged, workspace: Workspace, *, keeps_both: bool) -> None:
    if keeps_both and merged.unkept:
        path = visible(workspace.repository.from_workspace(merged.unkept[0]))
        raise RigError(
            f"nothing landed: you both changed {path}, and git cannot use two versions of its own file. "
            "Take the work's files with `rig review show NAME --patch | git apply`, or land or drop a draft's paths"
        )


def _merge_of(workspace: Workspace, change_set: ChangeSet, spare_branch: str = "") -> Merge:
    work = Work(workspace.repository, change_set.changes, _HeldVersions(workspace, change_set))
    return Merge(work, minor_paths(change_set.rebuildable, change_set.caches), set(change_set.clashes), spare_branch)


def would_clash(workspace: Workspace, change_set: ChangeSet) -> list[str]:
    merge = _merge_of(workspace, change_set)
    with open_runner(workspace) as runner, merged_draft(workspace, runner, merge) as (_, _, merged):
        return merged.clashing


def land_merged(workspace: Workspace, journal: Journal, change_set: ChangeSet, spare_branch: str) -> LateLanding:
    """The person has said yes to the change set's own verdicts. If the merge brings up another, it is held again."""

    def earlier_yes(question: Question) -> Answer:
        agreed = {
            (verdict.rule, path)
            for verdict in approvals.as_seen(change_set.verdicts)
            for path in verdict.paths or ("",)
        }
        asked = {(verdict.rule, path) for verdict in question.verdicts for path in verdict.paths or ("",)}
        return "once" if asked <= agreed else "no"

    call = Call("run", {"command": change_set.subject}) if change_set.by_command else Call(change_set.subject, {})
    approvals = Approvals(call, Deciders(earlier_yes, None), journal, workspace.repository, workspace.policy)
    merge = _merge_of(workspace, change_set, spare_branch)
    with open_runner(workspace) as runner, merged_draft(workspace, runner, merge) as (draft, start, merged):
        require_all_kept(merged, workspace, keeps_both=bool(spare_branch))
        if merged.clashing and not spare_branch:
            return LateLanding(merged, Result(""))
        result = judge_and_land(workspace, runner.inspector, approvals, draft, start)
    approvals.record("result", refused=[each.rule for each in result.refused], landed=result.landed, held=result.held)
    return LateLanding(merged, result)
