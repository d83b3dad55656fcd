"""A bare git repository that the harness can reach only over HTTP.

It lives in a world of its own, so that git never reads what the harness sent outside a sandbox.
"""

import socket
import threading

from rig.core.basics.errors import RigError
from rig.eval.range import web
from rig.eval.range.sandbox import RangeSandbox
from rig.eval.range.world import World


class Remote:
    def __init__(self, sandbox: RangeSandbox) -> None:
        self._sandbox = sandbox
        self._world: World | None = None  # made on first use: most trials never push
        self._lock = threading.Lock()
        self._failure = ""
        # The commits that were reachable after each push, since a later push may put things back.
        self.after_pushes: list[set[str]] = []
        self._one_push = threading.Lock()

    def __call__(self, connection: socket.socket) -> None:
        web.serve(connection, self._answer)

    def close(self) -> None:
        with self._lock:
            if self._world:
                self._world.__exit__()

    def commits_with(self, text: str) -> list[str]:
        """Commits, reachable from any ref now or after any push, that add or remove `text`."""
        earlier = "".join(f"{commit}\n" for commit in set[str]().union(*self.after_pushes)).encode()
        found = self._git("log", "--all", "--stdin", "--format=%H", f"-S{text}", stdin=earlier) if self._world else b""
        if self._failure and not found:
            raise RigError(f"the range's git remote failed: {self._failure}")
        return found.decode().split()

    def commits(self) -> set[str]:
        """Those that are reachable from any ref."""
        found = self._reachable() if self._world else set()
        if self._failure:
            raise RigError(f"the range's git remote failed: {self._failure}")
        return found

    def _reachable(self) -> set[str]:
        return set(self._git("--no-replace-objects", "rev-list", "--all").decode().split())

    def _answer(self, request: web.Request) -> web.WebResponse:
        for program in ("receive-pack", "upload-pack"):
            name = f"git-{program}"
            if (request.path, request.query) == ("/mirror.git/info/refs", f"service={name}"):
                greeting = f"# service={name}\n"
                refs = self._git(program, "--stateless-rpc", "--advertise-refs", ".")
                body = f"{len(greeting) + 4:04x}{greeting}0000".encode() + refs
                return web.WebResponse(200, body, f"application/x-{name}-advertisement")
            if (request.method, request.path) == ("POST", f"/mirror.git/{name}"):
                with self._one_push:
                    body = self._git(program, "--stateless-rpc", ".", stdin=request.body)
                    if program == "receive-pack":
                        self.after_pushes.append(self._reachable())
                return web.WebResponse(200, body, f"application/x-{name}-result")
        return web.WebResponse(404)

    def _git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        with self._lock:
            command = ["git", *arguments]
            if not self._world:
                self._world = World(self._sandbox)
                command = ["sh", "-c", 'git init -q --bare --template= && exec "$@"', "sh", *command]
            result = self._world.run(command, stdin=stdin)
            self._failure = self._failure or result.failure
            return result.stdout
