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
    # Every version that has been on disk, as it first was and as rig last wrote it, by path and content.
    seen: dict[tuple[str, str], Entry | None] = {}
    written: dict[tuple[str, str], Entry | None] = {}
    taken: dict[Change, None] = {}
    for change_set in change_sets:
        for change in change_set.own_work():
            first.setdefault(change.path, change.before)
            last[change.path] = change.after
            for entry in (change.before, change.after):
                seen.setdefault((change.path, _content(entry)), entry)
            written[change.path, _content(change.after)] = change.after
        for each in change_set.git_takes:
            if (each.path, each.content) in written:
                replaced = seen.get((each.path, each.replaces), first[each.path])
                taken[Change(each.path, replaced, written[each.path, each.content])] = None
    for change in taken:
        final = last[change.path]
        if (
            not is_same(change.before, change.after)
            and not is_same(change.after, final)
            and not _is_part_of(change, final, lines)
        ):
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
