"""Makes the draft of each call, and keeps the layers that drafts share up to date: stand-ins, and private git."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Protocol

from rig.core.basics.changes import parents
from rig.core.basics.files import Files
from rig.core.basics.repository import Repository
from rig.core.sandbox.draft import Draft
from rig.core.sandbox.layer import Layer
from rig.core.sandbox.masks import Masks
from rig.core.sandbox.private_git import PrivateGit, Skipping, stamp_of_values

# Takes the real files and the secrets among them. Those are hidden whatever it gives.
Skip = Callable[[Files, Collection[str]], Skipping]


class ToHide(Protocol):
    """The secrets among the real files."""

    @property
    def mark(self) -> object:
        """Changes when the same files may call for other stand-ins."""

    def files(self, real: Files) -> dict[str, list[str]]: ...

    def with_tokens(self, real: Files) -> set[str]: ...

    def stand_ins(self, real: Files) -> dict[str, bytes]: ...


class Drafts:
    """Without a sandbox, a file tool can still write to a draft, but no program can run on one."""

    def __init__(self, repository: Repository, scratch: Path, skip: Skip) -> None:
        self._repository, self._scratch, self._skip = repository, scratch, skip
        self.masks, self._private = Masks(), PrivateGit()
        # How the secrets and git's values stood last time.
        self._masked: object = None
        self._values: object = None
        # A job has these mounted. They go with the scratch folder.
        self._in_use: list[Masks | PrivateGit] = []
        self._spent: Layer | None = None

    def new(self) -> Draft:
        """For what rig itself writes. Call `hide` first."""
        return self._new_with(PrivateGit())

    def for_command(self, real: Files, git_folders: list[str]) -> Draft:
        """Call `hide` first."""
        above = sorted({folder for path in git_folders for folder in (path, *parents(path))})
        values = (self.masks, [stamp_of_values(real, folder) for folder in git_folders], _modes(real, above))
        if values != self._values:
            skipped = self._skip(real, set(self.masks.secret_files))
            self._remove(self._private)
            self._private, self._values = PrivateGit(), None
            self._private.fill(self._repository, self._scratch, real, git_folders, self.masks.hidden, skipped)
            self._values = values
        return self._new_with(self._private)

    def _new_with(self, private: PrivateGit) -> Draft:
        return Draft(Layer(self._repository, self._scratch), self.masks, private, self._discard)

    def _discard(self, layer: Layer) -> None:
        self.clear_away()
        self._spent = layer

    def clear_away(self) -> None:
        """Remove the last call's draft. The time to do that is while the next command starts, when rig only waits."""
        spent, self._spent = self._spent, None
        if spent:
            spent.remove()

    def hide(self, secrets: ToHide, real: Files) -> Masks:
        """They are made again when a secret changes, or the mode of a folder above one."""
        with_tokens = secrets.with_tokens(real)
        watched = [*secrets.files(real), *with_tokens]
        # The folders are sorted so that each is one step from the last, however deep they go.
        folders = sorted({folder for path in watched for folder in parents(path)})
        masked = ({path: _stamp(real, path) for path in watched}, _modes(real, folders), secrets.mark)
        if masked != self._masked:
            masks = Masks.over(self._repository, self._scratch, real, secrets.stand_ins(real), with_tokens)
            self._remove(self.masks)
            self.masks, self._masked = masks, masked
        return self.masks

    def to_last(self, draft: Draft, folder: Path | None = None) -> Draft:
        """Its lower layers now stay until the sandbox ends. With a `folder`, what is written to it goes there."""
        self._in_use += [draft.masks, draft.private]
        if folder:
            draft.files.remove()
            draft.files = Layer(self._repository, folder, "work")
        return draft

    def close(self) -> None:
        self.clear_away()
        self._remove(self.masks)
        self._remove(self._private)

    def _remove(self, layer: Masks | PrivateGit) -> None:
        if layer not in self._in_use:
            layer.remove()


def _modes(real: Files, folders: list[str]) -> dict[str, int]:
    """A layer's folders hide the modes of the real ones."""
    return {path: status.st_mode for path in folders if (status := real.status(path))}


def _stamp(real: Files, path: str) -> tuple[int, int, int] | None:
    status = real.status(path)
    return (status.st_ino, status.st_ctime_ns, status.st_size) if status else None
