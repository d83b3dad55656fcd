"""The one path from a proposal to the real files. Start reading here.

    call -> early rules -> run on a draft -> changes -> facts -> verdict -> approval -> land
                                                                               |
                                                                        no yes -> hold

`judge_and_land` is the second half, which a command, a file tool and a background job all go through.
calls.py is the first half, and review.py has what a person can do afterwards: undo, redo, land and drop.
"""

import contextlib
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from rig.core.approvals import Approvals
from rig.core.errors import Conflict, OpenElsewhere
from rig.core.facts.records import Facts
from rig.core.files import Files
from rig.core.policy import effects, remedies
from rig.core.refusal import refusal
from rig.core.repository import Repository, text_of
from rig.core.state import new_id
from rig.core.store.diff import Diff
from rig.core.store.records import ChangeSet, OnlyCopy
from rig.core.types import Result, Verdict
from rig.core.workspace import Workspace

if TYPE_CHECKING:
    from rig.core.commands import CommandRunner
    from rig.core.facts.outside import Start
    from rig.core.sandbox.draft import Draft


class Judged(Struct, frozen=True):
    change_set: ChangeSet
    # The content that it needs and that no file has, by blob id.
    from_git: dict[str, bytes]


def judge(workspace: Workspace, runner: "CommandRunner", draft: "Draft", start: "Start", real: Files) -> Judged | None:
    """None if the draft changes nothing."""
    with contextlib.closing(runner.reader(draft)) as reader:
        inspected = runner.inspector.inspect(draft, start, real, reader)
    if not inspected:
        return None
    facts, paths = inspected
    verdicts = effects.judge(workspace.policy, paths, facts)
    return Judged(_change_set(facts, verdicts, is_routine=start.is_of_job), facts.from_git)


def judge_and_land(
    workspace: Workspace,
    runner: "CommandRunner",
    approvals: Approvals,
    draft: "Draft",
    start: "Start",
    *,
    holds: bool = True,
) -> Result:
    """Without `holds`, what gets no yes is not kept for review, because a named draft still has it."""
    store, repository = workspace.store, workspace.repository
    with store.lock(), Files(repository.top) as real:
        if not (judged := judge(workspace, runner, draft, start, real)):
            return Result("")
        change_set, verdicts = _made_by(judged.change_set, approvals), judged.change_set.verdicts
        record: dict[str, Any] = {"change_set": change_set.id, "paths": _paths_for_journal(workspace, change_set)}
        if not verdicts:
            # The lock is kept from the facts to the landing, so that two rigs cannot spend the same count of removals.
            approvals.ask("changes", [effects.ALLOWED], **record)
            return _land(
                workspace, approvals, change_set, lambda: store.land_at_once(change_set, real, draft, judged.from_git)
            )
        change_set = replace(change_set, git_state=_git_state(repository))
        store.hold(change_set, real, draft.files, judged.from_git)
    approval = approvals.ask(
        "changes",
        verdicts,
        diff=Diff(repository, store.blobs, [change_set]).unified,
        beyond_undo=change_set.lacks_room,
        unapprovable=effects.is_unapprovable(verdicts),
        **record,
    )
    with store.lock():
        if store.catalogue.state_of(change_set.id) != "held":
            return refusal(
                approvals.as_seen(verdicts), "The change set was landed or dropped with `rig review` in the meantime."
            )
        if approval.allowed:
            # An earlier "always" is no new yes. If it reset the count, it would let any number of files go.
            return _land(
                workspace, approvals, change_set, lambda: store.land(change_set, resets_count=approval.by == "person")
            )
        if not holds:
            store.retention.drop(change_set.id)
            return refusal(approvals.as_seen(verdicts), "Nothing landed.")
        if store.retention.keep_held(change_set.id):
            return _held(workspace, change_set, approvals.as_seen(verdicts))
        return refusal(
            approvals.as_seen(verdicts), "None of the changes landed, and they are too large to hold for review."
        )


def _land(workspace: Workspace, approvals: Approvals, change_set: ChangeSet, land: Callable[[], ChangeSet]) -> Result:
    try:
        landed = land()
    except Conflict as conflict:
        verdicts = approvals.as_seen([effects.clash(conflict.paths, is_open=isinstance(conflict, OpenElsewhere))])
        if workspace.store.catalogue.state_of(change_set.id) == "held":
            return _held(workspace, change_set, verdicts)
        return refusal(verdicts, "None of this call's changes landed.")
    changed = (change.path for change in landed.own_work() if change.edits or (change.before and change.after))
    return Result("", changed=tuple(map(workspace.repository.from_workspace, changed)), landed=landed.id)


def _held(workspace: Workspace, change_set: ChangeSet, verdicts: Sequence[Verdict]) -> Result:
    name = workspace.store.catalogue.short_id(change_set.id)
    fate = f"Held as {name}: none of this call's changes landed, and the change set waits for review."
    return refusal(verdicts, f"{fate}\n{remedies.for_held(name, verdicts)}", held=change_set.id)


def _change_set(facts: Facts, verdicts: list[Verdict], *, is_routine: bool) -> ChangeSet:
    changes, only_copies = facts.changes, [OnlyCopy(path, blob) for path, blob in facts.only_copies.items()]
    edits_only_copy = any(facts.losses.owners.get(change.path) == "other" and change.edits for change in changes)
    return ChangeSet(
        id=new_id(),
        time=time.time(),
        subject="",
        is_routine=is_routine and not facts.losses.owners and not facts.git.names and all(c.before for c in changes),
        changes=changes,
        verdicts=verdicts,
        barred=effects.why_barred(verdicts),
        clashes=facts.clashes,
        lacks_room=effects.NO_ROOM in verdicts,
        git=facts.git.names,
        git_events=facts.git.events,
        git_changes=facts.git.changes,
        rebuildable=facts.rebuildable,
        caches=facts.caches,
        holds_only_copy=edits_only_copy or bool(only_copies),
        only_copies=only_copies,
        committed_copies=[OnlyCopy(path, blob) for path, blob in facts.committed_copies.items()],
        removals=len(facts.losses.counted()),
        learned=facts.learned,
    )


def _made_by(change_set: ChangeSet, approvals: Approvals) -> ChangeSet:
    subject, by_command = approvals.stored_subject(), approvals.call.tool == "run"
    return replace(change_set, conversation=approvals.conversation, subject=subject, by_command=by_command)


def _git_state(repository: Repository) -> dict[str, str]:
    head = text_of(repository.git_folder / "HEAD")
    state = {repository.relative(repository.git_folder / "HEAD"): head}
    if head.startswith("ref: "):
        state[repository.relative(repository.common / head.removeprefix("ref: "))] = repository.head_mark()
    return state


def _paths_for_journal(workspace: Workspace, change_set: ChangeSet) -> list[str]:
    """Those that a verdict names, and all that a person would look for."""
    paths = [path for verdict in change_set.verdicts for path in verdict.paths]
    paths += [change.path for change in change_set.own_work()]
    paths += sorted(set(change_set.rebuildable.values()) - change_set.caches)
    return list(map(workspace.repository.from_workspace, dict.fromkeys(paths)))
