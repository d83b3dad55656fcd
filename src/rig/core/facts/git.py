"""Asks git about a repository, before or after a change set."""

import os
from collections.abc import Iterable

from msgspec import Struct

from rig.core.basics.errors import GitError
from rig.core.basics.repository import Repository
from rig.core.facts.sources import Programs

# Git is to start nothing, fetch nothing, and trust none of the files that only speed it up.
_PLAIN = (
    "--no-replace-objects --literal-pathspecs -c core.fsmonitor=false -c core.hooksPath=/dev/null "
    "-c core.commitGraph=false -c core.multiPackIndex=false -c log.showSignature=false -c protocol.allow=never"
)
# The one place where a program that inspects a change set can write.
_SCRATCH = "/dev/shm"
_MAX_TREES = 4
LINK, SUBMODULE = "120000", "160000"


class Version(Struct, frozen=True, gc=False):
    """A path as git records it."""

    mode: str
    id: str


class Difference(Struct, frozen=True):
    name: str
    old: Version | None
    new: Version | None


class Commit(Struct, frozen=True):
    id: str
    parents: list[str]
    # Its author's date.
    written: str
    subject: str
    # From its first parent.
    differences: list[Difference]


# Each name in a commit, with its version.
Tree = dict[str, Version]


class Git:
    """`folder` is a git directory. `trees` outlasts a call, because a commit never changes."""

    def __init__(
        self, program: str | None, repository: Repository, folder: str, programs: Programs, trees: dict[str, Tree]
    ) -> None:
        self._program, self._repository, self._programs, self._trees = program, repository, programs, trees
        self.folder = folder
        self._environment: list[str] = []

    def at(self, folder: str) -> "Git":
        return Git(self._program, self._repository, folder, self._programs, self._trees)

    def see_pruned(self, objects: str) -> None:
        """From now on, questions about the after side may also name what this folder of objects had before."""
        quoted = self._place(objects, False).replace("\\", "\\\\").replace('"', '\\"')
        self._environment = ["/usr/bin/env", f'GIT_ALTERNATE_OBJECT_DIRECTORIES="{quoted}"']

    def _place(self, path: str, after: bool) -> str:
        return self._programs.place(self._repository.absolute(path), after=after)

    def _command(self, after: bool) -> list[str]:
        if not self._program:
            raise GitError("git is not installed")
        return [self._program, *_PLAIN.split(), f"--git-dir={self._place(self.folder, after)}"]

    def lines(
        self, *args: str, after: bool, given: Iterable[str] = (), end: str = "\n", fine: tuple[int, ...] = (0,)
    ) -> list[str]:
        text = os.fsencode("".join(f"{line}\n" for line in given))
        command = [*self._environment, *self._command(after), *args]
        return os.fsdecode(self._programs.run(command, text, fine=fine)).split(end)[:-1]

    def head(self) -> str:
        """The commit that is checked out now, or nothing before the first."""
        return "".join(self.lines("rev-list", "-1", "--ignore-missing", "HEAD", "--", after=False))

    def bases(self, tip: str, rigs: set[str], *, after: bool) -> list[str]:
        """The latest commits of the user's that a commit stands on."""
        if tip not in rigs:
            return [tip]
        rows = [row.split() for row in self.lines("rev-list", "--parents", "--max-count=200", tip, "--", after=after)]
        found = sorted({commit for row in rows if row[0] in rigs for commit in row} - rigs)
        return self.lines("merge-base", "--independent", *found, after=after)[:4] if len(found) > 1 else found

    def ignored(self, work_tree: str) -> list[str]:
        """The outermost paths that git ignores now. A folder's name ends in a slash."""
        place = self._place(work_tree, False)
        listing = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
        return self.lines("-C", place, f"--work-tree={place}", *listing, after=False, end="\0")

    def settings(self, path: str, *, after: bool) -> set[tuple[str, str]]:
        """Git reads the file itself. It may hold a token, and a job can see what a program is given as input."""
        command = [self._command(True)[0], "config", "--file", self._place(path, after), "--no-includes", "-lz"]
        listed = os.fsdecode(self._programs.run(command)).split("\0")[:-1]
        return {(setting.partition("\n")[0], setting.partition("\n")[2]) for setting in listed}

    def tree(self, commit: str, *, after: bool) -> Tree:
        if not commit:
            return {}
        tree = self._trees.pop(commit, None)
        if tree is None:
            tree = {}
            for row in self.lines("ls-tree", "-rz", "--full-tree", commit, after=after, end="\0"):
                about, _, name = row.partition("\t")
                mode, _, blob = about.split()
                tree[name] = Version(mode, blob)
        if len(self._trees) >= _MAX_TREES:
            del self._trees[next(iter(self._trees))]
        self._trees[commit] = tree
        return tree

    def differences(self, old: str, new: str) -> list[Difference]:
        fields = self.lines(
            "diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", old, new, after=True, end="\0"
        )
        return [read_difference(about, name) for about, name in zip(fields[::2], fields[1::2], strict=True)]

    def version(self, commit: str, name: str) -> Version | None:
        for row in self.lines("ls-tree", "-rz", "--full-tree", commit, "--", name, after=True, end="\0"):
            about, _, listed = row.partition("\t")
            if listed == name:
                mode, _, blob = about.split()
                return Version(mode, blob)
        return None

    def merge_bases(self, commit: str, *others: str) -> list[str]:
        return self.lines("merge-base", "--all", commit, *others, after=True, fine=(0, 1))

    def merged_text(self, base: str, ours: str, theirs: str) -> str:
        """The blob id of three blobs' merge, or nothing at a conflict."""
        script = (
            f'cd {_SCRATCH} || exit; blobs="$1 $2 $3"; shift 3\n'
            'for blob in $blobs; do "$@" cat-file blob $blob > $blob || exit; done\n'
            'if "$@" merge-file -q -p $blobs > merged; then "$@" hash-object --stdin < merged; fi'
        )
        output = self._programs.run(["/bin/sh", "-c", script, "sh", ours, base, theirs, *self._command(True)])
        return output.decode().strip()

    def complaints(self, *options: str, after: bool) -> set[str]:
        """What `git fsck` finds wrong. There is nothing if it is content."""
        script = 'said=$("$@" 2>&1) || printf "%s\\nit failed\\n" "$said"'
        command = [*self._command(after), *options, "fsck", "--no-dangling", "--no-progress"]
        return set(os.fsdecode(self._programs.run(["/bin/sh", "-c", script, "sh", *command])).splitlines())

    def sizes(self, blobs: Iterable[str], *, after: bool) -> dict[str, int]:
        wanted = sorted(set(blobs))
        rows = self.lines("cat-file", "--batch-check", after=after, given=wanted) if wanted else []
        return {words[0]: int(words[2]) for words in map(str.split, rows) if words[1] == "blob"}

    def content(self, blob: str, *, after: bool) -> bytes:
        return self._programs.run([*self._command(after), "cat-file", "blob", blob])

    def filtered_id(self, work_tree: str, name: str, *, after: bool) -> str:
        """The blob id of a file once the user's filters have cleaned it."""
        place = self._place(work_tree, after)
        options = ["-C", place, f"--work-tree={place}", "-c", f"lfs.storage={_SCRATCH}"]
        return (
            self._programs.run([*self._command(after), *options, "hash-object", "--", name], alone=True)
            .decode()
            .strip()
        )


def read_difference(about: str, name: str) -> Difference:
    """From git's raw format, as in `:100644 000000 OLD NEW D`."""
    old_mode, new_mode, old, new, _ = about.lstrip(":\n").split()
    if {"", ".", ".."} & set(name.split("/")):
        raise GitError("a tree names a path that git would never write")
    return Difference(
        name, Version(old_mode, old) if int(old_mode) else None, Version(new_mode, new) if int(new_mode) else None
    )
