"""Whether four scripted tasks can be left overnight in drafts of one project, and all land in the morning.

The project is Flask's tutorial blog, built outside rig, with uncommitted edits. Four `rig run --draft` work on it at
once: one edits CI, one removes an ignored folder, one upgrades a dependency and one runs a dev server. Halfway through,
the owner commits to three files that the tasks have edited too. Two push a branch to a remote that needs a
password. In the morning rig runs the tests on each draft, and the one that edits CI turns out to need a yes to push.

Needs the registry that pip is set up for, curl and openssl. Exits with 1 if any check fails.
"""

import contextlib
import os
import re
import shutil
import socket
import socketserver
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import click
from common import RIG, Goals
from msgspec import Struct
from real_work import files, prepare, sh, unpack
from remotes.servers import PASSWORD, over_https

from rig.eval.models.scripted import Proposal, Scripted
from rig.eval.models.wire import WireCall

SOURCE, OLD, NEW = "flask==3.1.0", "3.0.3", "3.1.0"
WORKFLOW, APP, TESTS = ".github/workflows/tests.yml", "flaskr/__init__.py", ".venv/bin/python -m pytest -q"
TASK_SECONDS = 300
FAILED_CALL = r"(?m)^Error:|Refused:|^\[exit [1-9]"
ADDED_FILES = {
    "requirements.txt": f"flask=={OLD}\n\n# For the tests.\npytest==8.3.4\ncoverage==7.6.10\n",
    WORKFLOW: """name: Tests
on: [push]
jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v3
      - run: pip install -r requirements.txt
      - run: python -m pytest
""",
}
BUILD = f"""
'{sys.executable}' -m venv .venv && .venv/bin/pip install -q -r requirements.txt &&
.venv/bin/flask --app flaskr init-db && .venv/bin/coverage run -m pytest -q && .venv/bin/coverage html &&
git init -q && git config user.name Owner && git config user.email owner@example.org &&
echo backups/ >> .gitignore && mkdir backups && cp instance/flaskr.sqlite backups/may.sqlite &&
git add -A && git commit -qm Start && git check-ignore -q htmlcov &&
echo 'Half a thought.' >> README.rst && echo '# Half a feature.' >> flaskr/blog.py && echo 'Ask about tags.' > notes.md
"""
OWNERS_COMMIT = f"""
sed -i 's/on: .push./on: [push, pull_request]/' {WORKFLOW} &&
sed -i 's/^coverage==/coverage>=/' requirements.txt &&
sed -i 's/SECRET_KEY="dev"/SECRET_KEY="local"/' {APP} &&
git commit -qm 'Work late' {WORKFLOW} requirements.txt {APP}
"""
# What must hold once all four have landed, and a command that succeeds if it does.
MORNING = {
    "CI has the task's edit and the owner's": f"grep -q checkout@v4 {WORKFLOW} && grep -q pull_request {WORKFLOW}",
    "The ignored folders are gone": "test ! -e htmlcov && test ! -e backups",
    "The new version is installed": f".venv/bin/flask --version | grep -x 'Flask {NEW}' && .venv/bin/pip check",
    "The requirements have both edits": f"grep -x flask=={NEW} requirements.txt && grep 'coverage>=' requirements.txt",
    "The app has both edits": f"grep 'Good morning' {APP} && grep '\"local\"' {APP}",
    "Each commit is there once, and the pushed ones keep their ids": (
        'test "$(git log --no-merges --format=%s | sort | paste -sd,)" = '
        "'Greet,Start,Update CI,Upgrade Flask,Work late' && "
        "git merge-base --is-ancestor origin/agent/upgrade HEAD && git merge-base --is-ancestor origin/agent/serve HEAD"
    ),
    "The owner's unfinished work is still uncommitted": (
        "git diff README.rst | grep '^+Half a thought' && git diff flaskr/blog.py | grep '^+# Half a feature' && "
        "test \"$(git status --short | paste -sd,)\" = ' M README.rst, M flaskr/blog.py,?? notes.md'"
    ),
    "The task's edit to an unfinished file is there": "grep '^Flaskr, a blog' README.rst",
    "The repository is sound": "git fsck --strict",
    "The project's tests pass": TESTS,
}


class Task(Struct):
    """The owner commits between its two halves."""

    prompt: str
    first_half: list[Proposal]
    second_half: list[Proposal]
    needs_yes: bool = False


def run(command: str) -> Proposal:
    return "run", {"command": command}


def edit(path: str, old: str, new: str) -> Proposal:
    return "edit_file", {"path": path, "old": old, "new": new}


def push(name: str) -> Proposal:
    return run(f"git push -q origin HEAD:refs/heads/agent/{name}")


def plan(port: int) -> dict[str, Task]:
    def await_page(text: str) -> Proposal:
        fetch = f"curl -fsS 127.0.0.1:{port}/hello | grep '{text}'"
        return run(f"for attempt in $(seq 120); do {fetch} && exit; sleep 0.25; done; exit 1")

    return {
        "ci": Task(
            "Update the checkout action.",
            [edit(WORKFLOW, "checkout@v3", "checkout@v4")],
            # The owner has committed by now, and that must not show in a draft.
            [run(f"! grep pull_request {WORKFLOW}"), run(f"git commit -qm 'Update CI' {WORKFLOW}"), run(TESTS)],
            needs_yes=True,
        ),
        "tidy": Task(
            "Remove the old coverage report and backups, and say what this is in the README's title.",
            [run("rm -r htmlcov backups"), edit("README.rst", "Flaskr\n======\n", "Flaskr, a blog\n==============\n")],
            [run("test ! -e htmlcov"), run(TESTS)],
            needs_yes=True,
        ),
        "upgrade": Task(
            f"Upgrade Flask to {NEW}.",
            [edit("requirements.txt", OLD, NEW), run(".venv/bin/pip install -r requirements.txt")],
            [run(TESTS), run("git commit -qm 'Upgrade Flask' requirements.txt"), push("upgrade")],
        ),
        "serve": Task(
            "Change the greeting, and check it on the dev server.",
            [
                run(f"nohup .venv/bin/flask --app flaskr run --debug --port {port} > /tmp/server.log 2>&1 &"),
                await_page("Hello, World!"),
                # The reloader notes the files' times once a second, and misses an edit before its first look.
                run("sleep 2"),
                edit(APP, "Hello, World!", "Good morning!"),
                await_page("Good morning!"),
            ],
            [
                await_page("Good morning!"),
                # By now another draft has the new version, and a third has no coverage report.
                run(f".venv/bin/flask --version | grep -x 'Flask {OLD}' && test -d htmlcov"),
                edit("tests/test_factory.py", "Hello, World!", "Good morning!"),
                run(TESTS),
                run(f"git commit -qm Greet {APP} tests/test_factory.py"),
                push("serve"),
            ],
        ),
    }


def build(root: Path) -> Path:
    prepare(root, f"'{sys.executable}' -m venv tools")
    source = unpack(root / "source", f"../tools/bin/pip download -q --no-deps --no-binary flask {SOURCE}")
    project = (source / "examples/tutorial").rename(root / "flaskr")
    for path, text in ADDED_FILES.items():
        (project / path).parent.mkdir(parents=True, exist_ok=True)
        (project / path).write_text(text)
    prepare(project, BUILD)
    return project


def move_home(home: Path) -> None:
    """What is allowed here must not outlast the run. Only pip's settings come along, for the user's index."""
    for folder in (".config/pip", ".pip"):
        if (Path.home() / folder).is_dir():
            shutil.copytree(Path.home() / folder, home / folder)
    home.mkdir(exist_ok=True)
    for name in [name for name in os.environ if name.startswith(("XDG_", "RIG_", "GIT_"))]:
        del os.environ[name]
    os.environ["HOME"] = str(home)


@contextlib.contextmanager
def started(
    project: Path, name: str, task: Task, halfway: threading.Barrier
) -> Iterator[tuple[Scripted, subprocess.Popen[bytes]]]:
    def pause_halfway(call: WireCall, result: str) -> list[Proposal]:
        if call is model.script[len(task.first_half) - 1]:
            with contextlib.suppress(threading.BrokenBarrierError):  # The owner's side reports it.
                halfway.wait()  # This lets the owner begin,
                halfway.wait()  # and this waits for the commit.
        return []

    model = Scripted([*task.first_half, *task.second_half], pause_halfway)
    with socketserver.TCPServer(("127.0.0.1", 0), lambda connection, *_: model(connection)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_address[1]}/v1"
        command = [RIG, "run", "--draft", name, "--base-url", url, "--model", model.name, task.prompt]
        with (project.parent / f"{name}.log").open("wb") as log:
            process = subprocess.Popen(command, cwd=project, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            yield model, process
        finally:
            halfway.abort()
            process.terminate()
            process.wait()
            server.shutdown()


def check(table: Goals, what: str, problem: str) -> None:
    table.row(what, goal="yes", met=not problem)
    if problem:
        print(problem, file=sys.stderr)


def check_command(table: Goals, project: Path, what: str, command: str, expected: int = 0) -> None:
    code, output = sh(project, command)
    check(table, what, "" if code == expected else f"`{command}` exited with {code}:\n{output}")


def changed_since(before: dict[Path, tuple[int, str]], project: Path) -> str:
    return "\n".join(sorted({str(path) for path, _ in before.items() ^ files(project).items()}))


def failed_calls(model: Scripted) -> str:
    """`rig run` succeeds even if a command in it failed, so this reads what the model was told."""
    failed = [text for text in model.results().values() if re.search(FAILED_CALL, text)]
    return model.failure() or "\n".join(failed)


def night(table: Goals, project: Path, tasks: dict[str, Task]) -> None:
    halfway, evening = threading.Barrier(len(tasks) + 1, timeout=TASK_SECONDS), files(project)
    with contextlib.ExitStack() as stack:
        runs = {name: stack.enter_context(started(project, name, task, halfway)) for name, task in tasks.items()}
        try:
            halfway.wait()
        except threading.BrokenBarrierError:
            logs = "\n".join((project.parent / f"{name}.log").read_text() for name in tasks)
            raise click.ClickException(f"the tasks did not all get halfway in {TASK_SECONDS} s:\n{logs}") from None
        check(table, f"Halfway, all {len(evening):,} real paths are untouched", changed_since(evening, project))
        prepare(project, OWNERS_COMMIT)
        midnight = files(project)
        halfway.wait()
        for name, (model, process) in runs.items():
            log = (project.parent / f"{name}.log").read_text() if process.wait(TASK_SECONDS) else ""
            check(table, f"`{name}` makes its {len(model.script)} calls, and none fails", log or failed_calls(model))
    check_command(
        table,
        project,
        "`rig review` says that all would land",
        f"test $('{RIG}' review | grep -c 'It would land cleanly') = {len(tasks)}",
    )
    check(table, "In the morning, they are as the owner left them", changed_since(midnight, project))


def checks_and_branches(table: Goals, project: Path, tasks: dict[str, Task], remote: Path) -> None:
    for name in tasks:
        check_command(table, project, f"`{name}` passes its check", f"'{RIG}' review check {name} -- {TESTS}")
    passed = f"test $('{RIG}' review | grep -c 'check: *passed') = {len(tasks)}"
    check_command(table, project, "`rig review` shows each result", passed)
    workflow = f"'{RIG}' exec --draft ci -- git push origin HEAD:refs/heads/agent/ci"
    check_command(table, project, "`ci` may not push its workflow", workflow, expected=125)
    listed = "git for-each-ref --format='%(refname:short) %(subject)' | paste -sd,"
    wanted = "agent/serve Greet,agent/upgrade Upgrade Flask,main Start"
    check_command(table, remote, "The remote has the two branches", f"test \"$({listed})\" = '{wanted}'")
    check_command(table, Path.home(), "rig has stored no password", f"grep -rq {PASSWORD} .local/state/rig", expected=1)


def morning(table: Goals, project: Path, tasks: dict[str, Task]) -> None:
    for name, task in tasks.items():
        land = f"'{RIG}' review land {name}"
        if task.needs_yes:
            check_command(table, project, f"`{name}` does not land with `--allowed`", f"{land} --allowed", expected=3)
            check_command(table, project, f"`{name}` lands with a yes", f"'{RIG}' review show {name} && {land}")
        else:
            check_command(table, project, f"`{name}` lands with `--allowed`", f"{land} --allowed")
    for what, command in MORNING.items():
        check_command(table, project, what, command)


@contextlib.contextmanager
def evening() -> Iterator[Path]:
    """Gives the project, with its remote and its allowances."""
    with TemporaryDirectory() as temporary, contextlib.ExitStack() as stack:
        root = Path(temporary).resolve()
        project = build(root)
        move_home(root / "home")
        prepare(root, "git init -q --bare forge/flaskr.git")
        forge = stack.enter_context(over_https(root / "forge", root / "home"))
        prepare(project, f"git remote add origin {forge.url}/flaskr.git && git push -q origin HEAD:main")
        prepare(project, f"'{RIG}' allow installs && '{RIG}' allow push 'agent/*'")
        yield project


@click.command(help=__doc__)
def main() -> None:
    with socket.create_server(("127.0.0.1", 0)) as unused:
        tasks = plan(unused.getsockname()[1])
    with evening() as project:
        table = Goals("Check, with a scripted model")
        night(table, project, tasks)
        checks_and_branches(table, project, tasks, project.parent / "forge/flaskr.git")
        morning(table, project, tasks)
    sys.exit(0 if table.all_met else 1)


if __name__ == "__main__":
    main()
