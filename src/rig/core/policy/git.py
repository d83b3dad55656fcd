"""Judges what a change set does in git directories. Whatever is not listed as inert asks."""

import re

from rig.core.basics.changes import Change
from rig.core.basics.types import Verdict
from rig.core.facts.records import GitFacts

# Files that make git neither start a program nor look elsewhere. Settings are judged by content.
_INERT_FILES = re.compile(
    r"""
    [A-Z]+_[A-Z_]+ | config(\.worktree)? | description | locked | info/(exclude|sparse-checkout) | hooks/[\w-]+\.sample
    | (rr-cache|sequencer|lost-found|lfs(?!/objects/))/.+ | rebase-merge/(?!(?i:strategy)$).+
    | rebase-apply/(?!(\d+|patch)$).+  # Patches are in no commit yet, so nothing has judged them.
    """,
    re.VERBOSE | re.DOTALL,
)
_SWITCH = "|true|false|yes|no|on|off|0|1"
# Each with the values that it may have. Git refuses to work with most others.
_INERT_SETTINGS = {
    r"(user|author|committer)\.(name|email)|init\.defaultbranch|branch\..+\.(merge|description)": "(?s:.*)",
    r"core\.(filemode|ignorecase|precomposeunicode|symlinks|quotepath|sparsecheckout(cone)?)|index\.sparse": _SWITCH,
    r"(advice|rerere)\.\w+|rebase\.auto(stash|squash)|commit\.gpgsign|submodule\..+\.active": _SWITCH,
    r"extensions\.worktreeconfig|lfs\.repositoryformatversion": _SWITCH,
    r"core\.logallrefupdates": f"always|{_SWITCH}",
    r"core\.autocrlf": f"input|{_SWITCH}",
    r"core\.safecrlf": f"warn|{_SWITCH}",
    r"core\.eol": "lf|crlf|native",
    r"color\.\w+": f"auto|always|never|{_SWITCH}",
    r"(pull|merge)\.ff": f"only|{_SWITCH}",
    r"(pull|branch\..+)\.rebase": f"merges|interactive|{_SWITCH}",
    r"merge\.conflictstyle": "merge|z?diff3",
    # A remote's name, and not an address.
    r"branch\..+\.remote": r"\w[\w-]*|\.",
}
# What `git init` and `git clone` write. In a repository of the user's, these would redirect a push or break it.
_INERT_WHEN_NEW = re.compile(
    r"core\.(bare|repositoryformatversion)|extensions\.(objectformat|refstorage)|remote\..+\.(url|fetch|tagopt)"
)
_RUNS_A_PROGRAM = re.compile(rb"(?mi)^\s*(x|exec)\s|(^|\])\s*strategy\s*=")


def judge(changes: list[Change], facts: GitFacts) -> list[Verdict]:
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
    for root, what in sorted(facts.other_work_trees.items()):
        ask("git.work-tree", f"changes {what}, which another work tree is using", root)
    for file, settings in facts.changed_settings.items():
        is_new = file in facts.new_settings
        if keys := sorted({key for key, value in settings if not _is_inert_setting(key, value, is_new)}):
            ask("git.config", f"changes the git setting {', '.join(keys)}", file)
    paths = [c.path for c in changes if c.path in facts.names and c.matters and not _is_inert(c, facts)]
    paths += facts.newly_active + [path for path, script in facts.scripts.items() if _RUNS_A_PROGRAM.search(script)]
    if paths:
        more = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
        ask("git.protected", f"changes {paths[0]}{more}, among git's hooks, pointers and own files", *paths)
    return verdicts


def _is_inert(change: Change, facts: GitFacts) -> bool:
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
    return bool(_INERT_FILES.fullmatch(name)) and not (before and after and name.startswith("hooks/"))


def _is_inert_setting(key: str, value: str, is_new: bool) -> bool:
    if is_new and _INERT_WHEN_NEW.fullmatch(key):
        return "::" not in value and not value.startswith("-")
    return any(
        re.fullmatch(keys, key) and re.fullmatch(f"(?i){values}", value) for keys, values in _INERT_SETTINGS.items()
    )
