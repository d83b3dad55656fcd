"""What a person does with a named draft: look at it, land it, or drop it. Call these inside `with review.lock()`.

Looking and landing do the same thing up to the verdict: the net effect is merged with the real files on a new draft,
which no command can reach, and that goes to the gate.
"""

import contextlib
import hashlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from rig.core.approvals import Approvals, Deciders
from rig.core.basics.changes import Change, Entry, is_file, is_same, is_within
from rig.core.basics.errors import Barred, Conflict, RigError, UnderWay
from rig.core.basics.files import Files
from rig.core.basics.sides import Sides
from rig.core.basics.text import visible
from rig.core.basics.types import Answer, Call, Question, Verdict
from rig.core.calls.commands import CommandRunner
from rig.core.gate import judge
from rig.core.git.folders import GitDirectories
from rig.core.git.values import JOTTINGS
from rig.core.policy import effects
from rig.core.store.records import ChangeSet
from rig.core.workspace import Workspace
from rig.session.checks.records import file_of_draft, standing_of
from rig.session.diff import Diff
from rig.session.draft_git import DraftGit, for_reading
from rig.session.errors import NeedsYes
from rig.session.held import Landed, Preview, Review
from rig.session.landing import judge_and_land
from rig.session.late_landing import Proposal, merged_draft, open_runner, require_all_kept, require_nothing_under_way
from rig.session.merging.work import Work
from rig.session.named.base import DraftBase, Texts, base_file
from rig.session.named.folder import NamedDraft
from rig.session.named.outside import keep_outside
from rig.session.net import net_effect_of


class _Content:
    """The text of a change set that is not stored, by blob id."""

    def __init__(self, change_set: ChangeSet, files: Files) -> None:
        self._files = files
        self._changes = {c.after.content: c for c in change_set.changes if c.after and is_file(c.after) and c.edits}

    def read(self, blob: str, limit: int) -> bytes | None:
        change = self._changes.get(blob)
        if change and change.after and change.after.size <= limit:
            return self._files.read(change.path)
        return None


class _Work:
    """A draft's net effect, held still for as long as `cleanup` lasts."""

    def __init__(
        self,
        workspace: Workspace,
        draft: NamedDraft,
        cleanup: contextlib.ExitStack,
        runner: CommandRunner | None = None,
    ) -> None:
        self._workspace, self._draft, repository = workspace, draft, workspace.repository
        self._setup, self.is_in_use = draft.setup(), draft.is_in_use()
        self._base = DraftBase(draft, workspace.store.catalogue.state_of)
        self.judged_in = workspace.as_started(self._setup.folder, self._setup.policy)
        self.runner: CommandRunner = runner or cleanup.enter_context(open_runner(self.judged_in))
        self.runner.require_sandbox()
        with Files(repository.top) as real:
            self.runner.start(real)
            spare = cleanup.enter_context(self.runner.new_draft(real))
            real.relock()
            self.net = cleanup.enter_context(net_effect_of(repository, draft, self._base, spare))
            self.net.relock()
            self._outputs = self.runner.inspector.rebuildable(self.net.changes, real, self.net.files)
        self.net.relock()
        self._cleanup, self._git_digest = cleanup, ""
        # Of all that was last merged.
        self.digest = ""
        readers = workspace.store.git.readers
        self._reader = cleanup.enter_context(
            contextlib.closing(readers.on_real_files(layers=for_reading(repository, draft.path)))
        )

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

    def merged(self, changes: list[Change], *, keep_both: bool, is_for_check: bool = False) -> Proposal:
        repository, net = self._workspace.repository, self.net
        with Files(repository.top) as real:
            work_trees = self.runner.inspector.work_trees()
            folders = GitDirectories(Sides(changes, real, net.files), repository, work_trees)
            git = DraftGit(repository, self._draft, self._base, net, self._reader).read(folders)
        net.relock()
        own_files = [each.path for folder in folders.touched for each in folder.files()]
        self._git_digest = hashlib.sha256(ascii((git.changes, net.digest(own_files))).encode()).hexdigest()
        git_folders = [folder.path for folder in folders.touched]
        work = Work(folders.files, net, git, git_folders, *self._outputs, net.baseless, self._setup.made, is_for_check)
        self.digest = self._digest_of(work)
        spare = f"rig/{self._draft.name}" if keep_both else ""
        return self._cleanup.enter_context(merged_draft(self._workspace, self.runner, self._reader, work, spare))

    def _digest_of(self, work: Work) -> str:
        """Caches and git's jottings are left out, so that running the tests in the draft does not change it."""
        paths = [change.path for change in work.changes if work.rebuildable.get(change.path) not in work.caches]
        files = self.net.digest(path for path in paths if work.git_name(path) not in JOTTINGS)
        values = [(change.place.folder, sorted(change.changed().items())) for change in work.git.changes]
        moved = sorted(ascii(each) for each in values if each[1])
        return hashlib.sha256(ascii((self._setup.made, files, moved)).encode()).hexdigest()

    def is_own(self, path: str, entry: Entry | None) -> bool:
        """Whether the draft has just that at the path."""
        return any(change.path == path and is_same(change.after, entry) for change in self.net.changes)

    def start_again_from(self, changes: list[Change], change_set: str) -> None:
        """From now on these changes are no longer the draft's work."""
        with contextlib.closing(Texts(self._draft)) as texts:
            files = {}
            for change in changes:
                path, after = change.path, change.after
                is_kept = after and is_file(after) and path not in self._outputs.rebuildable
                content = self.net.content(path, after, after=True) if after and is_kept else None
                files[path] = base_file(after, texts, content) if after else None
        self._base.advance(change_set, files)

    def questions(self, verdicts: Sequence[Verdict]) -> set[str]:
        """One token for each thing that needs a yes, which changes when the draft changes that thing.

        A path may also be changed in a commit or in the index alone, so git's state is part of every token.
        """
        git = self._git_digest
        return {f"{v.rule} {path!a} {self.net.digest([path])} {git}" for v in verdicts for path in v.paths or ("",)}


@contextlib.contextmanager
def merged_with_real_files(
    workspace: Workspace, draft: NamedDraft, runner: CommandRunner
) -> Iterator[tuple[Proposal, str, Callable[[str, Entry | None], bool]]]:
    """For a check: what landing would propose, with the draft's digest and its `is_own`."""
    require_nothing_under_way(workspace, draft.setup().made)
    with contextlib.ExitStack() as cleanup:
        work = _Work(workspace, draft, cleanup, runner)
        proposal = work.merged(work.net.changes, keep_both=False, is_for_check=True)
        yield proposal, work.digest, work.is_own


class DraftReview:
    def __init__(self, review: Review, draft: NamedDraft) -> None:
        self._review, self._workspace, self.draft = review, review.workspace, draft
        self.name, self.subject = draft.name, f"draft {draft.name}"

    def _remove(self, fate: str) -> Path | None:
        kept = keep_outside(self._workspace, self.draft)
        self.draft.remove(fate)
        return kept

    @contextlib.contextmanager
    def preview(self, paths: Sequence[str] = (), *, is_shown: bool = False) -> Iterator[Preview]:
        """`paths` narrow the diff alone. `is_shown` says that a person sees it, so that a later yes is to this.

        Where the two sides clash, the diff has both, as `keep_both` would land them.
        """
        workspace = self._workspace
        kept = keep_outside(workspace, self.draft)
        with contextlib.ExitStack() as cleanup:
            work = _Work(workspace, self.draft, cleanup)
            draft, start, git, merged = work.merged(work.net.changes, keep_both=True)
            with Files(workspace.repository.top) as real:
                judged = judge(work.judged_in, work.runner.inspector, draft, start, real, git)
            change_set = judged.change_set if judged else ChangeSet(id="", time=0, subject="", changes=[])
            content = _Content(change_set, draft.files)
            conflict: Conflict | None = merged.conflict()
            try:
                require_nothing_under_way(workspace, start.began)
            except UnderWay as error:
                conflict = error
            if is_shown:
                self._note_as_seen(sorted(work.questions(change_set.verdicts)))
            packs = {common: pack.file for common, pack in judged.packs.items()} if judged else {}
            whole, part = (Diff(workspace, [change_set], each, content=content, packs=packs) for each in ((), paths))
            checked = standing_of(workspace, file_of_draft(self.draft), work.digest)
            yield Preview(change_set, whole.paths(), part, change_set.barred, conflict, checked, kept)

    def land(self, paths: Sequence[str] = (), *, only_if_allowed: bool = False, keep_both: bool = False) -> Landed:
        """Unless `only_if_allowed`, this is a person's yes. The draft goes once all of it has landed and it is idle."""
        workspace, repository, report = self._workspace, self._workspace.repository, self.draft.report()
        require_nothing_under_way(workspace, self.draft.setup().made)
        with contextlib.ExitStack() as cleanup:
            work = _Work(workspace, self.draft, cleanup)
            changes = work.within(paths)

            def answer(question: Question) -> Answer:
                verdicts = [replace(v, paths=tuple(self._review.from_top(v.paths))) for v in question.verdicts]
                return "once" if report.seen is None or work.questions(verdicts) <= set(report.seen) else "no"

            grants = None if "always" in workspace.policy.forbid else workspace.store.ledger
            deciders = Deciders(None if only_if_allowed else answer, grants)
            approvals = Approvals(
                Call(self.subject, {}), deciders, self._review.journal(), repository, workspace.policy
            )
            draft, start, git, merged = work.merged(changes, keep_both=keep_both)
            require_all_kept(merged, workspace, keeps_both=keep_both)
            if not keep_both and (conflict := merged.conflict()):
                raise conflict
            checked = None if paths else standing_of(workspace, file_of_draft(self.draft), work.digest)
            result = judge_and_land(work.judged_in, work.runner.inspector, approvals, draft, start, git, is_named=True)
            approvals.record("result", refused=[each.rule for each in result.refused], landed=result.landed, held="")
            if result.refused:
                raise self._why_not(list(result.refused), only_if_allowed)
            stays = bool(paths) or work.is_in_use
            if stays:
                work.start_again_from(changes, result.landed)
            if stays and not paths:
                self._note_as_seen(None)
        kept = None if stays else self._remove("landed")
        nothing = ChangeSet(id="", time=0, subject=self.subject, changes=[])
        landed = workspace.store.catalogue.load(result.landed) if result.landed else nothing
        return Landed(landed, merged.was_needed, merged.clashing, merged.said, checked, stays, kept)

    def _why_not(self, verdicts: list[Verdict], only_if_allowed: bool) -> RigError:
        if why := effects.why_barred(verdicts):
            return Barred(f"this draft cannot land: it {visible(why)}")
        if effects.is_unapprovable(verdicts):
            reasons = "; ".join(each.reason for each in verdicts if effects.is_unapprovable([each]))
            return RigError(f"nothing landed: it {visible(reasons)}. Try again")
        if only_if_allowed:
            return NeedsYes(verdicts)
        return RigError(
            f"the draft has changed since you looked at it, and now {visible(str(NeedsYes(verdicts)))}.\n"
            f"Nothing landed. Look again with `rig review show {self.name}`, and then land it."
        )

    def drop(self, paths: Sequence[str] = ()) -> Path | None:
        """With `paths` the draft stays, and its changes to those will not land. Returns what `keep_outside` does."""
        if not paths and self.draft.is_in_use():
            raise RigError(f"a rig is still working in the draft {self.name}. Stop it first")
        record = {"workspace": str(self._workspace.folder), "change_set": "", "subject": self.subject}
        if not paths:
            self._review.journal().write("drop", paths=[], **record)
            return self._remove("dropped")
        with contextlib.ExitStack() as cleanup:
            work = _Work(self._workspace, self.draft, cleanup)
            changes = work.within(paths)
            self._review.journal().write("drop", paths=self._review.as_seen(paths), **record)
            work.start_again_from(changes, "")
        return None

    def _note_as_seen(self, questions: list[str] | None) -> None:
        self.draft.note(lambda report: setattr(report, "seen", questions))
