"""What a person is told of earlier undos, and the staged texts that an undo takes out of the index."""

import contextlib
from collections.abc import Collection, Iterator
from functools import partial

from rig.core.basics.changes import child, net_effect
from rig.core.basics.errors import GitError, RigError
from rig.core.basics.files import Files
from rig.core.git.comparing import RealValues
from rig.core.git.history import versions_of
from rig.core.git.values import SUBMODULE, GitChange, staged
from rig.core.store.plan import Plan
from rig.core.store.records import ChangeSet
from rig.core.store.store import Store
from rig.core.workspace import Workspace


def last_undo(store: Store) -> list[str]:
    """The change sets that the latest undo took back, oldest first."""
    return store.database.column(
        "SELECT id FROM change_sets WHERE state = 'undone' AND undo_number = "
        "(SELECT max(undo_number) FROM change_sets WHERE state = 'undone') ORDER BY turn"
    )


def unreported(store: Store) -> list[str]:
    """Those whose undo ended without living to say so, newest first."""
    return store.database.column(
        "SELECT id FROM change_sets WHERE state = 'undone' AND is_unreported ORDER BY turn DESC"
    )


def forgotten(store: Store) -> int:
    """How many landed change sets can no longer be undone."""
    return int(store.database.value("SELECT forgotten FROM work_tree"))


def save_staged_texts(workspace: Workspace, undone: list[ChangeSet], plans: list[Plan]) -> None:
    """The store has them in a pack, for a redo. A plain file is easier to get at."""
    store, changed = workspace.store, {c.path for c in net_effect(step for plan in plans for step in plan.steps)}
    with (
        contextlib.suppress(GitError, OSError, RigError),  # The undo is done, so nothing may say that it failed.
        Files(workspace.repository.top) as real,
        contextlib.closing(RealValues(real, store.git.on_real_files)) as now,
    ):
        for change_set, plan in zip(undone, plans, strict=True):
            texts = [(path, [text]) for each in plan.git for path, text in _only_in_index(now, real, each, changed)]
            if folder := store.retention.save(change_set.id, texts):
                workspace.tell(f"This undo puts some staged text back in no file. That text is saved in {folder}")


def _only_in_index(
    now: RealValues, real: Files, change: GitChange, changed: Collection[str]
) -> Iterator[tuple[str, bytes]]:
    """The staged texts that a change took away, for files that the undo left with other content."""
    if not change.place.work_tree or not now.exists(change.place.folder):
        return
    paths: dict[str, str] = {}
    for name, move in change.index().items():
        path = child(change.place.work_tree, name)
        if path not in changed and move.old[:1] == "H":
            on_disk = versions_of(real.describe(path), partial(real.read, path))
            paths |= {each.id: path for each in staged(move.old) if each not in on_disk and each.mode != SUBMODULE}
    if paths:
        yield from ((paths[blob], text) for blob, text in now.git(change.place.folder).contents(paths))
