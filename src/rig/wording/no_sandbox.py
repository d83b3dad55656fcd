"""Says why no sandbox can start. A fix of one line is given here, and `rig doctor` has the longer ones."""

import contextlib
import os
import re
import sys
from pathlib import Path

APPARMOR = "On Ubuntu 24.04 and later, AppArmor keeps bubblewrap from using user namespaces."
CONTAINER = "Docker's defaults forbid new namespaces and mounts."
SEE_DOCTOR = "`rig doctor` shows the steps that allow them."
NEEDS = (
    "rig needs bubblewrap 0.8 or later, and user namespaces for ordinary users. "
    "The oldest Linux that it was tested on is 6.1."
)
UNFIT_STATE = "rig's state is on a file system that cannot take a sandbox's writes, such as a container's overlayfs."
MOVE_STATE = "Point XDG_STATE_HOME at a folder of your own on a local disk, which in a container means a volume."
MISSING = "bubblewrap is not installed. Install it: sudo apt-get install bubblewrap"


def explain(cause: str) -> str:
    """`cause` is what bubblewrap or the keeper said, or empty if bubblewrap was not found."""
    if sys.platform != "linux":
        return "the sandbox needs Linux. Run rig in a Linux virtual machine."
    if cause in ("", "bubblewrap is not installed"):
        return MISSING
    if cause == "cannot mark an overlay's folder: Operation not supported":
        return f"{UNFIT_STATE} Memory can take them only from Linux 6.6. {MOVE_STATE}"
    # AppArmor lets the namespace be made and takes its capabilities away, so the first step that needs one fails.
    lacks_capabilities = "Failed RTM_NEWADDR: Operation not permitted" in cause
    is_restricted = lacks_capabilities or _setting("kernel/apparmor_restrict_unprivileged_userns") == "1"
    if tree := cause.partition("Invalid argument on ")[2]:
        fix = "The kernel cannot overlay this file system. Work in a copy on a local disk."
        if below := mounts_below(tree):
            fix = f"The kernel cannot overlay a folder with a mount below it. Unmount {below[0]}, or work in a copy."
    elif not re.search(r"(?i)permi|namespace|RTM_NEWADDR|no space|did not start", cause):
        fix = NEEDS
    elif _setting("user/max_user_namespaces") == "0":
        fix = "Allow user namespaces: sudo sysctl user.max_user_namespaces=15000"
    elif _setting("kernel/unprivileged_userns_clone") == "0":
        fix = "Allow user namespaces: sudo sysctl kernel.unprivileged_userns_clone=1"
    elif _in_container():
        fix = f"{CONTAINER} {APPARMOR} {SEE_DOCTOR}" if is_restricted else f"{CONTAINER} {SEE_DOCTOR}"
    else:
        fix = f"{APPARMOR} {SEE_DOCTOR}" if is_restricted else NEEDS
    return f"{cause.rstrip('.')}. {fix}"


def mounts_below(tree: str) -> list[str]:
    if sys.platform != "linux":
        return []
    lines = os.fsdecode(Path("/proc/self/mounts").read_bytes()).splitlines()
    points = (line.split(" ")[1].replace(r"\040", " ") for line in lines)
    return [point for point in points if point.startswith(f"{tree}/")]


def _in_container() -> bool:
    return os.path.exists("/.dockerenv") or os.path.exists("/run/.containerenv")


def _setting(name: str) -> str:
    with contextlib.suppress(OSError):
        return Path("/proc/sys", name).read_text().strip()
    return ""
