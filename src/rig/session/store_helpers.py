"""What the store is handed from outside the core."""

import contextlib
import os
from pathlib import Path

from rig.core.store.store import StoreHelpers
from rig.session.cautions import GitCautions


def words_for_waiting(descriptor: int) -> str:
    return f"Now waiting for another rig in this repository to finish its step.{_about_holder(descriptor)}"


def _about_holder(descriptor: int) -> str:
    """proc_locks(5) gives the process that holds each lock, and then the device and inode of the file."""
    with contextlib.suppress(OSError):
        for line in Path("/proc/locks").read_text().splitlines():
            *_, process, file, _, _ = line.split()
            if "->" not in line and file.endswith(f":{os.fstat(descriptor).st_ino}"):
                is_stopped = "\nState:\tT" in Path(f"/proc/{process}/status").read_text()
                advice = f", which is suspended: resume it with `fg` or `kill -CONT {process}`" if is_stopped else ""
                return f" It is process {process}{advice}."
    return ""


STORE_HELPERS = StoreHelpers(GitCautions, words_for_waiting)
