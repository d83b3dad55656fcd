"""Which versions a transition replaces, and why each is kept. Promise 4 is here."""

from collections import Counter
from collections.abc import Callable, Iterable

from msgspec import Struct

from rig.core.basics.changes import Change, Entry
from rig.core.basics.files import blob_id_of_start
from rig.core.store.blobs import BLOCK, Rank
from rig.core.store.ledger import USERS, Ledger
from rig.core.store.records import ChangeSet


class Replaced(Struct, frozen=True):
    by_rank: dict[Rank, dict[str, Entry]]
    # For a large file that only grows: how many bytes stay.
    staying: dict[str, int]

    def size(self, rank: Rank) -> int:
        return sum(entry.size - self.staying.get(path, 0) for path, entry in self.by_rank[rank].items())


def new_files(changes: Iterable[Change]) -> dict[str, Entry]:
    return {c.path: c.after for c in changes if c.after and c.after.kind == "file" and c.edits}


def old_files(changes: Iterable[Change]) -> dict[str, Entry]:
    return {c.path: c.before for c in changes if c.before and c.before.kind == "file" and c.edits}


def replaced_by(
    steps: list[Change],
    change_set: ChangeSet,
    ledger: Ledger | None,
    new_content: Callable[[str, Entry], Iterable[bytes]],
) -> Replaced:
    """Without a ledger, as in an undo, nothing counts as superseded."""
    old, new = old_files(steps), new_files(steps)
    overwritten = [(path, entry.content) for path, entry in old.items() if path in new]
    written = ledger.written(overwritten) if ledger and change_set.is_foreground else {}
    found = Replaced({rank: {} for rank in Rank if rank > Rank.SHOWN}, {})
    copies = Counter(entry.content for entry in old.values() if entry.size > BLOCK)
    for path, entry in old.items():
        is_superseded = written.get((path, entry.content), USERS).by == "foreground"
        rank = Rank.REBUILDABLE if path in change_set.rebuildable else Rank.SUPERSEDED if is_superseded else Rank.NEEDED
        found.by_rank[rank][path] = entry
        grows = (after := new.get(path)) and BLOCK < entry.size < after.size and copies[entry.content] == 1
        if after and grows and blob_id_of_start(new_content(path, after), entry.size) == entry.content:
            found.staying[path] = entry.size
    return found
