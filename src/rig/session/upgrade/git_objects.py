"""Packs the objects that an old change set holds as files, and finds the commits among them."""

import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from rig.core.basics.changes import child
from rig.core.git.arrivals import Commit, read_commits
from rig.core.git.program import Git, joined
from rig.session.upgrade.git_files import Touched, write

_LOOSE = r"objects/([0-9a-f]{2})/([0-9a-f]{38}|[0-9a-f]{62})"
_PACK_INDEX = r"objects/pack/[^/]+\.idx"


def _only_on(touched: Touched, pattern: str, *, after: bool) -> list[str]:
    return [name for name in touched.edited(pattern) if not touched.file(name, after=not after)]


def _ids(touched: Touched, *, after: bool) -> set[str]:
    """Of the objects in the files that only this side has."""
    files, ids = touched.files, {re.sub(_LOOSE, r"\1\2", name) for name in _only_on(touched, _LOOSE, after=after)}
    for name in _only_on(touched, _PACK_INDEX, after=after):
        if index := touched.read(name, after=after):
            listing = ("show-index", f"--object-format={files.hash_name(touched.common)}")
            rows = files.objects(touched.common).run(*listing, given=index).splitlines()
            ids.update(row.split()[1].decode() for row in rows)
    return ids


def brought(touched: Touched) -> set[str]:
    return _ids(touched, after=True) - _ids(touched, after=False)


def pruned(touched: Touched) -> set[str]:
    """Those that a landing removed, and that the repository has not got back."""
    removed = _ids(touched, after=False)
    return removed - _present(touched.files.real_objects(touched.common), removed) if removed else set()


def pack(touched: Touched, ids: Collection[str]) -> Path | None:
    """Of those that can still be had. Nothing lands, and nothing is undone, if git then lacks what that needs."""
    if not ids or not (present := _present(git := touched.files.objects(touched.common), ids)):
        return None
    file = git.programs.scratch / f"{os.urandom(4).hex()}.pack"
    git.run("pack-objects", "-q", "--stdout", "--window=0", given=joined(sorted(present)), to=file)
    return file


def new_commits(touched: Touched, made: list[str]) -> list[Commit]:
    """Newest first. `made` are those that the record names."""
    # A new pack may only hold what an old one did. Nobody can tell, if the old one was not kept.
    is_known = all(touched.read(name, after=False) for name in _only_on(touched, _PACK_INDEX, after=False))
    if not (ids := [*made, *sorted(brought(touched) - set(made) if is_known else ())]):
        return []
    with touched.copy({}) as git:
        shallow = touched.read("shallow", after=True) or touched.files.any_version(child(touched.common, "shallow"))
        write(git, "shallow", [shallow])
        present = _present(git, ids, "commit")
        return list(read_commits(git, [each for each in ids if each in present], "--no-walk")) if present else []


def _present(git: Git, ids: Iterable[str], kind: str = "") -> set[str]:
    rows = map(str.split, git.lines("cat-file", "--batch-check=%(objectname) %(objecttype)", given=ids))
    return {name for name, found in rows if found != "missing" and kind in ("", found)}
