"""Parts the paths of a step that need a yes from those that do not. The rest is then judged again by itself."""

from collections.abc import Collection, Iterable, Sequence

from rig.advice.side_files import with_side_files
from rig.core.basics.changes import Change, is_file, is_within, name_of, parents
from rig.core.basics.types import Verdict
from rig.core.store.records import ChangeSet
from rig.session.live.paths import holds_values, is_in_git
from rig.session.live.written import ViewWrites, is_folder


def other_ends(changes: Iterable[Change], of: Iterable[Change]) -> set[str]:
    """Where the files in `of` may have been moved from, or to. Neither end of a move lands without the other."""
    came, went = set[str](), set[str]()
    for change in of:
        if change.after and is_file(change.after):
            came |= {change.after.content, name_of(change.path)} if not change.before else {change.after.content}
        elif change.before and is_file(change.before):
            went.add(change.before.content)
    found = set()
    for change in changes:
        before, after = change.before, change.after
        is_source = before and not after and not came.isdisjoint((before.content, name_of(change.path)))
        if is_source or (after and not before and after.size and after.content in went):
            found.add(change.path)
    return found


def staying(
    paths: set[str], change_set: ChangeSet, verdicts: Sequence[Verdict], written: ViewWrites, apart: Collection[str]
) -> set[str]:
    """Those of the step's paths that have to wait. `apart` are those that have nothing to do with its work in git."""
    named = {path for verdict in verdicts for path in verdict.paths}
    changed = {change.path for change in change_set.changes}
    if not all(verdict.paths for verdict in verdicts):
        return paths
    of_git = {path for path in paths if is_in_git(path)}
    # Files that git has checked out or reset would be edits, without the refs and the index that go with them.
    if any(path in change_set.git_folders or path not in {*changed, *change_set.recorded} for path in named):
        named |= paths.difference(apart) | of_git
    named |= other_ends(change_set.changes, (change for change in change_set.changes if change.path in named))
    found = _with_their_kin(named, paths, written)
    waiting = {path for path in changed | named if path in named or not found.isdisjoint((path, *parents(path)))}
    is_whole_repository = any(not (c.before and c.after) and name_of(c.path) == ".git" for c in change_set.changes)
    if (
        not waiting.isdisjoint(change_set.recorded)
        or any(map(holds_values, found))
        or (is_whole_repository and not found.isdisjoint(of_git))
    ):
        found |= of_git
    return found | _folders_left_empty(paths, found, written)


def _with_their_kin(named: set[str], paths: set[str], written: ViewWrites) -> set[str]:
    """A folder goes or is replaced as a whole, and so does a database."""
    units = written.removes_content(paths)
    tops = {next((each for each in reversed([path, *parents(path)]) if each in units), path) for path in named}
    tops |= {part for top in tops for part in with_side_files(top)}
    wide = tops - {"."}
    return {path for path in paths if path in tops or not wide.isdisjoint(parents(path))}


def _folders_left_empty(paths: set[str], found: set[str], written: ViewWrites) -> set[str]:
    leaves = (path for path in paths - found if not is_folder(written.stamp(path)))
    needed = {folder for path in leaves for folder in parents(path)}
    return {folder for path in found for folder in parents(path) if folder in paths and folder not in needed}


def touches(paths: Iterable[str], waiting: Collection[str]) -> bool:
    """Whether one of the paths is among those that wait, or lies below one."""
    return any(each in waiting for path in paths for each in (path, *parents(path)) if not is_within(".", each))
