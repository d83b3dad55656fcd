"""Asks git about a repository. Git runs in the sandbox, because a repository can make it start programs."""

import hashlib
import os
import struct
from collections.abc import Callable, Iterable, Sequence

from rig.core.files import Files
from rig.core.repository import Repository
from rig.core.sandbox.layer import Layer

# Takes git's arguments, its input, the layer to see the files through, and whether git may write to that layer.
Runner = Callable[[Sequence[str], bytes, Layer | None, bool], bytes]
_PLAIN = (
    "--no-replace-objects --literal-pathspecs -c core.fsmonitor=false -c core.hooksPath=/dev/null "
    "-c core.commitGraph=false -c core.multiPackIndex=false -c log.showSignature=false -c protocol.allow=never"
)


class GitError(Exception):
    """Git could not answer, so what it was asked is in doubt."""


class Git:
    def __init__(self, repository: Repository, runner: Runner) -> None:
        self._repository, self._runner = repository, runner
        self._trees: dict[str, dict[str, str]] = {}

    def ask(self, folder: str, view: Layer | None, *args: str, given: Iterable[str] = (), end: str = "\n") -> list[str]:
        """The lines that git prints about the git directory `folder`, as it is through `view`."""
        where = f"--git-dir={self._repository.absolute(folder)}"
        text = os.fsencode("".join(f"{line}\n" for line in given))
        return os.fsdecode(self._runner([*_PLAIN.split(), where, *args], text, view, False)).split(end)[:-1]

    def settings(self, text: bytes) -> list[tuple[str, str]]:
        command = ["config", "--file", "-", "--no-includes", "--list", "-z"]
        listed = self._runner(command, text, None, False) if text else b""
        return [(s.partition("\n")[0], s.partition("\n")[2]) for s in os.fsdecode(listed).split("\0")[:-1]]

    @property
    def own(self) -> str:
        return self._repository.relative(self._repository.git_folder)

    def head(self, view: Layer | None = None) -> str:
        """The commit that is checked out, or nothing before the first."""
        return "".join(self.ask(self.own, view, "rev-list", "-1", "--ignore-missing", "HEAD", "--"))

    def blob(self, commit: str, path: str, view: Layer | None = None) -> str | None:
        if commit not in self._trees:
            rows = self.ask(self.own, view, "ls-tree", "-rz", "--full-tree", commit, end="\0") if commit else []
            listing = {name: about.rpartition(" ")[2] for about, name in (row.split("\t", 1) for row in rows)}
            self._trees = dict([*self._trees.items()][-6:]) | {commit: listing}
        return self._trees[commit].get(self.from_top(path))

    def from_top(self, path: str) -> str:
        return os.path.normpath(f"{self._repository.workspace}/{path}").removeprefix(f"{self._repository.top}/")

    def skip(self, paths: list[str], draft: Layer, on: bool) -> list[str]:
        """Set or clear skip-worktree in the draft's index. Returns the paths for which that changed anything."""
        start = [*_PLAIN.split(), "-C", str(self._repository.top)]
        by_name = {os.fsencode(self.from_top(path)): path for path in paths}
        rows = self._runner([*start, "ls-files", "-tz"], b"", draft, False).split(b"\0")
        names = [row[2:] for row in rows if row[2:] in by_name and row[:1] == (b"H" if on else b"S")]
        if names:
            flag = "--skip-worktree" if on else "--no-skip-worktree"
            self._runner([*start, "update-index", flag, "-z", "--stdin"], b"\0".join([*names, b""]), draft, True)
        return [by_name[name] for name in names]


def may_hold(real: Files, objects: str, blob: str) -> bool:
    """False if the object is surely not in this folder of objects. It spares most writes a run of git."""
    packs, name = f"{objects}/pack", bytes.fromhex(blob)
    if real.status(f"{objects}/{blob[:2]}/{blob[2:]}") or real.status(f"{objects}/info/alternates"):
        return True
    if not real.is_folder(packs):
        return bool(real.status(objects))
    for path in real.children(packs):
        if path.endswith(".idx"):
            # From gitformat-pack(5): a header, a running count for each first byte, then the sorted ids.
            head = real.read(path, 1032)
            if len(head) < 1032 or head[:8] != b"\xfftOc\0\0\0\2":
                return True
            start, end = (0, *struct.unpack(">256I", head[8:]))[name[0] : name[0] + 2]
            with real.open(path) as file:
                file.seek(1032 + 20 * start)
                if not 0 <= end - start < 1 << 20 or name in file.read(20 * (end - start)):
                    return True
    return False


def may_list(index: bytes, name: str) -> bool:
    """False if an index surely has no entry for this path. Later formats shorten paths, or keep them elsewhere."""
    plain = index[:8] in (b"DIRC\0\0\0\2", b"DIRC\0\0\0\3") and b"link\0" not in index
    return not plain or os.fsencode(name) + b"\0" in index


def staged(index: bytes) -> bytes:
    """A digest of what an index stages, without the file times that every `git status` may refresh."""
    if index[:8] not in (b"DIRC\0\0\0\2", b"DIRC\0\0\0\3"):
        return index
    digest, at = hashlib.sha256(), 12
    for _ in range(int.from_bytes(index[8:12])):
        extended = int.from_bytes(index[at + 60 : at + 62]) & 0x4000
        if (end := index.find(b"\0", at + (64 if extended else 62))) < 0:
            return index
        digest.update(index[at + 24 : at + 28] + index[at + 40 : end + 1])
        at += (end - at + 8) & ~7
    return digest.digest()
