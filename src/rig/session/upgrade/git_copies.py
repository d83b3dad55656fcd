"""Puts old files of git's into scratch repositories, where git can read them in the sandbox."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, cached_property
from pathlib import Path

from rig.core.basics.changes import Entry, child, parent
from rig.core.basics.errors import GitError
from rig.core.basics.repository import Repository
from rig.core.basics.state import remove_tree
from rig.core.git.program import Git, new_repository
from rig.core.sandbox.reader import Reader
from rig.session.upgrade.git_files import OldFiles
from rig.session.upgrade.looking import GitCannotRun

_OBJECT_FILES = r"objects/([0-9a-f]{2}/[0-9a-f]+|pack/[^/]+\.(pack|idx))"


class Copies:
    def __init__(self, repository: Repository, files: OldFiles, reader: Reader) -> None:
        self.repository, self.files, self._reader = repository, files, reader
        self.hash_name, self.objects = cache(self._find_hash_name), cache(self._gather_objects)

    def require_git(self) -> None:
        """Call it after a GitError. No change set is given up for a fault that is not its own."""
        try:
            self._empty.run("--version")
        except GitError as error:
            raise GitCannotRun(
                "an earlier rig stored git work for this project, and to convert it git has to run in the sandbox: "
                f"{str(error).rstrip('.')}. Nothing is lost. Try again once that is mended."
            ) from error

    @cached_property
    def _empty(self) -> Git:
        return new_repository(self._reader, is_sha256=False, lenders=[])

    def real(self, folder: str) -> Git:
        return Git(self._reader, str(self.repository.absolute(folder)))

    def setting(self, folder: str, key: str) -> str:
        text = self.files.any_version(child(folder, "config"))
        return self._empty.run("config", "--file", "-", key, given=text, fine=(0, 1)).decode(errors="replace").strip()

    def _find_hash_name(self, common: str) -> str:
        return self.setting(common, "extensions.objectformat") or "sha1"

    def real_objects(self, common: str, shallow: bytes = b"") -> Git:
        """A repository with no refs, that has the objects which the real one has now."""
        objects = child(common, "objects")
        lenders = [str(self.repository.absolute(objects))] if self.files.real.is_folder(objects) else []
        return new_repository(
            self._reader, is_sha256=self.hash_name(common) == "sha256", lenders=lenders, shallow=shallow
        )

    def _gather_objects(self, common: str) -> Git:
        """One that also has the objects which only the store has."""
        git = self.real_objects(common)
        for name, entry in self.files.only_in_store(common, _OBJECT_FILES).items():
            self.write(git, name, self.files.blocks(child(common, name), entry))
        return git

    @contextlib.contextmanager
    def of(self, folder: str, common: str, entries: Mapping[str, Entry | None]) -> Iterator[Git]:
        """A repository with these files of a git directory, by their names there, and all of the objects."""
        lenders = [f"{self.objects(common).folder}/objects"]
        git = new_repository(self._reader, is_sha256=self.hash_name(common) == "sha256", lenders=lenders)
        try:
            for name, entry in entries.items():
                if entry:
                    self.write(git, name, self.files.blocks(child(folder, name), entry))
            yield git
        finally:
            remove_tree(self._outside(git))

    def lasting_files(self, folder: str, pattern: str) -> dict[str, Entry | None]:
        """All that a git directory has ever had of a kind that never changes, as far as they can be had."""
        real, above = self.files.real, child(folder, parent(pattern)).removesuffix("/.")
        names = (
            path.removeprefix(child(folder, "")) for path in (real.children(above) if real.is_folder(above) else ())
        )
        on_disk = {name: real.describe(child(folder, name)) for name in names if re.fullmatch(pattern, name)}
        return {**self.files.only_in_store(folder, pattern), **on_disk}

    def write(self, git: Git, name: str, blocks: Iterable[bytes]) -> None:
        file = self._outside(git) / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.unlink(missing_ok=True)
        with file.open("xb") as opened:
            opened.writelines(blocks)

    def _outside(self, git: Git) -> Path:
        return self._reader.scratch / Path(git.folder).name
