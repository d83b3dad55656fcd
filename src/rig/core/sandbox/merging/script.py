"""Merges a change set with what the user has done since. It runs in the sandbox, on a draft that is then judged.

It takes a plan as JSON on its input, prints what came of it as JSON, and imports only the standard library.
"""

import itertools
import json
import os
import stat
import subprocess
import sys
from typing import Any


class Clash(Exception):
    """Holds the paths or the refs on which the two sides disagree."""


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


def merge_text(path: str, base: str, theirs: str, *, with_markers: bool) -> int:
    """Returns how many places clash, or 128 and more if it is not text."""
    labels = ["-L", "yours", "-L", "before", "-L", "rig's"]
    done = subprocess.run(["git", "merge-file", "-p", *labels, "--", path, base, theirs], capture_output=True)
    if done.returncode == 0 or (with_markers and 0 < done.returncode < 128):
        mode = os.stat(path).st_mode
        os.chmod(path, mode | stat.S_IWUSR)
        with open(path, "wb") as file:
            file.write(done.stdout)
        os.chmod(path, mode)
    return done.returncode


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
        first, others = parents[0][7:].decode() if parents else word("mktree"), parents[1:]
        old_tree, own_tree, new_tree = (value_of(f"{each}^{{tree}}") for each in (first, onto, commit))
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


def merge_git(plan: dict[str, Any]) -> list[str]:
    """Everything is worked out before anything is changed, so that a clash leaves git as it was."""
    old_branch, new_branch = plan["branch"]
    base, tip = plan["head"]
    own_branch, own = word("symbolic-ref", "-q", "HEAD", fine=(0, 1)) or "HEAD", value_of("HEAD")
    branch, said = own_branch if new_branch == old_branch else new_branch, []
    wanted = {ref: new for ref, (_, new) in plan["refs"].items() if ref != new_branch}
    expected = {ref: old for ref, (old, _) in plan["refs"].items() if ref != new_branch}
    if (base, old_branch) != (tip, new_branch):
        if own in (base, tip):
            wanted[branch] = tip
        elif tip and own and branch == own_branch and is_ancestor(tip, own) and goes_on(base, tip):
            wanted[branch] = own  # They have landed before, and the user has built on them.
        elif tip and own and goes_on(base, tip) and (own_branch == old_branch or (base and is_ancestor(base, own))):
            wanted[branch] = replay(base, tip, own)
            said.append(f"Its commits now stand on top of yours, on {branch.removeprefix('refs/heads/')}.")
        else:
            raise Clash([f"the history of {own_branch.removeprefix('refs/heads/')}"])
        if branch != own_branch:
            expected[branch] = plan["refs"].get(branch, [tip])[0]
    if moved := [
        ref for ref, old in expected.items() if ref != "refs/stash" and value_of(ref) not in (old, wanted[ref])
    ]:
        raise Clash(moved)
    staged = ""
    if plan["index"]:
        trees = [tree_of_index(file) for file in plan["index"]]
        staged = merge_trees(trees[0], word("write-tree"), trees[1])

    for ref, new in wanted.items():
        if ref == "refs/stash":
            if new and new not in word("rev-list", "-g", "--ignore-missing", "refs/stash", "--"):
                git("stash", "store", "-m", word("log", "-1", "--format=%s", new), new)
        elif new:
            git("update-ref", "-m", "rig: land", ref, new)
        else:
            git("update-ref", "-d", ref)
    if branch not in (own_branch, "HEAD"):
        git("symbolic-ref", "-m", "rig: land", "HEAD", branch)
    if staged:
        # A tree has no place for the files that the user has marked with `git add -N`.
        planned = git("diff-files", "--ita-invisible-in-index", "--diff-filter=A", "--name-only", "-z")
        git("read-tree", "--reset", "-i", staged)
        if planned:
            options = ("-N", "--force", "--pathspec-from-file=-", "--pathspec-file-nul")
            git("--literal-pathspecs", "add", *options, given=planned, fine=(0, 1, 128))
    return said


def tree_of_index(file: str) -> str:
    """Git wants to write beside an index, so this reads a copy."""
    copy = f"/dev/shm/index-{os.path.basename(file)}"
    with open(file, "rb") as original:
        if data := original.read():
            with open(copy, "wb") as target:
                target.write(data)
    return word("write-tree", fine=(0,), GIT_INDEX_FILE=copy)


def take_spare_objects(plan: dict[str, Any], spare: str) -> None:
    """Bring back the objects that the work needs, and that the user's `git gc` has pruned since it began."""
    tips = [*plan["head"], *(value for values in plan["refs"].values() for value in values)]
    wanted = "".join(f"{tip}\n" for tip in tips if tip.isalnum()).encode()
    listed = ("rev-list", "--objects", "--no-object-names", "--ignore-missing", "--stdin", "--not", "--all")
    names = git(*listed, given=wanted, fine=(0, 128), GIT_ALTERNATE_OBJECT_DIRECTORIES=spare).split()
    for file in plan["index"]:
        staged = git("ls-files", "--stage", "-z", fine=(0, 128), GIT_INDEX_FILE=file).split(b"\0")
        names += [row.split()[1] for row in staged if row and not row.startswith(b"160000")]
    found = git("cat-file", "--batch-check", given=b"".join(name + b"\n" for name in set(names))).splitlines()
    if missing := b"".join(row.split()[0] + b"\n" for row in found if row.endswith(b" missing")):
        pack = git("pack-objects", "--stdout", given=missing, fine=(0,), GIT_ALTERNATE_OBJECT_DIRECTORIES=spare)
        git("unpack-objects", "-q", given=pack)


def free_branch(name: str, tip: str) -> str:
    """An earlier draft of the same name may have left its commits on that branch."""
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(each for each in names if value_of(f"refs/heads/{each}") in ("", tip))


def start_no_programs() -> None:
    """The work may have named programs in git's settings. If they ran, what lands could differ from what was shown."""
    settings = {"log.showSignature": "false", "submodule.recurse": "false", "diff.ignoreSubmodules": "all"}
    for key in os.fsdecode(git("config", "--list", "--name-only", "-z", fine=(0, 128))).split("\0"):
        section, last = key.partition(".")[0], key.rpartition(".")[2]
        if section == "filter":
            settings[key] = "false" if last == "required" else ""
        elif section == "merge" and last == "driver":
            settings[key] = "git merge-file %A %O %B"
        elif section == "hook" and last == "command":
            settings[key] = "true"
    os.environ.update(GIT_ALLOW_PROTOCOL="none", GIT_CONFIG_COUNT=str(len(settings)))
    for number, (key, value) in enumerate(settings.items()):
        os.environ.update({f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value})


def main() -> None:
    plan = json.loads(sys.stdin.readline())
    os.chdir(plan["top"])
    start_no_programs()
    with_markers, said = bool(plan["spare_branch"]), []
    places = {path: merge_text(path, base, theirs, with_markers=with_markers) for path, base, theirs in plan["files"]}
    clashing, unmarked = [path for path in places if places[path]], [path for path in places if places[path] >= 128]
    try:
        if plan["spare_objects"] and (plan["git"]["refs"] or plan["git"]["index"] or len(set(plan["git"]["head"])) > 1):
            take_spare_objects(plan["git"], plan["spare_objects"])
        said += merge_git(plan["git"]) if plan["merges_git"] else []
    except Clash as clash:
        clashing += clash.args[0]
        if with_markers and (tip := plan["git"]["head"][1]) != plan["git"]["head"][0]:
            branch = free_branch(plan["spare_branch"], tip)
            git("update-ref", f"refs/heads/{branch}", tip)
            said.append(f"Its commits are on the branch {branch}, and their changes are in your files.")
    git("update-index", "-q", "--refresh", fine=(0, 1, 128))
    json.dump({"clashing": clashing, "unmarked": unmarked, "said": said}, sys.stdout)


if __name__ == "__main__":
    main()
