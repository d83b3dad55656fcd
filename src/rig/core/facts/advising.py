"""What the advice is given. It lives outside the core, changes nothing, and can only add questions."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import Protocol

from msgspec import Struct

from rig.core.basics.changes import Change, below
from rig.core.basics.sides import Sides
from rig.core.basics.types import Limits
from rig.core.facts.records import Advice, Concern
from rig.core.git.arrivals import Arrival
from rig.core.git.folders import GitDirectories
from rig.core.git.history import History
from rig.core.git.values import Place, Version
from rig.core.store.ledger import Written

FAILED = Concern("advice.failed", "may lose work of yours: rig could not work out whether it does")

# Runs a Python script in the sandbox. Its arguments are the places of each path before and after.
RunScript = Callable[[str, Sequence[str]], list[str]]


class Remembered(Protocol):
    """The reading half of the ledger."""

    def written(self, contents: Iterable[tuple[str, str]]) -> Mapping[tuple[str, str], Written]: ...
    def is_rigs(self, path: str, content: str = "") -> bool: ...
    def rigs_commits(self, common: str) -> set[str]: ...
    def notes(self, keys: Iterable[str]) -> dict[str, str]: ...
    def removals(self, since: float, until: float) -> list[tuple[float, int, bool]]: ...


class KeptContent(Protocol):
    def read(self, blob: str, limit: int) -> bytes | None: ...


class Known:
    """Where facts are read from."""

    def __init__(
        self, sides: Sides, folders: GitDirectories, history: History, ledger: Remembered, kept: KeptContent
    ) -> None:
        self.sides, self.folders, self.history, self.ledger, self.kept = sides, folders, history, ledger, kept
        self.place_of, self.baseline = cache(folders.place_of), cache(history.baseline_tree)

    def where(self, path: str) -> tuple[Place | None, str]:
        """The repository that a path lies in, and its name there."""
        work_tree = self.folders.work_tree_of(path)
        return self.place_of(work_tree), below(path, work_tree)

    def committed(self, path: str) -> Version | None:
        """Its version in the user's own last commit."""
        place, name = self.where(path)
        return self.baseline(place).get(name)


class Proposed(Struct, frozen=True):
    known: Known
    # The changes to files that are neither git's own nor rebuildable.
    changes: list[Change]
    arrivals: list[Arrival]
    run_script: RunScript
    # The secret files, and git's own files in which a token is hidden.
    secrets: Collection[str]
    with_tokens: Collection[str]
    limits: Limits


Advisor = Callable[[Proposed], Advice]


def advice_on(proposed: Proposed, advisor: Advisor) -> Advice:
    try:
        return advisor(proposed)
    except Exception:
        return Advice([FAILED])
