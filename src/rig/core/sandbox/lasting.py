"""The view of a named draft: one overlay, which all of a rig's commands, jobs and file tools share.

From the top down it has the draft's own files, the links to git's objects, a curtain, and the real files. The curtain
hides all of the real files but those that are meant to show through, and puts stand-ins over the secrets among them.
So a source folder exists in the top layer alone, where the kernel lets it be renamed.
"""

import os
from collections.abc import Collection
from pathlib import Path

from rig.core.changes import child, is_within, parents
from rig.core.files import Files
from rig.core.repository import Repository
from rig.core.sandbox.box import Sandbox
from rig.core.sandbox.layer import Layer
from rig.core.sandbox.masks import Masks
from rig.core.sandbox.view import Mount

# Where the overlays are mounted, in the scratch folder as the keeper sees it.
_PLACE = "lasting"


class ViewFiles(Layer):
    """The files as a command in the draft sees them."""

    def __init__(self, repository: Repository, descriptor: int) -> None:
        super().__init__(repository, Path("/proc/self/fd"), str(descriptor))


class LastingView:
    def __init__(self, sandbox: Sandbox, repository: Repository, folder: Path, shown_through: Collection[str]) -> None:
        self._sandbox, self._repository, self._shown = sandbox, repository, set(shown_through)
        self._folder = folder
        self._ways = {above for path in shown_through for above in parents(path)}
        self._curtain = Layer(repository, sandbox.scratch)
        # What the curtain has at each path: the blob id of a stand-in, or nothing for a mark of removal.
        self._drawn: dict[str, str] = {}
        mounts = []
        self.trees: list[Mount] = []
        for number, (tree, root) in enumerate(zip(repository.trees, self._curtain.roots, strict=True)):
            lowers = [f"{folder}/objects/{number}"]
            if any(is_within(path, root) for path in shown_through):
                lowers += [f"{self._curtain.path.name}/{number}", str(tree)]
            mounts.append(Mount("overlay", f"{_PLACE}/{number}", lowers, f"{folder}/work/{number}"))
            self.trees.append(Mount("bind", str(tree), [f"{_PLACE}/{number}"]))
        self._mounts = mounts
        self._descriptor = sandbox.mount_for_all(mounts)

    def files(self) -> ViewFiles:
        return ViewFiles(self._repository, self._descriptor)

    def shows_through(self, path: str) -> bool:
        return not self._shown.isdisjoint((path, *parents(path)))

    def draw_curtain(self, real: Files, masks: Masks) -> None:
        """Hide whatever has come among the real files since last time."""
        wanted = {path: blob for path, blob in masks.hidden.items() if self.shows_through(path)}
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
            if blob and wanted.get(path) != blob:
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

    def exposed(self, real: Files, masks: Masks) -> list[str]:
        """The secrets whose real text shows through."""
        with self.files() as files, Layer(self._repository, self._folder, "work") as work:
            from_below = [path for path in masks.hidden if not work.status(path) and files.is_file(path)]
            return [path for path in from_below if files.read(path) == real.read(path)]

    def free_for_renaming(self, folder: str) -> None:
        """A folder in which real files show cannot be renamed. So they are copied, and it is then cut loose from them.

        What a command sees is the same after each step, so a kill does no harm.
        """
        if folder not in self._ways and not self.shows_through(folder):
            return
        with self.files() as files, Layer(self._repository, self._folder, "work") as work:
            if not files.is_folder(folder) or (work.is_folder(folder) and work.is_opaque(folder)):
                return
            for path in files.walk(folder):
                if not work.status(path) and (status := files.status(path)):
                    above, name = files.at(path)
                    # The overlay copies whatever is written to.
                    os.utime(name, ns=(status.st_atime_ns, status.st_mtime_ns), dir_fd=above, follow_symlinks=False)
            work.make_opaque(folder)
        self.forget_lookups()

    def forget_lookups(self) -> None:
        """An overlay remembers what it has found. Since then the curtain, or another rig, may have changed that."""
        self._sandbox.refresh_mounts(self._mounts)

    def close(self) -> None:
        os.close(self._descriptor)
        self._curtain.remove()
