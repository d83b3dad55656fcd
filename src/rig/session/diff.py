"""Shows change sets. Whatever lands is listed here, apart from git's bookkeeping and caches that hold no code."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import Protocol

from rig.advice.rules import LOCK_FILE
from rig.core.basics.changes import (
    Change,
    Entry,
    is_file,
    is_folder,
    is_same,
    is_within,
    name_of,
    parent,
)
from rig.core.basics.files import Files, blob_id
from rig.core.basics.repository import Repository
from rig.core.basics.text import visible
from rig.core.store.records import MAX_SHOWN, ChangeSet
from rig.session.git_events import git_events

# Beyond this, finding the shortest diff can take minutes, so all old lines and all new ones are shown.
_MAX_COMPARED_LINES = 10_000
# A rebuildable folder with more changed files than this gets one line.
_MAX_LISTED = 10
# What a commit or a checkout writes in any git directory, and what it writes only in one named `.git`.
_GIT_OBJECTS = re.compile(
    r"objects/([0-9a-f]{2}/[0-9a-f]{38,}|pack/pack-[0-9a-f]+\.(pack|idx|rev))|hooks/[\w-]+\.sample"
)
_GIT_BOOKKEEPING = re.compile(
    r"((ORIG|FETCH|MERGE|REBASE|REVERT|CHERRY_PICK)_)?HEAD|(COMMIT|TAG)_EDITMSG|MERGE_(MSG|MODE|RR|AUTOSTASH)|AUTO_MERGE|SQUASH_MSG"
    r"|index|sharedindex\.\w+|packed-refs|description|gc\.(log|pid)|info/refs"
    r"|(objects|refs|logs|reftable|rr-cache|lfs|rebase-apply|rebase-merge|sequencer)/.*",
    re.DOTALL,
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


class _Rank(IntEnum):
    """The order in which files are shown."""

    NEEDS_A_YES = 0
    RUN_LATER = 1
    SOURCE = 2
    MADE_BY_A_TOOL = 3


class Content(Protocol):
    def read(self, blob: str, limit: int) -> bytes | None: ...


class Diff:
    """The net effect of some change sets, oldest first. With `paths`, only what lies within those."""

    def __init__(
        self, repository: Repository, blobs: Content, change_sets: Sequence[ChangeSet], paths: Sequence[str] = ()
    ) -> None:
        self._repository, self._blobs, self._change_sets, self._paths = repository, blobs, change_sets, paths
        named = {path for each in change_sets for verdict in each.verdicts for path in verdict.paths}
        roots = {path: root for each in change_sets for path, root in each.rebuildable.items() if path not in named}
        roots = _outermost(roots)
        self.changes: list[Change] = []
        by_root = defaultdict(list)
        for change in self._net_changes(named):
            if change.path in roots and not paths:
                by_root[roots[change.path]].append(change)
            else:
                self.changes.append(change)
        self._summaries: dict[str, list[Change]] = {}
        for root, group in sorted(by_root.items()):
            if len(group) > _MAX_LISTED or all(change.path.endswith(".pyc") for change in group):
                self._summaries[root] = group
            else:
                self.changes += group
        self._named, self._roots = named, roots
        self.changes.sort(key=lambda change: (self._rank(change), change.path))
        self._moved_from = self._find_moves()
        self._in_git = []

    def _rank(self, change: Change) -> _Rank:
        path = change.path
        if path in self._named:
            return _Rank.NEEDS_A_YES
        if path in self._roots or LOCK_FILE.fullmatch(name_of(path)):
            return _Rank.MADE_BY_A_TOOL
        is_program = change.after and change.after.kind == "file" and change.after.mode & 0o111
        return _Rank.RUN_LATER if is_program or _RUN_LATER.fullmatch(name_of(path)) else _Rank.SOURCE

    def _find_moves(self) -> dict[str, str]:
        """The old path of each file that only moved. One that needs a yes, or that will be run, is shown whole."""
        gone: dict[tuple[str, int], list[str]] = defaultdict(list)
        for change in self.changes:
            if change.before and not change.after and is_file(change.before) and self._rank(change) == _Rank.SOURCE:
                gone[change.before.content, change.before.mode].append(change.path)
        moved_from = {}
        for change in self.changes:
            is_plain = not change.before and self._rank(change) == _Rank.SOURCE
            if is_plain and change.after and (sources := gone.get((change.after.content, change.after.mode))):
                moved_from[change.path] = sources.pop(0)
        return moved_from

    def _with_moves_once(self) -> list[Change]:
        left = set(self._moved_from.values())
        return [change for change in self.changes if change.path not in left]

    def _move(self, change: Change) -> str:
        source = self._moved_from.get(change.path)
        return f"{self._name(source)} -> {self._name(change.path)}" if source else ""

    def own_changes(self) -> list[Change]:
        """Those to the files of the work tree. A rebuildable one counts only if it was asked for by its path."""
        in_git = {c.path for each in self._change_sets for c in each.changes if each.git_name(c.path) is not None}
        return [c for c in self.changes if c.path not in in_git and (self._paths or c.path not in self._roots)]

    def _is_wanted(self, change: Change) -> bool:
        return not self._paths or any(is_within(change.path, path) for path in self._paths)

    def _net_changes(self, named: set[str]) -> list[Change]:
        """A path that the user edited between two change sets comes twice, so that their edit is not shown as rig's."""
        runs: dict[str, list[Change]] = defaultdict(list)
        for change_set in self._change_sets:
            for change in filter(self._is_wanted, change_set.changes):
                if change.path in named or not _is_left_out(change_set, change):
                    run = runs[change.path]
                    first = run.pop() if run and _follows(run[-1].after, change.before) else change
                    run.append(Change(change.path, first.before, change.after))
        changes = [change for run in runs.values() for change in run if change.matters]
        # A folder that comes or goes with its content needs no mention.
        holders = {parent(change.path) for change in changes}
        return [c for c in changes if c.edits or (c.before and c.after) or c.path not in holders]

    def paths(self) -> list[str]:
        """From the workspace, with a rebuildable folder in place of its many files."""
        found = [*(change.path for change in self.changes), *self._summaries]
        return list(dict.fromkeys(map(self._repository.from_workspace, found)))

    def names(self) -> str:
        """A line for each path: A for added, M for modified or D for deleted."""
        lines = []
        for change in (*self.changes, *(each.change for each in self._in_git)):
            slash = "/" if is_folder(change.after or change.before) else ""
            lines.append(f"{_letter([change])} {self._name(change.path)}{slash}\n")
        lines += [f"{_letter(group)} {self._name(root)}/\n" for root, group in self._summaries.items()]
        return "".join(dict.fromkeys(lines))

    def stat(self) -> str:
        """A line for each path, with how many lines it gains and loses."""
        rows = []
        for change in self._with_moves_once():
            rows.append((f"R {move}", "moved") if (move := self._move(change)) else self._stat_row(change))
        for each in self._in_git:
            name, size = self._stat_row(each.change)
            rows.append((name, f"{size}, only in git"))
        for root, group in self._summaries.items():
            rows.append((f"{_letter(group)} {self._name(root)}/", f"rebuildable, {len(group)} paths"))
        width = min(max((len(name) for name, _ in rows), default=0), 60)
        return "".join(f"{name:<{width}}  {size}\n" for name, size in rows)

    def _stat_row(self, change: Change) -> tuple[str, str]:
        lines = list(self._lines(change, ""))
        hunks = lines[next((n for n, line in enumerate(lines) if line.startswith("@@")), len(lines)) :]
        gained, lost = (sum(line.startswith(sign) for line in hunks) for sign in "+-")
        size = "binary or large" if lines[-1].startswith("binary") else f"+{gained} -{lost}"
        return f"{_letter([change])} {self._name(change.path)}", size

    def unified(self) -> str:
        """The text of files is as it is in them: make it visible before it goes to a terminal."""
        lines: list[str] = []
        for change in self._with_moves_once():
            lines += [f"moved {move}\n"] if (move := self._move(change)) else self._lines(change, "")
        for each in self._in_git:
            lines += self._lines(each.change, f" (in {visible(each.place)})")
        for root, group in self._summaries.items():
            name = self._name(root)
            lines.append(f"rebuildable {name}/: {len(group)} paths changed. To see them, name the folder: {name}\n")
        if not self._paths:
            lines += [f"git: {visible(event)}\n" for each in self._change_sets for event in git_events(each)]
        return "".join(lines)

    def _name(self, path: str) -> str:
        return visible(self._repository.from_workspace(path))

    def _lines(self, change: Change, note: str) -> Iterator[str]:
        name, before, after = self._name(change.path), change.before, change.after
        yield f"diff a/{name} b/{name}{note}\n"
        if not (before and after and (before.kind, before.mode) == (after.kind, after.mode)):
            for side, entry in (("old", before), ("new", after)):
                if entry:
                    yield f"{side} {entry.kind}, mode {entry.mode:04o}\n"
        if not change.edits:
            return
        old, new = self._text(change.path, before), self._text(change.path, after)
        if old is None or new is None:
            yield f"binary or large: {before.size if before else 0} bytes, then {after.size if after else 0}\n"
            return
        old_label, new_label = f"a/{name}" if before else "/dev/null", f"b/{name}" if after else "/dev/null"
        if len(old) + len(new) <= _MAX_COMPARED_LINES:
            lines = list(difflib.unified_diff(old, new, old_label, new_label))
        else:
            lines = [f"--- {old_label}\n", f"+++ {new_label}\n", f"@@ -1,{len(old)} +1,{len(new)} @@\n"]
            lines += [*(f"-{line}" for line in old), *(f"+{line}" for line in new)]
        for line in lines:
            yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"

    def content(self, path: str, entry: Entry, limit: int) -> bytes | None:
        """None if it is larger than `limit`, or is neither kept nor on disk."""
        data = self._blobs.read(entry.content, limit)
        if data is not None or entry.size > limit:
            return data
        with Files(self._repository.top) as real:
            on_disk = real.read(path, limit)
        return on_disk if blob_id(on_disk) == entry.content else None

    def _text(self, path: str, entry: Entry | None) -> list[str] | None:
        if entry and entry.kind == "link":
            return [visible(entry.content) + "\n"]
        if not entry or entry.kind != "file":
            return []
        data = self.content(path, entry, MAX_SHOWN)
        # A NUL far into a script must not be a way to keep it out of the diff.
        if data is None or b"\0" in data[:80]:
            return None
        return re.findall(r"[^\n]*\n|[^\n]+", data.decode(errors="backslashreplace"))


def _is_left_out(change_set: ChangeSet, change: Change) -> bool:
    path, entry = change.path, change.after or change.before
    is_ordinary_file = entry is not None and entry.kind == "file"
    if (name := change_set.git_name(path)) is not None:
        in_dot_git = ".git" in path.split("/") or path.startswith("../")
        is_routine = _GIT_OBJECTS.fullmatch(name) or (in_dot_git and _GIT_BOOKKEEPING.fullmatch(name))
        return is_folder(entry) or (is_ordinary_file and bool(is_routine))
    root = change_set.rebuildable.get(path)
    if root and _DATA_CACHES.fullmatch(name_of(root)):
        can_run = entry is not None and (path.endswith(_CODE) or bool(entry.mode & 0o111))
        return not change.after or is_folder(entry) or (is_ordinary_file and not can_run)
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


def _letter(changes: list[Change]) -> str:
    if not any(change.after for change in changes):
        return "D"
    return "M" if any(change.before for change in changes) else "A"
