"""Reads the lists of background jobs that the running rigs keep."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rig.core.basics.repository import Repository
from rig.core.basics.state import state_of
from rig.session.calls.job_list import LIST_NAME
from rig.session.places import live_scratch_folders


def job_lists(folder: Path) -> Iterator[dict[str, Any]]:
    """One for each rig that has a job in the folder's work tree."""
    for scratch in live_scratch_folders(state_of(Repository(folder.resolve()).top)):
        with contextlib.suppress(FileNotFoundError):
            if (listed := json.loads((scratch / LIST_NAME).read_text()))["jobs"]:
                yield listed
