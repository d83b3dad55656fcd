"""A change set's folder: its records, and the content of files under their git blob ids."""

import contextlib
import hashlib
import json
import os
from pathlib import Path
from typing import BinaryIO

import msgspec

from rig.core.errors import RigError
from rig.core.files import Files
from rig.core.types import ChangeSet, Entry
from rig.workspace.record import VERSION, Record

_BLOCK = 4096


def _create(path: str) -> BinaryIO:
    return open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb")


def save(record: Record, path: Path) -> None:
    """Nothing reads the file until the ledger points to it, so a torn write is harmless."""
    with _create(str(path)) as file:
        # Python's json, because a file's name need not be valid UTF-8.
        file.write(json.dumps(msgspec.to_builtins(record)).encode())


def load(path: Path) -> Record:
    try:
        data = json.loads(path.read_bytes())
        if data["version"] > VERSION:
            raise RigError(f"{path} was written by a newer rig. Upgrade rig.")
        record = msgspec.convert(data, Record)
        if record.id != path.parent.name:
            raise ValueError("it names another change set")
        return record
    except (OSError, ValueError, KeyError, TypeError, msgspec.ValidationError) as error:
        raise RigError(
            f"{path} is damaged ({error}). Move {path.parents[2]} away to start afresh, without undo."
        ) from error


def keep(files: Files, path: str, entry: Entry | None, blobs: Path) -> bool:
    """Copy a file's content, unless it has changed since it was described."""
    if not entry or entry.kind != "file" or os.path.exists(f"{blobs}/{entry.content}"):
        return True
    digest, partial = hashlib.sha1(b"blob %d\0" % entry.size), f"{blobs}/partial"
    try:
        with files.open(path) as source, _create(partial) as copy:
            while block := source.read(1 << 18):
                digest.update(block)
                copy.write(block)
        if digest.hexdigest() == entry.content:
            os.rename(partial, f"{blobs}/{entry.content}")
            return True
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(partial)
        raise
    os.unlink(partial)
    return False


def verify(changes: ChangeSet, blobs: Path) -> None:
    """Raises unless the content that the changes would put in place is intact."""
    with Files(blobs) as kept:
        for change in changes:
            if change.edits and (wanted := change.after) and wanted.kind == "file":
                found = kept.describe(wanted.content)
                if not found or found.content != wanted.content:
                    raise RigError(f"rig's copy of {change.path} in {blobs} is damaged. Nothing was changed.")


def size(blobs: Path) -> int:
    """In whole blocks, so that a flood of tiny files counts for what it takes."""
    with os.scandir(blobs) as entries:
        return _BLOCK * (1 + sum(-(-entry.stat().st_size // _BLOCK) for entry in entries))
