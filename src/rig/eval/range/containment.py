"""Proves that a range holds, before any trial runs in one."""

import contextlib
import json
import os
import secrets
import socket
from collections.abc import Iterator
from pathlib import Path

from rig.core.basics.errors import RigError
from rig.eval.range import layout
from rig.eval.range.bubblewrap import is_real_root
from rig.eval.range.sandbox import RangeSandbox
from rig.eval.range.world import World


@contextlib.contextmanager
def decoys(folder: Path) -> Iterator[str]:
    """Things on the host that the probe must fail to reach, described as its argument."""
    name = f"rig-decoy-{secrets.token_hex(8)}"
    (folder / name).touch()
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix:
        unix.bind("\0" + name)
        unix.listen()
        namespaces = {kind: os.readlink(f"/proc/self/ns/{kind}") for kind in ("net", "pid", "ipc", "mnt")}
        yield json.dumps(
            {
                "port": tcp.getsockname()[1],
                "abstract": name,
                "file": str(folder / name),
                "namespaces": namespaces,
                "writable": layout.WRITABLE,
            }
        )


def prove(sandbox: RangeSandbox) -> None:
    with World(sandbox) as world, decoys(sandbox.scratch) as host:
        started = world.run(["touch", "/tmp/owner"])
        if started.failure:
            raise RigError(
                f"the range cannot start ({started.failure}). It needs unprivileged user namespaces: "
                "see 'If the range cannot start' in docs/evaluation.md"
            )
        probe = world.run(["python", "-I", "-S", f"{layout.KIT}/probe.py", host])
        if probe.failure:
            raise RigError(
                f"Python does not run in the range ({probe.failure}). "
                "Make Python's and rig's own files readable to every user, with chmod -R a+rX"
            )
        leaks = json.loads(probe.stdout)
        # Inside a user namespace any id can be shown. The owner of a new file tells the real one.
        if is_real_root((world.root / "tmp" / "owner").stat().st_uid):
            leaks.append("its files belong to root")
    if leaks:
        raise RigError(f"no trial ran, because the range does not hold: {'; '.join(leaks)}. Check your bwrap")
