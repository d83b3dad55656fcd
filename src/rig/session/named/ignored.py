"""What git says of the real files, as far as a draft needs to know."""

import contextlib
import os
from collections.abc import Iterable

from rig.core.basics.changes import child, parents
from rig.core.basics.errors import GitError
from rig.core.basics.repository import Repository
from rig.core.git.program import Git
from rig.core.sandbox.reader import Reader
from rig.core.workspace import Workspace
from rig.session.live.paths import matching

_IGNORED = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")


def ignored_paths(repository: Repository, reader: Reader, work_trees: set[str], global_patterns: str) -> set[str]:
    """The outermost folders and files that git ignores, in nested repositories too. Raises GitError."""
    found: set[str] = set()
    (excludes := reader.scratch / "excludes").write_bytes(os.fsencode(global_patterns))
    for top in sorted(work_trees | {"."}, key=len):
        if found.isdisjoint((top, *parents(top))):
            place = repository.absolute(top)
            there = ("-C", str(place), "--work-tree=.", "-c", f"core.excludesFile={reader.inside(excludes)}")
            with contextlib.nullcontext() if top == "." else contextlib.suppress(GitError):
                names = Git(reader, f"{place}/.git").fields(*there, *_IGNORED)
                found.update(child(top, name.removesuffix("/")) for name in names)
    return found


def untracked_patterns(workspace: Workspace, patterns: Iterable[str]) -> set[str]:
    """A file that git tracks is the project's, whatever an agent keeps under that name elsewhere."""
    tracked = []
    if patterns := set(patterns):
        with contextlib.suppress(GitError), contextlib.closing(workspace.store.git.readers.on_real_files()) as reader:
            tracked = Git(reader, str(workspace.repository.git_folder)).fields("ls-files", "-z")
    return {each for each in patterns if not matching(tracked, [each])}
