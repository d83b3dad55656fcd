"""Puts stand-ins in place of secret files, in a layer between the real files and a command's draft."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Self

from rig.core.basics.files import Files, blob_id
from rig.core.basics.gitindex import read_index
from rig.core.basics.repository import Repository
from rig.core.sandbox.layer import Layer


class Masks:
    """They never change once made, because a background job may have them mounted for hours."""

    def __init__(self, repository: Repository) -> None:
        """These hide nothing."""
        self.layer: Layer | None = None
        # The blob id of each stand-in, by the path that it hides.
        self.hidden: dict[str, str] = {}
        # Git's own files among the hidden ones. A call may edit these, and their tokens are then put back.
        self.with_tokens: Collection[str] = ()
        self.index = repository.relative(repository.git_folder / "index")
        # The names that git was told to skip. That mark must not land.
        self.skipped: set[bytes] = set()

    @classmethod
    def over(
        cls,
        repository: Repository,
        scratch: Path,
        real: Files,
        stand_ins: Mapping[str, bytes],
        with_tokens: Collection[str],
    ) -> Self:
        masks = cls(repository)
        if not stand_ins:
            return masks
        masks.layer, masks.with_tokens = Layer(repository, scratch), with_tokens
        masks.hidden = {path: blob_id(content) for path, content in stand_ins.items()}
        for path, content in sorted({**stand_ins, **masks._index_that_skips(real)}.items()):
            with masks.layer.create(path, real) as file:
                file.write(content)
                file.flush()
                if status := real.status(path):
                    os.utime(file.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
        masks.layer.relock()
        return masks

    @property
    def secret_files(self) -> list[str]:
        """The hidden files, apart from git's own."""
        return [path for path in self.hidden if path not in self.with_tokens]

    @property
    def layers(self) -> list[Path]:
        if self.layer:
            self.layer.relock()
        return [self.layer.path] if self.layer else []

    def _index_that_skips(self, real: Files) -> dict[str, bytes]:
        """Git would report a tracked stand-in as modified, and commit it. So a copy of the index says to skip it."""
        index = read_index(real.whole_index(self.index)) if may_track(real, self.index, self.hidden) else None
        if not index:
            return {}
        names = set(map(os.fsencode, self.hidden))
        self.skipped = {entry.name for entry in index.entries if entry.name in names and not entry.more_flags}
        return (
            {self.index: index.without_doubtful_caches().with_skipped(self.skipped, True).to_bytes()}
            if self.skipped
            else {}
        )

    def remove(self) -> None:
        if self.layer:
            self.layer.remove()


def may_track(real: Files, index: str, paths: Collection[str]) -> bool:
    """False if the index surely has none of these. Searching a large one is far quicker than reading its entries."""
    if not paths or not real.is_file(index):
        return False
    if real.read(index, 8)[4:] == b"\0\0\0\4" or real.may_be_split(index):
        return True  # Version 4 stores only the end of each name.
    names = [os.fsencode(path) + b"\0" for path in paths]
    carried, longest = b"", max(map(len, names))
    for block in real.blocks(index):
        seam = carried + block[:longest]
        if any(name in block or name in seam for name in names):
            return True
        carried = block[-longest:]
    return False
