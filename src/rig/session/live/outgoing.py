"""Takes a view's work to the gate, one step at a time, and notes what is settled by that."""

import contextlib
import time
from collections.abc import Callable, Collection, Iterator
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from rig.core import gate
from rig.core.approvals import Approvals
from rig.core.basics.changes import Change, is_folder
from rig.core.basics.files import Files
from rig.core.calls.commands import CommandRunner
from rig.core.facts.outside import Start
from rig.core.policy import effects
from rig.core.sandbox.draft import Draft
from rig.core.sandbox.private_git import PrivateGit
from rig.core.store.git_part import CLOCK_LAG
from rig.core.store.records import ChangeSet
from rig.core.workspace import Workspace
from rig.session.live import snapshot
from rig.session.live.bases import Base, Bases
from rig.session.live.behind import Behind
from rig.session.live.git_values import SettledGit
from rig.session.live.paths import holds_values, is_in_git, is_object
from rig.session.live.routine import is_routine
from rig.session.live.snapshot import Taken
from rig.session.live.written import ViewWrites
from rig.session.under_way import begun_since


class StepOutcome(Struct, frozen=True):
    # None if the step changes nothing.
    decided: gate.Decided | None
    was_merged: bool = False
    # What the user should know of a step that has landed in another form than the view had it.
    remarks: list[str] = []

    @property
    def is_settled(self) -> bool:
        return not self.decided or self.decided.fate == "landed"


class Outgoing:
    """The way out of a view, which needs only its top layer. `began` is when the view first saw the files."""

    def __init__(
        self, workspace: Workspace, runner: CommandRunner, written: ViewWrites, git: SettledGit, began: int
    ) -> None:
        self.workspace, self.runner, self.written, self.git = workspace, runner, written, git
        self.bases = Bases(workspace, began)
        with workspace.store.lock(), self.real() as real:
            self.behind = Behind(runner.survey, self.bases, began, real)
        # A merge or a rebase that was under way by then is no reason to wait. It is the view's own, or its task.
        self.began = began
        # It is called once a step has been copied, so that the view's programs cannot add to it.
        self.on_taken: Callable[[], None] = lambda: None
        self.is_routine = partial(is_routine, written.open_layer)
        # The real paths that the user has changed, since the caller last emptied this.
        self.touched: set[str] = set()

    def real(self) -> Files:
        return Files(self.workspace.repository.top)

    def refresh(self, real: Files) -> None:
        self.touched |= self.behind.refresh(real)

    def git_folders(self) -> list[str]:
        return self.runner.inspector.secrets.git_tokens.folders

    def users_git(self, real: Files) -> list[str]:
        """The signs that they are part of the way through a merge or a rebase, or their git has the index."""
        folder = self.workspace.repository.relative(self.workspace.repository.git_folder)
        status = real.status(lock := f"{folder}/index.lock")
        return [lock] if status and status.st_mtime_ns > self.began else begun_since(real, folder, self.began)

    def copy_of_values(self) -> PrivateGit | None:
        """As the view has them now."""
        return None

    @contextlib.contextmanager
    def _step(self, paths: Collection[str], *, is_cut_off: bool) -> Iterator[tuple[Draft, Start, Taken]]:
        """Raises Unsteady."""
        with contextlib.ExitStack() as cleanup:
            real = cleanup.enter_context(self.real())
            with self.workspace.store.lock():
                start = self.runner.start(real)
                self.refresh(real)
                draft = cleanup.enter_context(self.runner.new_draft(real))
            start.time -= CLOCK_LAG
            start.began, start.is_behind = self.began, partial(self.behind.has, real)
            start.is_routine, start.is_cut_off, draft.private = self.is_routine, is_cut_off, self.git.values
            paths = snapshot.whole_of(paths, self.written, real)
            self.behind.paths.update(self.bases.step_back([path for path in paths if self.written.stamp(path)]))
            if any(holds_values(path) and not path.endswith("/index") for path in paths):
                paths |= self.git.unlanded() & self.written.now.keys()
            taken = snapshot.take(paths, self.written, self.bases, draft, real)
            taken.git = self.copy_of_values() if any(map(is_in_git, paths)) else None
            try:
                snapshot.require_steady(taken, self.written)
                real.relock()
                yield draft, start, taken
            except BaseException:
                taken.discard()
                raise

    def preview(self, paths: Collection[str]) -> ChangeSet | None:
        """What these would do."""
        with self._step(paths, is_cut_off=False) as (draft, start, taken), self.real() as real:
            taken.discard()
            judged = gate.judge(self.workspace, self.runner.inspector, draft, start, real, None)
        return judged.change_set if judged else None

    def attempt(
        self, paths: Collection[str], approvals: Approvals, *, is_cut_off: bool = False
    ) -> tuple[StepOutcome, Taken]:
        """Land these, or hold them, as a whole. Raises Unsteady."""
        with self._step(paths, is_cut_off=is_cut_off) as (draft, start, taken):
            self.on_taken()
            decided = gate.judge_and_land(self.workspace, self.runner.inspector, approvals, draft, start)
            outcome = StepOutcome(decided)
            if decided and not is_cut_off and _is_to_be_merged(decided):
                with self.workspace.store.lock():
                    outcome = self._merged(decided, approvals.unattended())
        if outcome.is_settled:
            self.settle(taken, decided.change_set.changes if decided else [], is_exact=not outcome.was_merged)
        if outcome.is_settled and outcome.decided and taken.git:
            self.began = time.time_ns()
        return outcome, taken

    def _merged(self, decided: gate.Decided, approvals: Approvals) -> StepOutcome:
        """If the merge does not land either, the step stays held as it was."""
        from rig.session.late_landing import merged_draft  # Late, because most runs need no merge.
        from rig.session.live.step_work import StepWork

        workspace, store = self.workspace, self.workspace.store
        if store.catalogue.state_of(decided.change_set.id) != "held":
            return StepOutcome(decided._replace(fate="reviewed meanwhile"))
        # If the clash was found only while it landed, just the stored record names the packs with its commits.
        held = replace(decided.change_set, packs=store.catalogue.load(decided.change_set.id).packs)
        with contextlib.closing(store.git.readers.on_real_files()) as reader:
            work = StepWork(workspace, held, reader, self.behind, self.bases).work()
            with merged_draft(workspace, self.runner, reader, work, "") as (draft, start, git, merged):
                if merged.clashing:
                    return StepOutcome(decided._replace(verdicts=[effects.clash(merged.clashing, is_open=False)]))
                start.is_routine = lambda facts: held.is_routine
                late = gate.judge_and_land(
                    workspace, self.runner.inspector, approvals, draft, start, git, is_named=True
                )
        if late and late.fate != "landed":
            return StepOutcome(decided._replace(verdicts=late.verdicts), was_merged=True)
        store.retention.drop(held.id)
        return StepOutcome(late, was_merged=True, remarks=merged.said)

    def settle(self, taken: Taken, changes: list[Change], *, is_exact: bool) -> None:
        """The step is no longer the view's work. Unless `is_exact`, the real files have something else in its place."""
        self.written.settle(taken.stamps)
        for change in changes:
            if not change.after:
                self.bases.note(change.path, Base(()))
            elif is_exact and not is_folder(change.before):
                self.behind.made_by_view.add(change.path)
        for path, base in taken.bases.items():
            self.bases.note(path, base)
        if taken.git:
            with self.written.open_layer() as layer:
                self.git.settle(taken.git, layer, () if is_exact else filter(is_object, taken.stamps))
        if not is_exact:
            self.git.real_stamp = None
            with self.real() as real:
                self.behind.add(real, {change.path for change in changes})

    def close(self) -> None:
        self.behind.close()
        self.bases.close()
        self.written.close()


def _is_to_be_merged(decided: gate.Decided) -> bool:
    """A merge starts from what is held. That lacks what git could not read, and does not know a stand-in."""
    rules = {verdict.rule for verdict in decided.verdicts}
    is_sound = not decided.change_set.barred and "git.doubt" not in rules
    return decided.fate == "held" and "clash.changed" in rules and is_sound
