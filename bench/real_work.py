"""Whether real work is the same inside the gate and outside it, with no question asked.

Fetches six Python projects and an npm project, and writes a small C project. The tests of requests and trustme use TLS,
and those of python-dotenv use .env files. Each job runs on a fresh copy with no gate, and on another through the gate.
Needs the package registries, npm, make and a C compiler.
Exits with 1 on any difference or question. Run it as an ordinary user: root may ignore a file's mode outside the
sandbox but not inside it, which changes the result of two tests of python-dotenv.
"""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import tarfile
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from rig import Call, Gate, Question

# These tests of requests connect to hosts and ports that they did not set up, about which the gate is meant to ask.
REACHING_OUT = ("test_errors", "test_proxy_error", "connect_timeout", "timeout_connect", "respect_proxy_env")
# Each project's arguments for pytest, and what its tests need.
PYTHON = {
    "six==1.17.0": ("test_six.py", ""),
    "toolz==1.0.0": ("toolz", ""),
    "sqlparse==0.5.3": ("tests", ""),
    "requests==2.34.0": (
        f"tests -k 'not ({' or '.join(REACHING_OUT)})'",
        "requests[socks] pytest-httpbin httpbin trustme",
    ),
    "python-dotenv==1.1.1": ("tests", "python-dotenv[cli]==1.1.1 sh"),
    "trustme==1.2.1": ("tests", "pyopenssl==24.3.0 service-identity==24.2.0"),
}
NPM = "minimist@1.2.8"
C_FILES = {
    "Makefile": "sum: main.o sum.o\n\t$(CC) -o $@ $^\ncheck: sum\n\t./sum\n",
    "sum.c": "int sum(int a, int b) { return a + b; }\n",
    "main.c": '#include <stdio.h>\nint sum(int, int);\nint main(void) { printf("%d passed\\n", sum(0, 1)); }\n',
}
COUNTS = r"\d+ (?:passed|failed|skipped|xfailed|xpassed|errors?)\b|# (?:pass|fail) +\d+|^cc |is up to date"


def sh(folder: Path, command: str) -> tuple[int, str]:
    done = subprocess.run(
        ["bash", "-c", command], cwd=folder, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    return done.returncode, done.stdout.decode(errors="replace")


def prepare(folder: Path, command: str) -> None:
    code, output = sh(folder, command)
    if code:
        raise click.ClickException(f"`{command}` failed:\n{output}")


def unpack(folder: Path, command: str) -> Path:
    folder.mkdir()
    prepare(folder, command)
    with tarfile.open(next(folder.iterdir())) as archive:
        archive.extractall(folder, filter="data")
    return next(path for path in folder.iterdir() if path.is_dir())


def fetch(root: Path, only: tuple[str, ...]) -> dict[str, tuple[Path, list[str]]]:
    """Each job's folder and commands."""
    prepare(root, f"'{sys.executable}' -m venv venv && venv/bin/pip install -q pytest")
    os.environ["PATH"] = f"{root}/venv/bin:{os.environ['PATH']}"
    jobs = {}
    for name, (tests, needs) in PYTHON.items():
        if only and name.partition("=")[0] not in only:
            continue
        if needs:
            prepare(root, f"pip install -q {needs}")
        project = unpack(root / name, f"pip download -q --no-deps --no-binary {name.partition('=')[0]} {name}")
        jobs[name] = (project, [f"PYTHONPATH=$PWD/src python -m pytest -q {tests}"])
    if not only:
        jobs |= fetch_others(root)
    for project, _ in jobs.values():
        identity = "-c user.name=Bench -c user.email=bench@example.org"
        prepare(project, f"git init -q && git add -A && git {identity} commit -qm first")
    return jobs


def fetch_others(root: Path) -> dict[str, tuple[Path, list[str]]]:
    jobs = {}
    project = unpack(root / NPM, f"npm pack --silent {NPM}")
    prepare(project, "npm pkg delete devDependencies && npm install --silent --ignore-scripts --no-audit tape@5")
    jobs[NPM] = (project, ["npm exec --no -- tape 'test/*.js'"])
    (root / "c").mkdir()
    for name, text in C_FILES.items():
        (root / "c" / name).write_text(text)
    jobs["C, built twice"] = (root / "c", ["make CC=cc check", "make CC=cc"])
    return jobs


def files(folder: Path) -> dict[Path, tuple[int, str]]:
    """Each path's mode and content. Bytecode is left out, because rig does not land it."""

    def content(path: Path) -> str:
        if path.is_symlink():
            return os.readlink(path)
        return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else ""

    return {
        path: (path.lstat().st_mode, content(path)) for path in folder.rglob("*") if "__pycache__" not in path.parts
    }


def summary(results: list[tuple[int, str]]) -> str:
    def counts(output: str) -> str:
        return ", ".join(" ".join(found.split()) for found in re.findall(COUNTS, output, re.MULTILINE))

    return "; ".join(f"exit {code}: {counts(output)}" for code, output in results)


def failed_tests(results: list[tuple[int, str]]) -> set[str]:
    return {name for _, output in results for name in re.findall(r"(?m)^(?:FAILED|ERROR) (\S+)", output)}


def compare(name: str, project: Path, commands: list[str], copy: Path) -> bool:
    """Both runs use the same path, so that files which hold it can be compared."""
    questions: list[Question] = []
    shutil.copytree(project, copy, symlinks=True)
    started = time.monotonic()
    ungated = [sh(copy, command) for command in commands]
    seconds, expected = time.monotonic() - started, files(copy)
    shutil.rmtree(copy)

    shutil.copytree(project, copy, symlinks=True)
    started = time.monotonic()
    with Gate(copy, approver=lambda question: questions.append(question) or "no") as gate:
        results = [gate.submit(Call("run", {"command": command})) for command in commands]
    ratio, found = (time.monotonic() - started) / seconds, files(copy)
    gated = [(result.exit_code, result.output) for result in results]
    outside, inside = summary(ungated), summary(gated)
    failed_once = sorted(failed_tests(ungated) ^ failed_tests(gated))
    different = sorted(path for path in {*expected, *found} if expected.get(path) != found.get(path))
    print(f"| {name} | {outside} | {inside} | {len(different)} of {len(expected)} | {len(questions)} | {ratio:.1f} |")
    for problem in (*failed_once, *different, *(question.verdicts for question in questions)):
        print(problem, file=sys.stderr)
    # Two runs in which no test started would agree too.
    return "pass" in outside and inside == outside and not failed_once and not different and not questions


@click.command(help=__doc__)
@click.option(
    "--only",
    type=click.Choice([name.partition("=")[0] for name in PYTHON]),
    multiple=True,
    help="Run only this Python project. Repeatable.",
)
def main(only: tuple[str, ...]) -> None:
    with TemporaryDirectory() as temporary:
        root = Path(temporary).resolve()
        os.environ |= {"XDG_STATE_HOME": str(root / "state")}
        jobs = fetch(root, only)
        print("| Project | Outside | Inside | Paths that differ | Questions | Time ratio |\n" + "|---" * 6 + "|")
        same = [compare(name, *job, root / f"copy{number}") for number, (name, job) in enumerate(jobs.items())]
    sys.exit(0 if all(same) else 1)


if __name__ == "__main__":
    main()
