"""Has git write changes as a patch that `git apply` takes. Its paths start at the top of the work tree."""

import os
from collections.abc import Iterator

from rig.core.basics.changes import Change, Entry
from rig.core.basics.errors import GitError, RigError
from rig.core.basics.repository import Repository
from rig.core.basics.text import one_line, visible
from rig.core.git.program import Git, Programs
from rig.core.git.values import LINK
from rig.session.diffing.comparing import TreeFile, patch_between
from rig.session.diffing.sides import Sources

_MAX_FILE = 64 << 20


def patch_of(programs: Programs, sources: Sources, repository: Repository, changes: list[Change]) -> bytes:
    try:
        return patch_between(programs, _trees(changes, sources), is_sha256=_is_sha256(programs, repository))
    except GitError as error:
        raise RigError(f"git could not write the patch: {one_line(str(error))}. Leave out --patch.") from error


def _is_sha256(programs: Programs, repository: Repository) -> bool:
    """Git applies a patch to a binary file only if it names the file's id."""
    if not (repository.git_folder / "HEAD").exists():
        return False
    git = Git(programs, str(repository.git_folder))
    return git.lines("rev-parse", "--show-object-format", fine=(0, 128)) == ["sha256"]


def _trees(changes: list[Change], sources: Sources) -> Iterator[list[TreeFile]]:
    """Each side of a change is a tree of its own, so that the patch keeps their order."""
    for change in changes:
        for entry in (change.before, change.after):
            yield [_file(change.path, entry, sources)] if entry and entry.kind in ("file", "link") else []


def _file(path: str, entry: Entry, sources: Sources) -> TreeFile:
    if entry.kind == "link":
        return TreeFile(path, LINK, os.fsencode(entry.content))
    content = sources.read(path, entry, _MAX_FILE)
    if content is None:
        raise RigError(f"{visible(path)} is too large for a patch, or is no longer kept. Name the other paths.")
    return TreeFile(path, "100755" if entry.mode & 0o100 else "100644", content)
