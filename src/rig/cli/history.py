"""What `diff`, `undo` and `review` share: the change sets of a workspace, and how to name them."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Self

from rig.core.journal import Journal
from rig.core.policy.load import load_policy
from rig.core.repository import Repository
from rig.core.state import new_id, workspace_state
from rig.core.text import one_line
from rig.gate import Gate
from rig.workspace.diff import net_changes, unified
from rig.workspace.record import Record
from rig.workspace.store import Store


class History:
    """The current folder's change sets. A conversation passes its gate, whose policy and journal then hold."""

    def __init__(self, policy: str | None = None, gate: Gate | None = None) -> None:
        workspace = gate.workspace if gate else Path.cwd().resolve()
        repository = gate.repository if gate else Repository(workspace)
        self.policy = gate.policy if gate else load_policy(workspace, policy)
        self._state, self._given = workspace_state(workspace, repository.trees), gate.journal if gate else None
        self.store = Store(repository, self._state, self.policy.limits)

    @cached_property
    def _journal(self) -> Journal:
        return self._given or Journal(self._state, new_id())

    def records(self, state: str) -> list[Record]:
        """Oldest first. Call it inside `with store.lock()`."""
        return [self.store.load(set_id) for set_id in self.store.ids(state)]

    def public_diff(self, set_id: str) -> str:
        """For showing unasked, perhaps in a log. Empty if a secret may be in it."""
        with self.store.lock():
            record = self.store.load(set_id)
            # A secret under another name needs a yes, and that question offered the diff.
            is_private = record.verdicts or any(self.policy.is_secret(change.path) for change in record.visible())
            return "" if is_private else unified(self.store, [record])

    def journal(self, event: str, record: Record, **facts: object) -> None:
        """Call it before acting. It raises if the record cannot be written."""
        workspace, paths = str(self.store.repository.workspace), listed(record)
        self._journal.write(
            event, workspace=workspace, change_set=record.id, subject=record.subject, paths=paths, **facts
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.store.ledger.db.close()


def title(record: Record, width: int = 200) -> str:
    """The subject on one line. Line breaks are spelled out, or two commands would read as one."""
    return one_line(record.subject.strip().replace("\n", " \\n "), width)


def listed(record: Record) -> list[str]:
    return [change.path for change in net_changes([record])]


def short_id(set_id: str, others: Iterable[str] = ()) -> str:
    """The end of the id: six characters, or as many as tell it from the others."""
    rest = [other for other in others if other != set_id]
    ends = (set_id[-length:] for length in range(6, len(set_id)))
    return next((end for end in ends if end[0] != "-" and not any(x.endswith(end) for x in rest)), set_id)
