"""What was written outside the project in a named draft, whose own home and /tmp go when it does."""

import contextlib
from pathlib import Path

from rig.core.sandbox.layer import Layer
from rig.core.workspace import Workspace
from rig.session.calls.strays import Strays
from rig.session.named.folder import NamedDraft


def keep_outside(workspace: Workspace, draft: NamedDraft) -> Path | None:
    """Returns the folder that keeps it, if there is any. While a rig is in the draft, that one does the keeping."""
    repository, private = workspace.repository, draft.path / "private"
    strays = Strays(repository, workspace.state)
    if not draft.is_in_use():
        with contextlib.suppress(OSError), Layer(repository, draft.path, "work") as work:
            strays.note_work_trees(work)
        strays.keep_all(private)
    return strays.kept_from(private)
