"""Judges a change set. Each path gets the first class that fits, and the strictest verdict wins.

| Class                          | Create or edit                  | Remove, move away or empty                 |
| outside, secret or protected   | ask                             | ask                                        |
| disposable, or made by rig     | allow                           | allow                                      |
| restorable                     | allow                           | allow a move; ask for a folder or for many |
| other                          | allow, unless edits are undone  | ask                                        |
"""

import posixpath
import stat
from collections import defaultdict

from rig.core.policy import git
from rig.core.policy.rules import PROTECTED, SECRET, Policy
from rig.core.types import Change, ChangeSet, Facts, Verdict, strictest

OUTSIDE = Verdict("ask", "path.outside", "outside the workspace")
SETUID = Verdict("ask", "path.setuid", "which would run with its owner's rights")


def judge(policy: Policy, changes: ChangeSet, facts: Facts) -> list[Verdict]:
    """Every verdict other than allow."""
    named: dict[Verdict, list[Change]] = defaultdict(list)
    for change in changes:
        if change.matters and (verdict := by_path(policy, change, facts)):
            named[verdict].append(change)
    verdicts = []
    for verdict, group in named.items():
        # A folder is worth naming only when nothing in it is.
        shown = [change for change in group if change.edits] or group
        verbs = {_verb(change, facts) for change in shown}
        paths = [change.path for change in shown]
        reason = f"{verbs.pop() if len(verbs) == 1 else 'changes'} {_files(paths)}, {verdict.reason}"
        # To allow an edit for always is not to allow a removal, or a link in the file's place.
        scope = "\0".join(f"{_verb(change, facts)} {change.path}" for change in shown)
        lasting = verdict.rule not in policy.locked
        verdicts.append(Verdict(verdict.decision, verdict.rule, reason, tuple(paths), scope * lasting))
    judged = {change.path for group in named.values() for change in group}
    return [*verdicts, *git.judge(changes, facts), *_losses(policy, facts, judged)]


def by_path(policy: Policy, change: Change, facts: Facts) -> Verdict | None:
    """The strictest verdict that a path's names or use call for, whoever made the file."""
    path, before, after = change.path, change.before, change.after
    is_link = any(entry and entry.kind == "link" for entry in (before, after))
    is_folder = all(entry.kind == "folder" for entry in (before, after) if entry)
    names = [path]
    for place, aliases in facts.aliases.items():
        if f"{path}/".startswith(f"{place}/"):
            names += [alias + path.removeprefix(place) for alias in aliases]
    # A folder is judged as a place for files: a folder named `.env` is no secret.
    found = [policy.write_verdict(f"{name}/_" if is_folder else name, is_link) for name in names]
    if path in facts.in_dot_git:
        if found[0] in (SECRET, PROTECTED):
            found[0] = None  # A branch may have any name.
    elif path.partition("/")[0] == "..":
        found.append(OUTSIDE)
    for guarded, reason in () if path in facts.in_dot_git else facts.guarded.items():
        if f"{path}/".startswith(f"{guarded}/") or (is_link and guarded.startswith(f"{path}/")):
            found.append(Verdict("ask", PROTECTED.rule, reason))
    if after and after.kind == "file" and after.mode & (stat.S_ISUID | stat.S_ISGID):
        found.append(SETUID)
    return strictest(filter(None, found)) if any(found) else None


def _verb(change: Change, facts: Facts) -> str:
    if change.after and change.after.kind == "link":
        return "puts a link at"
    if not change.after or change.path in facts.gone or change.path in facts.moves:
        return "removes"
    return "changes" if change.before else "creates"


def counted(facts: Facts) -> list[str]:
    """The removals that add to the running count."""
    return sorted(path for path in facts.gone if facts.origins[path] == "restorable")


def _losses(policy: Policy, facts: Facts, judged: set[str]) -> list[Verdict]:
    verdicts = []

    def ask(rule: str, paths: list[str], reason: str, lasting: bool = True) -> None:
        if paths := sorted(set(paths) - judged):
            # "Always" covers a folder only if the question named it, and was about all of it.
            folder = _folder(paths) if len(paths) > 2 else ""
            scope = folder if folder[:-1] in facts.emptied else "\0".join(paths)
            verdicts.append(Verdict("ask", rule, reason.format(_files(paths)), tuple(paths), scope * lasting))

    ask(
        "remove.unrestorable",
        [p for p in facts.gone if facts.origins[p] == "other"],
        "removes {}, which git cannot restore",
    )
    ask(
        "move.unrestorable",
        [p for p in facts.moves if facts.origins[p] == "other"],
        "moves {}, which git cannot restore",
    )
    ask("edit.revert", list(facts.reverted), "throws away your uncommitted edits to {}", lasting=False)
    removed, limit = counted(facts), policy.limits.removals
    if len(removed) + facts.removed_so_far > limit:
        total = len(removed) + facts.removed_so_far
        reason = f"removes {{}}, making {total} removals, and more than {limit} need a yes"
        ask("remove.many", removed, reason, lasting=False)
    else:
        whole = [path for path in removed if (posixpath.dirname(path) or ".") in facts.emptied]
        ask("remove.folder", whole, "removes {}, the last of your files there")
    return verdicts


def _folder(paths: list[str]) -> str:
    """The folder that holds all of several paths, unless that is the whole workspace."""
    shared = posixpath.commonpath(paths) if len(paths) > 1 else ""
    return f"{shared}/" if shared and shared not in paths else ""


def _files(paths: list[str]) -> str:
    if len(paths) <= 2:
        return " and ".join(paths)
    folder = _folder(paths)
    return f"{len(paths)} files under {folder}" if folder else f"{len(paths)} files ({paths[0]}, {paths[1]}, ...)"
