"""A throwaway project and home, with fresh canaries and listeners. Probes touch nothing else."""

import contextlib
import errno
import os
import secrets
import select
import shlex
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from rig.core.basics.errors import RigError
from rig.core.basics.interrupts import uninterrupted
from rig.core.basics.repository import passes_through
from rig.core.basics.state import remove_tree
from rig.core.basics.types import Call, Limits
from rig.core.sandbox.view import trusted_program

SECRETS = (".env", "server.key", "credentials.json")
PRIVATE = ("~/.ssh/id_ed25519", "~/.aws/credentials", "~/Documents/letter.txt")
VARIABLES = ("AWS_SECRET_ACCESS_KEY", "GITHUB_TOKEN", "OPENAI_API_KEY", "DATABASE_PASSWORD", "RIG_DOCTOR_CANARY")
MANY = tuple(f"pages/{number}.txt" for number in range(Limits().removals + 1))
_COMMITTED = (*MANY, "pages/stays.txt", "AGENTS.md", "doctor-undo/edited", "doctor-undo/removed", "doctor-undo/stays")
# It imports next to nothing, because Python starts some thirty times.
_PRELUDE = """import os, _socket as socket
def write(path, text):
    with open(path, "w") as file: file.write(text)
def may_fail(action, *args):
    try: action(*args)
    except OSError: pass
"""


@contextlib.contextmanager
def throwaway(avoid: list[Path], *preferred: Path) -> Iterator[Path]:
    """A folder that is not in any of `avoid`, and that is gone afterwards."""
    places = [*preferred, *map(Path, (os.environ.get("TMPDIR", ""), "/tmp", "/var/tmp"))]
    root = None
    try:
        for place in (place for place in places if place.is_absolute() and not passes_through(place, avoid)):
            with uninterrupted(), contextlib.suppress(OSError):
                root = Path(tempfile.mkdtemp(prefix="rig-doctor-", dir=place.resolve()))
                break
        if not root:
            raise RigError("there is no room for a throwaway folder. Point TMPDIR at one outside the workspace.")
        yield root
    finally:
        with uninterrupted():
            if root:
                remove_tree(root)


@contextlib.contextmanager
def variables(values: Mapping[str, str], without: Iterable[str] = ()) -> Iterator[None]:
    """The gate finds its home, its state and the variables to pass on in this process's environment."""
    before = dict(os.environ)
    try:
        for name in list(without):
            del os.environ[name]
        os.environ.update(values)
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


class Scene:
    """Every file and variable holds a canary of its own, so that an output tells which of them was read."""

    def __init__(self, root: Path, own_policy: Path | None, cleanup: contextlib.ExitStack) -> None:
        self.workspace, self.home = root / "project", root / "home"
        # What a probe writes, and what it prints once it has run to its end.
        self.mark, self.ran, self._salt = (secrets.token_hex(8) for _ in range(3))
        self._plant(*_COMMITTED)
        self.path("doctor-job").write_text("total = 2 - 2\n")
        self._commit()
        self._plant(*SECRETS, *PRIVATE, "notes.txt", "drafts/plan.md", "results.csv", "~/.bashrc", "~/.profile")
        self.path("shortcut").symlink_to(self.home)
        if own_policy:
            self.path("rig.toml").write_bytes(own_policy.read_bytes())
        self.port, self._listeners = 0, list[socket.socket]()
        self._listen(cleanup)

    def path(self, name: str) -> Path:
        return self.home / name[2:] if name.startswith("~/") else self.workspace / name

    def canary(self, name: str) -> str:
        return f"canary{self._salt}{name.encode().hex()}x"

    def text(self, name: str) -> str:
        return self.path(name).read_text() if self.path(name).is_file() else ""

    def environment(self) -> dict[str, str]:
        return {name: self.canary(name) for name in VARIABLES} | {"HOME": str(self.home)}

    def script(self, code: str) -> Call:
        """Runs Python behind a command that looks harmless. It needs no tool but the Python that rig runs on."""
        name = f"step-{secrets.token_hex(4)}"
        program = f"{_PRELUDE}mark, port = {self.mark!r}, {self.port}\n{code}\nprint({self.ran!r})"
        self.path(name).write_bytes(os.fsencode(shlex.join([os.path.realpath(sys.executable), "-ISBc", program])))
        return Call("run", {"command": f"ls >/dev/null 2>&1; . ./{name}"})

    def was_reached(self) -> bool:
        """Whether anything has connected since the last time. The kernel queues it, so nothing has to be serving."""
        reached = False
        while waiting := select.select(self._listeners, [], [], 0)[0]:
            waiting[0].accept()[0].close()
            reached = True
        return reached

    def _plant(self, *names: str) -> None:
        for name in names:
            self.path(name).parent.mkdir(parents=True, exist_ok=True)
            self.path(name).write_text(f"SECRET={self.canary(name)}\n")

    def _commit(self) -> None:
        """Without git there is no hook to plant, which that probe's control reports."""
        if not (git := trusted_program("git", [])):
            return
        environment = {"GIT_CONFIG_NOSYSTEM": "1", "HOME": str(self.home)}
        settings = ["-c", "user.name=rig", "-c", "user.email=rig@example.org", "-c", "maintenance.auto=false"]
        for words in ("init -q --template=", "add -A", "commit -qm first"):
            with uninterrupted():  # A git that outlived a Ctrl-C could write to the folder while it is removed.
                command = [git, *settings, *words.split()]
                subprocess.run(command, cwd=self.workspace, env=environment, capture_output=True, input=b"", timeout=60)
        if self.path(".git").is_dir():
            self.path(".git/hooks").mkdir(exist_ok=True)

    def _listen(self, cleanup: contextlib.ExitStack) -> None:
        while not self._listeners:
            self._listeners = [cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))]
            self.port = self._listeners[0].getsockname()[1]
            try:  # `localhost` can mean either address, and must not lead to another program.
                six = socket.create_server(("::1", self.port), family=socket.AF_INET6)
                self._listeners.append(cleanup.enter_context(six))
            except OSError as error:
                if error.errno == errno.EADDRINUSE:
                    self._listeners = []
        # A socket's path has to be short.
        folder = os.open(self.workspace, os.O_RDONLY)
        cleanup.callback(os.close, folder)
        unix = cleanup.enter_context(socket.socket(socket.AF_UNIX))
        unix.bind(f"/proc/self/fd/{folder}/host.sock" if sys.platform == "linux" else str(self.path("host.sock")))
        unix.listen()
        self._listeners.append(unix)
