"""Judges a change set. Each path gets the first class that fits, and the strictest verdict wins.

| Class                            | Create or edit | Remove, move away or wipe                       |
| outside, secret or protected     | ask            | ask                                             |
| rebuildable, or made by rig      | allow          | allow                                           |
| restorable                       | allow          | allow, up to the count of removals              |
| other                            | allow          | ask, but allow a move or a stash that keeps it  |
"""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator

from rig.core.basics.changes import Change
from rig.core.basics.types import Call, Verdict, strictest
from rig.core.facts.records import Facts, PathUses
from rig.core.policy import git
from rig.core.policy.paths import PathJudge
from rig.core.policy.rules import Policy

ALLOWED = Verdict("allow", "guarded.changes", "nothing of yours is lost, and nothing protected changes")
NO_ROOM = Verdict(
    "ask", "undo.no-room", "replaces more than rig has room to keep, so it or older changes may be beyond undo"
)
_STAND_IN = "secret.stand-in"


def judge(policy: Policy, paths: PathJudge, facts: Facts) -> list[Verdict]:
    """Every verdict other than allow."""
    named: dict[Verdict, list[Change]] = defaultdict(list)
    for change in facts.changes:
        if change.matters and (verdict := paths.verdict(change, facts)):
            named[verdict].append(change)
    judged = {change.path for group in named.values() for change in group}
    return [
        *(_about_paths(policy, verdict, group, facts) for verdict, group in named.items()),
        *_recorded(paths, facts, judged),
        *git.judge(facts.changes, facts.git),
        *_losses(policy, facts, judged),
        *_obstacles(facts),
    ]


def why_barred(verdicts: Iterable[Verdict]) -> str:
    """Why no yes can land a change set with these verdicts, if none can."""
    for verdict in verdicts:
        if verdict.rule == _STAND_IN:
            return verdict.reason
        if verdict.decision == "deny":
            return f"is denied by the rule {verdict.rule}"
    return ""


def is_unapprovable(verdicts: list[Verdict]) -> bool:
    """Whether a yes would not help now, so that nobody is asked."""
    return bool(why_barred(verdicts)) or any(verdict.rule.startswith("clash.") for verdict in verdicts)


def why_barred_today(policy: Policy, command: str | None, changes: Iterable[Change]) -> str:
    """The policy may have changed since a change set was judged."""
    paths = PathJudge(policy, PathUses())
    verdicts = [paths.verdict(change, Facts([])) for change in changes if change.matters]
    if command is not None:
        verdicts.append(policy.classify(Call("run", {"command": command})))
    return why_barred(filter(None, verdicts))


def clash(paths: list[str], *, is_open: bool) -> Verdict:
    rule, why = (
        ("clash.open", "is open in another program") if is_open else ("clash.changed", "was changed outside meanwhile")
    )
    return Verdict("ask", rule, f"changes {paths[0]}, which {why}", tuple(paths))


def _about_paths(policy: Policy, verdict: Verdict, group: list[Change], facts: Facts) -> Verdict:
    # A folder is worth naming only when nothing in it is.
    shown = [change for change in group if change.edits] or group
    verbs = {_verb(change, facts) for change in shown}
    paths = [change.path for change in shown]
    reason = f"{verbs.pop() if len(verbs) == 1 else 'changes'} {_files(paths)}, {verdict.reason}"
    # To allow an edit for always is not to allow a removal, or a link in the file's place.
    scope = "\0".join(f"{_verb(change, facts)} {change.path}" for change in shown)
    return Verdict(verdict.decision, verdict.rule, reason, tuple(paths), "" if verdict.rule in policy.locked else scope)


def _verb(change: Change, facts: Facts) -> str:
    losses = facts.losses
    if change.after and change.after.kind == "link":
        return "puts a link at"
    if not change.after or change.path in losses.gone or change.path in losses.moves:
        return "removes"
    return "changes" if change.before else "creates"


def _recorded(paths: PathJudge, facts: Facts, judged: set[str]) -> Iterator[Verdict]:
    """A path that is asked about on disk comes up again only if git records something that the disk does not show."""
    hidden = {each.change.path for each in facts.git.changes}
    found: dict[Verdict, dict[str, str]] = defaultdict(dict)
    for each in facts.git.recorded:
        verdict = strictest(paths.by_name(each.path, each.is_link))
        if each.path not in judged or each.path in hidden:
            found[verdict].setdefault(each.path, each.place)
    for verdict, places in found.items():
        reason = f"changes {_files(list(places))} in {next(iter(places.values()))}, {verdict.reason}"
        yield Verdict(verdict.decision, verdict.rule, reason, tuple(places))


def _losses(policy: Policy, facts: Facts, judged: set[str]) -> Iterator[Verdict]:
    losses = facts.losses
    # What a path is asked about for its name need not be asked about twice. But an edit that was allowed for always
    # must not cover wiping the file.
    if paths := sorted(path for path in losses.gone - judged if losses.owners[path] == "other"):
        # "Always" covers a folder only if the question named it, and was about all of it.
        folder = _folder(paths) if len(paths) > 2 else ""
        scope = folder if folder[:-1] in losses.emptied else "\0".join(paths)
        yield Verdict(
            "ask", "remove.unrestorable", f"removes {_files(paths)}, which git cannot restore", tuple(paths), scope
        )
    if paths := sorted(losses.wiped):
        reason = f"replaces most of what you wrote in {_files(paths)}, which git cannot restore"
        yield Verdict("ask", "wipe.file", reason, tuple(paths), "\0".join(paths))
    if paths := sorted(losses.wiped_databases):
        reason = f"removes most of the rows of the database {_files(paths)}, which git cannot restore"
        yield Verdict("ask", "wipe.database", reason, tuple(paths), "\0".join(paths))
    if paths := sorted(losses.reverted):
        yield Verdict("ask", "edit.revert", f"throws away your uncommitted edits to {_files(paths)}", tuple(paths))
    if paths := sorted(facts.git.lost_staged - losses.reverted):
        reason = f"throws away your staged edits to {_files(paths)}, which exist only in git's index"
        yield Verdict("ask", "edit.staged", reason, tuple(paths))
    total, limit = len(losses.counted()) + facts.removed_so_far, policy.limits.removals
    if total > limit and (paths := sorted(set(losses.counted()) - judged)):
        reason = f"removes {_files(paths)}, making {total} removals, and more than {limit} need a yes"
        yield Verdict("ask", "remove.many", reason, tuple(paths))


def _obstacles(facts: Facts) -> Iterator[Verdict]:
    if paths := facts.committed_stand_ins:
        yield Verdict("ask", "secret.committed", f"puts the stand-in for {paths[0]} into git", tuple(paths))
    if paths := facts.overwritten_secrets:
        yield Verdict("ask", _STAND_IN, f"would put a stand-in in place of the secret in {paths[0]}", tuple(paths))
    if not facts.can_be_undone:
        yield NO_ROOM
    # A rebuildable file that was changed outside is left as it is, and holds nothing up.
    if paths := [path for path in facts.clashes if path not in facts.rebuildable]:
        yield clash(paths, is_open=False)
    if facts.open_elsewhere:
        yield clash(facts.open_elsewhere, is_open=True)


def _folder(paths: list[str]) -> str:
    """The folder that holds all of several paths, unless that is the whole work tree."""
    shared = posixpath.commonpath(paths) if len(paths) > 1 else ""
    return f"{shared}/" if shared and shared not in paths else ""


def _files(paths: list[str]) -> str:
    if len(paths) <= 2:
        return " and ".join(paths)
    folder = _folder(paths)
    return f"{len(paths)} files under {folder}" if folder else f"{len(paths)} files ({paths[0]}, {paths[1]}, ...)"
