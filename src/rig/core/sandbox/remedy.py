"""Says why no sandbox can start, and how to mend it. These steps are written down nowhere else."""

import contextlib
import os
import re
import sys
from pathlib import Path

from rig.core.errors import RigError
from rig.core.sandbox.view import trusted_program

APPARMOR = """\
On Ubuntu 24.04 and later, AppArmor keeps bubblewrap from using user namespaces. Allow it, and what it starts:
{disable}\
  echo 'abi <abi/4.0>, profile bwrap {program} flags=(unconfined) {{ userns, }}' | sudo tee /etc/apparmor.d/bwrap
  sudo apparmor_parser -r /etc/apparmor.d/bwrap"""
# This stock profile lets bubblewrap start, but takes from its children the capabilities that the keeper mounts with.
STOCK_PROFILE = "/etc/apparmor.d/bwrap-userns-restrict"
CONTAINER = """\
Docker's defaults forbid new namespaces and mounts. These options lift that, and weaken the container's own isolation:
  docker run --security-opt seccomp=unconfined --security-opt apparmor=unconfined \
--security-opt systempaths=unconfined ..."""
CONTAINER_HOST = """\
AppArmor's rule is the host's, so take its steps there. If they are not enough, lift it for all programs:
  sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0"""
NEEDS = "rig needs bubblewrap 0.8 or later, Linux 5.12 or later, and user namespaces for ordinary users."
_MISSING = "bubblewrap is not installed. Install it: sudo apt-get install bubblewrap"


class SandboxError(RigError):
    """The sandbox could not start, or broke."""


def explain(cause: str) -> str:
    """`cause` is what bubblewrap or the keeper said, or empty if bubblewrap was not found."""
    if sys.platform != "linux":
        return "the sandbox needs Linux. Run rig in a Linux virtual machine."
    if not cause:
        return _MISSING
    is_restricted = _setting("kernel/apparmor_restrict_unprivileged_userns") == "1"
    if tree := cause.partition("Invalid argument on ")[2]:
        fix = "The kernel cannot overlay this file system. Work in a copy on a local disk."
        if below := mounts_below(tree):
            fix = f"The kernel cannot overlay a folder with a mount below it. Unmount {below[0]}, or work in a copy."
    elif not re.search(r"(?i)permi|namespace|no space|did not start", cause):
        fix = NEEDS
    elif _setting("user/max_user_namespaces") == "0":
        fix = "Allow user namespaces: sudo sysctl user.max_user_namespaces=15000"
    elif _setting("kernel/unprivileged_userns_clone") == "0":
        fix = "Allow user namespaces: sudo sysctl kernel.unprivileged_userns_clone=1"
    elif _in_container():
        fix = f"{CONTAINER}\n{_apparmor()}\n{CONTAINER_HOST}" if is_restricted else CONTAINER
    else:
        fix = _apparmor() if is_restricted else NEEDS
    return f"{cause.rstrip('.')}. {fix}"


def in_full(explained: str) -> str:
    """Adds the usual fixes that `explain` passed over, since not every container or rule can be seen from inside."""
    if explained == _MISSING:
        return f"{explained}\nUbuntu 24.04 (AppArmor) and Docker need one more step, which `rig doctor` then shows."
    others = [fix for fix in (_apparmor(), CONTAINER) if fix not in explained]
    if not others or sys.platform != "linux" or "cannot overlay" in explained:
        return explained
    return "\n".join([explained, "If that does not apply, or is not enough:", *others])


def mounts_below(tree: str) -> list[str]:
    if sys.platform != "linux":
        return []
    lines = os.fsdecode(Path("/proc/self/mounts").read_bytes()).splitlines()
    points = (line.split(" ")[1].replace(r"\040", " ") for line in lines)
    return [point for point in points if point.startswith(f"{tree}/")]


def _apparmor() -> str:
    """The steps for AppArmor, whose profile has to name bubblewrap's real path."""
    program = trusted_program("bwrap", [])
    if not program or not _is_safe_to_name(program):
        program = "/usr/bin/bwrap"
    disable = ""
    if os.path.exists(STOCK_PROFILE):
        disable = f"  sudo ln -sf {STOCK_PROFILE} /etc/apparmor.d/disable/\n  sudo apparmor_parser -R {STOCK_PROFILE}\n"
    return APPARMOR.format(disable=disable, program=program)


def _is_safe_to_name(program: str) -> bool:
    """The user will paste this path into a command for root, so it must need no quoting, and root must own it."""
    if not re.fullmatch(r"[\w/.+-]+", program):
        return False
    return all(path.stat().st_uid == 0 for path in (Path(program), *Path(program).parents))


def _in_container() -> bool:
    return os.path.exists("/.dockerenv") or os.path.exists("/run/.containerenv")


def _setting(name: str) -> str:
    with contextlib.suppress(OSError):
        return Path("/proc/sys", name).read_text().strip()
    return ""
