"""Puts what the rules find into questions."""

from collections import defaultdict
from collections.abc import Iterator

from rig.advice import memory, rules
from rig.advice.commits import losses_in_git
from rig.advice.files import DATABASE, REMOVED, REVERTED, WIPED, losses_in_files
from rig.advice.markers import gaining_markers, replaced_by_markers
from rig.advice.memory import FileContent
from rig.advice.self_running import self_running
from rig.advice.texts import TextReader
from rig.advice.work_trees import changed_out_of_view, moved_under_others
from rig.core.basics.changes import child, is_file
from rig.core.basics.masking import HIDDEN
from rig.core.basics.sides import Sides
from rig.core.basics.text import shared_folder, some_files
from rig.core.facts.advising import Known, Proposed
from rig.core.facts.records import Advice, Concern
from rig.core.git.arrivals import Arrival
from rig.core.git.values import HEAD, Place, staged

_STAGED, _MAX_NAMED = "edit.staged", 10
_REASONS = {
    REMOVED: "removes {}, which git cannot restore",
    WIPED: "replaces most of what you wrote in {}, which git cannot restore",
    DATABASE: "removes most of the rows of the database {}, which git cannot restore",
    REVERTED: "throws away your uncommitted edits to {}",
    _STAGED: "throws away your staged edits to {}, which exist only in git's index",
}


def advise(proposed: Proposed) -> Advice:
    known, texts = proposed.known, TextReader(proposed)
    lost, counted, descents = losses_in_files(proposed, texts)
    # By git directory.
    dropped = defaultdict(list, _in_removed_repositories(known))
    stand_ins, remarks = list[str](), list[str]()
    for arrival in proposed.arrivals:
        if not all(known.sides.exists(child(arrival.common, HEAD), after=after) for after in (False, True)):
            continue  # The whole repository comes or goes.
        for place in _places(arrival, known):
            in_git = losses_in_git(arrival, place, texts)
            dropped[arrival.common] += in_git.commits
            # A path is asked about once, for the plainest of its losses.
            lost = dict.fromkeys(in_git.staged, _STAGED) | dict.fromkeys(in_git.reverted, REVERTED) | lost
            stand_ins += in_git.stand_ins
            descents += in_git.descents
        remarks += _remarks(arrival, texts)
    under_others = {
        each.common: moved_under_others(known.sides.real, each.common, each.changes, each.checked_out)
        for each in proposed.arrivals
    }
    runs = self_running(known.sides)
    concerns = [
        *_about_the_shell(runs.in_shell),
        *_about_work_trees(under_others, proposed),
        *_about_commits(dropped),
        *_about_paths(lost, known.sides),
        *_about_the_count(counted, proposed),
        *_about_markers(proposed),
    ]
    left = [FileContent(c.path, c.after.content) for c in proposed.changes if c.edits and c.after and is_file(c.after)]
    branches = [branch for each in under_others.values() for branch in each]
    return Advice(concerns, len(counted), memory.as_notes(descents, left, stand_ins), remarks, branches, runs.named)


def _places(arrival: Arrival, known: Known) -> list[Place]:
    in_view = [change.place for change in arrival.changes if change.place.work_tree]
    return in_view or [known.folders.place(arrival.common)]


def _in_removed_repositories(known: Known) -> Iterator[tuple[str, list[str]]]:
    """The user may have committed in one that rig made. The gate itself asks about any other."""
    for folder in known.folders.touched:
        if folder.existed and not folder.exists and not folder.is_linked and known.ledger.is_rigs(folder.path):
            commits = known.history.git_at(folder.path).lines("rev-list", "--all")
            yield folder.path, list(set(commits) - known.ledger.rigs_commits(folder.path))


def _about_work_trees(under_others: dict[str, list[str]], proposed: Proposed) -> Iterator[Concern]:
    found = {root: f"the branch {each[0].removeprefix('refs/heads/')}" for root, each in under_others.items() if each}
    for arrival in proposed.arrivals:
        for folder in changed_out_of_view(proposed.known.sides, arrival):
            found[folder] = f"what {folder} has checked out or staged"
    for root, what in sorted(found.items()):
        yield Concern("git.work-tree", f"changes {what}, which another work tree is using", (root,))


def _about_the_shell(paths: list[str]) -> Iterator[Concern]:
    if paths:
        reason = f"changes {some_files(paths)}, which your own shell would run"
        yield Concern("shell.program", reason, tuple(paths), "\0".join(paths))


def _about_markers(proposed: Proposed) -> Iterator[Concern]:
    """No yes lands a change set with a verdict of the first rule."""
    if paths := tuple(replaced_by_markers(proposed)):
        yield Concern("secret.stand-in", f"would put a stand-in in place of the secret in {paths[0]}", paths)
    elif paths := tuple(gaining_markers(proposed)):
        reason = f"writes {HIDDEN}, which only stands for a value that rig masked, in {some_files(list(paths))}"
        yield Concern("edit.marker", reason, paths, "\0".join(paths))


def _about_commits(dropped: dict[str, list[str]]) -> Iterator[Concern]:
    for folder, commits in dropped.items():
        if count := len(set(commits)):
            some = "1 commit" if count == 1 else f"{count} commits"
            yield Concern("git.history", f"drops {some} of yours from {folder} ({min(commits)[:10]})", (folder,))


def _about_paths(lost: dict[str, str], sides: Sides) -> Iterator[Concern]:
    for rule, reason in _REASONS.items():
        if paths := sorted(path for path in lost if lost[path] == rule):
            yield Concern(rule, reason.format(some_files(paths)), tuple(paths), _scope(rule, paths, sides))


def _scope(rule: str, paths: list[str], sides: Sides) -> str:
    """An answer of "always" covers a folder only if the question named it, and was about all of it."""
    if rule in (REVERTED, _STAGED):
        return ""
    if rule == REMOVED and len(paths) > 2 and (folder := shared_folder(paths)):
        others = set(sides.real.walk(folder.rstrip("/"))).difference(paths)
        if not any(sides.exists(path, after=True) and not sides.real.is_folder(path) for path in others):
            return folder
    return "\0".join(paths)


def _about_the_count(counted: list[str], proposed: Proposed) -> Iterator[Concern]:
    paths, limit = sorted(counted), proposed.limits.removals
    so_far = memory.removed_lately(proposed.known.ledger, proposed.limits.quiet_minutes) if paths else 0
    if rules.are_too_many(len(paths), so_far, limit):
        reason = f"removes {some_files(paths)}, making {len(paths) + so_far} removals, and more than {limit} need a yes"
        yield Concern("remove.many", reason, tuple(paths))


def _remarks(arrival: Arrival, texts: TextReader) -> Iterator[str]:
    """`git add -A` takes files that did not change, and so are in no diff. The user may not want those pushed."""
    earlier = dict(_staged_files(arrival, texts.sides))
    sources = memory.sources_of(texts.ledger, [*earlier, *earlier.values()])
    paths = [new.path for new, old in earlier.items() if texts.uncommitted(set(sources[new]) - set(sources[old]))]
    if paths := sorted(path for path in paths if not texts.is_version(path, texts.committed(path), after=False)):
        verb = "commits" if arrival.commits else "stages"
        more = f" and {len(paths) - _MAX_NAMED} more" if len(paths) > _MAX_NAMED else ""
        yield f"it {verb} your own uncommitted work in {', '.join(paths[:_MAX_NAMED])}{more}"


def _staged_files(arrival: Arrival, sides: Sides) -> Iterator[tuple[FileContent, FileContent]]:
    """The files that get a new entry in the index, as they were before, each with what the index had of it."""
    for change in (each for each in arrival.changes if each.place.work_tree and not each.is_new):
        for name, move in change.index().items():
            path, is_in_conflict = child(change.place.work_tree, name), not move.new.endswith(" 0")
            entry = sides.entry(path, after=False) if staged(move.new) and not is_in_conflict else None
            if entry and is_file(entry):
                had = next((version.id for version in staged(move.old)), "")
                yield FileContent(path, entry.content), FileContent(path, had)
