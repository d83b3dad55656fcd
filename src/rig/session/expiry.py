"""Removes the journals, conversations and notes that are past their days, but no journal that is yet to be sent."""

import contextlib
import os
import time
from pathlib import Path

from rig.core.store.store import Store
from rig.sending.outbox import KINDS, mark_of

_DAY = 86_400


def remove_old_records(store: Store) -> None:
    limits, upgraded_at = store.limits, store.database.value("SELECT upgraded_at FROM work_tree")
    kept_for = dict.fromkeys(("journal", "sent"), limits.journal_days)
    kept_for |= dict.fromkeys(("conversations", "notes"), limits.conversation_days)
    for folder, days in kept_for.items():
        oldest = time.time() - days * _DAY
        # The first version promised to keep these for ever, so their days begin with the upgrade.
        if upgraded_at >= oldest:
            continue
        for above, _, names in os.walk(store.state / folder):
            for name in names:
                with contextlib.suppress(FileNotFoundError):
                    if os.stat(f"{above}/{name}").st_mtime < oldest and not (
                        folder == "journal" and _is_unsent(Path(above, name))
                    ):
                        os.unlink(f"{above}/{name}")


def _is_unsent(journal: Path) -> bool:
    return any(mark_of(journal, kind).exists() for kind in KINDS)
