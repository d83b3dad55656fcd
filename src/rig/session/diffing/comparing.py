"""Has git compare bytes, in a scratch repository. That has no settings or attributes, and so none can hide a line.

Each function runs git twice, however many files there are, and raises GitError if it cannot.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from rig.core.basics.changes import Change, is_file, name_of
from rig.core.git.program import Git, Programs, joined, new_repository

Texts = tuple[bytes, bytes]

_PLAIN_FILE = "100644"
# Git is slow to fill a folder with very many files.
_FILES_IN_A_FOLDER = 256
# No line of a file can pass for one of these, since git puts a sign or a space in front of it.
_HEADING = re.compile(rb"(?m)^diff --git a/\d+/(\d+) .*\nindex .*\n--- .*\n\+\+\+ .*\n")
_HUNK = re.compile(rb"(?m)^(@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@).*")


class TreeFile(Struct, frozen=True):
    path: str
    mode: str
    content: bytes


class ChangedLines(Struct, frozen=True):
    # By their numbers in the old text, and in the new one.
    removed: set[int]
    added: set[int]


def hunks_of(programs: Programs, pairs: Iterable[Texts], context: int = 3) -> dict[Texts, bytes]:
    """The hunks that make each old text into its new one. Git is not needed where one of the two is empty."""
    found: dict[Texts, bytes] = {}
    compared = []
    for old, new in dict.fromkeys(pairs):
        if old and new and old != new:
            compared.append((old, new))
        else:
            found[old, new] = all_lines(old, new)
    if not compared:
        return found
    olds = [TreeFile(_numbered(number), _PLAIN_FILE, old) for number, (old, _) in enumerate(compared)]
    news = [TreeFile(_numbered(number), _PLAIN_FILE, new) for number, (_, new) in enumerate(compared)]
    output = _compare(programs, [olds, news], "--patch", "--text", "--no-renames", f"--unified={context}")
    parts = _HEADING.split(output)[1:]
    for number, hunks in zip(parts[::2], parts[1::2], strict=True):
        found[compared[int(number)]] = _HUNK.sub(rb"\1", hunks)
    return found


def all_lines(old: bytes, new: bytes) -> bytes:
    """One hunk, which removes all of the old lines and adds all of the new ones."""
    if old == new:
        return b""
    removed, added = _lines(old), _lines(new)
    hunk = [b"@@ -%b +%b @@\n" % (_span(len(removed)), _span(len(added)))]
    for sign, lines in ((b"-", removed), (b"+", added)):
        hunk += [sign + line for line in lines]
        if not hunk[-1].endswith(b"\n"):
            hunk.append(b"\n\\ No newline at end of file\n")
    return b"".join(hunk)


def changed_lines(hunks: bytes) -> ChangedLines:
    """For hunks that have no lines of context."""
    found = ChangedLines(set(), set())
    for _, old_start, old_count, new_start, new_count in _HUNK.findall(hunks):
        found.removed.update(range(int(old_start), int(old_start) + int(old_count or 1)))
        found.added.update(range(int(new_start), int(new_start) + int(new_count or 1)))
    return found


def moves_among(programs: Programs, changes: Sequence[Change]) -> dict[Change, Change]:
    """For each new file that only moved, the removal of its old path.

    Git is given a file's id and mode in place of its bytes, which may be large or no longer kept.
    """
    gone, come = list[TreeFile](), list[TreeFile]()
    for number, change in enumerate(changes):
        entry = change.before or change.after
        if entry and is_file(entry) and not (change.before and change.after):
            # Among equal files, git prefers one of the same name.
            path = f"{_numbered(number)}/_{name_of(change.path)}"
            side = gone if change.before else come
            side.append(TreeFile(path, _PLAIN_FILE, f"{entry.content} {entry.mode}".encode()))
    if {file.content for file in gone}.isdisjoint(file.content for file in come):
        return {}
    output = _compare(programs, [gone, come], "-z", "--name-status", "--find-renames=100%", "--diff-filter=R")
    fields = output.split(b"\0")[:-1]

    def change_at(path: bytes) -> Change:
        return changes[int(path.split(b"/")[1])]

    return {change_at(new): change_at(old) for old, new in zip(fields[1::3], fields[2::3], strict=True)}


def patch_between(programs: Programs, trees: Iterable[Iterable[TreeFile]], *, is_sha256: bool) -> bytes:
    """For `git apply`: what makes the first tree into the second, then the third into the fourth, and so on."""
    return _compare(programs, trees, "--patch", "--binary", "--full-index", "--no-renames", is_sha256=is_sha256)


def _compare(programs: Programs, trees: Iterable[Iterable[TreeFile]], *options: str, is_sha256: bool = False) -> bytes:
    """The trees come in pairs, the old one first."""
    folder = new_repository(programs, is_sha256=is_sha256, lenders=[]).folder
    git = Git(programs, folder, {"GIT_ATTR_NOSYSTEM": "1"})
    stream = programs.scratch / f"{os.urandom(4).hex()}.import"
    with stream.open("xb") as opened:
        opened.writelines(_import_stream(trees))
    settings = ("-c", "fastimport.unpackLimit=0", "-c", "core.protectNTFS=false")
    commits = git.run(*settings, "fast-import", "--quiet", "--depth=0", given=stream).decode().split()
    pairs = joined(f"{new} {old}" for old, new in zip(commits[::2], commits[1::2], strict=True))
    return git.run("diff-tree", "--stdin", "-r", "--no-commit-id", *options, given=pairs)


def _import_stream(trees: Iterable[Iterable[TreeFile]]) -> Iterator[bytes]:
    """It has `git fast-import` make a commit of each tree, and print that commit's id."""
    for mark, files in enumerate(trees, 1):
        yield b"commit refs/heads/compared\nmark :%d\ncommitter rig <> 0 +0000\ndata 0\ndeleteall\n" % mark
        for file in files:
            name = re.sub(rb'["\\\n]', lambda found: b"\\%03o" % found[0][0], os.fsencode(file.path))
            yield b'M %b inline "%b"\ndata %d\n%b\n' % (file.mode.encode(), name, len(file.content), file.content)
        yield b"\nget-mark :%d\n" % mark


def _numbered(number: int) -> str:
    return f"{number // _FILES_IN_A_FOLDER}/{number}"


def _lines(text: bytes) -> list[bytes]:
    return re.findall(rb"[^\n]*\n|[^\n]+", text)


def _span(count: int) -> bytes:
    return {0: b"0,0", 1: b"1"}.get(count, b"1,%d" % count)
