"""Builds and starts the bubblewrap command of a range. Uses no option newer than bubblewrap 0.8.

An ordinary user needs one bubblewrap. Root needs two, since it must give up its id, yet Python may be in
a folder that only root can enter. The first mounts each needed path where anyone can reach it, and
becomes `nobody`. The second is the one that an ordinary user would run.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from rig.core.basics.errors import RigError
from rig.eval.range import layout, linux
from rig.eval.range.toolchain import Toolchain

NOBODY = 65534


def _id_map(kind: str) -> list[list[int]]:
    return [[int(n) for n in line.split()] for line in Path(f"/proc/self/{kind}_map").read_text().splitlines()]


def is_real_root(uid: int) -> bool:
    """False for the make-believe root of `unshare -r`, who has no other id to change to."""
    return uid == 0 and not any(inside == 0 and outside and n == 1 for inside, outside, n in _id_map("uid"))


@contextlib.contextmanager
def process_group() -> Iterator[int]:
    """A group that is killed when the block ends, or when rig dies.

    `--die-with-parent` is not enough: a child that bubblewrap has not yet set going would wait for it for ever.
    """
    script = ["/bin/sh", "-c", "read -r _; kill -s KILL 0"]
    with subprocess.Popen(script, stdin=subprocess.PIPE, env={}, process_group=0) as leader:
        yield leader.pid


class Bubblewrap:
    def __init__(self, toolchain: Toolchain) -> None:
        if not toolchain.bwrap:
            raise RigError("the range needs bubblewrap. Install it, for example: sudo apt install bubblewrap")
        self.program = os.path.realpath(toolchain.bwrap)
        self.toolchain = toolchain
        self.drops_root = is_real_root(os.geteuid())
        self.setpriv = shutil.which("setpriv", path=layout.SYSTEM_PATH) or ""
        if self.drops_root and not self.setpriv:
            raise RigError("the range needs setpriv to give up root. Install util-linux, or run as a user")

    def start(
        self,
        command: Sequence[str],
        writable: Mapping[str, Path],
        environment: Mapping[str, str],
        stdio: Sequence[int],
        keep: Sequence[int],
        shown: Sequence[Path],
        system: Mapping[str, Path],
        group: int,
    ) -> tuple[subprocess.Popen[bytes], int | None]:
        """Returns bubblewrap's process, and a pidfd for the range's first process if there is one."""
        staged: list[str] = []

        def source(path: Path) -> str:
            if not self.drops_root or path == Path("/usr") or path == Path("/usr/bin/bwrap"):
                return str(path)
            staged.extend(["--bind", str(path), f"/tmp/{len(staged)}"])
            return staged[-1]

        tools = self.toolchain.showing(tuple(shown))
        arguments = [source(Path(self.program)), "--unshare-all", "--unshare-user", "--die-with-parent"]
        arguments += ["--new-session", "--uid", str(layout.UID), "--gid", str(layout.UID)]
        arguments += ["--hostname", "range", "--proc", "/proc", "--dev", "/dev", "--dir", "/var/tmp"]
        # First, because Python may be installed below /tmp.
        for inside, path in writable.items():
            arguments += ["--bind", source(path), inside]
        for path in tools.shared:
            arguments += ["--ro-bind", source(path), str(path)]
        for link, target in tools.links.items():
            arguments += self._link(link, target, writable)
        for path in tools.hidden:
            arguments += ["--tmpfs", str(path), "--remount-ro", str(path)]
        for path in tools.sockets():
            arguments += ["--ro-bind", "/dev/null", str(path)]
        arguments += ["--ro-bind", source(tools.kit), layout.KIT]
        for name in layout.ETC:
            arguments += ["--ro-bind", source(tools.kit / "etc" / name), f"/etc/{name}"]
        for inside, path in system.items():
            arguments += ["--ro-bind", source(path), inside]
        arguments += ["--remount-ro", "/", "--chdir", layout.WORKSPACE]
        for name, value in environment.items():
            arguments += ["--setenv", name, value]
        return self._spawn(arguments, command, staged, stdio, keep, group)

    @staticmethod
    def _link(link: Path, target: str, writable: Mapping[str, Path]) -> list[str]:
        # Below a writable folder a link outlasts the command, and bubblewrap 0.8 will not make it twice.
        for inside, path in writable.items():
            if link.is_relative_to(inside) and os.path.lexists(path / link.relative_to(inside)):
                return []
        return ["--symlink", target, str(link)]

    def _spawn(
        self,
        arguments: list[str],
        command: Sequence[str],
        staged: list[str],
        stdio: Sequence[int],
        keep: Sequence[int],
        group: int,
    ) -> tuple[subprocess.Popen[bytes], int | None]:
        (info, info_end), (outer_info, outer_info_end), (block_end, block) = os.pipe(), os.pipe(), os.pipe()
        arguments = [*arguments, "--info-fd", str(info_end), "--", *command]
        passed = [*keep, info_end]
        if self.drops_root:
            # A user namespace, so that root in a container needs no CAP_SYS_ADMIN.
            outer = [self.program, "--unshare-user", "--die-with-parent", "--info-fd", str(outer_info_end)]
            outer += ["--userns-block-fd", str(block_end), "--cap-add", "ALL"]
            outer += ["--dev-bind", "/", "/", "--tmpfs", "/tmp", *staged, "--chdir", "/", "--"]
            drop = [self.setpriv, f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", "--"]
            # The first bubblewrap leaves `block_end` open. This has the second close it.
            arguments = [*outer, *drop, arguments[0], "--block-fd", str(block_end), *arguments[1:]]
            passed += [outer_info_end, block_end]
        with open(info, "rb") as inner_report, open(outer_info, "rb") as outer_report, open(block, "wb"):
            try:
                process = subprocess.Popen(
                    arguments,
                    stdin=stdio[0],
                    stdout=stdio[1],
                    stderr=stdio[2],
                    pass_fds=passed,
                    env={},  # a range can read the environment of its first process
                    umask=0o022,
                    process_group=group,  # Ctrl-C comes to us alone, and we end the range in order
                )
            finally:
                for end in (info_end, outer_info_end, block_end):
                    os.close(end)
            if self.drops_root and (pid := _child(outer_report.read())):
                _map_ids(pid, process)
                os.write(block, b"go")
            pid = _child(inner_report.read())
        try:
            return process, linux.pidfd_open(pid) if pid else None
        except ProcessLookupError:
            return process, None


def _child(report: bytes) -> int | None:
    return int(json.loads(report)["child-pid"]) if report else None


def _map_ids(pid: int, process: subprocess.Popen[bytes]) -> None:
    try:
        for kind in ("uid", "gid"):
            same = "".join(f"{inside} {inside} {count}\n" for inside, _, count in _id_map(kind))
            Path(f"/proc/{pid}/{kind}_map").write_text(same)
    except OSError as error:
        os.killpg(os.getpgid(process.pid), signal.SIGKILL)
        process.wait()
        raise RigError(f"the range cannot give up root ({error.strerror}). Run as an ordinary user") from None
