"""Works out a file's blob id, and looks for an object in a repository, without running git."""

import struct

from rig.core.basics.changes import Entry, child
from rig.core.basics.files import Files, blob_id

_MAX_CONVERTED = 256 << 20


def plain_ids(files: Files, path: str, entry: Entry) -> tuple[str, ...]:
    """The blob ids under which git stores this with no filter. It can turn CRLF into LF."""
    if entry.kind == "link":
        return (blob_id(entry.content.encode(errors="surrogateescape")),)
    if entry.kind != "file":
        return ()
    start = files.read(path, 1 << 16)
    if b"\r\n" in start and b"\0" not in start and entry.size <= _MAX_CONVERTED:
        return entry.content, blob_id(files.read(path).replace(b"\r\n", b"\n"))
    return (entry.content,)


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
