"""Looks for an object in a repository without running git."""

import struct

from rig.core.basics.changes import child
from rig.core.basics.files import Files


def may_hold(real: Files, git_directory: str, blob: str) -> bool:
    """False if the repository surely lacks this object. It spares most edits a run of git."""
    objects, name = child(git_directory, "objects"), bytes.fromhex(blob)
    if real.status(f"{objects}/{blob[:2]}/{blob[2:]}") or real.status(f"{objects}/info/alternates"):
        return True
    if not real.is_folder(f"{objects}/pack"):
        return bool(real.status(objects))
    for path in real.children(f"{objects}/pack"):
        if path.endswith(".idx"):
            # From gitformat-pack(5): a header, a running count for each first byte, then the sorted ids.
            head = real.read(path, 1032)
            if len(head) < 1032 or head[:8] != b"\xfftOc\0\0\0\2":
                return True
            counts = (0, *struct.unpack(">256I", head[8:]))
            start, end = counts[name[0]], counts[name[0] + 1]
            with real.open(path) as file:
                file.seek(1032 + 20 * start)
                if not 0 <= end - start < 1 << 20 or name in file.read(20 * (end - start)):
                    return True
    return False
