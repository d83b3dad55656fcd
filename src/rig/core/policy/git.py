"""Judges what a change set does in git directories. Whatever is not listed as inert asks."""

import re

from rig.core.basics.changes import Change
from rig.core.basics.types import Verdict
from rig.core.facts.records import GitFacts
from rig.core.policy.schema import InertInGit

_SWITCH = ("", "true", "false", "yes", "no", "on", "off", "0", "1")
_RUNS_A_PROGRAM = re.compile(rb"(?mi)^\s*(x|exec)\s|(^|\])\s*strategy\s*=")


def judge(changes: list[Change], facts: GitFacts, inert: InertInGit) -> list[Verdict]:
    verdicts = []

    def ask(rule: str, reason: str, *paths: str) -> None:
        verdicts.append(Verdict("ask", rule, reason, paths))

    for root in facts.removed:
        ask("git.history", f"removes the repository {root}, with its history", root)
    for root in sorted(facts.doubts):
        # Git's own message can quote any file, so it is not passed on.
        reason = f"leaves {root} so that git cannot vouch for it. A yes lands no commit, ref or index there"
        ask("git.doubt", reason, root)
    for root, refs in facts.changed_refs.items():
        # With one of these, git gives out other content than a commit has.
        if replacing := [ref for ref in refs if ref.lower().startswith("refs/replace/")]:
            ask("git.protected", f"changes {replacing[0]}, which puts one object in the place of another", root)
    for file, settings in facts.changed_settings.items():
        is_new = file in facts.new_settings
        if file == ".git/config":  # The project's own remotes are the ones that get the user's login.
            is_new = is_new and not any(key.startswith("remote.") for key, _ in settings)
        if keys := sorted({key for key, value in settings if not _is_inert_setting(key, value, is_new, inert)}):
            ask("git.config", f"changes the git setting {', '.join(keys)}", file)
    paths = [c.path for c in changes if c.path in facts.names and c.matters and not _is_inert(c, facts, inert)]
    paths += facts.newly_active + [path for path, script in facts.scripts.items() if _RUNS_A_PROGRAM.search(script)]
    if paths:
        more = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
        ask("git.protected", f"changes {paths[0]}{more}, among git's hooks, pointers and own files", *paths)
    return verdicts


def _is_inert(change: Change, facts: GitFacts, inert: InertInGit) -> bool:
    before, after, name = change.before, change.after, facts.names[change.path]
    if change.path in facts.checked:
        return True
    kinds = {entry.kind for entry in (before, after) if entry}
    # A new mode could lock git out.
    has_new_mode = before is not None and after is not None and before.mode != after.mode
    if kinds == {"folder"}:
        return not has_new_mode
    # A symbolic link in .git always asks, because it can point git at any file.
    if kinds != {"file"} or (has_new_mode and not change.edits):
        return False
    # A hook may be a link to a sample.
    return _matches(name, inert.files) and not (before and after and name.startswith("hooks/"))


def _is_inert_setting(key: str, value: str, is_new: bool, inert: InertInGit) -> bool:
    if is_new and _matches(key, inert.when_new):
        return "::" not in value and not value.startswith("-")
    rows = (row for row in inert.settings if _matches(key, row.keys))
    return any(_matches(value.lower(), row.values + _SWITCH if row.switch else row.values) for row in rows)


def _matches(text: str, patterns: tuple[str, ...]) -> bool:
    return bool(re.fullmatch("|".join(patterns), text, re.DOTALL))
