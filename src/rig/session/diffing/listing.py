"""Which paths a diff has, and in what order. Only git's bookkeeping and caches that hold no code are left out."""

import re
from collections import defaultdict
from collections.abc import Sequence
from enum import IntEnum

from rig.advice.rules import LOCK_FILE
from rig.core.basics.changes import Change, Entry, is_file, is_folder, is_same, is_within, name_of, parent
from rig.core.store.records import ChangeSet

# More rebuildable files than this share one line.
MAX_LISTED = 10
# What git writes as it works, in any git directory.
_GIT_BOOKKEEPING = re.compile(
    r"((ORIG|FETCH|MERGE|REBASE|REVERT|CHERRY_PICK)_)?HEAD|(COMMIT|TAG)_EDITMSG|MERGE_(MSG|MODE|RR|AUTOSTASH)"
    r"|AUTO_MERGE|SQUASH_MSG|BISECT_[A-Z_]+|index|sharedindex\.[0-9a-f]+|packed-refs|description|gc\.(log|pid)"
    r"|info/refs|logs/HEAD|(logs/)?refs/((heads|tags|remotes|notes)/.+|stash)|reftable/(tables\.list|[\w-]+\.ref)"
    r"|objects/([0-9a-f]{2}/[0-9a-f]{38,}|pack/pack-[0-9a-f]+\.(pack|idx|rev|bitmap)|info/(packs|commit-graph))"
    r"|hooks/[\w-]+\.sample"
)
# In a git directory that is not named `.git`, folders of these names may be part of the project's source.
_GIT_FOLDERS = re.compile(
    r"(?s)(?!objects/info/(http-)?alternates$)"
    r"(objects|refs|logs|reftable|rr-cache|lfs|rebase-apply|rebase-merge|sequencer)/.*"
)
# Caches from which their tools load data alone, and the endings that would make a file in one runnable all the same.
_DATA_CACHES = re.compile(
    r"__pycache__|\.(pytest|mypy|ruff|import_linter)_cache|\.hypothesis|\.coverage.*|\.nyc_output"
)
# The names of files that a build, an install or a test run will execute.
_RUN_LATER = re.compile(
    r"(?i)(gnu)?makefile|justfile|rakefile|gemfile|(docker|container)file.*|(docker-)?compose.*\.ya?ml|taskfile\.ya?ml"
    r"|package\.json|pyproject\.toml|setup\.(py|cfg)|tox\.ini|(conftest|noxfile|manage|sitecustomize)\.py|requirements.*\.txt"
    r"|cargo\.toml|build\.(rs|zig)|cmakelists\.txt|meson\.build|pom\.xml|go\.mod|configure(\.ac)?"
    r"|.*\.(sh|bash|mk|cmake|pth|gradle(\.kts)?|config\.[cm]?[jt]s)"
)
_CODE = (".py", ".pyc", ".pyo", ".pth", ".so", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".pl", ".jar", ".class")


class Order(IntEnum):
    """The order in which files are shown."""

    NEEDS_A_YES = 0
    RUN_LATER = 1
    SOURCE = 2
    MADE_BY_A_TOOL = 3


class Listing:
    """The net effect of some change sets, oldest first. With `paths`, only what lies within those, and all in full."""

    def __init__(self, change_sets: Sequence[ChangeSet], paths: Sequence[str]) -> None:
        self.change_sets, self.paths = change_sets, paths
        self._named = {path for each in change_sets for verdict in each.verdicts for path in verdict.paths}
        self._self_running = {path for each in change_sets for path in each.self_running}
        roots = {path: root for each in change_sets for path, root in each.rebuildable.items()}
        self._roots = _outermost({path: root for path, root in roots.items() if path not in self._named})
        # Each path is in one of these: shown in full, a rebuildable file on its own, or in a rebuildable folder.
        self.changes: list[Change] = []
        self.outputs: list[Change] = []
        self.folders: dict[str, list[Change]] = {}
        # Those of any of the three that would run by themselves.
        self.self_running: list[Change] = []

        by_root = defaultdict(list)
        for change in self._net_changes():
            root = None if paths else self._roots.get(change.path)
            if change.path in self._self_running and change.after:
                self.self_running.append(change)
                # A new virtual environment's scripts are long, and a line for each will do.
                root = root if not change.before and name_of(change.path).lower().startswith("activate") else None
            if root is None:
                self.changes.append(change)
            elif root == change.path and is_file(change.after or change.before):
                self.outputs.append(change)
            else:
                by_root[root].append(change)
        for root, group in sorted(by_root.items()):
            if len(group) > MAX_LISTED or all(change.path.endswith(".pyc") for change in group):
                self.folders[root] = group
            else:
                self.changes += group
        self.changes.sort(key=lambda change: (self.rank_of(change), change.path))
        self.outputs.sort(key=lambda change: change.path)

    def rank_of(self, change: Change) -> Order:
        after = change.after
        return self.rank(change.path, is_program=bool(after and is_file(after) and after.mode & 0o111))

    def rank(self, path: str, *, is_program: bool) -> Order:
        if path in self._named:
            return Order.NEEDS_A_YES
        if path in self._self_running:
            return Order.RUN_LATER
        if path in self._roots or LOCK_FILE.fullmatch(name_of(path)):
            return Order.MADE_BY_A_TOOL
        return Order.RUN_LATER if is_program or _RUN_LATER.fullmatch(name_of(path)) else Order.SOURCE

    def is_wanted(self, path: str) -> bool:
        return not self.paths or any(is_within(path, each) for each in self.paths)

    def own_changes(self) -> list[Change]:
        """Those to the files of the work tree. A rebuildable one counts only if it was asked for by its path."""
        in_git = {c.path for each in self.change_sets for c in each.changes if each.git_name(c.path) is not None}
        return [c for c in self.changes if c.path not in in_git and (self.paths or c.path not in self._roots)]

    def _net_changes(self) -> list[Change]:
        """A path that the user edited between two change sets comes twice, so that their edit is not shown as rig's."""
        runs: dict[str, list[Change]] = defaultdict(list)
        for change_set in self.change_sets:
            for change in change_set.changes:
                if self.is_wanted(change.path) and (change.path in self._named or not _is_left_out(change_set, change)):
                    run = runs[change.path]
                    first = run.pop() if run and _follows(run[-1].after, change.before) else change
                    run.append(Change(change.path, first.before, change.after))
        changes = [change for run in runs.values() for change in run if change.matters]
        # A folder that comes or goes with its content needs no mention.
        holders = {parent(change.path) for change in changes}
        return [c for c in changes if c.edits or (c.before and c.after) or c.path not in holders]


def _is_left_out(change_set: ChangeSet, change: Change) -> bool:
    path, entry = change.path, change.after or change.before
    if (name := change_set.git_name(path)) is not None:
        if ".git" in path.split("/") or path.startswith("../"):
            is_routine = bool(_GIT_BOOKKEEPING.fullmatch(name) or _GIT_FOLDERS.fullmatch(name))
        else:
            is_routine = bool(_GIT_BOOKKEEPING.fullmatch(name)) and not name.endswith(_CODE)
        return is_folder(entry) or (is_file(entry) and is_routine)
    root = change_set.rebuildable.get(path)
    if root and _DATA_CACHES.fullmatch(name_of(root)):
        can_run = entry is not None and (path.endswith(_CODE) or bool(entry.mode & 0o111))
        return not change.after or is_folder(entry) or (is_file(entry) and not can_run)
    return False


def _outermost(roots: dict[str, str]) -> dict[str, str]:
    """A cache inside a changed rebuildable folder, such as bytecode in a virtual environment, counts as part of it."""
    outer: dict[str, str] = {}
    top = ""
    for root in sorted(set(roots.values()), key=lambda root: root.split("/")):
        if not top or not is_within(root, top):
            top = root
        outer[root] = top
    return {path: outer[root] for path, root in roots.items()}


def _follows(earlier: Entry | None, later: Entry | None) -> bool:
    return is_same(earlier, later) or (is_folder(earlier) and is_folder(later))
