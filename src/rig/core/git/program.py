"""Runs git in the sandbox, where it starts no other program and fetches nothing."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from rig.core.basics.errors import GitError

if TYPE_CHECKING:
    from rig.core.sandbox.reader import Reader

_PLAIN = (
    "--no-replace-objects --literal-pathspecs -c core.fsmonitor=false -c core.hooksPath=/dev/null "
    "-c log.showSignature=false -c log.follow=false -c log.showRoot=true -c diff.relative=false "
    # Without the first, git would trust a cache that a command can forge. The second keeps an entry's flags.
    "-c core.commitGraph=false -c sparse.expectFilesOutsideOfPatterns=true"
)
_STARTS_A_PROGRAM = r"^(filter\..*\.(clean|smudge|process|required)|hook\..*\.event)$"
# The form in which `log` and `diff-tree` list what a commit changes.
RAW = ("--raw", "-r", "-z", "--no-abbrev", "--no-renames", "--ignore-submodules=none")
# Beyond this many paths, it is quicker to have git list them all.
MAX_PATHSPECS = 200

# Runs one program after another in the sandbox.
Programs: TypeAlias = "Reader"


class Git:
    """`folder` is a git directory, as the programs find it. Each method raises GitError if git fails."""

    def __init__(self, programs: Programs, folder: str, variables: Mapping[str, str] = {}) -> None:
        self.programs, self.folder, self.variables = programs, folder, variables

    def run(self, *args: str, given: bytes | Path = b"", to: Path | None = None, fine: Sequence[int] = (0,)) -> bytes:
        if not self.programs.git:
            raise GitError("git is not installed")
        argv = [self.programs.git, *_PLAIN.split(), f"--git-dir={self.folder}", *args]
        return self.programs.run(argv, given, variables=self.variables, to=to, fine=fine)

    def lines(self, *args: str, given: Iterable[str] = (), fine: Sequence[int] = (0,)) -> list[str]:
        return os.fsdecode(self.run(*args, given=joined(given), fine=fine)).split("\n")[:-1]

    def fields(self, *args: str, given: Iterable[str] = (), fine: Sequence[int] = (0,)) -> list[str]:
        """For a command whose output is separated by NULs."""
        return os.fsdecode(self.run(*args, given=joined(given), fine=fine)).split("\0")[:-1]

    def contents(self, ids: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        """Each of these objects that git has, with its content."""
        wanted = joined(ids)
        output, start = self.run("cat-file", "--batch", "--buffer", given=wanted) if wanted else b"", 0
        while start < len(output):
            end = output.index(b"\n", start)
            heading, start = output[start:end].split(), end + 1
            if heading[-1] != b"missing":
                size = int(heading[2])
                yield heading[0].decode(), output[start : start + size]
                start += size + 1

    def on_index(self, file: str) -> "Git":
        return Git(self.programs, self.folder, {**self.variables, "GIT_INDEX_FILE": file})


def starting_no_program(git: Git, settings: Mapping[str, str]) -> Git:
    """For commands that write. Those run a repository's filters, and the hooks that its settings name."""
    keys = git.fields("config", "-z", "--name-only", "--get-regexp", _STARTS_A_PROGRAM, fine=(0, 1))
    settings = {**dict.fromkeys(keys, ""), **settings}
    variables = {"GIT_CONFIG_COUNT": str(len(settings))}
    for number, (key, value) in enumerate(settings.items()):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return Git(git.programs, git.folder, variables)


def joined(items: Iterable[str], end: str = "\n") -> bytes:
    return os.fsencode("".join(item + end for item in items))


def pathspecs(paths: Iterable[str]) -> list[str]:
    """Arguments that narrow a listing to these paths. It may still have others."""
    wanted = sorted(set(paths))
    return ["--", *wanted] if len(wanted) <= MAX_PATHSPECS else ["--"]


def new_repository(programs: Programs, *, is_sha256: bool, lenders: Iterable[str], shallow: bytes = b"") -> Git:
    """An empty one in the scratch folder, with no settings and no refs, which can use the lenders' objects."""
    folder = programs.scratch / f"git-{os.urandom(4).hex()}"
    (folder / "objects/info").mkdir(parents=True)
    (folder / "refs").mkdir()
    quoted = ('"' + each.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"' for each in lenders)
    settings = "[core]\nbare = true\nrepositoryformatversion = 1\nfsync = none\ncompression = 1\n"
    files = {
        "HEAD": b"ref: refs/heads/none\n",
        "config": f"{settings}[extensions]\nobjectformat = {'sha256' if is_sha256 else 'sha1'}\n".encode(),
        "objects/info/alternates": joined(quoted),
        "shallow": shallow,
    }
    for name, content in files.items():
        if content:
            (folder / name).write_bytes(content)
    return Git(programs, programs.inside(folder))
