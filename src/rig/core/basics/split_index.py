"""Reads a split index, as gitformat-index(5) describes it."""

import itertools
import struct
from collections.abc import Callable

from msgspec.structs import replace

from rig.core.basics.gitindex import Index, read_index, spelled_out

_STAGE = 0x3000


def joined(data: bytes, read_beside: Callable[[str], bytes]) -> bytes:
    """A split index keeps most of its entries in a file beside it. This is the same index in one piece.

    Any other index stays as it is, and so does one whose parts do not fit together.
    """
    index = read_index(data)
    if not index or b"link" not in index.extensions:
        return data
    link = index.extensions[b"link"]
    shared = read_index(read_beside(f"sharedindex.{link[: index.hash_size].hex()}"))
    if not shared:
        return data
    try:
        removed, replaced = _bitmaps(link[index.hash_size :], len(shared.entries))
        rows = dict(enumerate(zip(shared.entries, shared.stored, strict=True)))
        own = zip(index.entries, index.stored, strict=True)
        for number in replaced:  # These come first, in order and without their names.
            entry, stored = next(own)
            rows[number] = replace(entry, name=shared.entries[number].name), stored
    except (ValueError, IndexError, StopIteration, struct.error):
        return data
    gone = set(removed)
    kept = [row for number, row in rows.items() if number not in gone]
    by_name = {(entry.name, entry.flags & _STAGE): (entry, stored) for entry, stored in (*kept, *own)}
    in_order = [by_name[key] for key in sorted(by_name)]
    entries = [entry for entry, _ in in_order]
    version = 3 if any(entry.more_flags for entry in entries) else 2
    extensions = {name: text for name, text in index.extensions.items() if name in (b"TREE", b"REUC", b"sdir")}
    return Index(version, index.hash_size, entries, [spelled_out(*row) for row in in_order], extensions).to_bytes()


def _bitmaps(data: bytes, most: int) -> tuple[list[int], list[int]]:
    """The numbers that are set in each of two bitmaps, which git compresses in the way called EWAH."""
    found: tuple[list[int], list[int]] = ([], [])
    at = 0
    if not data:
        return found
    for numbers in found:
        (count,) = struct.unpack_from(">4xI", data, at)
        words, start = iter(struct.unpack_from(f">{count}Q", data, at + 8)), 0
        at += 12 + 8 * count
        # Each marker stands for a run of words that are all ones or all zeros, and says how many plain ones follow.
        for marker in words:
            run, plain = 64 * (marker >> 1 & 0xFFFFFFFF), marker >> 33
            if marker & 1:
                numbers += range(start, min(start + run, most))
            start += run
            for word in itertools.islice(words, plain):
                numbers += [start + bit for bit in range(64) if word >> bit & 1]
                start += 64
    return found
