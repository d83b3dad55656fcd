"""What the sandbox is handed for the sake of the programs in it. It is given only what a command may see."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Protocol

from rig.core.sandbox.gitconfig import GitConfig


class Fittings(Protocol):
    def write(self, own: Path, git: GitConfig) -> None:
        """Fill the folder that the sandbox shows as rig's own."""

    def ignore(self, stand_ins: Iterable[str], work_trees: Collection[str]) -> None:
        """Have git ignore these."""

    def variables(self, allowed: Mapping[str, str], proxy_port: int, *, signs: bool) -> dict[str, str]:
        """A command's environment."""

    def additions(self, allowed: Mapping[str, str], proxy_port: int, /) -> Mapping[str, bytes]:
        """What to show in the place of some of the machine's files."""
