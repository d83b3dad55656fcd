"""Finds the edits that git took from the disk, and that a later change set has taken off the disk again."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from rig.core.basics.changes import Change, Entry, GitChange, is_same
from rig.core.store.records import ChangeSet

# Gives the lines of one side of a path, or None if it is no text or is not kept.
Lines = Callable[[str, Entry | None], list[str] | None]


def left_in_git(change_sets: Sequence[ChangeSet], lines: Lines) -> Iterator[GitChange]:
    """The net effect on the files hides these, though a commit, a stash or the index may still have them."""
    if len(change_sets) < 2:
        return
    first: dict[str, Entry | None] = {}
    last: dict[str, Entry | None] = {}
    # Every version that has been on disk, and those that rig wrote, by path and content.
    seen: dict[tuple[str, str], Entry | None] = {}
    written: set[tuple[str, str]] = set()
    taken: dict[tuple[str, str], str] = {}
    for change_set in change_sets:
        for change in change_set.own_work():
            first.setdefault(change.path, change.before)
            last[change.path] = change.after
            seen |= {(change.path, _content(entry)): entry for entry in (change.before, change.after)}
            written.add((change.path, _content(change.after)))
        for each in change_set.git_takes:
            if (each.path, each.content) in written:
                taken.setdefault((each.path, each.content), each.replaces)
    for (path, content), replaced in taken.items():
        change = Change(path, seen.get((path, replaced), first[path]), seen[path, content])
        if change.edits and not is_same(change.after, last[path]) and not _is_part_of(change, last[path], lines):
            yield GitChange("git's record, and not on disk now", change)


def _content(entry: Entry | None) -> str:
    return entry.content if entry else ""


def _is_part_of(change: Change, final: Entry | None, lines: Lines) -> bool:
    """Whether the final file has the change's mode, order and new lines, and none that it removes."""
    old, new, now = (lines(change.path, entry) for entry in (change.before, change.after, final))
    if old is None or new is None or now is None or (change.after and final and change.after.mode != final.mode):
        return False
    had, has, ends_with = Counter(old), Counter(new), Counter(now)
    in_both_once = {line for line in has if has[line] == ends_with[line] == 1}
    if [line for line in new if line in in_both_once] != [line for line in now if line in in_both_once]:
        return False
    keeps_added = all(ends_with[line] >= has[line] for line in has - had)
    return keeps_added and all(ends_with[line] <= has[line] for line in had - has)
