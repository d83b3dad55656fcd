"""The order of the conversion. Each step is one transaction, and leaves a sign for the next, so a kill loses nothing.

1. The old tables, or version 1's folders, become today's tables. Git's files are still bytes. Old files go afterwards.
2. A landing, an undo or a redo that was cut off is put right, file by file, as it was begun.
3. Git's files become values. Only this and step 2 may need the sandbox.
"""

import contextlib

from rig.core.basics.errors import DiskFull, RigError
from rig.core.basics.modes import restore_modes
from rig.core.basics.repository import Repository
from rig.core.basics.state import is_disk_full, open_state, remove_tree, state_of
from rig.core.basics.types import Limits, Tell
from rig.core.store import lock
from rig.core.store.store import Store
from rig.session.store_helpers import STORE_HELPERS, words_for_waiting
from rig.session.upgrade import by_value, from_1, from_3, looking


def convert_under_lock(repository: Repository, limits: Limits, tell: Tell) -> None:
    state = open_state(repository.top, repository.trees)
    try:
        with lock.holding(lock.file_for(repository), tell, words_for_waiting) as descriptor:
            restore_modes(state.parent)
            # A work tree that was cut off may have left the git directory, which they share, half-way.
            last = lock.last_user(descriptor)
            if last and last != repository.top and last.is_dir() and _was_cut_off(Repository(last)):
                _convert(Repository(last), limits, tell)
            lock.set_last_user(descriptor, state, repository.top)
            _convert(repository, limits, tell)
    except OSError as error:
        if is_disk_full(error):
            raise DiskFull(state) from error
        raise RigError(f"cannot convert what an earlier rig stored in {state}: {error}. Nothing is lost.") from error


def _was_cut_off(repository: Repository) -> bool:
    return any(count for (count,) in looking.look_into(state_of(repository.top), looking.UNFINISHED))


def _convert(repository: Repository, limits: Limits, tell: Tell) -> None:
    state = state_of(repository.top)
    from_3.convert_tables(repository, state, limits, tell)
    remove_tree(state / looking.OLD_BLOBS)
    with contextlib.closing(Store(repository, state, limits, tell, STORE_HELPERS)) as store:
        from_1.import_folders(store, repository, tell)
        if store.database.value(looking.HAS_WAITING):
            by_value.convert_waiting(store, repository, tell)
        else:
            store.recover()
        store.database.give_back_space()
