"""Lists a rig's running jobs in its scratch folder, for `rig jobs`."""

import contextlib
import json
import os
from pathlib import Path

LIST_NAME, LIST_VERSION = "jobs.json", 1


def write_list(running: list[dict[str, object]], scratch: Path, ports: list[int]) -> None:
    text = json.dumps({"version": LIST_VERSION, "process": os.getpid(), "ports": ports, "jobs": running})
    file = scratch / LIST_NAME
    with contextlib.suppress(OSError):
        if not file.exists() or file.read_text() != text:
            partial = file.with_suffix(".partial")
            partial.write_text(text)
            partial.rename(file)
