"""The end of a `rig wrap` in the user's own tree: says what has landed, and asks about what waits."""

import os

from rig.cli.shared.history import effect_lines, open_review
from rig.cli.terminal.ask import terminal_approver
from rig.cli.terminal.live import tell
from rig.cli.terminal.screen import counted, some
from rig.core.basics.errors import RigError
from rig.core.basics.text import visible
from rig.session.git_events import git_events
from rig.session.held import HeldReview, Review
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
    with open_review(policy) as review:
        # These say why they wait, which the stored ones may not.
        with_reasons = {each.id: HeldReview(review, each) for each in ending.waiting}
        for held in with_reasons.values():
            try:
                if may_ask:
                    _ask(review, held, f"work of {os.path.basename(agent)}, which has ended")
            except KeyboardInterrupt:
                may_ask = False
            except (RigError, OSError) as error:
                tell(f"{error}", "red")
        with review.lock():
            left = [each for each in review.held() if each.change_set.conversation == ending.conversation]
    for held in left:
        _tell_waiting(with_reasons.get(held.change_set.id, held))
    return not ending.obstacle and not left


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


def _ask(review: Review, held: HeldReview, subject: str) -> None:
    approver = terminal_approver()
    if approver and held.lacks_only_a_yes() and approver(held.question(subject)) in ("once", "always"):
        from rig.cli.waiting.review_lines import land, landed_lines  # Late, because most runs ask nothing.

        with review.lock():
            for stored in (each for each in review.held() if each.change_set.id == held.change_set.id):
                tell("\n".join(landed_lines(review, stored, land(review, stored))))


def _tell_waiting(held: HeldReview) -> None:
    name, change_set = held.name, held.change_set
    how = f"land it with `rig review land {name}`"
    if change_set.barred:
        how = f"drop it with `rig review drop {name}`"
    elif any(verdict.rule == "clash.changed" for verdict in change_set.verdicts):
        how += ". Where you have both changed the same lines, add `--keep-both`"
    see = f"See it with `rig review show {name}`, and {how}."
    tell("\n".join([f"This waits as {name}:", *effect_lines(change_set), see]))
