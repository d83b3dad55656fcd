"""Holds the last work of a wrapped run whose rig did not live to do so."""

import contextlib
from functools import partial
from pathlib import Path

from rig.core.approvals import Approvals, Deciders
from rig.core.basics.types import Call
from rig.core.sandbox.layer import Layer
from rig.core.sandbox.private_git import PrivateGit
from rig.core.workspace import Workspace
from rig.journal import Journal
from rig.journal.chain import Chain
from rig.session.late_landing import open_runner
from rig.session.live.git_values import SettledGit
from rig.session.live.outgoing import Outgoing
from rig.session.live.runs import RunRecord, SettledPath
from rig.session.live.steps import Steps
from rig.session.live.written import ViewWrites


def _journal_of(workspace: Workspace, run: RunRecord) -> Journal:
    """The work is still that of the agent and the model that its journal last named."""
    agent, model = "", ""
    with contextlib.suppress(OSError):
        for record, _ in Chain(workspace.state / "journal" / f"{run.conversation}.jsonl").records():
            agent, model = record.agent, record.model
    return Journal(workspace.state, run.conversation, workspace.policy, agent or "rig wrap", model)


def hold_the_rest(workspace: Workspace, folder: Path, run: RunRecord, settled: SettledPath) -> None:
    """Call it inside `with store.lock()`."""
    repository, store = workspace.repository, workspace.store
    held = store.catalogue.each(store.catalogue.ids("held"))
    earlier = [each for each in held if each.conversation == run.conversation]
    stamps = {path: stamp for path, stamp in settled.stamps.items() if stamp is not None}
    written = ViewWrites(partial(Layer, repository, folder, "work"), stamps, listens=False)
    written.look()
    with contextlib.ExitStack() as cleanup:
        values = PrivateGit()
        if settled.git_layer:
            values.layer = cleanup.enter_context(Layer(repository, folder, settled.git_layer))
            values.folders, values.skipped = settled.git_folders, settled.skipped
        runner = cleanup.enter_context(open_runner(workspace))
        runner.require_sandbox()
        git = SettledGit(repository, folder, values)
        outgoing = Outgoing(workspace, runner, written, git, settled.known_until)
        cleanup.callback(outgoing.close)
        outgoing.began = settled.began
        outgoing.behind.paths.update(settled.behind)
        call, journal = Call("run", {"command": run.command}), _journal_of(workspace, run)
        cleanup.callback(journal.close)
        approvals = Approvals(call, Deciders(None, None), journal, repository, workspace.policy)
        steps = Steps(outgoing, approvals, run.own_files)
        steps.last_step(cleanup.enter_context(outgoing.real()), is_cut_off=True)
    for change_set in earlier:  # What waited is part of what is held now.
        store.retention.drop(change_set.id)
    for each in steps.waiting:
        name = store.catalogue.short_id(each.change_set.id)
        workspace.tell(f"A wrapped agent's run was cut off. Its last work is held as {name}: `rig review show {name}`.")
