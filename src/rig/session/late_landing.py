"""Lands work that the user's own has overtaken: merges the two on a new draft, and takes that through the gate."""

import contextlib
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from rig.core.approvals import Approvals, Deciders
from rig.core.basics.changes import Entry, child, parent
from rig.core.basics.errors import GitError, RigError, UnderWay
from rig.core.basics.files import Files
from rig.core.basics.text import visible
from rig.core.basics.types import Answer, Call, Question, Result
from rig.core.calls.commands import CommandRunner
from rig.core.facts.outside import Start
from rig.core.facts.rebuildable import looks_like_output
from rig.core.facts.survey import Survey
from rig.core.git.program import Git, Programs, new_repository
from rig.core.git.proposal import GitProposal
from rig.core.git.values import combined
from rig.core.sandbox.draft import Draft
from rig.core.sandbox.reader import Reader
from rig.core.store.records import ChangeSet
from rig.core.workspace import Workspace
from rig.journal import Journal
from rig.session.calls.skipping import SkipMarks
from rig.session.landing import judge_and_land
from rig.session.merging.merge import Merge
from rig.session.merging.work import GitWork, Merged, Work
from rig.session.under_way import begun_since

# The search for a file that the user has moved ends after this many paths.
_MAX_SEARCHED = 20_000


class Proposal(NamedTuple):
    draft: Draft
    start: Start
    git: GitProposal
    merged: Merged


class LateLanding(Struct, frozen=True):
    merged: Merged
    # Empty if nothing was tried, because the two sides clash.
    result: Result


class HeldWork:
    """A stored change set, as work to merge."""

    def __init__(self, workspace: Workspace, change_set: ChangeSet, reader: Reader) -> None:
        self._workspace, self._blobs, self._change_set = workspace, workspace.store.blobs, change_set
        self._reader, self._began = reader, change_set.began or int(change_set.time * 1e9)

    def work(self) -> Work:
        held = self._change_set
        tips = {common: set(commits) for common, commits in held.stands_on.items()}
        git = GitWork(combined(change for change in (*held.heads, *held.git) if change.moves), tips, self._objects)
        changes = [change for change in held.changes if change.matters]
        return Work(changes, self, git, held.git_folders, held.rebuildable, held.caches, set(held.clashes), self._began)

    def content(self, path: str, entry: Entry, *, after: bool) -> Iterable[bytes] | None:
        return self._blobs.blocks(entry.content) if self._blobs.is_intact(entry) else None

    def added_by_user(self) -> Iterable[str]:
        """A change set knows nothing of the files that it left alone. But a rename gives a new change time."""
        repository = self._workspace.repository
        with contextlib.suppress(GitError), Files(repository.top) as real:
            git, there = Git(self._reader, str(repository.git_folder)), ("-C", str(repository.top), "--work-tree=.")
            paths = git.fields(*there, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
            return [path for path in paths if self._may_have_moved(path, real)][:_MAX_SEARCHED]
        return []

    def _may_have_moved(self, path: str, real: Files) -> bool:
        """By itself, or with its folder."""
        statuses = (real.status(each) for each in (path, parent(path)) if each != ".")
        return any(status and status.st_ctime_ns > self._began for status in statuses)

    def _objects(self, programs: Programs, common: str, lenders: list[str], is_sha256: bool) -> Git:
        with Files(self._workspace.repository.top) as real:
            shallow = real.read(child(common, "shallow")) if common else b""
        git = new_repository(programs, is_sha256=is_sha256, lenders=lenders, shallow=shallow)
        for pack in (each for each in self._change_set.packs if each.common == common):
            git.run("index-pack", "--stdin", given=b"".join(self._blobs.blocks(pack.blob)))
        return git


@contextlib.contextmanager
def open_runner(workspace: Workspace, home: Path | None = None) -> Iterator[CommandRunner]:
    skip, home = SkipMarks(workspace), home or workspace.state
    with (
        contextlib.closing(Survey(workspace.repository, workspace.policy)) as survey,
        contextlib.closing(CommandRunner(workspace, survey, threading.Lock(), home, skip)) as runner,
    ):
        yield runner


@contextlib.contextmanager
def merged_draft(
    workspace: Workspace, runner: CommandRunner, reader: Reader, work: Work, spare: str
) -> Iterator[Proposal]:
    """With a `spare` branch, both sides are kept where they clash."""
    with contextlib.ExitStack() as cleanup:
        with Files(workspace.repository.top) as real:
            start = runner.start(real)
            start.began = work.began
            draft = cleanup.enter_context(runner.new_draft(real))
            draft.saw_stand_ins = not isinstance(work.versions, HeldWork)
            merge = Merge(work, reader, real, draft)
            merge.run(spare, runner.inspector.secrets.files(real), _outputs(workspace, work))
        yield Proposal(draft, start, merge.git, merge.merged)


def _outputs(workspace: Workspace, work: Work) -> set[str]:
    """What a build tool may go by the time of. Installed packages are built from no source of the user's."""
    entries, policy = {change.path: change.after for change in work.changes}, workspace.policy

    def read(path: str, limit: int, *, after: bool) -> bytes:
        entry = entries[path]
        return next(iter((entry and work.versions.content(path, entry, after=True)) or ()), b"")[:limit]

    return {
        change.path
        for change in work.changes
        if change.after
        and (change.path in work.rebuildable or looks_like_output(change, read, policy.plain_output))
        and policy.builtin.dependencies.isdisjoint(change.path.split("/"))
    }


def require_nothing_under_way(workspace: Workspace, began: int) -> None:
    """The gate sees to this too. But a merge with a half-way state would only find conflicts that are none."""
    with Files(workspace.repository.top) as real:
        if signs := begun_since(real, workspace.repository.relative(workspace.repository.git_folder), began):
            raise UnderWay(signs)


def require_all_kept(merged: Merged, workspace: Workspace, *, keeps_both: bool) -> None:
    if keeps_both and merged.unkept:
        path = visible(workspace.repository.from_workspace(merged.unkept[0]))
        raise RigError(
            f"nothing landed: you both changed {path}, and git cannot use two versions of that. "
            "Take the work's files with `rig review show NAME --patch | git apply`, or land or drop a draft's paths"
        )


@contextlib.contextmanager
def merged_held(
    workspace: Workspace, runner: CommandRunner, change_set: ChangeSet, spare: str, *, is_for_check: bool = False
) -> Iterator[Proposal]:
    with contextlib.closing(workspace.store.git.readers.on_real_files()) as reader:
        work = replace(HeldWork(workspace, change_set, reader).work(), is_for_check=is_for_check)
        require_nothing_under_way(workspace, work.began)
        with merged_draft(workspace, runner, reader, work, spare) as proposal:
            yield proposal


def try_merging(workspace: Workspace, change_set: ChangeSet) -> Merged:
    with open_runner(workspace) as runner, merged_held(workspace, runner, change_set, "") as proposal:
        return proposal.merged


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
    with open_runner(workspace) as runner, merged_held(workspace, runner, change_set, spare_branch) as proposal:
        draft, start, git, merged = proposal
        require_all_kept(merged, workspace, keeps_both=bool(spare_branch))
        if merged.clashing and not spare_branch:
            return LateLanding(merged, Result(""))
        result = judge_and_land(workspace, runner.inspector, approvals, draft, start, git)
    approvals.record("result", refused=[each.rule for each in result.refused], landed=result.landed, held=result.held)
    return LateLanding(merged, result)
