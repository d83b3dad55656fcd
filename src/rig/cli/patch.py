"""Writes changes as a patch that `git apply` takes. Its paths start at the top of the work tree, as git's own do."""

import base64
import difflib
import os
import re
import zlib
from collections.abc import Iterator

from rig.core.basics.changes import Entry
from rig.core.basics.errors import RigError
from rig.core.basics.files import blob_id
from rig.core.basics.text import visible
from rig.session.diff import Diff

_MAX_FILE, _MAX_COMPARED_LINES, _BYTES_PER_ROW = 64 << 20, 10_000, 52
_NO_BLOB = "0" * 40


def patch_of(diff: Diff) -> bytes:
    """Git's own files and what a tool can rebuild are left out."""
    parts = []
    for change in diff.own_changes():
        before, after = (
            side if side and side.kind in ("file", "link") else None for side in (change.before, change.after)
        )
        if before and after and before.kind != after.kind:
            parts += [*_file(diff, change.path, before, None), *_file(diff, change.path, None, after)]
        elif before or after:
            parts += _file(diff, change.path, before, after)
    return b"".join(parts)


def _file(diff: Diff, path: str, before: Entry | None, after: Entry | None) -> Iterator[bytes]:
    old, new = _content(diff, path, before), _content(diff, path, after)
    if before and after and old == new and _mode(before) == _mode(after):
        return
    old_name, new_name = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    yield b"diff --git %b %b\n" % (old_name, new_name)
    if after and not before:
        yield b"new file mode %b\n" % _mode(after)
    elif before and not after:
        yield b"deleted file mode %b\n" % _mode(before)
    elif before and after and _mode(before) != _mode(after):
        yield b"old mode %b\nnew mode %b\n" % (_mode(before), _mode(after))
    if old == new:
        return
    yield f"index {blob_id(old) if before else _NO_BLOB}..{blob_id(new) if after else _NO_BLOB}\n".encode()
    old_lines, new_lines = (re.findall(rb"[^\n]*\n|[^\n]+", side) for side in (old, new))
    if b"\0" in old or b"\0" in new or len(old_lines) + len(new_lines) > _MAX_COMPARED_LINES:
        yield from (b"GIT binary patch\n", *_literal(new), *_literal(old))
        return
    labels = (old_name if before else b"/dev/null", new_name if after else b"/dev/null")
    for line in difflib.diff_bytes(difflib.unified_diff, old_lines, new_lines, *labels):
        yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"


def _content(diff: Diff, path: str, entry: Entry | None) -> bytes:
    if not entry or entry.kind == "link":
        return os.fsencode(entry.content) if entry else b""
    content = diff.content(path, entry, _MAX_FILE)
    if content is None:
        raise RigError(f"{visible(path)} is too large for a patch, or is no longer kept. Name the other paths.")
    return content


def _mode(entry: Entry) -> bytes:
    if entry.kind == "link":
        return b"120000"
    return b"100755" if entry.mode & 0o100 else b"100644"


def _quoted(name: str) -> bytes:
    """As git quotes a name that is not plain ASCII. A name with a space is quoted too, which git accepts."""
    raw = os.fsencode(name)
    escaped = re.sub(rb'[^ -~]|["\\]', lambda found: b"\\%03o" % found[0][0], raw)
    return raw if escaped == raw and b" " not in raw else b'"%b"' % escaped


def _literal(content: bytes) -> Iterator[bytes]:
    """Each row starts with a letter for its length: A to Z, then a to z."""
    packed = zlib.compress(content)
    yield b"literal %d\n" % len(content)
    for start in range(0, len(packed), _BYTES_PER_ROW):
        row = packed[start : start + _BYTES_PER_ROW]
        letter = ord("A") + len(row) - 1 if len(row) <= 26 else ord("a") + len(row) - 27
        yield bytes([letter]) + base64.b85encode(row, pad=True) + b"\n"
    yield b"\n"
