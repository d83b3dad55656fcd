"""Judges what a call did, then lands it or holds it."""

import time
from typing import Any

from rig.core.files import Files, parents
from rig.core.policy import effects
from rig.core.policy.rules import Policy
from rig.core.sandbox.layer import Layer
from rig.core.types import Change, Facts, Result, Verdict
from rig.gate.permit import Permit, grant_key
from rig.gate.refusal import refusal
from rig.gate.site import Site
from rig.workspace.apply import open_for_writing
from rig.workspace.changes import read_changes
from rig.workspace.diff import unified
from rig.workspace.facts import Inquiry
from rig.workspace.git import staged
from rig.workspace.guarded_paths import INSTALLATION
from rig.workspace.record import NO_ROOM, Record
from rig.workspace.store import Conflict

ALLOW = Verdict("allow", "guarded.changes", "nothing of yours is lost, and nothing protected changes")
HELD = "None of this call's changes landed. They are held for the user's review."


def settle(site: Site, policy: Policy, permit: Permit, record: Record, draft: Layer, started: int) -> Result:
    """`record` says who made the draft. `started` is when they first saw the files."""
    store = site.store
    with store.lock():
        with site.files() as real:
            if not _judge(site, policy, record, draft, real, started):
                return Result("")
            busy = [change.path for change in record.changes if open_for_writing(real, change)]
        replaced = [change.before for change in record.changes if change.before and change.edits]
        backup = sum(entry.size for entry in replaced)
        if (not store.make_room(backup) and backup) or any(entry.kind == "special" for entry in replaced):
            record.verdicts.append(Verdict("ask", NO_ROOM, "replaces what rig cannot keep a copy of for long"))
        # A cache that was changed outside is left as it is, and holds nothing up.
        clashes = [path for path in record.clashes if not record.is_minor(path)]
        for rule, paths, why in (
            ("clash.changed", clashes, "was changed outside meanwhile"),
            ("clash.open", busy, "is open in another program"),
        ):
            if paths:
                record.verdicts.append(Verdict("ask", rule, f"changes {paths[0]}, which {why}", tuple(paths)))
        store.hold(record, draft)
        facts: dict[str, Any] = {"change_set": record.id, "paths": _listed(record)}
        # With nothing to ask, the lock is kept, so that two rigs cannot both spend the same count of removals.
        if not record.verdicts and permit("changes", [ALLOW], **facts):
            return _land(site, record, approved=False)
        # An earlier "always" is no new yes. If it reset the count, it would let any number of files go.
        remembered = all(v.scope and store.ledger.get("grant", grant_key(v)) for v in record.verdicts)
    allowed = permit(
        "changes",
        record.verdicts,
        diff=lambda: unified(store, [record]),
        beyond_undo=any(verdict.rule == NO_ROOM for verdict in record.verdicts),
        futile=bool(record.barred or clashes or busy),
        **facts,
    )
    with store.lock():
        if record.id not in store.ids("held"):
            return refusal(record.verdicts, "The change set was settled by a review in the meantime.")
        if allowed:
            store.make_room(backup, at_any_price=True)
            return _land(site, record, approved=not remembered)
        if store.make_room(0):
            return refusal(record.verdicts, HELD, held=record.id)
        store.drop(record.id)
        return refusal(record.verdicts, "None of the changes landed, and they are too large to hold for review.")


def _judge(site: Site, policy: Policy, record: Record, draft: Layer, real: Files, started: int) -> bool:
    """Fill in the record. Returns whether there is anything to land."""
    masks = site.masks
    changes = read_changes(draft, masks.layer if record.by_command else None, real)
    if not changes:
        return False
    gone = site.survey.refresh(real)
    secrets = masks.secret_files(real, site.survey.secrets)
    aliases = site.guarded_paths.link_targets(site.survey)
    aliases |= {path: [*names, *aliases.get(path, ())] for path, names in secrets.items() if names != [path]}
    marks = Facts(guarded=site.guarded_paths.find(site.survey), aliases=aliases)
    clashes = {c.path for c in changes if _changed_outside(c, real, started, gone)}
    changes = [c for c in changes if not _is_noise(c, policy, marks, c.path in clashes, draft, real)]
    if not any(change.before != change.after for change in changes):
        return False
    inquiry = Inquiry(changes, draft, real, site.store.ledger, site.git, policy.is_disposable)
    facts = inquiry.facts
    facts.guarded, facts.aliases, facts.removed_so_far = marks.guarded, aliases, site.store.removed_so_far()
    record.verdicts = effects.judge(policy, changes, facts)
    if added := masks.committed(changes):
        reason = f"puts the stand-in for {added[0]} into git"
        record.verdicts.append(Verdict("ask", "secret.committed", reason, tuple(added)))
    if spoiled := masks.spoiled(changes, draft, record.by_command, secrets):
        record.barred = f"would put a stand-in in place of the secret {spoiled[0]}"
        record.verdicts.append(Verdict("ask", "secret.stand-in", record.barred, tuple(spoiled)))
    elif denied := [verdict for verdict in record.verdicts if verdict.decision == "deny"]:
        record.barred = f"is denied by the rule {denied[0].rule}"
    record.changes, record.git, record.disposable = changes, facts.git, facts.disposable
    record.clashes = [c.path for c in changes if c.path in clashes]
    record.precious = any(c.edits and facts.origins.get(c.path) == "other" for c in changes)
    record.removals, record.updates = len(effects.counted(facts)), inquiry.updates
    return True


def _changed_outside(change: Change, real: Files, started: int, gone: set[str] | None) -> bool:
    if gone and not gone.isdisjoint(parents(change.path)):
        return True
    if change.after and change.after.kind == "folder" and not change.matters:
        return False
    if status := real.status(change.path):
        return started <= status.st_ctime_ns <= time.time_ns()
    if gone is not None:
        return change.path in gone
    # With no record of what went, any change to the nearest folder may have been this file's removal.
    status = next(filter(None, map(real.status, parents(change.path))))
    return started <= status.st_ctime_ns <= time.time_ns()


def _is_noise(change: Change, policy: Policy, marks: Facts, clash: bool, draft: Layer, real: Files) -> bool:
    """Whether a change can be left out without anyone missing it."""
    path = change.path
    if "__pycache__" in path and any(marks.guarded.get(folder) == INSTALLATION for folder in parents(path)):
        return True  # rig would run this bytecode. Python makes it again when it needs it.
    if not change.matters:
        # A new time is for the sake of build tools. It must not reach what is protected, or undo another's edit.
        is_file = change.after is not None and change.after.kind == "file"
        return is_file and bool(clash or ".git/" in path or effects.by_path(policy, change, marks))
    # An editor's `git status` refreshes the index all the time.
    return clash and path.endswith("/index") and staged(draft.read(path)) == staged(real.read(path))


def _land(site: Site, record: Record, *, approved: bool) -> Result:
    try:
        site.store.land(record, approved=approved)
    except Conflict as conflict:
        verdict = Verdict("ask", "clash.changed", str(conflict), tuple(conflict.paths))
        return refusal([verdict], HELD, held=record.id)
    changed = tuple(change.path for change in record.visible() if change.edits or (change.before and change.after))
    return Result("", changed=changed, landed=record.id)


def _listed(record: Record) -> list[str]:
    """The paths for the journal: those that a verdict names, and all that a person would look for."""
    named = [path for verdict in record.verdicts for path in verdict.paths]
    return list(dict.fromkeys([*named, *(change.path for change in record.visible())]))
