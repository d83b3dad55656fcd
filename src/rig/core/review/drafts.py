"""What a person does with a named draft: look at it, land it, or drop it. Call these inside `with store.lock()`.

Looking and landing do the same thing up to the verdict: the net effect is merged with the real files on a new draft,
which no command can reach, and that goes to the gate.
"""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from rig.core.approvals import Approvals, Deciders
from rig.core.basics.changes import Change, is_file, is_within
from rig.core.basics.errors import Barred, ChangedSinceShown, MergeClash, NeedsYes, RigError
from rig.core.basics.files import Files
from rig.core.basics.text import visible
from rig.core.basics.types import Answer, Call, Question, Verdict
from rig.core.calls.commands import CommandRunner
from rig.core.gate import judge, judge_and_land
from rig.core.journal import Journal
from rig.core.policy import effects
from rig.core.review.held import Landed
from rig.core.review.late_landing import merged_draft, open_runner, require_all_kept
from rig.core.sandbox.merging.merge import Merge, minor_paths
from rig.core.sandbox.merging.work import Work
from rig.core.sandbox.named.base import Base, Texts, base_file
from rig.core.sandbox.named.folder import NamedDraft, Report
from rig.core.sandbox.named.net import net_effect_of
from rig.core.store.diff import Diff
from rig.core.store.records import ChangeSet
from rig.core.workspace import Workspace


class Preview(Struct, frozen=True):
    """What landing would do now. Where the two sides clash, the diff has both, as `keep_both` would land them."""

    change_set: ChangeSet
    # All that it changes, and the diff of those that were asked for.
    paths: list[str]
    diff: Diff
    clashing: list[str]
    said: list[str]


class _Content:
    """The text of a change set that is not stored, by blob id."""

    def __init__(self, change_set: ChangeSet, files: Files, from_git: dict[str, bytes]) -> None:
        self._files, self._from_git = files, from_git
        self._changes = {c.after.content: c for c in change_set.changes if c.after and is_file(c.after) and c.edits}

    def read(self, blob: str, limit: int) -> bytes | None:
        change = self._changes.get(blob)
        if change and change.after and change.after.size <= limit:
            return self._files.read(change.path)
        return self._from_git.get(blob)


class _Work:
    """A draft's net effect, held still for as long as `cleanup` lasts."""

    def __init__(self, workspace: Workspace, draft: NamedDraft, cleanup: contextlib.ExitStack) -> None:
        self._workspace, self._draft, repository = workspace, draft, workspace.repository
        self._setup, self.is_in_use = draft.setup(), draft.is_in_use()
        self._base = Base(draft, workspace.store.catalogue.state_of)
        self.judged_in = workspace.as_started(self._setup.folder, self._setup.policy)
        self.runner: CommandRunner = cleanup.enter_context(open_runner(self.judged_in))
        self.runner.require_sandbox()
        with Files(repository.top) as real:
            self.runner.start(real).close()
            spare = cleanup.enter_context(self.runner.new_draft(real))
            real.relock()
            self.net = cleanup.enter_context(net_effect_of(repository, draft, self._base, spare))
            self.net.relock()
            with self.runner.new_draft(real) as empty, empty.reader() as reader:
                found = self.runner.inspector.rebuildable(self.net.changes, real, self.net.files, reader)
        self._rebuildable = minor_paths(*found)
        self.net.relock()

    def within(self, paths: Sequence[str]) -> list[Change]:
        """Without paths, all of it. Git's state cannot be taken apart, so it is in no path's share."""
        if not paths:
            return self.net.changes
        repository = self._workspace.repository
        git_folders = [repository.relative(folder) for folder in (repository.git_folder, repository.common)]
        files = [c for c in self.net.changes if not any(is_within(c.path, folder) for folder in git_folders)]
        for path in paths:
            if not any(is_within(change.path, path) for change in files):
                shown = visible(repository.from_workspace(path))
                name = self._draft.name
                raise RigError(f"the draft changes no file at {shown}. `rig review show {name} --stat` lists its files")
        return [change for change in files if any(is_within(change.path, path) for path in paths)]

    def merge(self, changes: list[Change], *, keep_both: bool) -> Merge:
        # A source file has to be newer than whatever the user has built meanwhile, or make would pass it by.
        now = time.time_ns()
        changes = [
            replace(c, after=replace(c.after, mtime=now)) if c.after and self._is_source(c) else c for c in changes
        ]
        spare_branch = f"rig/{self._draft.name}" if keep_both else ""
        work = Work(self._workspace.repository, changes, self.net)
        merge = Merge(work, self._rebuildable, self.net.baseless, spare_branch)
        merge.saw_stand_ins, merge.spare_objects = True, self._draft.path / "objects"
        return merge

    def _is_source(self, change: Change) -> bool:
        return is_file(change.after) and change.path not in self._rebuildable and ".git" not in change.path.split("/")

    def start_again_from(self, changes: list[Change], change_set: str) -> None:
        """From now on these changes are no longer the draft's work."""
        with contextlib.closing(Texts(self._draft)) as texts:
            files = {}
            for change in changes:
                path, after = change.path, change.after
                if self.net.is_object(path):
                    continue  # The user's git may prune it, and then a later landing has to bring it again.
                is_kept = after and is_file(after) and path not in self._rebuildable
                content = self.net.content(path, after, after=True) if after and is_kept else None
                files[path] = base_file(after, texts, content) if after else None
        self._base.advance(change_set, files)

    def questions(self, verdicts: Sequence[Verdict]) -> set[str]:
        """One token for each thing that needs a yes, which changes when the draft changes that thing.

        A path may also be changed in a commit or in the index alone, so git's state is part of every token.
        """
        paths = (change.path for change in self.net.changes)
        git = self.net.digest(path for path in paths if ".git" in path.split("/") or path.startswith("../"))
        return {f"{v.rule} {path!a} {self.net.digest([path])} {git}" for v in verdicts for path in v.paths or ("",)}


class DraftReview:
    def __init__(self, workspace: Workspace, journal: Callable[[], Journal], draft: NamedDraft) -> None:
        self._workspace, self._journal, self._draft = workspace, journal, draft
        self._subject = f"draft {draft.name}"

    @contextlib.contextmanager
    def preview(self, paths: Sequence[str] = (), *, is_shown: bool = False) -> Iterator[Preview]:
        """`paths` narrow the diff alone. `is_shown` says that a person sees it, so that a later yes is to this."""
        workspace = self._workspace
        with contextlib.ExitStack() as cleanup:
            work = _Work(workspace, self._draft, cleanup)
            merge = work.merge(work.net.changes, keep_both=True)
            draft, start, merged = cleanup.enter_context(merged_draft(workspace, work.runner, merge))
            with Files(workspace.repository.top) as real:
                judged = judge(work.judged_in, work.runner.inspector, draft, start, real)
            change_set = judged.change_set if judged else ChangeSet(id="", time=0, subject="", changes=[])
            content = _Content(change_set, draft.files, judged.from_git if judged else {})
            if is_shown:
                self._draft.note(lambda report: self._note_as_seen(report, work, change_set.verdicts))
            whole, part = (Diff(workspace.repository, content, [change_set], each) for each in ((), paths))
            yield Preview(change_set, whole.paths(), part, merged.clashing, merged.said)

    def _note_as_seen(self, report: Report, work: _Work, verdicts: list[Verdict]) -> None:
        report.seen = sorted(work.questions(verdicts))

    def land(self, paths: Sequence[str] = (), *, only_if_allowed: bool = False, keep_both: bool = False) -> Landed:
        """Unless `only_if_allowed`, this is a person's yes. The draft goes once all of it has landed and it is idle."""
        workspace, repository, report = self._workspace, self._workspace.repository, self._draft.report()
        with contextlib.ExitStack() as cleanup:
            work = _Work(workspace, self._draft, cleanup)
            changes = work.within(paths)

            def answer(question: Question) -> Answer:
                verdicts = [replace(v, paths=tuple(map(self._from_top, v.paths))) for v in question.verdicts]
                return "once" if report.seen is None or work.questions(verdicts) <= set(report.seen) else "no"

            grants = None if "always" in workspace.policy.forbid else workspace.store.ledger
            deciders = Deciders(None if only_if_allowed else answer, grants)
            approvals = Approvals(Call(self._subject, {}), deciders, self._journal(), repository, workspace.policy)
            merge = work.merge(changes, keep_both=keep_both)
            draft, start, merged = cleanup.enter_context(merged_draft(workspace, work.runner, merge))
            require_all_kept(merged, workspace, keeps_both=keep_both)
            if merged.clashing and not keep_both:
                raise MergeClash(merged.clashing)
            result = judge_and_land(work.judged_in, work.runner.inspector, approvals, draft, start, is_named=True)
            approvals.record("result", refused=[each.rule for each in result.refused], landed=result.landed, held="")
            if result.refused:
                raise self._why_not(list(result.refused), only_if_allowed)
            stays = bool(paths) or work.is_in_use
            if stays:
                work.start_again_from(changes, result.landed)
            if stays and not paths:
                self._draft.note(_forget_what_was_seen)
        if not stays:
            self._draft.remove("landed")
        nothing = ChangeSet(id="", time=0, subject=self._subject, changes=[])
        landed = workspace.store.catalogue.load(result.landed) if result.landed else nothing
        return Landed(landed, merged.was_needed, merged.clashing, merged.said)

    def _from_top(self, path: str) -> str:
        return self._workspace.repository.relative(self._workspace.folder / path)

    def _why_not(self, verdicts: list[Verdict], only_if_allowed: bool) -> RigError:
        if why := effects.why_barred(verdicts):
            return Barred(f"this draft cannot land: it {visible(why)}")
        if effects.is_unapprovable(verdicts):
            reasons = "; ".join(each.reason for each in verdicts if effects.is_unapprovable([each]))
            return RigError(f"nothing landed: it {visible(reasons)}. Try again")
        return NeedsYes(verdicts) if only_if_allowed else ChangedSinceShown(verdicts)

    def drop_if_empty(self) -> bool:
        """This needs no sandbox, and so is quicker than a landing that finds nothing to do."""
        workspace, draft = self._workspace, self._draft
        with net_effect_of(workspace.repository, draft, Base(draft, workspace.store.catalogue.state_of)) as net:
            if net.changes or draft.is_in_use():
                return False
        draft.remove("landed")
        return True

    def drop(self, paths: Sequence[str] = ()) -> None:
        """With `paths`, the draft stays, and its changes to those will not land."""
        if not paths and self._draft.is_in_use():
            raise RigError(f"a rig is still working in the draft {self._draft.name}. Stop it first")
        record = {"workspace": str(self._workspace.folder), "change_set": "", "subject": self._subject}
        if not paths:
            self._journal().write("drop", paths=[], **record)
            self._draft.remove("dropped")
            return
        with contextlib.ExitStack() as cleanup:
            work = _Work(self._workspace, self._draft, cleanup)
            changes = work.within(paths)
            self._journal().write("drop", paths=list(map(self._workspace.repository.from_workspace, paths)), **record)
            work.start_again_from(changes, "")


def _forget_what_was_seen(report: Report) -> None:
    report.seen = None
