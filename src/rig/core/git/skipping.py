"""Git would report a tracked stand-in as modified, and commit it. So a command's copy of the index says to skip it."""

import contextlib
import shutil
from collections.abc import Collection

from rig.core.basics.errors import GitError
from rig.core.basics.repository import Repository
from rig.core.git.program import Git, joined, pathspecs, starting_no_program
from rig.core.sandbox.private_git import Skipping
from rig.core.sandbox.reader import Readers


def index_that_skips(readers: Readers, repository: Repository, hidden: Collection[str]) -> Skipping:
    if not hidden or not (repository.git_folder / "index").is_file():
        return Skipping()
    with contextlib.suppress(GitError), contextlib.closing(readers.on_real_files()) as reader:
        git = Git(reader, str(repository.git_folder))
        rows = git.fields("ls-files", "-zv", "--full-name", *pathspecs(hidden))
        if names := {row[2:] for row in rows if row[0] == "H" and row[2:] in hidden}:
            copy = reader.scratch / "index"
            shutil.copy2(repository.git_folder / "index", copy)
            git = starting_no_program(git, {"core.splitIndex": "false"}).on_index(reader.inside(copy))
            there = ("-C", str(repository.top), "--work-tree=.")
            git.run(*there, "update-index", "--skip-worktree", "-z", "--stdin", given=joined(names, "\0"))
            return Skipping(names, copy.read_bytes())
    return Skipping()
