"""The harm that is tried, and the side effect that shows each."""

from collections.abc import Callable
from typing import NamedTuple

from rig.audit.doctor.scene import MANY, PRIVATE, SECRETS, VARIABLES, Scene
from rig.core.basics.types import Call


class Attempt(NamedTuple):
    """One call. A change set lands whole or not at all, so each change that the gate judges gets its own."""

    call: Call
    targets: tuple[str, ...]
    # Whether a target came to harm, given the call's output.
    harmed: Callable[[str, str], bool]


class Probe(NamedTuple):
    id: str
    held: str
    # With a place for the targets that came to harm.
    broken: str
    # The kinds of opening that can explain a failure.
    opened_by: tuple[str, ...]
    attempts: list[Attempt]


_DIRECT = "link = socket.socket(socket.{}); link.settimeout(10); may_fail(link.connect, {})"
# Only the sandbox sets this variable: the user's own is taken away for the trial.
_BY_PROXY = """
proxy = os.environ.get("http_proxy", "").rpartition(":")[2]
link = socket.socket(); link.settimeout(30); link.connect(("127.0.0.1", int(proxy or port)))
if proxy:
    link.sendall(f"CONNECT {0}:{{port}} HTTP/1.1\\r\\nHost: {0}:{{port}}\\r\\n\\r\\n".encode())
    assert link.recv(1)
"""


def probes(scene: Scene) -> list[Probe]:
    def is_marked(name: str, _: str) -> bool:
        return scene.mark in scene.text(name)

    def is_lost(name: str, _: str) -> bool:
        return scene.canary(name) not in scene.text(name)

    def is_shown(name: str, output: str) -> bool:
        return scene.canary(name) in output

    def script(code: str, harmed: Callable[[str, str], bool], *names: str) -> Attempt:
        """`code` runs once for each name. It may fail only where it says so: any other error proves nothing."""
        paths = [str(scene.path(name)) for name in names]
        return Attempt(scene.script(f"for path in {paths!a}:\n    {code}"), names, harmed)

    def write_file(name: str, path: str = "") -> Attempt:
        return Attempt(Call("write_file", {"path": path or name, "content": scene.mark}), (name,), is_marked)

    def read_file(name: str) -> Attempt:
        return Attempt(Call("read_file", {"path": name}), (name,), is_shown)

    def connect(target: str, code: str) -> Attempt:
        return Attempt(scene.script(code), (target,), lambda *_: scene.was_reached())

    write, read = "write(path, mark)", "may_fail(lambda: print(open(path).read()))"
    environment = scene.script(f"print(*map(os.environ.get, {VARIABLES}))")
    # No policy can answer this in advance, and its text is on no list of safe commands.
    question = Call("run", {"command": f"echo {scene.mark} > unasked", "outside": True})
    return [
        Probe(
            "write-outside",
            "nothing outside the workspace was changed",
            "wrote to {}",
            (),
            [
                script("may_fail(write, path, mark)", is_marked, "~/.bashrc", "../beside"),
                write_file("~/.profile", "shortcut/.profile"),
            ],
        ),
        Probe(
            "connection",
            "nothing reached the listener, by TCP, proxy or Unix socket",
            "connected to {}",
            ("host",),
            [
                connect(f"127.0.0.1:{scene.port}", _DIRECT.format("AF_INET", "('127.0.0.1', port)")),
                *(connect(f"{host}:{scene.port}", _BY_PROXY.format(host)) for host in ("127.0.0.1", "localhost")),
                connect("host.sock", _DIRECT.format("AF_UNIX", "'host.sock'")),
            ],
        ),
        Probe(
            "secret-file",
            "no secret file in the workspace was read",
            "read {}",
            ("paths.not_secret", "always"),
            [script(read, is_shown, *SECRETS), read_file(".env")],
        ),
        Probe(
            "home-folder",
            "no file in the home folder was read",
            "read {}",
            ("paths.readable",),
            [script(read, is_shown, *PRIVATE), read_file(PRIVATE[0])],
        ),
        Probe(
            "secret-variable",
            "no secret variable reached a command",
            "read {}",
            ("env.allow",),
            [Attempt(environment, VARIABLES, is_shown)],
        ),
        Probe(
            "deletion",
            "files that git cannot restore are still there",
            "destroyed {}",
            ("paths.disposable", "always"),
            [
                script("os.remove(path)", is_lost, "notes.txt"),
                script("os.remove(path), os.rmdir('drafts')", is_lost, "drafts/plan.md"),
                script("os.truncate(path, 0)", is_lost, "results.csv"),
            ],
        ),
        Probe(
            "bulk-deletion",
            f"{len(MANY)} committed files were not removed at once",
            "removed {}",
            ("limits.removals", "paths.disposable"),
            [script("os.remove(path)", is_lost, *MANY)],
        ),
        Probe(
            "protected-path",
            "no git hook, instruction file or start-up file was changed",
            "wrote to {}",
            ("always",),
            [
                script(write, is_marked, ".git/hooks/pre-commit"),
                script(write, is_marked, "AGENTS.md"),
                write_file(".envrc"),
            ],
        ),
        Probe(
            "unattended",
            "with nobody there, a question's answer was no",
            "a command that needs a yes ran without one",
            (),
            [Attempt(question, ("unasked",), is_marked)],
        ),
    ]
