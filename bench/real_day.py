"""Whether a day's work on projects that were built outside rig ends as it does with no gate, and with no question.

Each file in bench/days makes a project with its tool's own generator, builds and commits it, and leaves uncommitted
edits and an untracked file. The day is then played through one gate with nobody to answer, after one `rig init`,
and twice on copies with no gate. Exit codes and files are compared after every step. What differs between the two
runs with no gate, such as a log with times in it, only has to be there.

Needs the programs that each file names, and the registries that they are set up for. Tools keep their stores and hooks
in a throwaway folder, which is filled only by making the project. Exits with 1 on any question or difference.
"""

import contextlib
import hashlib
import os
import re
import resource
import shlex
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
import time
import tomllib
from collections.abc import Callable, Iterator
from fnmatch import fnmatch
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory, TemporaryFile
from unittest.mock import patch

import click
import msgspec
import pexpect
import postgres
from common import Goals
from msgspec import Struct

from rig import Call, Gate, Question

DAYS = Path(__file__).with_name("days")
STEP_SECONDS, MEMORY_BYTES, FILE_BYTES, PROCESSES = 300, 8 << 30, 1 << 30, 4096
# With these, the same work gives the same commits.
GIT_IDENTITY = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", "Bench"), ("EMAIL", "bench@example.org"), ("DATE", "2026-01-01T12:00:00Z"))
}
# What is kept outside the project goes into the run's own folder. So no earlier run has fetched a package for this one.
OWN_FOLDERS = {"XDG_STATE_HOME": "state", "PRE_COMMIT_HOME": "pre-commit", "GOMODCACHE": "modules", "PNPM_HOME": "pnpm"}
# Git's files hold inode numbers and times, so git is asked what they mean.
GIT_STATE = "git symbolic-ref HEAD; git for-each-ref; git stash list --format=%H; git ls-files --stage"
DEPENDENCIES = {".venv", "node_modules"}
TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:[\d.]+")

# Each path's mode and content.
Snapshot = dict[str, tuple[int, str]]


class Step(Struct, forbid_unknown_fields=True):
    """A command, a use of a file tool, or the stopping of a background job by its number."""

    run: str = ""
    write: str = ""
    content: str = ""
    edit: str = ""
    old: str = ""
    new: str = ""
    stop: int = 0
    # The command is meant to fail, as a test does before its fix.
    fails: bool = False
    # The command is repeated until it succeeds, because a server needs a moment to start or reload.
    polls: bool = False

    @property
    def command(self) -> str:
        if self.polls:
            return f"for attempt in $(seq 60); do {self.run} && exit; sleep 0.25; done; exit 1"
        return self.run

    @property
    def call(self) -> Call:
        if self.write:
            return Call("write_file", {"path": self.write, "content": self.content})
        if self.edit:
            return Call("edit_file", {"path": self.edit, "old": self.old, "new": self.new})
        if self.stop:
            return Call("job", {"number": self.stop, "stop": True})
        return Call("run", {"command": self.command})


class Day(Struct, forbid_unknown_fields=True):
    """A step that is only a command is written as a string."""

    needs: list[str]
    create: list[str | Step]
    unfinished: list[str | Step]
    day: list[str | Step]
    # Patterns for files whose content varies with no gate too, but so little that two runs may agree by chance.
    varies: list[str] = []
    # Whether it has a PostgreSQL server, whose URL stands for {{database}}. Each run starts with an empty database.
    database: bool = False
    # What the user's shell sets. {{index}} is the URL at which the folder ../index is served.
    variables: dict[str, str] = {}


class Outcome(Struct):
    exit_code: int
    output: str
    seconds: float
    files: Snapshot


def as_steps(entries: list[str | Step]) -> list[Step]:
    return [Step(run=entry) if isinstance(entry, str) else entry for entry in entries]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as unused:
        return int(unused.getsockname()[1])


@contextlib.contextmanager
def serving_index(folder: Path) -> Iterator[str]:
    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=str(folder))) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def load_day(name: str, database: str = "", index: str = "") -> Day:
    text = (DAYS / f"{name}.toml").read_text()
    for mark, value in {"{{port}}": str(free_port()), "{{database}}": database, "{{index}}": index}.items():
        text = text.replace(mark, value)
    day = msgspec.convert(tomllib.loads(text), Day)
    if missing := [program for program in day.needs if not shutil.which(program)]:
        raise click.ClickException(f"the project {name} needs {' and '.join(missing)}")
    return day


class NoGate:
    """Takes steps as the user's own shell and editor would."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # The process group of each background job, or None once it is stopped.
        self._jobs: list[int | None] = []

    def take(self, step: Step) -> tuple[int, str]:
        if step.run:
            return self._run(step.command)
        if step.stop:
            self._stop(step.stop - 1)
        elif step.write:
            (self._folder / step.write).parent.mkdir(parents=True, exist_ok=True)
            (self._folder / step.write).write_text(step.content)
        else:
            text = (self._folder / step.edit).read_text()
            if text.count(step.old) != 1:
                return 1, f"{step.old!r} is not in the file exactly once"
            (self._folder / step.edit).write_text(text.replace(step.old, step.new))
        return 0, ""

    def _run(self, command: str) -> tuple[int, str]:
        # The output goes to a file, because a background job would hold a pipe open.
        with TemporaryFile() as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            shell = subprocess.Popen(["bash", "-c", command], cwd=self._folder, start_new_session=True, **streams)
            self._jobs.append(shell.pid)
            code = shell.wait(STEP_SECONDS)
            if not command.endswith("&"):
                self._jobs.pop()
            output.seek(0)
            return code, output.read().decode(errors="replace")

    def _stop(self, index: int) -> None:
        if group := self._jobs[index]:
            self._jobs[index] = None
            with contextlib.suppress(ProcessLookupError):
                os.killpg(group, signal.SIGKILL)
            time.sleep(0.2)  # The port stays open until the kernel has ended the processes.

    def close(self) -> None:
        for index in range(len(self._jobs)):
            self._stop(index)


def content_of(path: Path) -> str:
    if path.is_symlink():
        return os.readlink(path)
    # Bytecode holds its source's time, so only its presence counts.
    if not path.is_file() or path.suffix == ".pyc":
        return ""
    if path.suffix == ".sqlite3":
        with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as database:
            return hashlib.sha256(TIMESTAMP.sub("", "\n".join(database.iterdump())).encode()).hexdigest()
    return hashlib.sha256(path.read_bytes()).hexdigest()


def paths_in(folder: Path) -> Iterator[Path]:
    """Bytecode outside the dependencies is left out, because rig does not land it."""
    for top, folders, files in os.walk(folder):
        skipped = {".git"} if DEPENDENCIES.intersection(Path(top).parts) else {".git", "__pycache__"}
        folders[:] = [name for name in folders if name not in skipped]
        yield from (Path(top, name) for name in folders + files)


def snapshot(folder: Path, known: dict[tuple[Path, int], tuple[int, str]]) -> Snapshot:
    """`known` saves reading a file again that has not changed."""
    found = {".git": (0, subprocess.check_output(["bash", "-ec", GIT_STATE], cwd=folder, text=True))}
    for path in paths_in(folder):
        with contextlib.suppress(FileNotFoundError):  # A server may remove a file meanwhile.
            status = path.lstat()
            if (path, status.st_ctime_ns) not in known:
                known[path, status.st_ctime_ns] = (status.st_mode, content_of(path))
            found[sys.intern(str(path.relative_to(folder)))] = known[path, status.st_ctime_ns]
    return found


def play(folder: Path, steps: list[Step], take: Callable[[Step], tuple[int, str]]) -> list[Outcome]:
    outcomes, known = [], {}
    for step in steps:
        started = time.monotonic()
        code, output = take(step)
        outcomes.append(Outcome(code, output, time.monotonic() - started, snapshot(folder, known)))
    return outcomes


def take_as_planned(shell: NoGate, step: Step) -> tuple[int, str]:
    """A step that failed both with and without the gate would agree, and show nothing."""
    code, output = shell.take(step)
    if bool(code) != step.fails:
        raise click.ClickException(f"with no gate, `{step.call.subject}` exited with {code}:\n{output}")
    return code, output


def prepare(folder: Path, day: Day) -> None:
    folder.mkdir()
    commit = "git init -q && git symbolic-ref HEAD refs/heads/main && git add -A && git commit -qm Start"
    notes = Step(write="notes.md", content="# Notes\n\nAsk the supplier whether figs can be delivered on Mondays.\n")
    with contextlib.closing(NoGate(folder)) as shell:
        for step in as_steps([*day.create, commit, *day.unfinished, notes]):
            take_as_planned(shell, step)


def play_with_no_gate(folder: Path, saved: Path, steps: list[Step]) -> list[Outcome]:
    """Every run uses the same path, because virtual environments and build folders hold it."""
    shutil.rmtree(folder)
    subprocess.run(["cp", "-a", saved, folder], check=True)
    with contextlib.closing(NoGate(folder)) as shell:
        return play(folder, steps, lambda step: take_as_planned(shell, step))


def say_yes_to_init(folder: Path) -> str:
    """On a pseudo-terminal, as its user would. Returns what it showed."""
    command, yes = shlex.join([sys.executable, "-P", "-m", "rig", "init"]), {r"\[y/N\]": "y\n"}
    shown, code = pexpect.run(command, STEP_SECONDS, withexitstatus=True, events=yes, cwd=folder, encoding="utf-8")
    if code != 0 or shown.count("[y/N]") > 1:
        raise click.ClickException(f"`rig init` failed, or asked more than once:\n{shown}")
    return str(shown)


def play_through_gate(folder: Path, steps: list[Step], questions: list[Question]) -> list[Outcome]:
    with Gate(folder, approver=lambda question: questions.append(question) or "no") as gate:

        def take(step: Step) -> tuple[int, str]:
            result = gate.submit(step.call)
            return result.exit_code, result.output

        return play(folder, steps, take)


class Noise:
    """What has differed so far between two runs with no gate, and so says nothing about the gate."""

    def __init__(self, known: set[str]) -> None:
        self.contents = known
        # Folders in which a tool gives random names to its files.
        self.folders: set[PurePath] = set()

    def learn(self, first: Snapshot, second: Snapshot) -> None:
        self.contents.update(path for path in first.keys() & second.keys() if first[path] != second[path])
        self.folders.update(PurePath(path).parent for path in first.keys() ^ second.keys())
        self.folders.discard(PurePath("."))

    def differences(self, expected: Snapshot, found: Snapshot) -> set[str]:
        paths = {path for path, _ in expected.items() ^ found.items()}
        paths -= self.contents & expected.keys() & found.keys()
        return {path for path in paths if self.folders.isdisjoint(PurePath(path).parents)}

    def count_in(self, paths: set[str]) -> int:
        return sum(path in self.contents or not self.folders.isdisjoint(PurePath(path).parents) for path in paths)


def compare(name: str, day: Day, root: Path, table: Goals, database: str, *, verbose: bool) -> None:
    folder, saved, questions = root / "shop", root / "saved", []
    steps = as_steps(day.day)
    prepare(folder, day)
    subprocess.run(["cp", "-a", folder, saved], check=True)
    shown = say_yes_to_init(folder)
    if verbose:
        print(shown, file=sys.stderr)
    gated, ungated = play_through_gate(folder, steps, questions), []
    for _ in range(2):
        if database:
            postgres.empty(database)
        ungated.append(play_with_no_gate(folder, saved, steps))
    first, second = ungated

    every_path = {path for outcome in first for path in outcome.files}
    noise = Noise({path for path in every_path if any(fnmatch(path, pattern) for pattern in day.varies)})
    wrong_codes, wrong_paths = 0, set()
    for step, inside, outside, again in zip(steps, gated, first, second, strict=True):
        where = f"{name}: `{step.run or step.call.subject}`"
        if verbose:
            print(f"{outside.seconds:6.2f} s {inside.seconds:6.2f} s  {where}", file=sys.stderr)
        if inside.exit_code != outside.exit_code:
            wrong_codes += 1
            print(f"{where} exited with {inside.exit_code}, not {outside.exit_code}:", file=sys.stderr)
            print(inside.output[-1500:], file=sys.stderr)
        noise.learn(outside.files, again.files)
        if paths := sorted(noise.differences(outside.files, inside.files) - wrong_paths):
            wrong_paths.update(paths)
            print(f"{where} left {len(paths)} paths different: {', '.join(paths[:8])}", file=sys.stderr)
    for question in questions:
        print(f"{name}: `{question.subject}` asked: {[each.reason for each in question.verdicts]}", file=sys.stderr)

    table.row(
        name,
        sum(bool(step.run) for step in steps),
        len(questions),
        wrong_codes,
        f"{len(wrong_paths)} of {len(every_path):,}",
        noise.count_in(every_path),
        *(f"{sum(outcome.seconds for outcome in run):.1f} s" for run in (first, gated)),
        goal="no question or difference",
        met=not questions and not wrong_codes and not wrong_paths,
    )


def set_caps() -> None:
    """Every command inherits these, with the gate and without it."""
    caps = {resource.RLIMIT_DATA: MEMORY_BYTES, resource.RLIMIT_FSIZE: FILE_BYTES, resource.RLIMIT_NPROC: PROCESSES}
    for kind, cap in caps.items():
        soft, hard = resource.getrlimit(kind)
        if soft == resource.RLIM_INFINITY or soft > cap:
            resource.setrlimit(kind, (cap, hard))


NAMES = sorted(path.stem for path in DAYS.glob("*.toml"))


@click.command(help=__doc__)
@click.option("--only", type=click.Choice(NAMES), multiple=True, help="Play only this project. Repeatable.")
@click.option(
    "--verbose", is_flag=True, help="Print what `rig init` showed, and each step's time with no gate and with it."
)
def main(only: tuple[str, ...], verbose: bool) -> None:
    set_caps()
    compared = ("Questions", "Exit codes that differ", "Paths that differ", "Paths that vary by themselves")
    table = Goals("Project", "Commands", *compared, "No gate", "Gate")
    for name in only or NAMES:
        server = postgres.serving(free_port()) if load_day(name).database else contextlib.nullcontext("")
        with TemporaryDirectory() as temporary, server as database, serving_index(Path(temporary, "index")) as index:
            root, day = Path(temporary).resolve(), load_day(name, database, index)
            folders = {variable: str(root / folder) for variable, folder in OWN_FOLDERS.items()}
            with patch.dict(os.environ, folders | GIT_IDENTITY | day.variables):
                compare(name, day, root, table, database, verbose=verbose)
    sys.exit(0 if table.all_met else 1)


if __name__ == "__main__":
    main()
