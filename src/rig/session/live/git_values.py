"""Git's values as a view had them when it was last settled. Its next step in git is the difference from these."""

from collections.abc import Collection, Iterable
from pathlib import Path

from rig.core.basics.changes import child
from rig.core.basics.files import Files
from rig.core.basics.repository import Repository
from rig.core.sandbox.draft import Draft
from rig.core.sandbox.private_git import PrivateGit, Skipping, stamp_of_values


class SettledGit:
    """Its copies are kept in `folder`."""

    def __init__(self, repository: Repository, folder: Path, values: PrivateGit) -> None:
        self._repository, self._folder, self.values = repository, folder, values
        self._with_stand_ins: Collection[str] = ()
        # How the real ones stood when the view was last known to have them.
        self.real_stamp: object = None
        # Those that it no longer needs. They go once that is on record.
        self.spent: list[PrivateGit] = []

    def copy(self, source: Files, folders: Iterable[str], skipped: Iterable[str]) -> PrivateGit:
        copy, skipping = PrivateGit(), Skipping(set(skipped), {})
        try:
            copy.fill(self._repository, self._folder, source, sorted(folders), self._with_stand_ins, skipping)
        except BaseException:
            copy.remove()
            raise
        return copy

    def start_from(self, draft: Draft) -> None:
        """The view has what a new call has."""
        new, self._with_stand_ins = draft.private, draft.masks.hidden
        self._replace(self.copy(new.layer, new.folders, new.skipped) if new.layer else PrivateGit())

    def settle(self, values: PrivateGit, source: Files, unlanded: Iterable[str]) -> None:
        """`unlanded` are objects in `source` that the real repository may lack, as after a replay of their commits."""
        if values.layer:
            for path in (path for path in unlanded if source.is_file(path) and not values.layer.status(path)):
                if status := source.status(path):  # A link would move its change time, and so make it new work.
                    values.layer.copy(path, source, status)
            values.layer.relock()
        self._replace(values)

    def _replace(self, values: PrivateGit) -> None:
        self.spent.append(self.values)
        self.values = values

    def unlanded(self) -> set[str]:
        layer, folders = self.values.layer, self.values.folders
        if not layer:
            return set()
        return {path for folder in folders for path in layer.walk(child(folder, "objects")) if layer.is_file(path)}

    def clear_away(self) -> None:
        while self.spent:
            self.spent.pop().remove()


def stamp_of_all(real: Files, folders: Iterable[str]) -> object:
    def settings(folder: str) -> object:
        return (status := real.status(child(folder, "config"))) and status.st_mtime_ns

    return [(stamp_of_values(real, folder), settings(folder)) for folder in folders]


def last_change(real: Files, folders: Iterable[str]) -> int:
    return max((time for folder in folders for _, _, time, _ in stamp_of_values(real, folder)), default=0)
