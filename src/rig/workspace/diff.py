"""Shows change sets as a unified diff."""

import difflib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from rig.core.text import visible
from rig.core.types import Change, Entry
from rig.workspace.git import staged
from rig.workspace.record import MAX_SHOWN, Record
from rig.workspace.store import Store

# Beyond this, finding the shortest diff can take minutes, so all old lines and all new ones are shown.
_MAX_COMPARED_LINES = 10_000


def shape(entry: Entry | None) -> tuple[object, ...] | None:
    """An entry without its time, or a folder without its mode."""
    if entry and entry.kind == "folder":
        return ("folder",)
    return (entry.kind, entry.mode, entry.content) if entry else None


def net_changes(records: Sequence[Record]) -> list[Change]:
    """What the change sets, oldest first, add up to. Git's files count only where a verdict names them.

    A path that the user edited between two change sets comes twice, so that their edit is not shown as rig's.
    """
    net: dict[str, list[Change]] = {}
    for record in records:
        named = {path for verdict in record.verdicts for path in verdict.paths}
        for change in record.changes:
            if change.path in named or not (change.path in record.git or change.path in record.disposable):
                runs = net.setdefault(change.path, [])
                first = runs.pop() if runs and shape(runs[-1].after) == shape(change.before) else change
                runs.append(Change(change.path, first.before, change.after))
    changes = [c for path in sorted(net) for c in net[path] if c.matters and (c.before or c.after)]
    # A folder that comes or goes with its content needs no mention.
    holders = {change.path.rpartition("/")[0] for change in changes}
    return [c for c in changes if c.edits or (c.before and c.after) or c.path not in holders]


def is_noticeable(store: Store, record: Record) -> bool:
    """Whether it did more than refresh caches, file times or git's index."""

    def only_refreshes(change: Change) -> bool:
        blobs = [store.blobs(record) / entry.content for entry in (change.before, change.after) if entry]
        is_index = record.git.get(change.path) == "index" and sum(blob.is_file() for blob in blobs) == 2
        return is_index and staged(blobs[0].read_bytes()) == staged(blobs[1].read_bytes())

    changes = (change for change in record.changes if change.matters and not record.is_minor(change.path))
    return bool(record.verdicts) or not all(map(only_refreshes, changes))


def names(records: Sequence[Record]) -> str:
    """A line for each path: A for added, M for modified or D for deleted."""
    lines = []
    for change in net_changes(records):
        letter = "D" if not change.after else "M" if change.before else "A"
        slash = "/" * (shape(change.after or change.before) == ("folder",))
        lines.append(f"{letter} {visible(change.path)}{slash}\n")
    return "".join(dict.fromkeys(lines))


def unified(store: Store, records: Sequence[Record]) -> str:
    """The text of files is as it is in them: make it visible before it goes to a terminal."""
    blobs = {blob.name: blob for record in records for blob in store.blobs(record).iterdir()}
    return "".join(line for change in net_changes(records) for line in _lines(change, blobs))


def _lines(change: Change, blobs: dict[str, Path]) -> Iterator[str]:
    name, before, after = visible(change.path), change.before, change.after
    yield f"diff a/{name} b/{name}\n"
    if not (before and after and (before.kind, before.mode) == (after.kind, after.mode)):
        sides = (("old", before), ("new", after))
        yield from (f"{side} {e.kind}, mode {e.mode:04o}\n" for side, e in sides if e)
    old, new = _text(before, blobs), _text(after, blobs)
    if not change.edits:
        return
    if old is None or new is None:
        yield f"binary or large: {before.size if before else 0} bytes, then {after.size if after else 0}\n"
        return
    labels = f"a/{name}" if before else "/dev/null", f"b/{name}" if after else "/dev/null"
    lines = difflib.unified_diff(old, new, *labels)
    if len(old) + len(new) > _MAX_COMPARED_LINES:
        head = [f"--- {labels[0]}\n", f"+++ {labels[1]}\n", f"@@ -1,{len(old)} +1,{len(new)} @@\n"]
        lines = iter([*head, *(f"-{line}" for line in old), *(f"+{line}" for line in new)])
    for line in lines:
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


def _text(entry: Entry | None, blobs: dict[str, Path]) -> list[str] | None:
    if not entry or entry.kind != "file":
        return [visible(entry.content) + "\n"] if entry and entry.kind == "link" else []
    if entry.size > MAX_SHOWN or entry.content not in blobs:
        return None
    data = blobs[entry.content].read_bytes()
    # A NUL far into a script must not be a way to keep it out of the diff.
    return None if b"\0" in data[:80] else re.findall(r"[^\n]*\n|[^\n]+", data.decode(errors="backslashreplace"))
