"""Recognises the commonest git work, `git add` and `git commit`, without the cost of asking git.

It is a short cut and nothing more. Whatever differs from the plain case in any way is left to the full inspection.
"""

import re
import zlib

from msgspec import Struct

from rig.core.basics.changes import Taken, child, is_file
from rig.core.basics.gitindex import IndexEntry, read_index
from rig.core.facts.gitdirs import GitDirectory
from rig.core.facts.owners import Owners
from rig.core.facts.recorded import IsWatched
from rig.core.facts.sources import Sides

_COMMIT = re.compile(rb"commit \d+\0tree (\w{40})\nparent (\w{40})\nauthor .*\ncommitter .*\n\n(.*)")
_NEW_OBJECT = re.compile(r"objects/[0-9a-f]{2}/[0-9a-f]{38}")


class PlainWork(Struct, frozen=True):
    # The blob ids and the files that it stages, the commit that it makes if any, and the words for that.
    staged: set[str]
    taken_from_disk: list[Taken]
    commit: str = ""
    events: list[str] = []
    # The uncommitted work of the user's that it stages, and that which it commits from the index. Both are by path.
    users_work: dict[str, str] = {}
    work_from_index: dict[str, str] = {}


def plain_work(
    directory: GitDirectory, sides: Sides, head: str, is_watched: IsWatched, owners: Owners
) -> PlainWork | None:
    """Files are staged as they are on disk, and perhaps the index is committed on top of `head`.

    Such a commit records nothing that the index does not, and what the index had before has been judged already.
    The new objects have to be verified beforehand.
    """

    def read(name: str, *, after: bool) -> bytes:
        return sides.read(child(directory.path, name), after=after)

    branch = read("HEAD", after=False).decode(errors="replace").strip().removeprefix("ref: ")
    logs = {"logs/HEAD", f"logs/{branch}"}
    edited = {
        name for name, c in directory.changes.items() if c.edits and (c.before or not _NEW_OBJECT.fullmatch(name))
    }
    if not branch.startswith("refs/heads/") or not edited <= {"index", "COMMIT_EDITMSG", branch, *logs}:
        return None
    old, new = (read_index(read("index", after=after)) for after in (False, True))
    if not old or not new or old.required_extensions() or new.required_extensions():
        return None
    if any(entry.flags for entry in new.entries):  # It has a conflict, or git is told to treat some file specially.
        return None
    had, has = set(old.entries), set(new.entries)
    leaving, coming = had - has, has - had
    if not _is_as_on_disk(leaving, coming, sides, is_watched):
        return None
    arriving = {entry.id for entry in coming}
    if owners.staged_by_user((e.path, e.id.hex()) for e in leaving | {e for e in had if e.id in arriving}):
        return None
    staged = {blob.hex() for blob in arriving}
    old_ids, new_ids = ({entry.path: entry.id.hex() for entry in side} for side in (leaving, coming))
    taken = [Taken(path, new_ids.get(path, ""), old_ids.get(path, "")) for path in sorted(old_ids | new_ids)]
    users_work = owners.work_taken_into_index(old_ids, new_ids)
    if edited.isdisjoint({branch, *logs}):
        return PlainWork(staged, taken, users_work=users_work)

    from_index = owners.work_in_index((entry.path, entry.id.hex()) for entry in had)
    for path, blob in owners.staged_by_user(from_index.items()).items():
        if not (on_disk := sides.entry(path, after=False)) or on_disk.content != blob:
            return None  # The commit takes text that only the index had.

    commit = read(branch, after=True).decode(errors="replace").strip()
    stored = f"objects/{commit[:2]}/{commit[2:]}"
    if (
        not _NEW_OBJECT.fullmatch(stored)
        or stored not in directory.changes
        or sides.git_may_have(directory.path, commit)
    ):
        return None
    found = _COMMIT.match(zlib.decompressobj().decompress(read(stored, after=True), 1 << 16))
    if not found or (found[1].decode(), found[2].decode()) != (new.trees[b""].id.hex(), head):
        return None
    trees = [tree.id.hex() for tree in new.trees.values()]
    if not all(f"objects/{x[:2]}/{x[2:]}" in directory.changes or sides.git_may_have(directory.path, x) for x in trees):
        return None
    one_more_line = re.compile(f"{head} {commit} [^\n]*\n".encode())
    for name in logs & edited:
        earlier, later = read(name, after=False), read(name, after=True)
        if (
            not later.startswith(earlier)
            or earlier[-1:] not in (b"", b"\n")
            or not one_more_line.fullmatch(later, len(earlier))
        ):
            return None
    subject = found[3].decode(errors="replace")
    events = [f"new commit {commit[:10]} {subject}", f"{branch} moves to {commit[:10]}"]
    still_staged = {path: blob for path, blob in from_index.items() if path not in old_ids}
    return PlainWork(staged, taken, commit, events, users_work, still_staged)


def _is_as_on_disk(leaving: set[IndexEntry], coming: set[IndexEntry], sides: Sides, is_watched: IsWatched) -> bool:
    """Whether only ordinary files change in the index, each to what is on disk afterwards."""
    for entry in leaving | coming:
        if (
            entry.mode not in (0o100644, 0o100755)
            or {"", ".", ".."} & set(entry.path.split("/"))
            or is_watched(entry.path, False)
        ):
            return False
    for entry in coming:
        on_disk = sides.entry(entry.path, after=True)
        if (
            not on_disk
            or not is_file(on_disk)
            or on_disk.content != entry.id.hex()
            or (on_disk.mode ^ entry.mode) & 0o100
        ):
            return False
    removed = {entry.path for entry in leaving} - {entry.path for entry in coming}
    return not any(sides.exists(path, after=True) for path in removed)
