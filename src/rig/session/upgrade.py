"""Converts what earlier rigs stored."""

from pathlib import Path

from rig.core.basics.repository import Repository
from rig.core.basics.state import state_of, state_root
from rig.core.basics.types import Limits, Tell
from rig.core.store.database import FILE_NAME
from rig.core.store.ledger import Grant
from rig.core.store.opening import open_store
from rig.core.store.store import Store

OLD_LEDGER = "ledger.sqlite"


def convert(repository: Repository, state: Path, limits: Limits, tell: Tell) -> None:
    """To be written."""


def old_grants(place: Path, folder: str, top: Path) -> list[Grant]:
    return []


def open_if_stored(repository: Repository, tell: Tell) -> Store | None:
    """For a command that only looks, and so should leave no state behind where there was none."""
    has_state = (state_of(repository.top) / FILE_NAME).exists() or any(state_root().glob(f"*/{OLD_LEDGER}"))
    return open_store(repository, Limits(), tell, convert) if has_state else None
