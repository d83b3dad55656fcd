"""Copies a step out of a view, to a draft where no program can change it further."""

import contextlib
import stat
import time
from collections.abc import Collection

from msgspec import Struct

from rig.advice.side_files import main_file, with_side_files
from rig.core.basics.changes import parent, parents
from rig.core.basics.files import Files
from rig.core.sandbox.draft import Draft
from rig.core.sandbox.layer import Layer
from rig.core.sandbox.private_git import PrivateGit
from rig.core.store.git_part import CLOCK_LAG
from rig.session.live.bases import Base, Bases, look_of
from rig.session.live.paths import is_git_lock, is_in_git
from rig.session.live.written import REMOVED, Stamp, ViewWrites, is_folder, stamp_in


class Unsteady(Exception):
    """These paths changed while they were copied, and half of such a change would be of no use."""

    def __init__(self, paths: Collection[str]) -> None:
        self.paths = paths


class Taken(Struct):
    stamps: dict[str, Stamp] = {}
    bases: dict[str, Base] = {}
    # A copy of all of the view's values, if the step is in git too.
    git: PrivateGit | None = None

    def discard(self) -> None:
        if self.git:
            self.git.remove()


def whole_of(paths: Collection[str], written: ViewWrites, real: Files) -> set[str]:
    """With all that a database or a folder which was made anew cannot be judged without."""
    found = {path for path in paths if not is_git_lock(path)}
    mains = {main_file(path) for path in found if path.endswith(("-wal", "-shm", "-journal"))}
    mains |= {path for path in found if f"{path}-wal" in written.now}
    found |= {part for main in mains for part in with_side_files(main) if part in written.now}
    for folder in [path for path in found if written.replaces_folder(path) and real.is_folder(path)]:
        found.update(each for each in written.below(folder) if not is_git_lock(each))
    return found


def take(paths: Collection[str], written: ViewWrites, bases: Bases, draft: Draft, real: Files) -> Taken:
    """Each stamp is from before its copy, so a file that changes meanwhile is in the next step too."""
    taken, copy = Taken(), draft.files
    with written.open_layer() as layer:
        for path in sorted(paths):
            above = next((taken.stamps[folder] for folder in parents(path) if folder in taken.stamps), None)
            stamp, base = REMOVED, Base(())
            if above is None or is_folder(above):
                with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                    stamp, base = _copy(path, layer, copy, bases)
                if not stamp and not copy.status(path) and real.status(path) and layer.is_folder(parent(path)):
                    copy.mark_removed(path, layer)
                elif is_folder(stamp) and written.replaces_folder(path) and real.is_folder(path):
                    copy.make_opaque(path)
            taken.stamps[path], taken.bases[path] = stamp, base
    copy.relock()
    return taken


def _copy(path: str, layer: Layer, copy: Layer, bases: Bases) -> tuple[Stamp, Base]:
    status = layer.status(path)
    stamp = stamp_in(layer, path, status)
    if not status or not stamp:
        return REMOVED, Base(())
    if path in copy.roots:
        copy.set_folder_mode(path, stat.S_IMODE(status.st_mode))
        return stamp, Base(look_of(status))
    # Before Linux 6.13, a second write in the same tick of the clock leaves the stamp as it is. So let that tick pass.
    if 0 <= (age := time.time_ns() - status.st_ctime_ns) < CLOCK_LAG:
        time.sleep((CLOCK_LAG - age) / 1e9)
    copy.copy(path, layer, status)
    return stamp, Base(look_of(status)) if is_in_git(path) else bases.read(copy, path, status)


def require_steady(taken: Taken, written: ViewWrites) -> None:
    """Call it once all is copied."""
    changed = written.look(keeps_news=True)
    if taken.git and any(map(is_in_git, changed)):
        raise Unsteady(taken.stamps.keys())
    databases = {main_file(path) for path in (*taken.stamps, *changed) if main_file(path) != path}
    torn = databases & set(map(main_file, changed))
    if parts := [path for path in taken.stamps if torn and main_file(path) in torn]:
        raise Unsteady(parts)
