"""What a view's programs have changed since it was last settled. The overlay keeps all of that in its top layer."""

import contextlib
import os
import stat
from collections.abc import Callable, Iterable, Mapping

from inotify_simple import INotify, flags

from rig.core.basics.changes import child, parents
from rig.core.basics.errors import RigError
from rig.core.basics.modes import quiet_status
from rig.core.sandbox.draft import MAX_CHANGES, MAX_DEPTH
from rig.core.sandbox.layer import Layer

# A folder's has its mode, and whether it replaces the real one. Any other has the mode, the size and two times.
Stamp = tuple[int, ...]
REMOVED: Stamp = ()
_CAME = flags.CREATE | flags.MOVED_TO
_EVENTS = _CAME | flags.MODIFY | flags.ATTRIB | flags.CLOSE_WRITE | flags.DELETE | flags.MOVED_FROM


def stamp_in(layer: Layer, path: str, status: os.stat_result | None) -> Stamp:
    if not status or stat.S_ISCHR(status.st_mode):  # A device marks a removal.
        return REMOVED
    if stat.S_ISDIR(status.st_mode):
        return status.st_mode, int(layer.is_opaque(path))
    return status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def is_folder(stamp: Stamp) -> bool:
    return bool(stamp) and stat.S_ISDIR(stamp[0])


class ViewWrites:
    """With `listens`, the kernel says which folders to look at again. Otherwise each look is at all of them."""

    def __init__(self, open_layer: Callable[[], Layer], settled: Mapping[str, Stamp] = {}, *, listens: bool) -> None:
        self.open_layer, self.settled = open_layer, dict(settled)
        # All that is in the layer, and the paths at which that differs from what was settled.
        self.now: dict[str, Stamp] = {}
        self.unsettled = set(settled)
        # What has been settled, or forgotten, since the caller last emptied this.
        self.news: dict[str, Stamp | None] = {}
        self._children: dict[str, set[str]] = {}
        self._watched: dict[int, str] = {}
        self._events: INotify | None = None
        with contextlib.suppress(OSError):
            self._events = INotify() if listens else None
        self._changed: set[str] = set()
        self._is_whole_due = True

    def close(self) -> None:
        if self._events:
            self._events.close()
        self._events = None

    def descriptors(self) -> list[int]:
        """They can be read when there is news."""
        return [self._events.fileno()] if self._events else []

    def stamp(self, path: str) -> Stamp:
        return self.now.get(path, REMOVED)

    def look(self, *, at_all: bool = False, keeps_news: bool = False) -> set[str]:
        """Returns the paths that have changed since the last look. With `keeps_news`, the next one returns them too."""
        folders, came = set[str](), set[str]()
        for event in self._events.read(timeout=0) if self._events else ():
            at_all |= bool(event.mask & flags.Q_OVERFLOW)
            if folder := self._watched.get(event.wd):
                folders.add(folder)
                came.update([child(folder, event.name)] if event.mask & _CAME else ())
        at_all, self._is_whole_due = at_all or self._is_whole_due or not self._events, True
        if at_all or folders:
            with self.open_layer() as layer:
                for folder in layer.roots if at_all else sorted(folders):
                    if folder in layer.roots:
                        self._note(folder, stamp_in(layer, folder, layer.status(folder)))
                    if folder in self._children or folder in layer.roots:
                        self._list(layer, folder, None if at_all else came)
        if at_all:
            self.unsettled = {path for path in self.unsettled if self._is_unsettled(path)}
        changed, self._is_whole_due = self._changed, False
        self._changed = set(changed) if keeps_news else set()
        return changed

    def _list(self, layer: Layer, top: str, came: set[str] | None) -> None:
        """It goes down into the folders that are new, or into all if `came` is None."""
        waiting = [(top, came)]
        while waiting:
            folder, came = waiting.pop()
            if len(self.now) > MAX_CHANGES or folder.count("/") > MAX_DEPTH:
                raise RigError("its changes are too many or too deep to judge")
            found = self._entries(layer, folder)
            for path in self._children.get(folder, set()) - found.keys():
                self._forget(path)
            self._children[folder] = set(found)
            for path, stamp in found.items():
                if is_folder(stamp) and (came is None or path in came or path not in self._children):
                    waiting.append((path, None))
                self._note(path, stamp)

    def _entries(self, layer: Layer, folder: str) -> dict[str, Stamp]:
        found = {}
        with contextlib.suppress(FileNotFoundError, NotADirectoryError), layer.open_folder(folder) as descriptor:
            try:
                if self._events:
                    self._watched[self._events.add_watch(f"/proc/self/fd/{descriptor}", _EVENTS)] = folder
            except OSError:
                self.close()
            for name in os.listdir(descriptor):
                with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                    path = child(folder, name)
                    found[path] = stamp_in(layer, path, quiet_status(name, descriptor))
        return found

    def _note(self, path: str, stamp: Stamp) -> None:
        if self.now.get(path) != stamp:
            if not is_folder(stamp):
                for each in self._children.pop(path, ()):
                    self._forget(each)
            self.now[path] = stamp
            self._changed.add(path)
            self._compare(path)

    def _forget(self, top: str) -> None:
        for path in self.below(top):
            self.now.pop(path, None)
            self._children.pop(path, None)
            self._changed.add(path)
            self._compare(path)

    def below(self, top: str) -> list[str]:
        """A path, and all that the layer has below it."""
        found = [top]
        for path in found:
            found += self._children.get(path, ())
        return found

    def _is_unsettled(self, path: str) -> bool:
        if path in self.now:
            return self.now[path] != self.settled.get(path)
        return bool(self.settled.get(path))  # What was made here and has landed leaves no mark when it goes.

    def _compare(self, path: str) -> None:
        if self._is_unsettled(path):
            self.unsettled.add(path)
        else:
            self.unsettled.discard(path)

    def settle(self, stamps: Mapping[str, Stamp]) -> None:
        """At these stamps, the paths hold no work that has yet to land."""
        for path, stamp in stamps.items():
            if stamp or self.now.get(path) == REMOVED:
                self.settled[path] = self.news[path] = stamp
            elif self.settled.pop(path, None) is not None:
                self.news[path] = None
            self._compare(path)

    def accept(self, stamps: Mapping[str, Stamp | None]) -> None:
        """rig has written these through the view. None stands for whatever is there."""
        above = {folder for path in stamps for folder in parents(path) if folder not in self.now}
        self.look(keeps_news=True)
        copied_up = {path: self.now[path] for path in above if is_folder(self.stamp(path))}
        self.settle(copied_up | {path: self.stamp(path) if stamp is None else stamp for path, stamp in stamps.items()})
        self._changed -= stamps.keys() | copied_up.keys()

    def replaces_folder(self, path: str) -> bool:
        """Whether a folder was made anew here since this was last settled, so that nothing shows through it."""
        stamp, earlier = self.stamp(path), self.settled.get(path, REMOVED)
        return is_folder(stamp) and bool(stamp[1]) and not (is_folder(earlier) and earlier[1])

    def removes_content(self, paths: Iterable[str]) -> set[str]:
        """Those of the paths below which the real files would go."""
        return {path for path in paths if not is_folder(self.stamp(path)) or self.replaces_folder(path)}
