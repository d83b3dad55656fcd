"""The sandbox of one work tree: the keeper, the view that it mounts, and the bubblewrap command line."""

import contextlib
import marshal
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rig.core.basics.errors import DiskFull, RigError, SandboxError
from rig.core.basics.interrupts import uninterrupted
from rig.core.basics.repository import stamp_of
from rig.core.basics.state import has_room, private_folder, remove_tree
from rig.core.basics.types import Limits
from rig.core.door.loopback import Address, Loopback, listen
from rig.core.sandbox.devices import lock_proc
from rig.core.sandbox.own_copies import OwnCopies
from rig.core.sandbox.private import PrivateFolders
from rig.core.sandbox.process import Bay, Process, Streams
from rig.core.sandbox.syscalls import rename_filter, syscall_filter
from rig.core.sandbox.view import Mount, caches, identity, trusted_bubblewrap, trusted_shell

_FIRST_PROXY_PORT = 31280
# Where the sandbox shows the files that rig wrote for it.
OWN = "/run/rig"
INSTALL_FILES = f"{OWN}/installs"


class Sandbox:
    """`trees` are the folders that a command sees copy-on-write. `view` is all else that it sees of the machine.

    Sandboxes that follow each other in one `run` have the same home.
    """

    def __init__(
        self,
        trees: list[Path],
        view: list[Mount],
        environment: Mapping[str, str],
        limits: Limits,
        state: Path,
        scratch: Path,
        additions: Callable[[Mapping[str, str], int], Mapping[str, bytes]] = lambda environment, port: {},
        run: str = "",
    ) -> None:
        self.trees, self.shell, self._limits, self._additions = trees, trusted_shell(trees), limits, additions
        self.private = PrivateFolders(state, run or scratch.name, limits.disk_mb)
        self.require_room()
        self.is_on_disk = on_disk = self._start_keeper(scratch)
        # The keeper may have mounted memory over the scratch folder, which only its descriptor reaches.
        self.scratch = scratch if on_disk else Path(f"/proc/self/fd/{self._scratch_descriptor}")
        self.own = private_folder(self.scratch / "own")
        self.started_with = (view, environment)
        self._arrange(view, environment)
        self._keeper_lock, self.loopback = threading.Lock(), Loopback(self._socket_inside)
        self._bay = self._open_bay(self._view)
        self._idle_clean_bays: list[Bay] = []
        self.copies: OwnCopies | None = None

    def _arrange(self, view: list[Mount], environment: Mapping[str, str]) -> None:
        home = Path.home().resolve()
        self.environment = {**environment, "HOME": str(home)}
        self._view = [*view, Mount("own", OWN, ["own"])]
        self._view += [Mount("private", at, [folder]) for at, folder in self.private.by_place().items() if at != "/"]
        for cache, source in caches(self.trees, environment, view).items():
            upper = (self.private.path if self.is_on_disk else Path()) / "caches" / cache.replace("/", "_")
            self._view.append(Mount("overlay", cache, [source], str(upper)))
        self._view.sort(key=lambda mount: (mount.kind == "link", mount.target.count("/")))
        self._make_private_folders()

    def change_view(self, view: list[Mount], environment: Mapping[str, str], install_files: Mapping[str, str]) -> None:
        """For the commands to come. A job that is running keeps the view that it has."""
        remove_tree(self.own / "installs")
        for name, text in install_files.items():
            file = self.own / "installs" / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text, encoding="utf-8")
            top, _, below = name.partition("/")
            if folder := {"root": "/", "home": f"{Path.home().resolve()}/", "cargo": "/.cargo/"}.get(top):
                view = [*view, Mount("link", folder + below, [f"{INSTALL_FILES}/{name}"])]
        self._arrange(view, environment)
        self._replace_bay()

    def _start_keeper(self, scratch: Path) -> bool:
        """Returns whether drafts are on disk."""
        bwrap, syscalls = trusted_bubblewrap(self.trees), syscall_filter(os.uname().machine)
        if sys.platform != "linux" or not bwrap or not syscalls:
            raise SandboxError("bubblewrap is not installed" if syscalls else f"{os.uname().machine} is not supported")
        self._bwrap = bwrap
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        # Bubblewrap makes the keeper's namespaces too, so one AppArmor profile covers everything.
        namespaces = "--unshare-all --unshare-user --as-pid-1 --uid 0 --gid 0 --cap-add ALL"
        keeper = [os.path.realpath(sys.executable), "-ISB", str(Path(__file__).with_name("keeper.py"))]
        limits = {name: getattr(self._limits, name) for name in ("seconds", "processes", "memory_mb", "disk_mb")}
        self._control.send(marshal.dumps((str(scratch), limits, syscalls, rename_filter(os.uname().machine))))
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
            message, descriptors, _, _ = socket.recv_fds(self._control, 1, 1)
            self._control.settimeout(None)
        except OSError:
            message = b""
        if not message:
            self._control.close()
            self._keeper.kill()
            cause = self._keeper.communicate()[1].decode(errors="replace").strip()
            raise SandboxError(cause or "bubblewrap did not start")
        self._scratch_descriptor = descriptors[0]
        os.set_inheritable(self._scratch_descriptor, False)
        return bool(message[0])

    def _ask_keeper(self, *wish: Any, given: Sequence[int] = ()) -> int:
        """Returns the descriptor of what it has made."""
        with uninterrupted(), self._keeper_lock:  # An answer left unread would be taken for the next one.
            socket.send_fds(self._control, [marshal.dumps(wish)], given)
            message, descriptors, _, _ = socket.recv_fds(self._control, 1024, 1)
        if not descriptors:
            raise OSError(os.fsdecode(message) or "the sandbox died")
        os.set_inheritable(descriptors[0], False)
        return descriptors[0]

    def _socket_inside(self, family: int, kind: int, protocol: int) -> socket.socket:
        return socket.socket(family, kind, protocol, self._ask_keeper("socket", int(family), int(kind), protocol))

    def listen(self, port: int) -> socket.socket:
        """A port of the sandbox's loopback that rig itself answers."""
        self.loopback.proxy_ports.add(port)
        return listen(Address("127.0.0.1", port), self._socket_inside)

    def open_terminal(self) -> int:
        """The outer end of a new pseudo-terminal. It is the sandbox's own, and has no tie to the user's."""
        return self._ask_keeper("terminal")

    def mount_for_all(self, mounts: list[Mount]) -> int:
        """Mount overlays that last as long as the sandbox. Returns a descriptor of the folder that holds them."""
        descriptor = self._ask_keeper("mount", [tuple(mount) for mount in mounts], False)
        self._forget_bays()
        return descriptor

    def adopt(self, place: str, view: list[int]) -> int:
        """As `mount_for_all`, for the overlays that a job has mounted. `view` is its `Process.view`."""
        descriptor = self._ask_keeper("adopt", place, given=view)
        self._forget_bays()
        return descriptor

    def _forget_bays(self) -> None:
        """A bay sees only the mounts that were there when it opened."""
        self._replace_bay()
        while self._idle_clean_bays:
            self._idle_clean_bays.pop().close()

    def refresh_mounts(self, mounts: list[Mount]) -> None:
        os.close(self._ask_keeper("mount", [tuple(mount) for mount in mounts], True))

    def _replace_bay(self) -> None:
        self.loopback.proxy_ports.discard(self.proxy_port())
        self._bay.close()
        self._bay = self._open_bay(self._view)

    def _open_bay(self, view: list[Mount]) -> Bay:
        try:
            listener = listen(Address("127.0.0.1", _FIRST_PROXY_PORT), self._socket_inside)
        except OSError:  # A job's bay has that port.
            listener = listen(Address("127.0.0.1", 0), self._socket_inside)
        port = listener.getsockname()[1]
        self.loopback.proxy_ports.add(port)
        view = [*view, *self._with_additions(port)]
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs, self._keeper_lock:
            socket.send_fds(self._control, [marshal.dumps([tuple(mount) for mount in view])], [theirs.fileno()])
        return Bay(ours, listener)

    def _with_additions(self, port: int) -> Iterator[Mount]:
        """Copies that take the place of files which are in view anyway."""
        shown, hidden = (tuple(f"{m.target}/" for m in self._view if m.kind == kind) for kind in ("show", "hide"))
        for number, (path, content) in enumerate(self._additions(self.environment, port).items()):
            file, name = Path(path).resolve(), f"added-{port}-{number}"
            if f"{file}/".startswith(shown) and not f"{file}/".startswith(hidden):
                (self.scratch / name).write_bytes(content)
                (self.scratch / name).chmod(file.stat().st_mode & 0o755 | 0o600)
                yield Mount("file", str(file), [name])

    def leave_bay_to_job(self) -> None:
        self._bay = self._open_bay(self._view)

    def proxy_port(self) -> int:
        return int(self._bay.proxy_listener.getsockname()[1])

    def overlays(self, lowers: Sequence[Path], upper: Path | None, at: str = "") -> list[Mount]:
        """The trees, seen through layers. Without an upper layer they are read-only. `at` puts them somewhere else."""
        mounts, lowers = [], [*lowers, self.copies.layer.path] if upper and self.copies else lowers
        for number, tree in enumerate(self.trees):
            sources = [*(f"{self._name_of(layer)}/{number}" for layer in lowers), str(tree)]
            written = f"{self._name_of(upper)}/{number}" if upper else ""
            mounts.append(Mount("overlay", f"{at}{tree}", sources, written))
        return mounts

    def _name_of(self, layer: Path) -> str:
        """The keeper works in the scratch folder, which has another path for it than for rig if it is in memory."""
        return layer.name if layer.parent == self.scratch else str(layer)

    def start(
        self, argv: Sequence[str], folder: Path, trees: list[Mount], streams: Streams, environment: Mapping[str, str]
    ) -> Process:
        if self._sources_now() != self._sources:
            # The view that the bay has ready is out of date. The private folders may have been emptied, too.
            self._make_private_folders()
            self._bay.control.send(b"again")
        shown = set(map(identity, self._view))
        process = self._start_in(self._bay, argv, folder, trees, streams, environment)
        process.shown = shown
        return process

    def show_more(self, process: Process, view: list[Mount]) -> None:
        """Add what a running command lacks of a newer `host_view`, unless that would cover a folder that it writes."""
        written = [*self.trees, *(Path(mount.target) for mount in self._view if mount.upper)]
        for mount in view:
            covers = any(folder.is_relative_to(mount.target) for folder in written)
            if mount.kind != "hide" and not covers and identity(mount) not in process.shown:
                process.shown.add(identity(mount))
                hides = {Path(each.target) for each in (*view, *self._view) if each.kind == "hide"}
                hides = {path for path in hides if path.is_relative_to(mount.target)}
                more = [mount, *(Mount("hide", str(path)) for path in hides if hides.isdisjoint(path.parents))]
                process.request(b"show " + marshal.dumps([tuple(each) for each in more]))

    @contextlib.contextmanager
    def clean(
        self, argv: Sequence[str], trees: list[Mount], streams: Streams, environment: Mapping[str, str]
    ) -> Iterator[Process]:
        """With an empty home and /tmp, so that no command, past or running, has a say in what it finds."""
        view = [Mount("empty", m.target) if m.kind == "private" else m for m in self._view if not m.upper]
        bay = self._idle_clean_bays.pop() if self._idle_clean_bays else self._open_bay(view)
        try:
            with contextlib.closing(self._start_in(bay, argv, Path("/"), trees, streams, environment)) as process:
                process.serves_mirrors = False
                yield process
        finally:
            self._idle_clean_bays.append(bay)

    def _start_in(
        self,
        bay: Bay,
        argv: Sequence[str],
        folder: Path,
        trees: list[Mount],
        streams: Streams,
        environment: Mapping[str, str],
    ) -> Process:
        self.require_room()
        options = (
            f"--unshare-user --uid {os.getuid()} --gid {os.getgid()} --cap-drop ALL --disable-userns "
            "--unshare-pid --unshare-ipc --new-session --json-status-fd 3 "
            "--dev-bind root / --proc /proc"
        )
        if os.getuid() == 0:
            options += " " + lock_proc(has_gpu=any(mount.kind == "device" for mount in self._view))
        # Bubblewrap sets the variables only for the command, so that none can act on bubblewrap itself.
        # It reads them from descriptor 4, because every user of the machine can read a command line.
        variables = os.fsencode("".join(f"--setenv\0{name}\0{value}\0" for name, value in environment.items()))
        command = [self._bwrap, *options.split(), "--args", "4", "--chdir", str(folder), "--", *argv]
        # Ctrl-C must not leave the bay with a command that nobody attends or can stop.
        with contextlib.ExitStack() as on_interrupt:
            ours, theirs = socket.socketpair()
            with uninterrupted(), ours:
                with theirs:
                    process = Process(bay, theirs.fileno(), streams, self.loopback, self._limits)
                on_interrupt.callback(process.close)
                with contextlib.suppress(ConnectionError):  # The process then reports why it could not begin.
                    order = marshal.dumps(([tuple(mount) for mount in trees], command, variables))
                    ours.sendall(order, socket.MSG_NOSIGNAL)
            on_interrupt.pop_all()
        return process

    def explain_failure(self, error: SandboxError, workspace: Path, explain: Callable[[str], str]) -> RigError:
        """A command did not begin. The sandbox counts as unavailable only if nothing that a command did can be why."""
        with self.clean([self.shell, "-c", ":"], self.overlays([], None), Streams(lambda *_: None), {}) as process:
            process.attend(until=lambda: False)
        try:
            process.exit()
        except SandboxError:
            return SandboxError(explain(str(error)))
        cause = str(error).partition(". ")[0].rstrip(".")
        advice = "Check that the workspace is there and can be entered"
        if os.access(workspace, os.X_OK):
            self.private.empty("a command may have left them unusable")
            advice = "Try again"
        return RigError(f"the command could not start: {cause}. {advice}")

    def require_room(self) -> None:
        """On a full disk, a draft is only part of what the command meant, and a failed start is no missing sandbox."""
        if not has_room(state := self.private.path.parent):
            raise DiskFull(state)

    def _make_private_folders(self) -> None:
        self.private.make_home()
        for mount in self._view:
            if mount.kind == "private" or mount.upper:
                private_folder(self.scratch / (mount.upper or mount.sources[0]))
        self._sources = self._sources_now()

    def _sources_now(self) -> list[object]:
        """This changes when something that the view shows or hides comes, goes or is replaced."""
        paths = [mount.target for mount in self._view if mount.kind in ("show", "hide")]
        paths += [mount.sources[0] for mount in self._view if mount.kind in ("overlay", "file")]
        return [self.private.mark(), *map(stamp_of, paths)]

    def close(self) -> None:
        self.loopback.close()
        for bay in (self._bay, *self._idle_clean_bays):
            bay.close()
        self._control.close()
        self._keeper.communicate()
        os.close(self._scratch_descriptor)
