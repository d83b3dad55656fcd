"""Judges changes inside git directories by what they mean. Whatever is not listed as inert asks."""

import re

from rig.core.basics.changes import Change, child, parent
from rig.core.basics.types import Verdict
from rig.core.facts.records import GitFacts

# Files that make git neither start a program nor look elsewhere. History and settings are judged by content.
_INERT_FILES = re.compile(
    r"""
    HEAD | [A-Z]+_[A-Z_]+ | index | sharedindex\.\w+ | config | packed-refs | description | gc\.(log|pid)
    | (logs|refs(?!/(?i:replace)/)|reftable|rr-cache|lfs|rebase-apply|sequencer)/.+
    | rebase-merge/(?!(?i:strategy)$).+
    | objects/([0-9a-f]{2}/\w+ | pack/[^/]+ | info/(packs|commit-graph.*))
    | info/(exclude|refs|sparse-checkout) | hooks/[\w-]+\.sample | (index|HEAD)\.lock
    """,
    re.VERBOSE | re.DOTALL,
)
# These are named after their content, so that never changes.
_NAMED_BY_CONTENT = re.compile(r"objects/(?!info|pack/multi)|sharedindex")
_INERT_SETTINGS = re.compile(
    r"""
    (user|author|committer)\.(name|email) | init\.defaultbranch | pull\.(rebase|ff) | merge\.(ff|conflictstyle)
    | core\.(repositoryformatversion|filemode|logallrefupdates|ignorecase|precomposeunicode|symlinks)
    | core\.(autocrlf|safecrlf|eol|quotepath) | (advice|color|rerere)\.\w+ | rebase\.auto(stash|squash)
    | branch\..+\.(merge|rebase|description) | commit\.gpgsign
    """,
    re.VERBOSE,
)
# What `git init` and `git clone` write. In a repository of the user's, these would redirect a push.
_INERT_WHEN_NEW = re.compile(r"core\.bare|extensions\.(objectformat|refstorage)|remote\..+\.(url|fetch|tagopt)")
_RUNS_A_PROGRAM = re.compile(rb"(?mi)^\s*(x|exec)\s|(^|\])\s*strategy\s*=")


def judge(changes: list[Change], facts: GitFacts) -> list[Verdict]:
    verdicts = []

    def ask(rule: str, reason: str, *paths: str) -> None:
        verdicts.append(Verdict("ask", rule, reason, paths))

    for root, commits in facts.lost_commits.items():
        count = "1 commit" if len(commits) == 1 else f"{len(commits)} commits"
        ask("git.history", f"drops {count} of yours from {root} ({min(commits)[:10]})", root)
    for root in sorted(facts.doubts):
        # Git's own message can quote any file, so it is not passed on.
        ask("git.doubt", f"may damage {root} or destroy commits in it: git cannot vouch for the result", root)
    for root, refs in facts.changed_refs.items():
        # With one of these, git gives out other content than a commit has.
        if replacing := [ref for ref in refs if ref.lower().startswith("refs/replace/")]:
            ask("git.protected", f"changes {replacing[0]}, which puts one object in the place of another", root)
    for root, place in sorted(facts.other_work_trees.items()):
        ask("git.work-tree", f"changes what another work tree, {place}, has checked out or staged", root)
    for root, settings in facts.changed_settings.items():
        new = root in facts.new_repositories
        if keys := sorted({key for key, value in settings if not _is_inert_setting(key, value, new)}):
            ask("git.config", f"changes the git setting {', '.join(keys)}", f"{root}/config")
    paths = [c.path for c in changes if c.path in facts.names and c.matters and not _is_inert(c, facts)]
    paths += [path for path, name in facts.newly_active.items() if not _INERT_FILES.fullmatch(name)]
    paths += [path for path, script in facts.scripts.items() if _RUNS_A_PROGRAM.search(script)]
    # An index that lands is whole. One that stays may be split, and need its other part.
    changed = {change.path for change in changes}
    parts = [c.path for c in changes if not c.after and facts.names.get(c.path, "").startswith("sharedindex.")]
    paths += [path for path in parts if child(parent(path), "index") not in changed]
    if paths:
        more = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
        ask("git.protected", f"changes {paths[0]}{more}, among git's hooks, pointers and own files", *paths)
    return verdicts


def _is_inert(change: Change, facts: GitFacts) -> bool:
    if change.path in facts.rigs_own:
        return True
    before, after, name = change.before, change.after, facts.names[change.path]
    kinds = {entry.kind for entry in (before, after) if entry}
    # A new mode could lock git out.
    has_new_mode = before is not None and after is not None and before.mode != after.mode
    if kinds == {"folder"}:
        return not has_new_mode
    # A symbolic link in .git always asks, because it can point git at any file.
    if kinds != {"file"} or (has_new_mode and not change.edits):
        return False
    if name.lower().startswith("refs/replace/") and not after:
        return True  # Git may only be packing it. If the ref itself changes, that is among the changed refs.
    # A hook may be a link to a sample.
    if before and after and name.startswith("hooks/"):
        return False
    if before and (name.startswith("lfs/objects/") or (after and _NAMED_BY_CONTENT.match(name))):
        return False
    return bool(_INERT_FILES.fullmatch(name))


def _is_inert_setting(key: str, value: str, is_new: bool) -> bool:
    if re.fullmatch(r"branch\..+\.remote", key):
        return bool(re.fullmatch(r"\w[\w-]*|\.", value))  # A remote's name, and not an address.
    if is_new and _INERT_WHEN_NEW.fullmatch(key):
        return "::" not in value and not value.startswith("-")
    return bool(_INERT_SETTINGS.fullmatch(key))
