"""Takes one step of a view to the gate: as it is, or merged with what the user has changed meanwhile."""

import contextlib
from collections.abc import Callable, Iterable
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from rig.core import gate
from rig.core.approvals import Approvals
from rig.core.basics.changes import Change, Entry, is_file
from rig.core.basics.files import Files, blob_id
from rig.core.calls.commands import CommandRunner
from rig.core.policy import effects
from rig.core.sandbox.reader import Reader
from rig.core.store.records import ChangeSet
from rig.core.workspace import Workspace
from rig.session.late_landing import HeldWork, merged_draft
from rig.session.live.bases import Base, Bases
from rig.session.live.behind import Behind
from rig.session.merging.files import mode_of_both
from rig.session.merging.work import Work


class StepOutcome(Struct, frozen=True):
    # None if the step changes nothing.
    decided: gate.Decided | None
    # What the step would do by itself. It differs from what was decided if it had to be merged.
    proposed: ChangeSet | None
    was_merged: bool = False
    # What the user should know of a step that has landed in another form than the view had it.
    remarks: list[str] = []

    @property
    def is_settled(self) -> bool:
        return not self.decided or self.decided.fate == "landed"


def _mode_at_start(change: Change, base: Base) -> int:
    """Git's index knows only whether a file can be run. The rest comes from a side that agrees with it on that."""
    known = base.look[0] & 0o7777
    modes = [entry.mode for entry in (change.after, change.before) if entry and is_file(entry)]
    if len(base.look) > 1 or known in modes:
        return known
    return next((mode for mode in modes if mode & 0o100 == known & 0o100), known)


class _Step(HeldWork):
    """It was judged against the user's files as they are. As work to merge, it starts from the bases."""

    def __init__(self, workspace: Workspace, held: ChangeSet, reader: Reader, behind: Behind, bases: Bases) -> None:
        super().__init__(workspace, held, reader)
        self._behind, self._bases, self._texts = behind, bases, dict[str, bytes]()

    def work(self) -> Work:
        work = super().work()
        with Files(self._workspace.repository.top) as real:
            self._behind.refresh(real)
            contested = {change.path for change in work.changes if self._behind.has(real, change.path)}
            bases = self._bases.of(contested)
            rebased = {c.path: self._from_base(c, bases.get(c.path), real) for c in work.changes if c.path in contested}
        changes = [rebased.get(change.path) or change for change in work.changes]
        baseless = {path for path, change in rebased.items() if not change}
        return replace(work, changes=[change for change in changes if change.matters], baseless=baseless)

    def _from_base(self, change: Change, base: Base | None, real: Files) -> Change | None:
        """None if it is not known what the two sides started from."""
        if not base:
            return None
        if joined := self._with_both_additions(change, base, real):
            return joined
        if base.text is None:
            return Change(change.path, None, change.after) if change.after else None
        return Change(change.path, self._entry(base.text, Entry("file", _mode_at_start(change, base))), change.after)

    def _with_both_additions(self, change: Change, base: Base, real: Files) -> Change | None:
        """Git takes two additions at the end for a conflict. With no sandbox, each would simply be there."""
        before, after, start = change.before, change.after, base.text
        if not (before and after and is_file(before) and is_file(after) and before.content != after.content):
            return None
        if base.look:
            after = replace(after, mode=mode_of_both(_mode_at_start(change, base), before.mode, after.mode))
        yours, agents = real.read(change.path), b"".join(self.content(change.path, after, after=True) or ())
        if blob_id(yours) != before.content or blob_id(agents) != after.content:
            return None
        if agents.startswith(yours):
            has_your_addition = not (start or b"").startswith(yours)
            later = replace(after, mtime=after.mtime + 1)
            return Change(change.path, before, self._entry(agents, later)) if has_your_addition else None
        if start is None or not (yours.startswith(start) and agents.startswith(start)):
            return None
        are_whole_lines = yours.endswith(b"\n") and (start.endswith(b"\n") or not start)
        return (
            Change(change.path, before, self._entry(yours + agents[len(start) :], after)) if are_whole_lines else None
        )

    def _entry(self, text: bytes, like: Entry) -> Entry:
        self._texts[blob := blob_id(text)] = text
        return replace(like, content=blob, size=len(text))

    def content(self, path: str, entry: Entry, *, after: bool) -> Iterable[bytes] | None:
        if entry.content in self._texts:
            return [self._texts[entry.content]]
        return super().content(path, entry, after=after)

    def added_by_user(self) -> Iterable[str]:
        return sorted(self._behind.paths - self._bases.known.keys())


class Landing:
    def __init__(self, workspace: Workspace, runner: CommandRunner, behind: Behind, bases: Bases) -> None:
        self._workspace, self._runner, self._behind, self._bases = workspace, runner, behind, bases

    def settle(
        self, approvals: Approvals, decide: Callable[[], gate.Decided | None], *, may_merge: bool
    ) -> StepOutcome:
        """What does not land is held, unless there is no room for it."""
        decided = decide()
        if not decided:
            return StepOutcome(None, None)
        rules = {verdict.rule for verdict in decided.verdicts}
        # A merge starts from what is held. That lacks what git could not read, and does not know a stand-in.
        is_sound = not decided.change_set.barred and "git.doubt" not in rules
        if decided.fate != "held" or "clash.changed" not in rules or not is_sound or not may_merge:
            return StepOutcome(decided, decided.change_set)
        with self._workspace.store.lock():
            return self._merged(decided, approvals.unattended())

    def _merged(self, decided: gate.Decided, approvals: Approvals) -> StepOutcome:
        workspace, store = self._workspace, self._workspace.store
        if store.catalogue.state_of(decided.change_set.id) != "held":
            return StepOutcome(decided._replace(fate="reviewed meanwhile"), decided.change_set)
        # If the clash was found only while it landed, just the stored record names the packs with its commits.
        held = replace(decided.change_set, packs=store.catalogue.load(decided.change_set.id).packs)
        with contextlib.closing(store.git.readers.on_real_files()) as reader:
            work = _Step(workspace, held, reader, self._behind, self._bases).work()
            with merged_draft(workspace, self._runner, reader, work, "") as (draft, start, git, merged):
                if merged.clashing:
                    verdicts = [effects.clash(merged.clashing, is_open=False)]
                    return StepOutcome(decided._replace(verdicts=verdicts), held)
                start.is_routine = lambda facts: held.is_routine
                land = partial(gate.judge_and_land, workspace, self._runner.inspector, approvals)
                late = land(draft, start, git, is_named=True)
        if late and late.fate != "landed":
            return StepOutcome(decided._replace(verdicts=late.verdicts), held, was_merged=True)
        store.retention.drop(held.id)
        return StepOutcome(late, held, was_merged=True, remarks=merged.said)
