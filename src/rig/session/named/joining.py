"""Opens a named draft for calls to work in. It is made first, if there is none of that name."""

import os

from msgspec.structs import replace

from rig.core.basics.errors import RigError
from rig.core.calls.commands import CommandRunner
from rig.core.door.loopback import Address
from rig.core.sandbox.lasting import LastingView
from rig.core.workspace import Workspace
from rig.session.named.folder import NamedDraft
from rig.session.named.making import make_draft
from rig.session.named.origin import DraftOrigin
from rig.wording.no_sandbox import MOVE_STATE, UNFIT_STATE


def join(workspace: Workspace, runner: CommandRunner, draft: NamedDraft) -> LastingView:
    """The runner's home is the draft's folder."""
    sandbox = runner.require_sandbox()
    if not sandbox.is_on_disk:
        raise RigError(f"a draft cannot be kept in {workspace.state}: {UNFIT_STATE} {MOVE_STATE}")
    with workspace.store.lock():
        if not draft.exists():
            make_draft(workspace, runner, draft)
        setup = draft.setup()
        # A rig that joins from further up may change more, just as it could outside a draft.
        folder = os.path.commonpath([setup.folder, workspace.repository.folder]) or "."
        joined = replace(setup, folder=folder, policy=workspace.policy_choice or setup.policy)
        if joined != setup:
            draft.save_setup(joined)

    def is_named(address: Address) -> bool:
        """Otherwise two drafts could not serve on one port."""
        return any(workspace.policy.names_host(host, address.port) for host in (address.host, "localhost"))

    sandbox.loopback.mirrors_other_rigs = is_named
    origin = DraftOrigin(workspace, draft, sandbox.scratch)
    return runner.view_of_named_draft(origin)
