"""Small steps in git's plumbing. None of them moves a ref."""

import os
import subprocess

from .plan import Clash, TreeEntry


def git(*args: str, given: bytes = b"", fine: tuple[int, ...] = (0,), **variables: str) -> bytes:
    command = ["git", "-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false", *args]
    done = subprocess.run(command, input=given, capture_output=True, env=os.environ | variables)
    if done.returncode not in fine:
        raise Clash([f"git's own state (git {args[0]} failed)"])
    return done.stdout


def word(*args: str, fine: tuple[int, ...] = (0,), **variables: str) -> str:
    return os.fsdecode(git(*args, fine=fine, given=b"", **variables)).strip()


def value_of(ref: str) -> str:
    return word("rev-parse", "-q", "--verify", ref, fine=(0, 1))


def is_ancestor(older: str, newer: str) -> bool:
    return word("merge-base", older, newer, fine=(0, 1)) == older


def goes_on(base: str, tip: str) -> bool:
    """Whether the work only added commits."""
    return not base or is_ancestor(base, tip)


def short_name(ref: str) -> str:
    return ref.removeprefix("refs/heads/")


def tree_of(commit: str) -> str:
    """Before a branch's first commit, that is the empty tree."""
    return word("rev-parse", f"{commit}^{{tree}}") if commit else word("mktree")


def differences(old: str, new: str) -> dict[str, TreeEntry]:
    """What the tree `new` has at each path where it differs from `old`."""
    fields = os.fsdecode(git("diff-tree", "-r", "-z", "--no-renames", old, new)).split("\0")[:-1]
    found = {}
    for row, path in zip(fields[::2], fields[1::2], strict=True):
        _, mode, _, blob, _ = row.split()
        found[path] = TreeEntry(mode, blob)
    return found


def merge_trees(base: str, ours: str, theirs: str) -> str:
    """Git merges commits, not trees. So each tree gets a commit, in a store that is thrown away with the sandbox."""
    if base in (ours, theirs):
        return theirs if base == ours else ours
    objects = os.path.abspath(word("rev-parse", "--git-path", "objects"))
    nobody = {f"GIT_{who}_{what}": "rig" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
    aside = {"GIT_OBJECT_DIRECTORY": "/dev/shm", "GIT_ALTERNATE_OBJECT_DIRECTORIES": objects, **nobody}
    root = word("commit-tree", "--no-gpg-sign", "-m", "base", base, fine=(0,), **aside)
    sides = [
        word("commit-tree", "--no-gpg-sign", "-m", "side", "-p", root, tree, fine=(0,), **aside)
        for tree in (ours, theirs)
    ]
    options = ("--write-tree", "--name-only", "--no-messages", "-z")
    output = git("merge-tree", *options, *sides, fine=(0, 1), GIT_ALTERNATE_OBJECT_DIRECTORIES="/dev/shm")
    tree, *clashing = filter(None, os.fsdecode(output).split("\0"))
    if clashing:
        raise Clash(clashing)
    return tree


def replay(base: str, tip: str, onto: str) -> str:
    """The commits from `base` to `tip`, made again on `onto` with their own authors and messages.

    `base` is empty if the work began before the repository's first commit.
    """
    for commit in word("rev-list", "--reverse", "--first-parent", f"{base}..{tip}" if base else tip).split():
        head, _, message = git("cat-file", "commit", commit).partition(b"\n\n")
        lines = head.split(b"\n")
        parents = [line for line in lines if line.startswith(b"parent ")]
        first, others = parents[0][7:].decode() if parents else "", parents[1:]
        old_tree, own_tree, new_tree = map(tree_of, (first, onto, commit))
        tree = merge_trees(old_tree, own_tree, new_tree)
        if tree == own_tree and old_tree != new_tree and not others:
            continue  # The user has made the same change.
        # A signature would no longer fit, so only these lines are kept.
        people = [line for line in lines if line.startswith((b"author ", b"committer ", b"encoding "))]
        rows = [f"tree {tree}".encode(), f"parent {onto}".encode(), *others, *people]
        onto = (
            git("hash-object", "-t", "commit", "-w", "--stdin", given=b"\n".join(rows) + b"\n\n" + message)
            .decode()
            .strip()
        )
    return onto


def write_index(tree: str) -> None:
    # A tree has no place for the files that the user has marked with `git add -N`.
    planned = git("diff-files", "--ita-invisible-in-index", "--diff-filter=A", "--name-only", "-z")
    git("read-tree", "--reset", "-i", tree)
    if planned:
        options = ("-N", "--force", "--pathspec-from-file=-", "--pathspec-file-nul")
        git("--literal-pathspecs", "add", *options, given=planned, fine=(0, 1, 128))


def with_entries(tree: str, entries: dict[str, TreeEntry]) -> str:
    index = "/dev/shm/edited-index"
    git("read-tree", tree, GIT_INDEX_FILE=index)
    rows = "".join(f"{entry.mode} {entry.blob}\t{path}\0" for path, entry in entries.items())
    git("update-index", "-z", "--index-info", given=os.fsencode(rows), GIT_INDEX_FILE=index)
    return word("write-tree", fine=(0,), GIT_INDEX_FILE=index)


def tree_of_index(file: str) -> str:
    """Git wants to write beside an index, so this reads a copy."""
    copy = f"/dev/shm/index-{os.path.basename(file)}"
    with open(file, "rb") as original:
        if data := original.read():
            with open(copy, "wb") as target:
                target.write(data)
    return word("write-tree", fine=(0,), GIT_INDEX_FILE=copy)
