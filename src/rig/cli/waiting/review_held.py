"""What `rig review` says about a held change set."""

import time

from rig.cli.shared.history import describe_conflict, effect_lines, merge_lines, title, what_to_mend
from rig.cli.terminal.screen import quoted
from rig.cli.waiting import review_check
from rig.core.basics.errors import Barred, Conflict, RigError
from rig.core.basics.text import visible
from rig.core.store.records import ChangeSet
from rig.session.checks.records import file_of_held, standing_of
from rig.session.errors import MergeClash
from rig.session.held import Review


def name_of(review: Review, change_set: ChangeSet) -> str:
    return review.workspace.store.catalogue.short_id(change_set.id)


def summary(review: Review, change_set: ChangeSet) -> list[str]:
    name = name_of(review, change_set)
    return [f"{name}  {_when(change_set)}  held: {title(change_set, 100)}", *_why_held(review, change_set)]


def details(review: Review, change_set: ChangeSet) -> list[str]:
    heading = f"Change set {name_of(review, change_set)}, held since {_when(change_set)}"
    return [heading, *quoted(change_set.subject), *_why_held(review, change_set)]


def land(review: Review, change_set: ChangeSet, *, allowed: bool, keep_both: bool) -> list[str]:
    name = name_of(review, change_set)
    discard = f"drop it with `rig review drop {name}`"
    checked = _check_lines(review, change_set)
    try:
        landed = review.land(change_set, only_if_allowed=allowed, keep_both=keep_both)
    except Barred as error:
        raise RigError(f"{error}. You can {discard}.") from error
    except Conflict as conflict:
        fix = what_to_mend(conflict)
        if isinstance(conflict, MergeClash):
            fix = f"`rig review land {name} --keep-both` lands it with both sides in place. Or {discard}"
        why = describe_conflict(review, conflict.paths, conflict.why)
        raise RigError(f"{why}.\nNothing landed. {fix}.") from conflict
    return [f"Landed: {title(change_set)}", *effect_lines(change_set), *merge_lines(review, landed), *checked]


def _when(change_set: ChangeSet) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(change_set.time))


def _check_lines(review: Review, change_set: ChangeSet) -> list[str]:
    workspace = review.workspace
    standing = standing_of(workspace, file_of_held(workspace.state, change_set.id), change_set.id)
    return review_check.lines(standing, name_of(review, change_set)) if standing else []


def _why_held(review: Review, change_set: ChangeSet) -> list[str]:
    lines = effect_lines(change_set) or ["  * its landing was interrupted, or met a change made outside"]
    lines = _check_lines(review, change_set) + lines
    if why := review.why_barred(change_set):
        lines.append(f"  ! cannot land: it {visible(why)}")
    elif conflict := review.would_clash(change_set):
        lines.append(f"  ! would not land cleanly. {describe_conflict(review, conflict.paths, conflict.why)}")
    return lines
