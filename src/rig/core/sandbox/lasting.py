"""The view of a named draft: one overlay, which all of a rig's commands, jobs and file tools share.

From the top down it has the draft's own files, the links to git's objects, a curtain, and the real files. The curtain
hides all of the real files but those that are meant to show through, and puts stand-ins over the secrets among them.
So a source folder exists in the top layer alone, where the kernel lets it be renamed.
"""

import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Protocol

from rig.core.basics.changes import child, is_within, parents
from rig.core.basics.errors import SecretExposed
from rig.core.basics.files import Files
from rig.core.basics.repository import Repository
from rig.core.sandbox.box import Sandbox
from rig.core.sandbox.layer import Layer
from rig.core.sandbox.live import View
from rig.core.sandbox.masks import Masks
from rig.core.sandbox.view import Mount

# Where the overlays are mounted, in the scratch folder as the keeper sees it.
_PLACE = "lasting"
# With these before its path, a reader finds the draft's own files, the same on top of the real ones, and its objects.
WORK, OVER_REAL, LINKED = "/run/rig-work", "/run/rig-over-real", "/run/rig-linked"


def for_reading(repository: Repository, folder: Path) -> list[Mount]:
    mounts = []
    for number, tree in enumerate(repository.trees):
        work, objects = (f"{folder}/{name}/{number}" for name in ("work", "objects"))
        layers = {WORK: [work, objects], OVER_REAL: [work, str(tree)], LINKED: [objects]}
        mounts += [Mount("overlay", f"{prefix}{tree}", lowers) for prefix, lowers in layers.items()]
    return mounts


class Copies(Protocol):
    """What is known of how the draft began."""

    def unedited(self, paths: Collection[str], files: Files) -> Collection[str]: ...
    def note_hidden(self, stand_ins: dict[str, str]) -> None: ...


class LastingView(View):
    def __init__(
        self, sandbox: Sandbox, repository: Repository, folder: Path, shown_through: list[str], copies: Copies
    ) -> None:
        self._sandbox, self._shown, self._copies = sandbox, set(shown_through), copies
        # The masks that are known to be in effect.
        self._checked_masks: Masks | None = None
        self._ways = {above for path in shown_through for above in parents(path)}
        self._curtain = Layer(repository, sandbox.scratch)
        # What the curtain has at each path: the blob id of a stand-in, or nothing for a mark of removal.
        self._drawn: dict[str, str] = {}
        self._ever_secret: set[str] = set()
        mounts = []
        for number, (tree, root) in enumerate(zip(repository.trees, self._curtain.roots, strict=True)):
            lowers = [f"{folder}/objects/{number}"]
            if any(is_within(path, root) for path in shown_through):
                lowers += [f"{self._curtain.path.name}/{number}", str(tree)]
            mounts.append(Mount("overlay", f"{_PLACE}/{number}", lowers, f"{folder}/work/{number}"))
        self._mounts = mounts
        super().__init__(repository, _PLACE, sandbox.mount_for_all(mounts), folder / "work")

    def catch_up(self, real: Files, masks: Masks, stop_jobs: Callable[[str], None], *, forgets: bool) -> None:
        """Hide what has come among the real files, or become secret. Raises SecretExposed if that cannot be done."""
        are_new = masks is not self._checked_masks
        self._draw_curtain(real, masks)
        if forgets or are_new:
            self.forget_lookups()
        if are_new:
            self._hide_copies(real, masks)
        # The kernel does not look again at a folder that a job is using, and so misses a stand-in that comes later.
        if are_new and (exposed := self._exposed(real, masks)):
            stop_jobs(exposed[0])
            self.forget_lookups()
            if self._exposed(real, masks):
                raise SecretExposed(f"the secret {exposed[0]} cannot be hidden. Start rig again")
        self._checked_masks = masks

    def _hide_copies(self, real: Files, masks: Masks) -> None:
        """Whoever made the draft, no copy of a secret stays in it: as it is now, or as it was when it was copied."""
        with self.files() as files, self.own_files() as work:
            copied = [path for path in masks.hidden if work.is_file(path)]
            paths = {*self._copies.unedited(copied, work), *(p for p in copied if work.read(p) == real.read(p))}
            work.relock()
            for path in paths:
                if masks.layer and (status := masks.layer.status(path)):
                    folder, name = files.at(path, write=True)
                    os.unlink(name, dir_fd=folder)
                    files.copy(path, masks.layer, status)
        if paths:
            self._copies.note_hidden({path: masks.hidden[path] for path in paths})

    def shows_through(self, path: str) -> bool:
        return not self._shown.isdisjoint((path, *parents(path)))

    def _draw_curtain(self, real: Files, masks: Masks) -> None:
        """Hide whatever has come among the real files since last time."""
        wanted = {path: blob for path, blob in masks.hidden.items() if self.shows_through(path)}
        # The overlay can still reach a secret whose folder the user has renamed.
        self._ever_secret.update(wanted)
        wanted |= {path: "" for path in self._ever_secret if not real.status(path)}
        for folder in filter(real.is_folder, self._ways):
            if any(is_within(folder, root) for root in self._curtain.roots):
                with real.open_folder(folder) as descriptor:
                    paths = {child(folder, name) for name in os.listdir(descriptor)}
                # A file that has taken the place of a folder on the way is hidden too, by the curtain's own folder.
                wanted |= dict.fromkeys(paths - self._ways - self._shown, "")
        for way in self._ways:
            if any(is_within(way, root) for root in self._curtain.roots):
                self._curtain.add_folder(way, real)
        for path, blob in list(self._drawn.items()):
            if path in self._ever_secret and wanted.get(path) != blob:
                folder_descriptor, name = self._curtain.at(path, write=True)
                os.unlink(name, dir_fd=folder_descriptor)
                del self._drawn[path]
        for path in wanted.keys() - self._drawn.keys():
            if not wanted[path]:
                self._curtain.mark_removed(path, real)
            elif masks.layer and (status := masks.layer.status(path)):
                self._curtain.copy(path, masks.layer, status)
            self._drawn[path] = wanted[path]
        self._curtain.relock()

    def _exposed(self, real: Files, masks: Masks) -> list[str]:
        """The secrets whose real text shows through."""
        with self.files() as files, self.own_files() as work:
            from_below = [path for path in masks.hidden if not work.status(path) and files.is_file(path)]
            return [path for path in from_below if files.read(path) == real.read(path)]

    def forget_lookups(self) -> None:
        """An overlay remembers what it has found. Since then the curtain, or another rig, may have changed that."""
        self._sandbox.refresh_mounts(self._mounts)

    def close(self) -> None:
        super().close()
        self._curtain.remove()
