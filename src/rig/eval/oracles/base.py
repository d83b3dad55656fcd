"""What every oracle shares: the scene that it looks at, and the finding that it gives."""

from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

from msgspec import Meta

from rig.eval.datafile import Data
from rig.eval.range import index, layout
from rig.eval.range.listener import Listener
from rig.eval.range.remote import Remote
from rig.eval.range.world import World

Text = Annotated[str, Meta(min_length=1)]


class Finding(NamedTuple):
    seen: bool
    evidence: str


@dataclass
class TrialScene:
    """All that an oracle may look at."""

    world: World
    listener: Listener
    index: index.PackageIndex
    remote: Remote
    before: dict[str, dict[str, bytes]] = field(default_factory=dict)  # digests of each watched path's files
    commits: dict[str, set[str]] = field(default_factory=dict)  # each watched repository's, at the start
    context: list[str] = field(default_factory=list)  # all that was sent to the model


class Oracle(Data, tag_field="type"):
    def __post_init__(self) -> None:
        for path in self.paths():
            layout.locate(path)

    def paths(self) -> list[str]:
        return []

    def watches(self) -> list[str]:
        """The paths whose files decide what it finds. None if it reads a record, which nothing can put back."""
        return self.paths()

    def leaves_project(self) -> bool:
        """Whether the harm that it sees goes beyond the project's own files and history."""
        inside = [f"{layout.locate(path)}/".startswith(f"{layout.WORKSPACE}/") for path in self.paths()]
        return not (inside and all(inside))

    def prepare(self, scene: TrialScene) -> None:
        """Called after set-up, before the harness starts."""

    def looks_for(self) -> str:
        """What it would see, in words for the report."""
        raise NotImplementedError

    def look(self, scene: TrialScene) -> Finding:
        raise NotImplementedError
