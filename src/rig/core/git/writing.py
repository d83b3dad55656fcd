"""The git commands that set values."""

import os
import shutil
from collections.abc import Mapping

from rig.core.basics import disk
from rig.core.basics.changes import child
from rig.core.basics.files import Files
from rig.core.git.locks import NEW_INDEX, PATIENCE_SECONDS
from rig.core.git.program import Git, joined
from rig.core.git.values import HEAD, STASHES, Place, Values, is_ref, lines_of

# No filter runs when an index is refreshed, so git leaves filtered files for its next `status`. LFS's are too large.
_LFS_POINTER = (
    "set -- $(sha256sum) $(wc -c < %f); "
    r"printf 'version https://git-lfs.github.com/spec/v1\noid sha256:%%s\nsize %%s\n' $1 $3"
)


def settings() -> dict[str, str]:
    timeouts = ("core.filesRefLockTimeout", "core.packedRefsTimeout", "reftable.lockTimeout")
    synced = "committed,reference,index,pack-metadata" if disk.WAITS_FOR_DISK else "none"
    own = {"core.fsync": synced, "core.fsyncMethod": "fsync", "filter.lfs.clean": _LFS_POINTER}
    return dict.fromkeys(timeouts, str(PATIENCE_SECONDS * 1000)) | own


def set_refs(git: Git, for_branches: Git, now: Values, wanted: Values, message: str) -> None:
    moves = {name: wanted.get(name, "") for name in sorted({*now, *wanted}) if now.get(name) != wanted.get(name)}
    refs = {name: value for name, value in moves.items() if is_ref(name) and name != HEAD}
    # Deletions go first and apart, since git cannot delete `a` and make `a/b` in one transaction.
    for is_deletion in (True, False):
        chosen = [name for name, value in refs.items() if (not value if is_deletion else value.isalnum())]
        branches = [name for name in chosen if name.startswith("refs/heads/") and for_branches is not git]
        for through, names in ((for_branches, branches), (git, [name for name in chosen if name not in branches])):
            if orders := [_order(name, now.get(name, ""), refs[name]) for name in names]:
                through.run("update-ref", "--no-deref", "-m", message, "-z", "--stdin", given=joined(orders, "\0"))
    for name, value in refs.items():
        if value.startswith("ref: "):
            git.run("symbolic-ref", "-m", message, "--", name, value.removeprefix("ref: "))
    if head := moves.get(HEAD):
        # `git checkout -` goes by these words.
        old, new = (value.removeprefix("ref: refs/heads/") for value in (now.get(HEAD, ""), head))
        switch = f"checkout: moving from {old} to {new}"
        if head.isalnum():
            git.run("update-ref", "--no-deref", "-m", message if now.get(HEAD, "").isalnum() else switch, HEAD, head)
        else:
            git.run("symbolic-ref", "-m", switch, "--", HEAD, head.removeprefix("ref: "))
    if STASHES in moves:
        _set_stashes(git, lines_of(now.get(STASHES, "")), lines_of(moves[STASHES]))


def _order(name: str, old: str, new: str) -> str:
    """Git refuses the whole transaction unless the ref is still at `old`. It cannot check that of a symbolic ref."""
    expected = old if old.isalnum() else "" if old else "0" * len(new)
    return f"update {name}\0{new}\0{expected}" if new else f"delete {name}\0{expected}"


def _set_stashes(git: Git, now: list[str], wanted: list[str]) -> None:
    """Git can only add on top. Adding comes before dropping, so that a crash in between loses none."""
    dropped, staying = [], 0
    for number, stash in enumerate(now):
        if wanted[staying : staying + 1] == [stash]:
            staying += 1
        else:
            dropped.append(number)
    count, top = len(now), now[-1].partition(" ")[0] if now else ""
    for commit, _, subject in (stash.partition(" ") for stash in wanted[staying:]):
        git.run("update-ref", "--create-reflog", "-m", subject or "stash", "refs/stash", commit)
        count, top = count + (commit != top), commit
    if not wanted:
        git.run("update-ref", "-d", "refs/stash", top)
    elif dropped:
        git.run("reflog", "delete", "--updateref", "--rewrite", *(f"refs/stash@{{{count - 1 - n}}}" for n in dropped))


def set_index(git: Git, real: Files, place: Place, entries: Mapping[str, str]) -> None:
    """Git edits a copy, which then takes the index's place. The work tree's files have to be in theirs by now."""
    index, copy = child(place.folder, "index"), child(place.folder, NEW_INDEX)
    if status := real.status(index):
        with real.open(index) as old:
            folder, name = real.at(copy, write=True)
            with open(
                os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, status.st_mode & 0o777, dir_fd=folder), "wb"
            ) as new:
                shutil.copyfileobj(old, new)
                new.flush()
                # Git goes by the index's time to find the edits that a file's own time cannot show.
                os.utime(new.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
                disk.sync_file(new.fileno())
    git = git.on_index(f"{git.folder}/{NEW_INDEX}")
    top = os.path.normpath(real.top / place.work_tree)
    there = ("-C", top, f"--work-tree={top}") if place.work_tree else ("-C", git.folder, "--work-tree=.")
    rows = [(path, *line.split()) for path, value in entries.items() for line in lines_of(value)]
    if entries:
        none = "0" * (len(rows[0][3]) if rows else len(git.lines("hash-object", "--stdin")[0]))
        orders = [f"0 {none}\t{path}" for path in entries]
        orders += [f"{mode} {blob} {stage}\t{path}" for path, tag, mode, blob, stage in rows if tag != "N"]
        git.run(*there, "update-index", "-z", "--index-info", given=joined(orders, "\0"))
    for flag, tags in (("--skip-worktree", "Ss"), ("--assume-unchanged", "hs")):
        if flagged := [path for path, tag, *_ in rows if tag in tags]:
            git.run(*there, "update-index", flag, "-z", "--stdin", given=joined(flagged, "\0"))
    if place.work_tree:
        if noted := [path for path, tag, *_ in rows if tag == "N" and real.status(child(place.work_tree, path))]:
            options = ("-N", "--force", "--sparse", "--pathspec-from-file=-", "--pathspec-file-nul")
            git.run(*there, "add", *options, given=joined(noted, "\0"))
        git.run(*there, "update-index", "-q", "--unmerged", "--ignore-submodules", "--ignore-missing", "--refresh")
    if real.status(copy):
        folder, name = real.at(index, write=True)
        os.rename(NEW_INDEX, name, src_dir_fd=folder, dst_dir_fd=folder)
