"""Finds the user's text that a change set copies to the disk out of a stash, or out of a branch that HEAD lacks.

That text is still theirs. Once they drop the stash or the branch, the file is its only copy.
"""

from collections.abc import Iterator

from rig.core.basics.changes import Change, child, is_file
from rig.core.facts import texts
from rig.core.facts.git import Difference
from rig.core.facts.history import History
from rig.core.facts.repositories import Repositories
from rig.core.facts.sources import Sides

# From this many files on, looking for each among git's objects costs too much, unless git was at work.
_MANY = 100
# How many commits' edits to one file are looked for in its new text.
_MAX_COMPARED = 5


def copied_from_git(changes: list[Change], sides: Sides, repositories: Repositories) -> dict[str, str]:
    """Each such path, with the blob id of the user's version."""
    arriving = {c.path: c.after.content for c in changes if c.after and is_file(c.after) and c.after.size and c.edits}
    if len(arriving) >= _MANY and not repositories.facts.names:
        return {}
    suspects = {path: blob for path, blob in arriving.items() if _may_come_from_git(blob, sides, repositories)}
    if not suspects:
        return {}
    history, rigs = repositories.history(repositories.own_folder), repositories.droppable_commits()
    commits = history.log(history.before.held, {history.after.head} - {""}, suspects if len(suspects) < _MANY else ())
    edits: dict[str, list[Difference]] = {path: [] for path in suspects}
    for each in (difference for commit in commits if commit.id not in rigs for difference in commit.differences):
        if each.name in edits and each.new and each.new.mode.startswith("100"):
            edits[each.name].append(each)
    found = {path: next(_versions_in(path, suspects[path], edits[path], sides, history), "") for path in suspects}
    return {path: blob for path, blob in found.items() if blob}


def _may_come_from_git(blob: str, sides: Sides, repositories: Repositories) -> bool:
    """Git has the text already, or has just merged it. After a plain `git add` it has done neither."""
    common = repositories.common_folder
    is_new_object = child(common, f"objects/{blob[:2]}/{blob[2:]}") in sides.changes
    if is_new_object:
        return repositories.own_history() is not None or blob not in repositories.staged
    return sides.git_may_have(common, blob)


def _versions_in(path: str, blob: str, edits: list[Difference], sides: Sides, history: History) -> Iterator[str]:
    yield from (blob for each in edits if each.new and each.new.id == blob)
    for each in edits[:_MAX_COMPARED]:
        base, edited = (history.git.content(v.id, after=False) if v else b"" for v in (each.old, each.new))
        before, after = (texts.share_of_edit_lost(base, edited, sides.read(path, after=x)) for x in (False, True))
        if each.new and after <= texts.SHIFTED_BY_A_MERGE < before:
            yield each.new.id
