"""What is stored for the current folder, for commands that need no gate. It leaves no state where there was none."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from rig.core.approvals import Deciders
from rig.core.basics.errors import RigError, UsageError
from rig.core.basics.repository import Repository
from rig.core.basics.state import state_of, state_root
from rig.core.basics.types import Question, Tell, Verdict
from rig.core.policy import load
from rig.core.policy.allowances import Allowances, read_allowances
from rig.core.policy.rules import Policy
from rig.core.store.ledger import Grant
from rig.core.store.store import Store
from rig.journal.origin import system_layer
from rig.sending.outbox import KINDS, send_now, unsent_journals
from rig.session.grants import forget_grants, grants_in
from rig.session.sharing import forget_allowances, where_allowed
from rig.session.upgrade import open_if_stored


@contextlib.contextmanager
def _store(tell: Tell) -> Iterator[Store | None]:
    """Opening it takes over an older rig's state too."""
    store = None
    with contextlib.suppress(UsageError):  # No gate can open here either.
        store = open_if_stored(Repository(Path.cwd().resolve()), tell)
    with contextlib.closing(store) if store else contextlib.nullcontext():
        yield store


def needs_no_question(policy: Policy, command: str, verdict: Verdict, tell: Tell, *, bypass: bool) -> bool:
    with _store(tell) as store:
        deciders = Deciders(None, store.ledger if store and "always" not in policy.forbid else None, bypass)
        question = Question(command, (verdict,), offers_always=deciders.can_remember([verdict]))
        return deciders.decide(question)[0].allowed and not (bypass and "bypass" in policy.forbid)


def answers_of_always(tell: Tell, *, forget: bool = False) -> list[Grant]:
    with _store(tell) as store:
        grants = grants_in(store.database) if store else []
        if forget and store:
            forget_grants(store.database)
    return grants


def allowances_even_if_locked(policy: Policy) -> Allowances:
    if policy.lock_on_allowing:
        with contextlib.suppress(RigError):
            return read_allowances(policy.allowances_file)
    return policy.allowances


def forget_all_allowed() -> str:
    """Says where they held, if there were any."""
    with contextlib.suppress(UsageError):  # Nothing can be allowed where no gate can open.
        if forget_allowances(top := Repository(Path.cwd().resolve()).top):
            return where_allowed(top)
    return ""


def stored_journals(tell: Tell, *, everywhere: bool) -> list[Path]:
    """Oldest first."""
    folder = Path.cwd().resolve()
    states = set(state_root().glob("*")) if everywhere else {state_of(folder)}
    if not everywhere:
        with contextlib.suppress(RigError):  # A journal can be read even where no gate can open.
            if any(state_root().glob("*/ledger.sqlite")):
                with _store(tell):
                    pass  # That has brought in the journals which an older rig kept for each subfolder.
            states.add(state_of(Repository(folder).top))
    return sorted((path for state in states for path in state.glob("journal/*.jsonl")), key=lambda path: path.name)


def collectors(policy: Policy) -> dict[str, str]:
    """The addresses that journals are sent to, by kind."""
    system = system_layer(policy)
    return {kind: address for kind in KINDS if system and (address := getattr(system.settings.journal, kind, ""))}


def count_unsent(kind: str) -> int:
    return len(list(unsent_journals(state_root(), kind)))


def send_unsent(policy: Policy) -> dict[str, str]:
    """For each kind of collector, why that failed, or else nothing."""
    if not (system := system_layer(policy)) or not system.settings.journal:
        raise UsageError(f"{load.SYSTEM_POLICY} has no `[journal]` table, so no record is sent anywhere.")
    return {kind: send_now(state_root(), kind, system.file) for kind in collectors(policy)}
