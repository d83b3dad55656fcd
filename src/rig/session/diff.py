"""Shows change sets. Git compares the files, in the sandbox. Where it cannot, they are shown whole."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from rig.core.basics.changes import Change, is_folder
from rig.core.basics.errors import DiskFull, GitError
from rig.core.basics.files import Files
from rig.core.basics.text import one_line, visible
from rig.core.git.program import Programs
from rig.core.store.records import ChangeSet
from rig.core.workspace import Workspace
from rig.session.diffing.comparing import Texts, all_lines, hunks_of, moves_among
from rig.session.diffing.listing import MAX_LISTED, Listing, Order
from rig.session.diffing.patch import patch_of
from rig.session.diffing.sides import Content, Edit, OnlyInGit, Sources
from rig.session.git_events import git_events

_MAX_NAME_WIDTH = 60
_CANNOT_COMPARE = (GitError, DiskFull, OSError)


class _Move(Struct, frozen=True):
    source: str
    path: str


class _Compared(Struct, frozen=True):
    # The files, and then what is only in git.
    shown: list[Edit | _Move]
    hunks: dict[Texts, bytes]
    # What keeps the diff from being whole, or short.
    warnings: list[str]


class Diff:
    """The net effect of some change sets, oldest first. With `paths`, only what lies within those.

    One that is not stored comes with its `content`, and with its `packs` by repository.
    """

    def __init__(
        self,
        workspace: Workspace,
        change_sets: Sequence[ChangeSet],
        paths: Sequence[str] = (),
        *,
        content: Content | None = None,
        packs: Mapping[str, Path] = {},
    ) -> None:
        self.workspace, self.listing = workspace, Listing(change_sets, paths)
        self._content, self._packs = content or workspace.store.blobs, packs

    @contextlib.contextmanager
    def _reading(self) -> Iterator[tuple[Programs, Sources]]:
        """The sandbox starts only if a program is run."""
        readers = self.workspace.store.git.readers
        with contextlib.closing(readers.on_real_files()) as programs, Files(self.workspace.repository.top) as real:
            yield programs, Sources(self._content, real)

    def paths(self) -> list[str]:
        """From the workspace, with a rebuildable folder in place of its many files. It starts no sandbox."""
        listing = self.listing
        found = [*(change.path for change in (*listing.changes, *listing.outputs)), *listing.folders]
        return list(dict.fromkeys(map(self.workspace.repository.from_workspace, found)))

    def names(self) -> str:
        """A line for each path: A for added, M for modified or D for deleted."""
        lines = []
        for change in self.listing.changes:
            slash = "/" if is_folder(change.after or change.before) else ""
            lines.append(f"{_letter_of([change])} {self._name(change.path)}{slash}\n")
        for edit in (*self._in_git.edits, *self._in_git.unread):
            lines.append(f"{_letter(edit.old, edit.new)} {self._name(edit.path)}\n")
        lines += [f"{_letter_of([change])} {self._name(change.path)}\n" for change in self.listing.outputs]
        lines += [f"{_letter_of(group)} {self._name(root)}/\n" for root, group in self.listing.folders.items()]
        return "".join(dict.fromkeys(lines))

    def stat(self) -> str:
        """A line for each path, with how many lines it gains and loses."""
        rows, outputs = [self._stat_row(each) for each in self._compared.shown], self.listing.outputs
        if len(outputs) > MAX_LISTED:
            name = f"{self._name(outputs[0].path)} and others"
            rows.append((f"{_letter_of(outputs)} {name}", f"rebuildable, {len(outputs)} files"))
        else:
            rows += [(f"{_letter_of([change])} {self._name(change.path)}", "rebuildable") for change in outputs]
        for root, group in self.listing.folders.items():
            rows.append((f"{_letter_of(group)} {self._name(root)}/", f"rebuildable, {len(group)} paths"))
        width = min(max((len(name) for name, _ in rows), default=0), _MAX_NAME_WIDTH)
        return "".join(
            [*(f"{name:<{width}}  {size}\n" for name, size in rows), *self._self_running(), *self._compared.warnings]
        )

    def unified(self) -> str:
        """The text of files is as it is in them: make it visible before it goes to a terminal."""
        lines: list[str] = []
        for each in self._compared.shown:
            lines += [f"moved {self._move(each)}\n"] if isinstance(each, _Move) else self._lines(each)
        lines += self._rebuildable_lines()
        lines += self._self_running()
        lines += self._compared.warnings
        if not self.listing.paths:
            lines += [f"git: {visible(event)}\n" for each in self.listing.change_sets for event in git_events(each)]
        return "".join(lines)

    def patch(self) -> bytes:
        """Git's own files and what a tool can rebuild are left out."""
        if not (changes := self.listing.own_changes()):
            return b""
        with self._reading() as (programs, sources):
            return patch_of(programs, sources, self.workspace.repository, changes)

    @cached_property
    def _in_git(self) -> OnlyInGit:
        if not any(change.changed() for each in self.listing.change_sets for change in each.git):
            return OnlyInGit([], [], [])
        from rig.session.diffing.only_in_git import only_in_git  # Late, as the sandbox is.

        try:
            with self._reading() as (programs, sources):
                return only_in_git(self.workspace, programs, self.listing, sources, self._packs)
        except _CANNOT_COMPARE as error:
            return OnlyInGit([], [], [str(error)])

    @cached_property
    def _compared(self) -> _Compared:
        in_git, warnings = self._in_git, list(self._warnings_about_git())
        with self._reading() as (programs, sources):
            shown = [*self._with_moves(programs, sources), *in_git.edits]
            pairs = [texts for each in shown if isinstance(each, Edit) and (texts := each.texts())]
            try:
                hunks = hunks_of(programs, pairs)
            except _CANNOT_COMPARE as error:
                hunks = {pair: all_lines(*pair) for pair in pairs}
                warnings.append(
                    f"note: all old and new lines are given, since git cannot run: {one_line(str(error))}\n"
                )
        return _Compared(shown, hunks, warnings)

    def _with_moves(self, programs: Programs, sources: Sources) -> Iterator[Edit | _Move]:
        """A file that only moved comes once. One that needs a yes, or that will be run, is shown whole."""
        listing, moves = self.listing, {}
        with contextlib.suppress(*_CANNOT_COMPARE):
            moves = moves_among(programs, [each for each in listing.changes if listing.rank_of(each) == Order.SOURCE])
        left = set(moves.values())
        for change in listing.changes:
            if change in moves:
                yield _Move(moves[change].path, change.path)
            elif change not in left:
                yield sources.edit(change)

    def _warnings_about_git(self) -> Iterator[str]:
        if unread := len(self._in_git.unread):
            yield f"note: {unread} more changes in git were not compared with the files. To see them, name a folder\n"
        for error in dict.fromkeys(self._in_git.errors):
            yield f"note: what is only in a commit, a stash or the index cannot be shown: {one_line(error)}\n"

    def _self_running(self) -> list[str]:
        return list(
            dict.fromkeys(f"runs by itself: {self._name(change.path)}\n" for change in self.listing.self_running)
        )

    def _rebuildable_lines(self) -> Iterator[str]:
        outputs = self.listing.outputs
        if len(outputs) > MAX_LISTED:
            first = self._name(outputs[0].path)
            yield f"rebuildable {first} and {len(outputs) - 1} other files changed. To see one, name it\n"
        else:
            for change in outputs:
                verb = {"A": "added", "M": "changed", "D": "deleted"}[_letter_of([change])]
                yield f"rebuildable {self._name(change.path)}: {verb}. To see it, name the file\n"
        for root, group in self.listing.folders.items():
            name = self._name(root)
            yield f"rebuildable {name}/: {len(group)} paths changed. To see them, name the folder: {name}\n"

    def _stat_row(self, each: Edit | _Move) -> tuple[str, str]:
        if isinstance(each, _Move):
            return f"R {self._move(each)}", "moved"
        if texts := each.texts():
            hunks = self._compared.hunks[texts]
            gained, lost = hunks.count(b"\n+"), hunks.count(b"\n-")
            size = f"+{gained} -{lost}"
        else:
            size = "binary or large" if each.has_other_bytes() else "+0 -0"
        name = f"{_letter(each.old, each.new)} {self._name(each.path)}"
        return name, f"{size}, only in git" if each.place else size

    def _lines(self, edit: Edit) -> Iterator[str]:
        name, old, new = self._name(edit.path), edit.old, edit.new
        note = f" (in {visible(edit.place)})" if edit.place else ""
        yield f"diff a/{name} b/{name}{note}\n"
        if not (old and new and (old.kind, old.mode) == (new.kind, new.mode)):
            for label, side in (("old", old), ("new", new)):
                if side:
                    yield f"{label} {side.kind}, mode {side.mode:04o}\n"
        if not edit.has_other_bytes():
            return
        texts = edit.texts()
        if not texts:
            yield f"binary or large: {old.size if old else 0} bytes, then {new.size if new else 0}\n"
        elif hunks := self._compared.hunks[texts]:
            yield f"--- a/{name}\n" if old else "--- /dev/null\n"
            yield f"+++ b/{name}\n" if new else "+++ /dev/null\n"
            yield hunks.decode(errors="backslashreplace")

    def _move(self, move: _Move) -> str:
        return f"{self._name(move.source)} -> {self._name(move.path)}"

    def _name(self, path: str) -> str:
        return visible(self.workspace.repository.from_workspace(path))


def _letter(old: object, new: object) -> str:
    if not new:
        return "D"
    return "M" if old else "A"


def _letter_of(changes: list[Change]) -> str:
    return _letter(any(change.before for change in changes), any(change.after for change in changes))
