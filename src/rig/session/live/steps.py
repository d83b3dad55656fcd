"""Lands what a wrapped agent has done and needs no yes. The rest stays in its view, and is held for review as well."""

import copy
import time
from collections.abc import Collection

from msgspec import Struct, field
from msgspec.structs import replace

from rig.core.approvals import Approvals
from rig.core.basics.errors import GitError, RigError
from rig.core.basics.files import Files
from rig.core.basics.types import Call, Verdict
from rig.core.store.records import ChangeSet
from rig.session.hooks.reports import as_one
from rig.session.landing import left_out
from rig.session.live import splitting
from rig.session.live.causes import Causes
from rig.session.live.outgoing import Outgoing, StepOutcome
from rig.session.live.paths import holds_values, is_git_lock, is_in_git, matching
from rig.session.live.patience import Patience
from rig.session.live.snapshot import Taken, Unsteady
from rig.session.live.written import is_folder

_MAX_CALLS = 20


class Waiting(Struct, eq=False):
    change_set: ChangeSet
    verdicts: list[Verdict]
    taken: Taken
    # False if the store had no room for it.
    is_held: bool
    # Whether the user has changed one of its paths since it was judged, or had overtaken even its merge.
    is_stale: bool
    calls: list[Call]
    patience: Patience = field(default_factory=Patience)

    def may_land_now(self, real: Files) -> bool:
        """Whether what stood in its way may have gone."""
        in_git = [path for verdict in self.verdicts if verdict.rule == "clash.git" for path in verdict.paths]
        opened = [path for verdict in self.verdicts if verdict.rule == "clash.open" for path in verdict.paths]
        if any(map(real.status, in_git)) or any(map(real.is_open_for_writing, opened)):
            return False
        return bool(self.is_stale or in_git or opened)

    def has_values(self) -> bool:
        return any(map(holds_values, self.taken.stamps))


class Steps:
    """`own_files` are patterns for what the agent keeps for itself in the project. Those never land."""

    def __init__(self, outgoing: Outgoing, approvals: Approvals, own_files: Collection[str]) -> None:
        self._out, self._written, self._store = outgoing, outgoing.written, outgoing.workspace.store
        # Each step has its own call, which is the agent's command line only while it has reported none.
        self._approvals, self._whole_run, self._calls = copy.copy(approvals), approvals.call, list[Call]()
        self.causes, self._own_files = Causes(), own_files
        self.waiting: list[Waiting] = []
        # The steps that have landed, without their files, and the paths of those.
        self.landed: list[ChangeSet] = []
        self.changed: set[str] = set()
        self.remarks: list[str] = []
        self._was_steady = self._is_cut_off = self.has_landed_output = False

    def fresh(self) -> set[str]:
        """The paths that have changed since they were last judged."""
        stamps = {path: stamp for each in self.waiting for path, stamp in each.taken.stamps.items()}
        paths = (self._written.unsettled - matching(self._written.unsettled, self._own_files)).union(stamps)
        return {path for path in paths if stamps.get(path) != self._written.stamp(path) and not is_git_lock(path)}

    def to_retry(self, real: Files, *, is_last: bool = False) -> list[Waiting]:
        """What waits, and may no longer have to."""
        touched = {path for path in self._out.touched if not is_in_git(path)}
        self._out.touched.clear()
        for each in self.waiting:
            each.is_stale |= not touched.isdisjoint(each.taken.stamps)
        return [each for each in self.waiting if (is_last or each.patience.is_over()) and each.may_land_now(real)]

    def left_in_git(self) -> set[str]:
        """What is unsettled in git's directories, and no reason to keep the user's commits from the view."""
        apart = (each for each in self.waiting if not each.has_values())
        return matching(self._written.unsettled, self._own_files).union(*(each.taken.stamps for each in apart))

    def hear_answers(self) -> None:
        """Whether it was landed, merged or dropped, the real files have the last word on what waited."""
        for each in [each for each in self.waiting if each.is_held]:
            if self._store.catalogue.state_of(each.change_set.id) != "held":
                self.waiting.remove(each)
                self._out.settle(each.taken, each.change_set.changes, is_exact=False)
                if each.has_values():
                    self._out.began = time.time_ns()

    def step(self, paths: set[str], retried: Collection[Waiting]) -> None:
        """Call it inside `with store.lock()`, and after `hear_answers`. What changes meanwhile is left for the next."""
        self._was_steady = True
        try:
            joined = self._joined(paths, retried)
        except Unsteady:
            self._was_steady = False
            return
        whole = paths.union(*(each.taken.stamps for each in joined))
        apart = {path for path in paths if not is_in_git(path)} if any(map(Waiting.has_values, joined)) else set()
        calls = [*(call for each in joined for call in each.calls), *(self.causes.for_step() if paths else ())]
        self._calls = list({call.subject: call for call in calls}.values())[-_MAX_CALLS:]
        self._approvals.call = as_one(self._calls) if self._calls else self._whole_run
        earlier = len(self.waiting)
        self._settle(whole & self._written.unsettled, apart)
        new = self.waiting[earlier:]
        for old in joined:
            self._supersede(old, new)

    def last_step(self, real: Files, *, is_cut_off: bool) -> None:
        """Raises RigError unless all of the work has landed or is held."""
        self._is_cut_off = is_cut_off
        self.step(self.fresh(), self.to_retry(real, is_last=True))
        if obstacle := self.why_not_held() if self._was_steady else "it changed while it was read":
            raise RigError(obstacle)

    def why_not_held(self) -> str:
        """Empty if all that waits can be reviewed."""
        is_held = all(each.is_held for each in self.waiting)
        return "" if is_held else f"it passes state_mb = {self._store.limits.state_mb}"

    def _joined(self, paths: set[str], retried: Collection[Waiting]) -> list[Waiting]:
        """What waits, and has to be judged again along with these paths."""
        has_git = any(map(holds_values, paths))
        files = [path for path in paths if not is_in_git(path)]
        joined = [
            each
            for each in self.waiting
            if each in retried
            or (has_git and each.has_values())
            or not paths.isdisjoint(each.taken.stamps)
            or splitting.touches(files, each.taken.stamps)
            or splitting.touches(each.taken.stamps, self._written.removes_content(paths))
        ]
        others = [each for each in self.waiting if each not in joined]
        if others and (has_git or not all(map(self._written.stamp, paths))):
            whole = paths.union(*(each.taken.stamps for each in joined))
            if new := self._out.preview(whole & self._written.unsettled):
                joined += [each for each in others if _bears_on(new, each.change_set)]
        return joined

    def _settle(self, paths: set[str], apart: set[str], *, may_split: bool = True) -> None:
        if not paths:
            return
        try:
            outcome, taken = self._attempt(paths)
        except Unsteady as unsteady:
            self._was_steady = False
            if not paths.isdisjoint(unsteady.paths):
                self._settle(paths.difference(unsteady.paths), apart, may_split=may_split)
            return
        if not outcome.decided or outcome.is_settled:
            self._record(outcome)
            return
        change_set, verdicts, paths = outcome.decided.change_set, outcome.decided.verdicts, set(taken.stamps)
        staying = splitting.staying(paths, change_set, verdicts, self._written, apart)
        rest = paths - staying if may_split and staying else set()
        if not self._changes_anything(rest, change_set):
            is_overtaken = outcome.was_merged and any(verdict.rule == "clash.changed" for verdict in verdicts)
            is_held = outcome.decided.fate == "held"
            self.waiting.append(Waiting(change_set, verdicts, taken, is_held, is_overtaken, self._calls))
            self._record(outcome)
            return
        self._forget(change_set, taken)
        self._settle(rest, apart)
        self._settle(staying, apart, may_split=False)

    def _attempt(self, paths: set[str]) -> tuple[StepOutcome, Taken]:
        """What fails half-way is left held. But the view still has that work, and it is tried again from there."""
        earlier = set(self._store.catalogue.ids("held"))
        try:
            return self._out.attempt(paths, self._approvals, is_cut_off=self._is_cut_off)
        except (RigError, OSError, GitError):
            for name in set(self._store.catalogue.ids("held")) - earlier:
                self._store.retention.drop(name)
            raise

    def _changes_anything(self, paths: set[str], change_set: ChangeSet) -> bool:
        changed = {change.path for change in change_set.changes}
        return any(path in changed or not is_folder(self._written.stamp(path)) for path in paths)

    def _forget(self, change_set: ChangeSet, taken: Taken) -> None:
        taken.discard()
        if self._store.catalogue.state_of(change_set.id) == "held":
            self._store.retention.drop(change_set.id)

    def _supersede(self, old: Waiting, new: list[Waiting]) -> None:
        """If it comes to the same, it keeps its name, so that a question about it stays open."""
        self.waiting.remove(old)
        for each in (each for each in new if each.taken.stamps == old.taken.stamps):
            each.patience = old.patience
            each.patience.note_try()
        same = (
            each for each in new if each.is_held == old.is_held and _effect(each.change_set) == _effect(old.change_set)
        )
        if twin := next(same, None):
            twin.change_set, old.change_set = old.change_set, twin.change_set
        self._forget(old.change_set, old.taken)

    def _record(self, outcome: StepOutcome) -> None:
        remarks = list(outcome.remarks)
        if outcome.decided:
            fate, change_set, verdicts = outcome.decided
            landed, held = (change_set.id if fate == each else "" for each in ("landed", "held"))
            self._approvals.record("step", refused=[verdict.rule for verdict in verdicts], landed=landed, held=held)
            self.has_landed_output |= bool(landed) and any(change.edits for change in change_set.changes)
            if landed and change_set.is_noticeable():
                self.changed.update(change.path for change in change_set.own_work() if change.edits)
                self.landed.append(replace(change_set, changes=[], rebuildable={}))
            if landed and (names := left_out(self._out.workspace, change_set)):
                remarks.append(f"You have both written {names}, so yours stays. You may need to rebuild it.")
        for remark in remarks:
            self._approvals.record("merged", reason=remark)
        self.remarks += remarks


def _bears_on(new: ChangeSet, waiting: ChangeSet) -> bool:
    """Whether it commits what waits, or removes the file that was moved to there."""
    paths = {change.path for change in waiting.changes}
    return not paths.isdisjoint(new.recorded) or bool(splitting.other_ends(new.changes, waiting.changes))


def _effect(change_set: ChangeSet) -> object:
    files = [change for change in change_set.changes if change.matters]
    return files, [change for change in change_set.git if change.moves], change_set.verdicts
