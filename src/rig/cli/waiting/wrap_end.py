"""The end of a `rig wrap` in the user's own tree: says what has landed, and asks about what waits."""

import os
from functools import partial

from rig.cli.shared.history import effect_lines, open_review
from rig.cli.terminal.ask import terminal_approver
from rig.cli.terminal.live import tell
from rig.cli.terminal.screen import counted, some
from rig.core.basics.errors import RigError
from rig.core.basics.text import visible
from rig.core.basics.types import Question
from rig.core.guest.console import has_piped_output
from rig.core.policy import effects
from rig.core.store.records import ChangeSet
from rig.session.git_events import git_events
from rig.session.held import Review
from rig.session.live.wrapped import Ending

_MAX_EVENTS = 10


def settle(ending: Ending, agent: str, policy: str | None, *, may_ask: bool) -> bool:
    """Returns whether nothing is left to wait."""
    _tell_landed(ending)
    if ending.remarks:
        lines = (f"  {visible(remark)}" for remark in ending.remarks[-_MAX_EVENTS:])
        tell("\n".join(["Where its work met yours:", *lines]))
    if ending.obstacle:
        where = f" Its files are in {ending.kept_in}, and the next rig here tries again." if ending.kept_in else ""
        tell(f"Some of the work could neither land nor be held: {ending.obstacle}.{where}", "red")
    if not ending.waiting:
        return not ending.obstacle
    # Through a pipe, the agent could have set the terminal up to hide a part of the question.
    may_ask, is_settled = may_ask and not has_piped_output(), not ending.obstacle
    with open_review(policy) as review:
        for change_set in ending.waiting:
            try:
                if may_ask and _is_approved(review, change_set, agent):
                    _land(review, change_set.id)
            except KeyboardInterrupt:
                may_ask = False
            except (RigError, OSError) as error:
                tell(f"{error}", "red")
        with review.workspace.store.lock():
            held = [each for each in review.change_sets("held") if each.conversation == ending.conversation]
            with_reasons = {each.id: each for each in ending.waiting}
            for change_set in held:
                _tell_waiting(review, with_reasons.get(change_set.id, change_set))
    return is_settled and not held


def _tell_landed(ending: Ending) -> None:
    if not ending.landed:
        nothing = "Nothing has landed." if ending.waiting or ending.obstacle else "It changed no file."
        tell("Only logs and tools' output have landed." if ending.has_landed_output else nothing)
        return
    steps = counted(len(ending.landed), "step")
    lines = [f"{steps} landed. `rig diff` shows the work, and `rig undo` takes back the last step."]
    if ending.paths:
        lines.append(f"  changed {some(ending.paths)}")
    if running := dict.fromkeys(path for change_set in ending.landed for path in change_set.self_running):
        lines.append(f"  runs by itself: {visible(', '.join(running))}")
    events = [f"  git: {event}" for change_set in ending.landed for event in git_events(change_set)]
    tell("\n".join([*lines, *events[-_MAX_EVENTS:]]))


def _is_approved(review: Review, change_set: ChangeSet, agent: str) -> bool:
    store, approver = review.workspace.store, terminal_approver()
    with store.lock():
        is_held = store.catalogue.state_of(change_set.id) == "held"
    if not approver or not is_held or effects.is_unapprovable(change_set.verdicts):
        return False
    subject, diff = f"work of {os.path.basename(agent)}, which has ended", partial(_diff, review, change_set)
    return approver(Question(subject, tuple(change_set.verdicts), diff, change_set.lacks_room)) in ("once", "always")


def _diff(review: Review, change_set: ChangeSet) -> str:
    with review.workspace.store.lock():
        return review.diff([change_set]).unified()


def _land(review: Review, name: str) -> None:
    from rig.cli.waiting import review_held  # Late, because most runs end with no question.

    with review.workspace.store.lock():
        for change_set in (each for each in review.change_sets("held") if each.id == name):
            tell("\n".join(review_held.land(review, change_set, allowed=False, keep_both=False)))


def _tell_waiting(review: Review, change_set: ChangeSet) -> None:
    name = review.workspace.store.catalogue.short_id(change_set.id)
    how = f"land it with `rig review land {name}`"
    if change_set.barred:
        how = f"drop it with `rig review drop {name}`"
    elif any(verdict.rule == "clash.changed" for verdict in change_set.verdicts):
        how += ". Where you have both changed the same lines, add `--keep-both`"
    see = f"See it with `rig review show {name}`, and {how}."
    tell("\n".join([f"This waits as {name}:", *effect_lines(change_set), see]))
