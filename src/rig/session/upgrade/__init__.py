"""Converts what earlier rigs stored, once. Every start comes through here, so all but the first look is imported late.

Undoing a converted change set restores refs, stashes and the index, but not reflogs.

looking.py       whether there is anything to convert
moved.py         finds the state of a project that has moved
steps.py         the order of the conversion, and why a kill loses nothing
old_records.py   a change set as the releases recorded it
from_1.py        version 1: a folder for each change set
from_3.py        versions 2 and 3: other tables, and large content in files
origins.py       whose text a file holds
by_value.py      gives each change set git's values in place of git's files, with the help of git_*.py
"""

import contextlib

from rig.core.basics.repository import Repository
from rig.core.basics.state import open_state, state_of, state_root
from rig.core.basics.types import Limits, Tell
from rig.core.store.database import FILE_NAME
from rig.core.store.store import Store
from rig.session.store_helpers import STORE_HELPERS
from rig.session.upgrade import looking
from rig.session.upgrade.moved import follow_move, note_place


def convert(repository: Repository, limits: Limits, tell: Tell) -> None:
    if not (state_of(repository.top) / FILE_NAME).exists():
        follow_move(repository, tell)
    if looking.has_work(repository):
        from rig.session.upgrade.steps import convert_under_lock

        convert_under_lock(repository, limits, tell)


def open_if_stored(repository: Repository, tell: Tell) -> Store | None:
    """For a command that only looks, and so should leave no state behind where there was none. Use only its ledger."""
    has_state = (state_of(repository.top) / FILE_NAME).exists() or any(state_root().glob(f"*/{looking.OLD_LEDGER}"))
    if not has_state:
        return None
    # The ledger is ready before git is needed. The change sets wait for a rig that can run git.
    with contextlib.suppress(looking.GitCannotRun):
        convert(repository, Limits(), tell)
    store = Store(repository, open_state(repository.top, repository.trees), Limits(), tell, STORE_HELPERS)
    try:
        with store.lock():
            note_place(store, repository.top)
    except BaseException:
        store.close()
        raise
    return store
