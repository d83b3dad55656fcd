"""Where AppArmor restricts user namespaces, root can give one group a copy of bubblewrap with a profile of its own."""

import os

SYSTEM_BWRAP, GROUP_BWRAP = "/usr/bin/bwrap", "/usr/local/libexec/rig/bwrap"


def prefer_group_copy(program: str | None) -> str | None:
    """`program` is the bubblewrap on PATH. The copy stands in for the system's alone, never for the user's choice."""
    if program and os.path.realpath(program) == SYSTEM_BWRAP and os.access(GROUP_BWRAP, os.X_OK):
        return GROUP_BWRAP
    return program
