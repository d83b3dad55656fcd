"""Puts it on the record when a lock keeps a command from starting."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from rig.api import open_workspace
from rig.core.basics.errors import Forbidden, RigError
from rig.core.basics.state import new_id
from rig.journal import Journal


def record_refusal(error: Forbidden, command: Sequence[str]) -> None:
    """Nothing runs in any case, so it is no further fault if this fails."""
    agent = " ".join(["rig", *(word for word in command if word.isalpha())])
    with (
        contextlib.suppress(RigError, OSError),
        contextlib.closing(open_workspace(Path.cwd())) as workspace,
        contextlib.closing(Journal(workspace.state, new_id(), workspace.policy, agent)) as journal,
    ):
        place = {"workspace": str(workspace.folder), "policy": workspace.policy.name}
        journal.write("start", **place, bypass=False, refused=[error.rule], reason=str(error))
