"""A view that lasts, as a job's, a wrapped agent's or a named draft's does, while the real files change below it.

It is a call's view, mounted once. What is judged is always a copy of what its programs have written. All else that
it needs is done from outside the core, but for hiding the secrets that come later.
"""

import contextlib
import os
from io import BytesIO
from pathlib import Path

from rig.core.basics.changes import parents
from rig.core.basics.errors import SecretExposed
from rig.core.basics.files import Files
from rig.core.basics.repository import Repository
from rig.core.sandbox.box import Sandbox
from rig.core.sandbox.draft import NOW, START, Draft
from rig.core.sandbox.layer import Layer, write_like
from rig.core.sandbox.masks import Masks
from rig.core.sandbox.private_git import PrivateGit
from rig.core.sandbox.reader import Reader, Readers
from rig.core.sandbox.view import Mount


class LiveView:
    """`draft` has its layers. `mounted` is the `Process.view` of a job that has it already."""

    def __init__(
        self, repository: Repository, sandbox: Sandbox, draft: Draft, mounted: list[int] | None = None
    ) -> None:
        self._repository, self.draft, place = repository, draft, f"view-{os.urandom(4).hex()}"
        self._sandbox = sandbox
        self._mounts = [
            each._replace(target=f"{place}/{number}") for number, each in enumerate(self._overlays(sandbox))
        ]
        self._descriptor = sandbox.adopt(place, mounted) if mounted else sandbox.mount_for_all(self._mounts)
        self.trees = [Mount("bind", str(tree), [f"{place}/{number}"]) for number, tree in enumerate(repository.trees)]
        # The stand-ins that `hide` has written, until they are taken note of.
        self.newly_hidden: list[str] = []

    def _overlays(self, sandbox: Sandbox) -> list[Mount]:
        return self.draft.trees(sandbox)

    def files(self) -> Layer:
        """As its programs see them."""
        return Layer(self._repository, Path("/proc/self/fd"), str(self._descriptor))

    def own_files(self) -> Layer:
        """Only those that were copied or written, without the real ones that show through."""
        return Layer(self._repository, self.draft.files.path.parent, self.draft.files.path.name)

    def forget_lookups(self) -> None:
        """An overlay remembers what it has found below it, even once that has been moved or removed."""
        self._sandbox.refresh_mounts(self._mounts)

    def hide(self, real: Files, masks: Masks) -> None:
        """Cover each secret that its own masks lack, unless the view has something of its own in that place."""
        if not (late := sorted(masks.hidden.keys() - self.draft.masks.hidden.keys())):
            return
        with self.files() as files, self.own_files() as own:
            for path in (path for path in late if not own.covers(path) and not self._is_out_of_sight(path, files)):
                own.relock()
                try:
                    self._put_stand_in(files, path, masks)
                except OSError as error:
                    if not own.covers(path) and files.is_file(path):
                        raise SecretExposed(f"the secret {path} cannot be hidden. Start rig again") from error
                files.relock()

    def _is_out_of_sight(self, path: str, files: Layer) -> bool:
        return False

    def _put_stand_in(self, files: Files, path: str, masks: Masks) -> None:
        """By a rename, since the overlay would copy the real text if the file were opened."""
        layer = masks.layer
        assert layer
        for missing in reversed([folder for folder in parents(path) if not files.status(folder)]):
            above, name = files.at(missing, write=True)
            os.mkdir(name, status.st_mode if (status := layer.status(missing)) else 0o700, dir_fd=above)
        (folder, name), new = files.at(path, write=True), f".rig-{os.urandom(6).hex()}"
        write_like(folder, new, BytesIO(layer.read(path)), layer.status(path))
        os.rename(new, name, src_dir_fd=folder, dst_dir_fd=folder)
        self.newly_hidden.append(path)

    def writer(self, readers: Readers, source: Draft, earlier: PrivateGit) -> contextlib.closing[Reader]:
        """Its programs find this view in the project's place, a new call's at NOW, and `earlier` at START."""

        def mounts(sandbox: Sandbox) -> list[Mount]:
            now, start = ([*each.layers, *source.masks.layers] for each in (source.private, earlier))
            return [*self.trees, *sandbox.overlays(now, None, at=NOW), *sandbox.overlays(start, None, at=START)]

        return contextlib.closing(Reader(readers, mounts))

    def close(self) -> None:
        os.close(self._descriptor)
