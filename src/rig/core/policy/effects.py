"""Judges a change set. The strictest verdict wins.

A path asks if it is secret, protected or outside the workspace: on disk, in the index or in a commit. So does whatever
git would run or trust, and whatever cannot be kept. All else is allowed, unless the advice adds a question.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from rig.core.basics.changes import Change
from rig.core.basics.errors import Conflict, GitIsBusy, OpenElsewhere, UnderWay
from rig.core.basics.text import some_files
from rig.core.basics.types import Call, Verdict, strictest
from rig.core.facts.records import Facts, PathUses
from rig.core.policy import git
from rig.core.policy.paths import PathJudge
from rig.core.policy.rules import Policy

ALLOWED = Verdict("allow", "guarded.changes", "nothing of yours is lost, and nothing protected changes")
NO_ROOM = Verdict(
    "ask", "undo.no-room", "replaces more than rig has room to keep, so it or older changes may be beyond undo"
)
CUT_OFF = Verdict("ask", "run.cut-off", "is the last work of a run that was cut off, and so may be half done")
_STAND_IN = "secret.stand-in"


def judge(policy: Policy, paths: PathJudge, facts: Facts) -> list[Verdict]:
    """Every verdict other than allow."""
    named: dict[Verdict, list[Change]] = defaultdict(list)
    for change in facts.changes:
        if change.matters and (verdict := paths.verdict(change, facts)):
            named[verdict].append(change)
    judged = {change.path for group in named.values() for change in group}
    # A path that is asked about for its name need not be asked about again for its removal.
    concerns = (c for c in facts.advice.concerns if not (c.rule.startswith("remove.") and judged.issuperset(c.paths)))
    return [
        *(_about_paths(policy, verdict, group) for verdict, group in named.items()),
        *_recorded(paths, facts),
        *git.judge(facts.changes, facts.git, policy.builtin.git),
        *(Verdict("ask", each.rule, each.reason, each.paths, each.scope) for each in concerns),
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


def why_barred_today(policy: Policy, command: str | None, changes: Iterable[Change], recorded: Iterable[str]) -> str:
    """The policy may have changed since a change set was judged."""
    paths = PathJudge(policy, PathUses())
    verdicts = [paths.verdict(change, Facts([])) for change in changes if change.matters]
    verdicts += map(policy.write_verdict, recorded)
    if command is not None:
        verdicts.append(policy.classify(Call("run", {"command": command})))
    return why_barred(filter(None, verdicts))


def in_the_way(conflict: Conflict) -> Verdict:
    if isinstance(conflict, GitIsBusy | UnderWay):
        return Verdict("ask", "clash.git", f"has to wait for git ({conflict})", tuple(conflict.paths))
    return clash(conflict.paths, is_open=isinstance(conflict, OpenElsewhere))


def clash(paths: list[str], *, is_open: bool) -> Verdict:
    rule, why = (
        ("clash.open", "is open in another program") if is_open else ("clash.changed", "was changed outside meanwhile")
    )
    return Verdict("ask", rule, f"changes {paths[0]}, which {why}", tuple(paths))


def _about_paths(policy: Policy, verdict: Verdict, group: list[Change]) -> Verdict:
    # A folder is worth naming only when nothing in it is.
    shown = [change for change in group if change.edits] or group
    verbs = {_verb(change) for change in shown}
    paths = [change.path for change in shown]
    reason = f"{verbs.pop() if len(verbs) == 1 else 'changes'} {some_files(paths)}, {verdict.reason}"
    # To allow an edit for always is not to allow a removal, or a link in the file's place.
    scope = "\0".join(f"{_verb(change)} {change.path}" for change in shown)
    return Verdict(verdict.decision, verdict.rule, reason, tuple(paths), "" if verdict.rule in policy.locked else scope)


def _verb(change: Change) -> str:
    if change.after and change.after.kind == "link":
        return "puts a link at"
    if not change.after or (change.before and change.before.size and not change.after.size):
        return "removes"
    return "changes" if change.before else "creates"


def _recorded(paths: PathJudge, facts: Facts) -> Iterator[Verdict]:
    found: dict[Verdict, dict[str, str]] = defaultdict(dict)
    for each in facts.recorded:
        found[strictest(paths.by_name(each.path, each.is_link))].setdefault(each.path, each.place)
    for verdict, places in found.items():
        reason = f"changes {some_files(list(places))} in {next(iter(places.values()))}, {verdict.reason}"
        yield Verdict(verdict.decision, verdict.rule, reason, tuple(places))


def _obstacles(facts: Facts) -> Iterator[Verdict]:
    if paths := facts.overwritten_secrets:
        yield Verdict("ask", _STAND_IN, f"would put a stand-in in place of the secret in {paths[0]}", tuple(paths))
    if not facts.can_be_undone:
        yield NO_ROOM
    # A rebuildable file that was changed outside is left as it is, and holds nothing up.
    if paths := [path for path in facts.clashes if path not in facts.rebuildable]:
        yield clash(paths, is_open=False)
    if facts.open_elsewhere:
        yield clash(facts.open_elsewhere, is_open=True)
