"""The sandbox of one workspace: a keeper, private folders, and the bubblewrap command line."""

import ipaddress
import marshal
import os
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from rig.core.sandbox.process import Exit, Streams, attend
from rig.core.sandbox.remedy import SandboxError, explain
from rig.core.sandbox.syscalls import syscall_filter
from rig.core.sandbox.view import Mount, caches, trusted_program
from rig.core.state import DiskFull, folder_size, has_room, private_folder, remove_tree
from rig.core.types import Limits

PROXY = ("127.0.0.1", 31280)
# Where the sandbox shows files that rig wrote for it.
OWN = "/run/rig"


class Sandbox:
    """Commands run one at a time. `trees` are the folders that a command sees copy-on-write.

    A layer is a folder with one numbered subfolder for each tree. A command writes to a layer, its draft.
    """

    def __init__(
        self,
        trees: list[Path],
        view: list[Mount],
        environment: Mapping[str, str],
        named_hosts: Sequence[tuple[str, int | None]],
        limits: Limits,
        state: Path,
        scratch: Path,
    ) -> None:
        self._trees, self._limits = trees, limits
        self._private = state / "private"
        self._written = 0
        self._clear_if_full()
        private_folder(self._private)
        self._require_room()
        # Loopback in the sandbox is its own. A named port on the host's loopback is forwarded, and a
        # loopback name with no port is sent to the proxy.
        local = [(host, port) for host, port in named_hosts if _is_loopback(host)]
        forwards = {("127.0.0.1" if h == "localhost" else h, p): (h, p) for h, p in local if p}
        direct = ",".join(host for host in ("localhost", "127.0.0.1", "::1", "0.0.0.0") if (host, None) not in local)
        proxy = "http://{}:{}".format(*PROXY)
        network = {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": direct}
        home = Path.home().resolve()
        self.environment = {
            # Checks for updates would put a question about a host in front of ordinary work.
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "npm_config_update_notifier": "false",
            "UV_LINK_MODE": "copy",  # Its cache is on another mount, which it would warn about.
            **environment,
            **network,
            **{name.upper(): value for name, value in network.items()},
            "HOME": str(home),
        }
        on_disk, listeners = self._start_keeper(scratch, [PROXY, *forwards])
        self._listeners = dict(zip(listeners, [None, *forwards.values()], strict=True))
        self.own = private_folder(self.scratch / "own")
        self._view = [*view, Mount("own", OWN, ["own"])]
        for target, name in ((str(home), "home"), ("/tmp", "tmp"), ("/var/tmp", "var-tmp")):
            if target != "/":
                self._view.append(Mount("private", target, [str(self._private / name)]))
        for cache in map(str, caches(trees, environment)):
            upper = (self._private if on_disk else Path()) / "caches" / cache.replace("/", "_")
            self._view.append(Mount("overlay", cache, [cache], str(upper)))
        self._view.sort(key=lambda mount: (mount.kind == "link", mount.target.count("/")))
        self._make_private_folders()
        self._control.send(marshal.dumps([tuple(mount) for mount in self._view]))

    def _start_keeper(self, scratch: Path, addresses: list[tuple[str, int]]) -> tuple[bool, list[socket.socket]]:
        bwrap, syscalls = trusted_program("bwrap", self._trees), syscall_filter(os.uname().machine)
        if sys.platform != "linux" or not bwrap or not syscalls:
            raise SandboxError(explain("" if syscalls else f"{os.uname().machine} is not supported"))
        self._bwrap = bwrap
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        # Bubblewrap makes the keeper's namespaces too, so one AppArmor profile covers everything.
        namespaces = "--unshare-all --unshare-user --as-pid-1 --uid 0 --gid 0 --cap-add ALL"
        keeper = [os.path.realpath(sys.executable), "-ISB", str(Path(__file__).with_name("keeper.py"))]
        caps = {name: getattr(self._limits, name) for name in ("processes", "memory_mb", "disk_mb")}
        self._control.send(marshal.dumps((str(scratch), caps, syscalls, addresses)))
        with theirs:
            self._keeper = subprocess.Popen(
                [bwrap, *namespaces.split(), "--dev-bind", "/", "/", "--", *keeper],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                env={"LC_ALL": "C.UTF-8"},
                cwd="/",
                start_new_session=True,
            )
        try:
            self._control.settimeout(30)
            message, descriptors, _, _ = socket.recv_fds(self._control, 1, len(addresses) + 1)
            self._control.settimeout(None)
        except OSError:
            message = b""
        if not message:
            self._control.close()
            self._keeper.kill()
            cause = self._keeper.communicate()[1].decode(errors="replace").strip()
            raise SandboxError(explain(cause or "bubblewrap did not start"))
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        # The keeper may have mounted memory over the scratch folder, which only this descriptor reaches.
        self._scratch_descriptor = descriptors[0]
        self.scratch = Path(f"/proc/self/fd/{descriptors[0]}")
        return bool(message[0]), [socket.socket(fileno=descriptor) for descriptor in descriptors[1:]]

    def run(
        self,
        argv: Sequence[str],
        folder: Path,
        lowers: Sequence[Path],
        draft: Path | None,
        streams: Streams,
        environment: Mapping[str, str],
    ) -> Exit:
        """Run `argv` on the trees, seen through `lowers`. Without a draft they are read-only."""
        self._require_room()
        if self._private_mark() != self._mark:
            # They were cleared, by this rig or another, and the view that the keeper has ready is of the old ones.
            self._make_private_folders()
            self._control.send(b"again")
        mounts = []
        for number, tree in enumerate(self._trees):
            layers = [f"{layer.name}/{number}" for layer in lowers]
            upper = f"{draft.name}/{number}" if draft else ""
            mounts.append(Mount("overlay", str(tree), [*layers, str(tree)], upper))
        options = (
            f"--unshare-user --uid {os.getuid()} --gid {os.getgid()} --cap-drop ALL --disable-userns "
            "--unshare-pid --unshare-ipc --new-session --json-status-fd 3 "
            "--dev-bind root / --proc /proc"
        )
        if os.getuid() == 0:
            options += " --remount-ro /proc"  # Root owns the files there, and their modes are the host's.
        # Bubblewrap sets the variables only for the command, so that none can act on bubblewrap itself.
        # It reads them from descriptor 4, because every user of the machine can read a command line.
        variables = os.fsencode("".join(f"--setenv\0{name}\0{value}\0" for name, value in environment.items()))
        command = [self._bwrap, *options.split(), "--args", "4", "--chdir", str(folder), "--", *argv]
        order = marshal.dumps(([tuple(mount) for mount in mounts], command, variables))
        free = _free_space(self._private)
        try:
            ended = attend(self._control, order, streams, self._listeners, self._limits)
            if not ended.killed:
                self._require_room()
            return ended
        finally:
            self._written += max(0, free - _free_space(self._private))
            if self._written > self._limits.disk_mb << 18:
                self._clear_if_full()

    def _require_room(self) -> None:
        """On a full disk, a draft is only part of what the command meant, and a failed start is no missing sandbox."""
        if not has_room(state := self._private.parent):
            raise DiskFull(state)

    def _clear_if_full(self) -> None:
        """The private folders last from call to call, until together they pass the disk limit."""
        self._written = 0
        if folder_size(self._private) > self._limits.disk_mb << 20:
            remove_tree(self._private)

    def _private_mark(self) -> int | None:
        return self._private.stat().st_ctime_ns if self._private.exists() else None

    def _make_private_folders(self) -> None:
        for mount in self._view:
            if mount.kind == "private" or mount.upper:
                private_folder(self.scratch / (mount.upper or mount.sources[0]))
        self._mark = self._private_mark()

    def close(self) -> None:
        for connection in (self._control, *self._listeners):
            connection.close()
        self._keeper.communicate()
        os.close(self._scratch_descriptor)


def _free_space(folder: Path) -> int:
    stats = os.statvfs(folder)
    return stats.f_bfree * stats.f_frsize


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
