"""Says what a change set does to commits, refs and stashes."""

from collections.abc import Iterator

from rig.core.git.values import JOTTINGS, STASHES, GitChange, tips
from rig.core.store.records import ChangeSet

_MAX_COMMITS = 20


def git_events(change_set: ChangeSet) -> list[str]:
    events = []
    for common in dict.fromkeys(change.place.common for change in change_set.git):
        told = [
            f"new commit {commit[:10]} {subject}" for commit, subject in change_set.commits.get(common, {}).items()
        ][::-1]
        if len(told) > _MAX_COMMITS:
            told = [*told[: _MAX_COMMITS - 1], f"and {len(told) - _MAX_COMMITS + 1} more new commits"]
        told += [event for change in change_set.git if change.place.common == common for event in _of_refs(change)]
        is_own = common == ".git" or common.startswith("../")
        events += [event if is_own else f"in {common}: {event}" for event in told]
    return events + (change_set.remarks if change_set.git else [])


def _of_refs(change: GitChange) -> Iterator[str]:
    place = change.place
    if change.is_new:
        yield (
            f"{place.folder} is a new repository"
            if place.folder == place.common
            else f"{place.work_tree} is a new work tree"
        )
        return
    if change.is_removal:
        yield f"{place.folder} is removed"
        return
    where = "" if place.work_tree in ("", ".") or place.folder == place.common else f" of {place.work_tree}"
    for name, move in (each for each in change.refs().items() if each[0] not in JOTTINGS):
        old, new = (value[:10] if value.isalnum() else value.removeprefix("ref: ") for value in (move.old, move.new))
        if name.startswith("refs/remotes/") and new and move.new.isalnum():
            yield f"{name}{where} moves to {new}, after a push or a fetch"
            continue
        yield f"{name}{where} moves to {new}" if new else f"{name}{where} is deleted. It was at {old}"
    if stashes := change.moves.get(STASHES):
        before, after = (tips({STASHES: value}) for value in (stashes.old, stashes.new))
        yield from (
            f"the stash {each[:10]} is {'made' if each in after else 'dropped'}" for each in sorted(before ^ after)
        )
