"""Merges a change set with what the user has done since. It runs in the sandbox, on a draft that is then judged.

It takes a plan as JSON on its input, prints what came of it as JSON, and imports only the standard library.

A commit that the work did not make keeps its id, and a branch gets only the commits that the work put on that branch.
HEAD follows the work only to a commit that has what both sides committed. Otherwise it stays where the user has it.
"""

import contextlib
import itertools
import json
import os
import stat
import subprocess
import sys
from typing import NamedTuple

# The mode that git gives for a path that a tree lacks.
ABSENT = "000000"


class BeforeAndAfter(NamedTuple):
    before: str
    after: str


class Stash(NamedTuple):
    commit: str
    message: str


class GitWork(NamedTuple):
    """What the work did in git. A detached HEAD's branch is `HEAD`, and a ref that is not there has an empty value."""

    branch: BeforeAndAfter
    head: BeforeAndAfter
    # Each changed ref, other than the stash.
    refs: dict[str, BeforeAndAfter]
    # The oldest comes first.
    added_stashes: list[Stash]
    dropped_stashes: list[Stash]


class TextSides(NamedTuple):
    """The user's file, and the files that hold its other two versions."""

    path: str
    before: str
    after: str


class MergePlan(NamedTuple):
    top: str
    texts: list[TextSides]
    work: GitWork
    # The files that hold the two versions of the index, if the work changed it.
    index_files: BeforeAndAfter | None
    # Whether the user has changed git's state too, so that commits, refs and the index have to be merged.
    merges_git: bool
    # The branches that the user is rebasing, or has checked out in another work tree.
    busy_branches: list[str]
    spare_objects: str
    # Empty unless both sides of a clash are to be kept.
    spare_branch: str


class TreeEntry(NamedTuple):
    mode: str
    blob: str


class GitMerged(NamedTuple):
    clashing: list[str]
    # Those of the clashing files that are no text, and so have no conflict markers.
    unmarked: list[str]
    said: list[str]
    # Whether the work ended on another branch than the one that the user stays on.
    ended_elsewhere: bool
    # If so, what the work's last commit has at each path where it differs from the commit that it began at.
    left_on_branch: dict[str, TreeEntry]


class Move(NamedTuple):
    """A ref's new value, and what the user should know about it."""

    value: str
    said: str = ""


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


class GitMerge:
    """Merges refs, HEAD and the index. What clashes stays as the user has it, and the rest is carried over.

    The work began at the commit `base` and ended at `tip`. The user's HEAD is now at `own`.
    """

    def __init__(self, plan: MergePlan) -> None:
        self._plan, self._work = plan, plan.work
        self._base, self._tip = plan.work.head
        self._own_branch, self._own = word("symbolic-ref", "-q", "HEAD", fine=(0, 1)) or "HEAD", value_of("HEAD")
        listed = word(
            "for-each-ref", "--format=%(refname) %(if)%(symref)%(then)ref: %(symref)%(else)%(objectname)%(end)"
        )
        self._own_refs = {ref: value for ref, _, value in (row.partition(" ") for row in listed.split("\n") if row)}
        self._own_refs[self._own_branch] = self._own
        # Commits on a detached HEAD belong to no branch, so they go wherever the user has taken HEAD.
        goes_along = plan.work.branch == ("HEAD", "HEAD") and self._own_branch not in plan.work.refs
        self._work_branch = self._own_branch if goes_along else plan.work.branch.after
        self._moves: dict[str, Move] = {}
        # The work's value of each ref that could not be moved.
        self._refused: dict[str, str] = {}
        self._follows = False
        self._staged = ""
        self._outcome = GitMerged([], [], [], False, {})

    def run(self) -> GitMerged:
        if self._builds_on_own_head():
            self._put_on_own_head()
        else:
            self._follow_or_stay()
        for ref, sides in self._work.refs.items():
            if ref != self._work_branch:
                self._plan_move(ref, sides)
        if not self._follows and self._moves.get(self._own_branch, Move(self._own)).value != self._own:
            # The files would not move with it, and would look like edits that take its new commits back.
            cause = f"{short_name(self._own_branch)} (you have it checked out, and the work began or ended elsewhere)"
            self._refuse(self._own_branch, self._work.refs[self._own_branch].after, [cause])
        self._write_refs()
        merge_stashes(self._work)
        if self._staged:
            write_index(self._staged)
        if self._plan.spare_branch:
            self._keep_refused()
        return self._outcome

    def _builds_on_own_head(self) -> bool:
        """Whether the work stayed on the branch that the user is on, or started a new one from there."""
        branch, (old_branch, new_branch) = self._work_branch, self._work.branch
        if old_branch == new_branch:
            return branch == self._own_branch
        is_new = branch == "HEAD" or (branch in self._work.refs and not self._work.refs[branch].before)
        if not is_new or self._own_refs.get(branch) or not self._is_all_its_own(self._base, self._tip):
            return False
        return self._own_branch == old_branch or bool(self._base and self._own and is_ancestor(self._base, self._own))

    def _put_on_own_head(self) -> None:
        try:
            move = self._merge_ref(self._work_branch, self._work.head, self._own)
            self._follow(move)
        except Clash as clash:
            self._refuse(self._work_branch, self._tip, clash.args[0])

    def _follow(self, move: Move) -> None:
        if index := self._plan.index_files:
            self._staged = merge_trees(tree_of_index(index.before), word("write-tree"), tree_of_index(index.after))
        self._moves[self._work_branch], self._follows = move, True

    def _follow_or_stay(self) -> None:
        """One side has gone to a branch or a commit that the other was not on."""
        branch, tip = self._work_branch, self._tip
        if branch in self._work.refs:
            self._plan_move(branch, self._work.refs[branch])
        move = self._moves.get(branch, Move(tip if branch == "HEAD" else self._own_refs.get(branch, "")))
        if branch not in (self._work.branch.before, *self._refused, *self._plan.busy_branches):
            with contextlib.suppress(Clash):
                if merge_trees(tree_of(self._base), tree_of(self._own), tree_of(tip)) == tree_of(move.value):
                    self._follow(move)
                    return
        self._stay()
        is_loose = branch == "HEAD" and not self._existed(tip)
        if is_loose and not any(is_ancestor(tip, ref.after) for ref in self._work.refs.values() if ref.after.isalnum()):
            self._refuse(branch, tip, ["HEAD (the work left commits on no branch)"])

    def _stay(self) -> None:
        """The user's files and index get only what the work left uncommitted, as if it had switched back."""
        left = differences(tree_of(self._base), tree_of(self._tip)) if self._base != self._tip else {}
        self._outcome = self._outcome._replace(ended_elsewhere=True, left_on_branch=left)
        if self._work_branch != self._own_branch and (left or self._work_branch != self._work.branch.before):
            there, here = short_name(self._work_branch), short_name(self._own_branch)
            self._outcome.said.append(f"It ended on {there}. You stay on {here}, with only what it left uncommitted.")
        if not (index := self._plan.index_files):
            return
        try:
            before, after = map(tree_of_index, index)
            if left:
                self._outcome.clashing.extend(path for path in differences(tree_of(self._tip), after) if path in left)
                after = with_entries(after, {p: each for p, each in differences(after, before).items() if p in left})
            self._staged = merge_trees(before, word("write-tree"), after)
        except Clash as clash:
            self._outcome.clashing.extend(clash.args[0])

    def _plan_move(self, ref: str, sides: BeforeAndAfter) -> None:
        own, name = self._own_refs.get(ref, ""), short_name(ref)
        if sides.before and not own and sides.after:
            self._refuse(ref, sides.after, [f"{name} (you have deleted or renamed it)"])
        elif ref in self._plan.busy_branches and own != sides.after:
            self._refuse(ref, sides.after, [f"{name} (you are rebasing it, or have it in another work tree)"])
        else:
            try:
                self._moves[ref] = self._merge_ref(ref, sides, own)
            except Clash as clash:
                self._refuse(ref, sides.after, [f"the history of {name}", *clash.args[0]])

    def _merge_ref(self, ref: str, sides: BeforeAndAfter, own: str) -> Move:
        """Where a ref goes that the work has moved, and that the user has at `own`."""
        (before, after), name = sides, short_name(ref)
        if after and ref not in self._own_refs and (other := self._blocking_ref(ref)):
            raise Clash([f"{name} (git cannot have it beside your {short_name(other)})"])
        if before == after:
            return Move(own)
        if own in (before, after):
            return Move(after)
        is_branch = ref == "HEAD" or ref.startswith("refs/heads/")
        has_history = is_branch or ref.startswith("refs/remotes/")
        # Two branches that each side has made under one name have nothing to do with each other.
        can_join = is_branch and (bool(before) or sides == self._work.head)
        if has_history and f"{before}{after}{own}".isalnum() and after and own and goes_on(before, after):
            if is_ancestor(after, own):
                return Move(own)  # They have landed before, and the user has built on them.
            if is_ancestor(own, after) and goes_on(before, own):
                return Move(after)
            if can_join and self._is_all_its_own(before, after):
                return Move(replay(before, after, own), f"Its commits now stand on top of yours, on {name}.")
            # If the user has rewritten the branch, a merge would bring back the commits that they replaced.
            if can_join and goes_on(before, own):
                tree = merge_trees(tree_of(before), tree_of(own), tree_of(after))
                options = ("--no-gpg-sign", "-m", f"Merge rig's work into {name}", "-p", own, "-p", after)
                said = f"It brought older commits into {name}, so a merge commit joins its work with yours."
                return Move(word("commit-tree", *options, tree), said)
        raise Clash([f"the history of {name}"])

    def _blocking_ref(self, ref: str) -> str:
        """Git cannot have both `a` and `a/b`. If the work knew of the other ref, it has deleted it."""
        others = (other for other, value in self._own_refs.items() if self._work.refs.get(other) != (value, ""))
        return next((other for other in others if ref.startswith(f"{other}/") or other.startswith(f"{ref}/")), "")

    def _is_all_its_own(self, base: str, tip: str) -> bool:
        """Whether the work made every commit that `replay` would make again, and the first of them on `base`."""
        if base == tip or not tip:
            return base == tip
        line = word("rev-list", "--first-parent", "--parents", f"{base}..{tip}" if base else tip).splitlines()
        if not line:
            return False
        # No commit is older than its parent, so the first speaks for them all.
        first, *parents = line[-1].split()
        return (parents[0] if parents else "") == base and not self._existed(first)

    def _existed(self, commit: str) -> bool:
        """Whether the user has the commit, or had it when the work began, or a remote has it."""
        if spare := self._plan.spare_objects:
            given = f"{commit}\n".encode()
            if b" commit " in git("cat-file", "--batch-check", given=given, fine=(0, 128), GIT_OBJECT_DIRECTORY=spare):
                return True
        refs = self._work.refs
        known = [self._base, *(sides.before for sides in refs.values())]
        known += [sides.after for ref, sides in refs.items() if ref.startswith("refs/remotes/")]
        given = "".join(f"^{each}\n" for each in known if each.isalnum()).encode()
        return not git(
            "rev-list", "-1", "--ignore-missing", commit, "--stdin", "--not", "--all", "--reflog", given=given
        )

    def _refuse(self, ref: str, value: str, causes: list[str]) -> None:
        self._moves.pop(ref, None)
        self._refused[ref] = value
        self._outcome.clashing.extend(causes)

    def _write_refs(self) -> None:
        # Deletions come first, because a new ref may need the name of an old one as its folder.
        for ref, (value, said) in sorted(self._moves.items(), key=lambda item: bool(item[1].value)):
            if value == self._own_refs.get(ref, ""):
                continue
            if value.startswith("ref: "):
                git("symbolic-ref", ref, value.removeprefix("ref: "))
            elif value:
                git("update-ref", "--no-deref", "-m", "rig: land", ref, value)
            else:
                git("update-ref", "--no-deref", "-d", ref)
            if said:
                self._outcome.said.append(said)
        if self._follows and self._work_branch not in (self._own_branch, "HEAD"):
            git("symbolic-ref", "-m", "rig: land", "HEAD", self._work_branch)

    def _keep_refused(self) -> None:
        for ref, value in self._refused.items():
            commit = value_of(f"{value}^{{commit}}") if value.isalnum() else ""
            is_in_files = ref == self._work_branch and not self._outcome.ended_elsewhere
            if not commit or (is_in_files and commit == self._base):
                continue
            branch = free_branch(self._plan.spare_branch, commit)
            git("update-ref", f"refs/heads/{branch}", commit)
            if is_in_files:
                self._outcome.said.append(
                    f"Its commits are on the branch {branch}, and their changes are in your files."
                )
            else:
                self._outcome.said.append(f"Its version of {short_name(ref)} is on the branch {branch}.")


def own_stashes() -> list[Stash]:
    """The newest comes first, so that each has the number that git gives it."""
    rows = os.fsdecode(git("log", "-g", "-z", "--format=%H %gs", "--ignore-missing", "refs/stash", "--")).split("\0")
    return [Stash(commit, message) for commit, _, message in (row.partition(" ") for row in rows if row)]


def merge_stashes(work: GitWork) -> None:
    for stash in work.dropped_stashes:
        if stash in (stashes := own_stashes()):
            git("stash", "drop", "-q", f"stash@{{{stashes.index(stash)}}}")
    present = own_stashes() if work.added_stashes else []
    for stash in work.added_stashes:
        if stash not in present:
            git("stash", "store", f"--message={stash.message}", stash.commit)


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


def take_spare_objects(plan: MergePlan) -> None:
    """Bring back the objects that the work needs, and that the user's `git gc` has pruned since it began."""
    work, spare = plan.work, plan.spare_objects
    if not (work.refs or work.added_stashes or plan.index_files or work.head.before != work.head.after):
        return
    tips = [*work.head, *itertools.chain(*work.refs.values()), *(stash.commit for stash in work.added_stashes)]
    wanted = "".join(f"{tip}\n" for tip in tips if tip.isalnum()).encode()
    listed = ("rev-list", "--objects", "--no-object-names", "--ignore-missing", "--stdin", "--not", "--all")
    names = git(*listed, given=wanted, fine=(0, 128), GIT_ALTERNATE_OBJECT_DIRECTORIES=spare).split()
    for file in plan.index_files or ():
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


def read_plan(text: str) -> MergePlan:
    """JSON has each record as a plain list."""
    top, texts, work, index, merges_git, busy_branches, spare_objects, spare_branch = json.loads(text)
    branch, head, refs, added, dropped = work
    work = GitWork(
        BeforeAndAfter(*branch),
        BeforeAndAfter(*head),
        {ref: BeforeAndAfter(*sides) for ref, sides in refs.items()},
        [Stash(*each) for each in added],
        [Stash(*each) for each in dropped],
    )
    texts, index = [TextSides(*each) for each in texts], BeforeAndAfter(*index) if index else None
    return MergePlan(top, texts, work, index, merges_git, busy_branches, spare_objects, spare_branch)


def main() -> None:
    plan = read_plan(sys.stdin.readline())
    os.chdir(plan.top)
    start_no_programs()
    outcome, unrestored = GitMerged([], [], [], False, {}), []
    try:
        if plan.spare_objects:
            take_spare_objects(plan)
    except Clash as clash:
        unrestored = clash.args[0]
    try:
        if plan.merges_git:
            outcome = GitMerge(plan).run()
    except Clash as clash:
        # Git failed part of the way through its writes. To land the rest could lose commits or stashes.
        print(", ".join(clash.args[0]))
        sys.exit(1)
    outcome.clashing.extend(unrestored)
    for text in plan.texts:
        if places := merge_text(*text, with_markers=bool(plan.spare_branch)):
            outcome.clashing.append(text.path)
            if places >= 128:
                outcome.unmarked.append(text.path)
    git("update-index", "-q", "--refresh", fine=(0, 1, 128))
    json.dump(outcome, sys.stdout)


if __name__ == "__main__":
    main()
