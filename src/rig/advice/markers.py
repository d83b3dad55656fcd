"""Text that rig hid behind a marker, and that a call would write back with the marker in its place.

The core sees to secret files. This is for a token in git's own files, and for a value that a model saw masked.
"""

import re
from collections.abc import Iterator

from rig.core.basics.changes import is_file
from rig.core.basics.credentials import MARK, hide_in_git_file, is_log
from rig.core.basics.files import blob_id
from rig.core.basics.masking import HIDDEN
from rig.core.basics.sides import Sides
from rig.core.basics.stand_ins import MAX_READ
from rig.core.facts.advising import Proposed

# A marker as a stand-in has it, or as a stored conversation does.
_MARKER = re.compile(rb"\[?%b\]?" % MARK.encode())


def replaced_by_markers(proposed: Proposed) -> Iterator[str]:
    sides = proposed.known.sides
    for change in (each for each in sides.changes.values() if each.before and each.edits):
        path = change.path
        if path in proposed.with_tokens:
            # In a log, git only noted the token. Nothing reads it back.
            is_lost = not is_log(path) and (
                _marker_replaces_token(sides, path) if change.after else _moves_away(sides, path)
            )
        else:
            is_lost = path not in proposed.secrets and is_file(change.after) and _marker_replaces_text(sides, path)
        if is_lost:
            yield path


def gaining_markers(proposed: Proposed) -> list[str]:
    """A model takes a masked value for the text itself, and may write it on any line of any file. A move gains none."""
    sides, marker = proposed.known.sides, HIDDEN.encode()
    paths = [c.path for c in proposed.changes if c.edits and c.path not in proposed.secrets]
    after = {path: sides.read(path, MAX_READ, after=True).count(marker) for path in paths}
    if not any(after.values()):
        return []
    before = {path: sides.read(path, MAX_READ, after=False).count(marker) for path in paths}
    is_gain = sum(after.values()) > sum(before.values())
    return sorted(path for path in paths if is_gain and after[path] > before[path])


def _marker_replaces_token(sides: Sides, path: str) -> bool:
    """Whether a line with a token is gone, and a marker has come that the draft could not turn back into it."""
    before, after = sides.read(path, after=False), sides.read(path, after=True)
    untouched = set(hide_in_git_file(path, before).splitlines())
    is_token_gone = not set(before.splitlines()) - untouched <= set(after.splitlines())
    return is_token_gone and after.count(MARK.encode()) > before.count(MARK.encode())


def _marker_replaces_text(sides: Sides, path: str) -> bool:
    """Whether text that is gone comes back with a marker in place of a part of it."""
    after = sides.read(path, MAX_READ, after=True)
    if MARK.encode() not in after:
        return False
    old, new = _bare_lines(sides.read(path, MAX_READ, after=False)), _bare_lines(after)
    gone = [line for line in old - new if MARK.encode() not in line]
    for line in new - old:
        start, *rest = _MARKER.split(line)
        if rest:
            # A name before the marker is enough to know the line by. What follows may have been edited, or the
            # marker may stand for several lines, as it does for a private key.
            end = b"" if re.search(rb"\w{3}.*[=:-]$", start) else rest[-1]
            is_key = start.endswith(b"PRIVATEKEY-----")
            shortest = len(start) if is_key else len(start + end) + 1
            if any(each.startswith(start) and each.endswith(end) and len(each) >= shortest for each in gone):
                return True
    return False


def _bare_lines(text: bytes) -> set[bytes]:
    """Without spaces and quotes, which a rewrite often changes."""
    return set(text.translate(None, b" \t\"'").splitlines())


def _moves_away(sides: Sides, path: str) -> bool:
    """Whether a file with a token arrives elsewhere as it was shown."""
    shown = blob_id(hide_in_git_file(path, sides.read(path, after=False)))
    return any(each.after and each.after.content == shown for each in sides.changes.values())
