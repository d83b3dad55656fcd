"""The steps that let a sandbox start under AppArmor or Docker, and what each opens. They are written nowhere else.

scripts/check-bubblewrap prints them before anything is installed, so this file needs the standard library alone.
"""

import filecmp
import os
import re
import shutil
import sys
from pathlib import Path

from rig.core.sandbox.group_copy import GROUP_BWRAP, SYSTEM_BWRAP, prefer_group_copy
from rig.wording import no_sandbox

GROUP = "rig-sandbox"
# This stock profile lets bubblewrap start, but takes from its children the capabilities that the keeper mounts with.
STOCK_PROFILE = "/etc/apparmor.d/bwrap-userns-restrict"
_INSTALL_COPY = f"  sudo install -D -o root -g {GROUP} -m 0750 {SYSTEM_BWRAP} {GROUP_BWRAP}"
_DOCKER = (
    "These options lift Docker's limits, and weaken the container's own isolation:\n"
    "  docker run --security-opt seccomp=unconfined --security-opt apparmor=unconfined "
    "--security-opt systempaths=unconfined ..."
)
USE_A_VOLUME = "  docker run --volume rig-state:/state --env XDG_STATE_HOME=/state ..."
_ON_THE_HOST = (
    "AppArmor's rule is the host's, so load the profile there. If that is not enough, this gives every program of "
    "every user a user namespace, until the next boot:\n"
    "  sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0"
)


def in_full(explained: str) -> str:
    """The steps for what `explain` said, then the others, as not every container or rule shows from inside."""
    if explained == no_sandbox.MISSING:
        return f"{explained}\nUbuntu 24.04 (AppArmor) and Docker need one more step, which `rig doctor` then shows."
    if explained.endswith(no_sandbox.MOVE_STATE):
        return f"{explained}\n{USE_A_VOLUME}"
    if sys.platform != "linux" or "cannot overlay" in explained:
        return explained
    steps = {no_sandbox.CONTAINER: _DOCKER, no_sandbox.APPARMOR: "\n".join(_for_one_group() + _for_everyone())}
    lines = [explained.removesuffix(no_sandbox.SEE_DOCTOR).rstrip()]
    lines += [text for cause, text in steps.items() if cause in explained]
    if others := [f"{cause} {text}" for cause, text in steps.items() if cause not in explained]:
        return "\n".join([*lines, "If that does not apply, or is not enough:", *others])
    return "\n".join([*lines, _ON_THE_HOST])


def bubblewrap_in_use() -> str:
    program = prefer_group_copy(shutil.which("bwrap"))
    return os.path.realpath(program) if program else ""


def copy_is_stale() -> bool:
    return bubblewrap_in_use() == GROUP_BWRAP and not filecmp.cmp(SYSTEM_BWRAP, GROUP_BWRAP, shallow=False)


def refresh_copy() -> str:
    return f"The system's bubblewrap has changed, and updates do not reach the copy. Make it again:\n{_INSTALL_COPY}"


def _for_one_group() -> list[str]:
    """While kernel.apparmor_restrict_unprivileged_unconfined is 0, anyone can enter the profile with `aa-exec`."""
    lines = [
        f"The narrower fix for AppArmor is a root-owned copy of bubblewrap that only the group {GROUP} can run, and "
        "that rig then uses. Any program of a member can get a user namespace through it. The system's bubblewrap "
        "and its profile stay as they are:",
        f"  sudo groupadd --force --system {GROUP}",
        f'  sudo usermod --append --groups {GROUP} "$(id -un)"',
        _INSTALL_COPY,
        *_profile("rig-bwrap", GROUP_BWRAP),
        f"Then log in again, or run `newgrp {GROUP}`. `rig doctor` warns when an update has left the copy behind.",
    ]
    if os.path.exists(GROUP_BWRAP) and not os.access(GROUP_BWRAP, os.X_OK):
        lines.append(f"The copy is there already, but this login is not in {GROUP}.")
    if bubblewrap_in_use() not in ("", SYSTEM_BWRAP, GROUP_BWRAP):
        lines.append(f"The copy stands in for {SYSTEM_BWRAP} alone, so also take the other bwrap off your PATH.")
    return lines


def _for_everyone() -> list[str]:
    program = bubblewrap_in_use()
    if not program or program == GROUP_BWRAP or not _is_safe_to_name(program):
        program = SYSTEM_BWRAP
    opens = "Or the wider fix, which gives every local user and program a user namespace through bubblewrap"
    if not os.path.exists(STOCK_PROFILE):
        return [f"{opens}:", *_profile("bwrap", program)]
    return [
        f"{opens}. It also switches off the stock profile, which confines what Flatpak and others start with it:",
        f"  sudo ln -sf {STOCK_PROFILE} /etc/apparmor.d/disable/",
        f"  sudo apparmor_parser -R {STOCK_PROFILE}",
        *_profile("bwrap", program),
    ]


def _profile(name: str, program: str) -> list[str]:
    file = f"/etc/apparmor.d/{name}"
    return [
        f"  echo 'abi <abi/4.0>, profile {name} {program} flags=(unconfined) {{ userns, }}' | sudo tee {file}",
        f"  sudo apparmor_parser -r {file}",
    ]


def _is_safe_to_name(program: str) -> bool:
    """The user will paste this path into a command for root, so it must need no quoting, and root must own it."""
    if not re.fullmatch(r"[\w/.+-]+", program):
        return False
    return all(path.stat().st_uid == 0 for path in (Path(program), *Path(program).parents))
