"""Puts stand-ins in place of secret files, in a layer between the real files and a command's draft."""

from collections.abc import Collection, Iterable, Mapping
from io import BytesIO
from pathlib import Path
from typing import Self

from rig.core.basics.changes import Entry
from rig.core.basics.files import Files, blob_id
from rig.core.basics.repository import Repository
from rig.core.sandbox.layer import Layer, write_like


class Masks:
    """They never change once made, because a background job may have them mounted for hours."""

    def __init__(self) -> None:
        """These hide nothing."""
        self.layer: Layer | None = None
        # The blob id of each stand-in, by the path that it hides.
        self.hidden: dict[str, str] = {}
        # Git's own files among the hidden ones. A call may edit these, and their tokens are then put back.
        self.with_tokens: Collection[str] = ()

    @classmethod
    def over(
        cls,
        repository: Repository,
        scratch: Path,
        real: Files,
        stand_ins: Mapping[str, bytes],
        with_tokens: Collection[str],
    ) -> Self:
        masks = cls()
        if not stand_ins:
            return masks
        masks.layer, masks.with_tokens = Layer(repository, scratch), with_tokens
        masks.hidden = {path: blob_id(content) for path, content in stand_ins.items()}
        for path, content in sorted(stand_ins.items()):
            write_like(*masks.layer.place_for(path, real), BytesIO(content), real.status(path))
        masks.layer.relock()
        return masks

    def originals(self, real: Files, paths: Iterable[str]) -> dict[str, Entry]:
        """Enough to tell later whether these hidden files have changed, and none of their text."""
        return {path: entry for path in paths if (entry := real.describe(path))}

    @property
    def secret_files(self) -> list[str]:
        """The hidden files, apart from git's own."""
        return [path for path in self.hidden if path not in self.with_tokens]

    @property
    def layers(self) -> list[Path]:
        if self.layer:
            self.layer.relock()
        return [self.layer.path] if self.layer else []

    def remove(self) -> None:
        if self.layer:
            self.layer.remove()
