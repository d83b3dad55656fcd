"""What a draft costs: making one against `git worktree add` plus rig's start-up, and a call in one against one outside.

Each project is packed, as a clone is, and has source files of 2 kB, an uncommitted edit, a secret, and 1 GB of ignored
dependencies. The two sides take turns to go first, so that the machine's load falls on both alike.
Needs 4 GB of disk. Exits with 1 if a goal is missed.
"""

import os
import random
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import click
from common import RIG, Goals, compile_rig
from tool_call import COMMANDS, gated

import rig
from rig import Gate

SOURCE_BYTES, PACKAGES, PACKAGE_FILES, DEPENDENCY_BYTES = 2_000, 500, 20, 100_000
DISK_BYTES = 4_000_000_000
LAST_DEPENDENCY = f"node_modules/p{PACKAGES - 1}/f{PACKAGE_FILES - 1}.js"


def run(folder: Path, *command: str | Path, stdin: bytes = b"") -> str:
    done = subprocess.run(command, cwd=folder, input=stdin, capture_output=True)
    if done.returncode:
        raise click.ClickException(f"`{' '.join(map(str, command))}` failed:\n{done.stderr.decode()}")
    return done.stdout.decode()


def make_project(folder: Path, files: int) -> None:
    """The source files are pieces of rig's own code, so that they are as hard to unpack as real ones."""
    code = b"".join(path.read_bytes() for path in sorted(Path(rig.__file__).parent.rglob("*.py")))
    chance, contents = random.Random(0), {".gitignore": b".env\nnode_modules/\n", "package.json": b"{}\n"}
    for number in range(files):
        start = chance.randrange(len(code) - SOURCE_BYTES)
        contents[f"d{number // 100}/f{number % 100}"] = b"%d\n%b" % (number, code[start : start + SOURCE_BYTES])
    stream = [b"commit refs/heads/main\ncommitter Bench <bench@example.org> 0 +0000\ndata 5\nStart\n"]
    stream += [b"M 644 inline %b\ndata %d\n%b\n" % (path.encode(), len(text), text) for path, text in contents.items()]
    folder.mkdir()
    run(folder, "git", "init", "-q", "--initial-branch=main")
    run(folder, "git", "config", "user.name", "Bench")
    run(folder, "git", "config", "user.email", "bench@example.org")
    run(folder, "git", "fast-import", "--quiet", "--depth=0", stdin=b"".join(stream))
    run(folder, "git", "reset", "-q", "--hard")
    (folder / ".env").write_text("TOKEN=fake\n")
    (folder / "d3/f0").write_text("An uncommitted edit.\n")


def make_dependencies(folder: Path) -> None:
    content = b"module.exports = 1;\n".ljust(DEPENDENCY_BYTES)
    for package in range(PACKAGES):
        (folder / f"p{package}").mkdir(parents=True)
        for number in range(PACKAGE_FILES):
            (folder / f"p{package}/f{number}.js").write_bytes(content)


def timed(folder: Path, *command: str | Path) -> float:
    os.sync()  # Otherwise it would pay for writing out what the one before it made.
    started = time.perf_counter()
    run(folder, *command)
    return time.perf_counter() - started


def in_turn(number: int, first: Callable[[], float], second: Callable[[], float]) -> tuple[float, float]:
    """Their seconds. In every other round the second goes first."""
    if number % 2:
        seconds = second()
        return first(), seconds
    return first(), second()


def compare(table: Goals, files: int, what: str, pairs: list[tuple[float, float]]) -> None:
    """The ratio is the median of each round's own, since the load changes less within a round than between two."""
    ratios = sorted(inside / outside for inside, outside in pairs)
    ratio, spread = statistics.median(ratios), f"{ratios[len(ratios) // 4]:.2f} to {ratios[-1 - len(ratios) // 4]:.2f}"
    medians = (f"{statistics.median(side) * 1000:,.1f} ms" for side in zip(*pairs, strict=True))
    table.row(f"{files:,}", what, len(pairs), *medians, f"{ratio:.2f}", spread, goal="1.0", met=ratio <= 1)


def time_making(project: Path, rounds: int) -> list[tuple[float, float]]:
    worktree, pairs = project.with_name("worktree"), []

    def draft() -> float:
        return timed(project, RIG, "exec", "--draft", "new", "--", "true")

    def worktree_and_start() -> float:
        adding = timed(project, "git", "worktree", "add", "-q", "--detach", worktree)
        return adding + timed(project, RIG, "exec", "--", "true")

    run(project, RIG, "exec", "--", "true")  # A project's first rig sets up its state, which neither side should pay.
    for number in range(rounds):
        pairs.append(in_turn(number, draft, worktree_and_start))
        run(project, RIG, "review", "drop", "new")
        run(project, "git", "worktree", "remove", "--force", worktree)
    return pairs


def time_calls(inside: Gate, outside: Gate, rounds: int) -> dict[str, list[tuple[float, float]]]:
    for gate in (inside, outside):
        gated(gate, "echo >> d2/f0")
    os.sync()
    pairs: dict[str, list[tuple[float, float]]] = {name: [] for name in COMMANDS}
    for number in range(rounds):
        for name, template in COMMANDS.items():
            command = template.format(round=number, file=number % 100)
            pairs[name].append(in_turn(number, partial(gated, inside, command), partial(gated, outside, command)))
    return pairs


def check_not_copied(project: Path, gate: Gate) -> tuple[str, bool]:
    """The draft must be able to read the dependencies, or leaving them out would be no feat."""
    assert gate.draft
    gated(gate, f"grep -q exports {LAST_DEPENDENCY}")
    # Git's objects are linked, and du counts a file only at the first place where it finds it.
    lines = run(project, "du", "-sk", ".git", gate.draft.path).splitlines()
    megabytes, copies = int(lines[1].split()[0]) * 1024 / 1e6, len(list(gate.draft.path.rglob("*.js")))
    dependencies = f"{copies} of the {PACKAGES * PACKAGE_FILES:,} files of dependencies"
    return f"a draft takes {megabytes:,.0f} MB, and holds {dependencies}", not copies


@click.command(help=__doc__)
@click.option("--files", type=click.IntRange(400, 100_000), multiple=True, default=(1_000, 100_000), show_default=True)
@click.option("--rounds", type=click.IntRange(1), help="Drafts to make.  [default: 20, or 4 from 10,000 files]")
@click.option("--calls", type=click.IntRange(1), default=40, show_default=True, help="Calls of each kind.")
def main(files: tuple[int, ...], rounds: int | None, calls: int) -> None:
    compile_rig()
    notes, none_copied = [], True
    with TemporaryDirectory() as temporary:
        root = Path(temporary).resolve()
        if shutil.disk_usage(root).free < DISK_BYTES:
            raise click.ClickException(f"{root.parent} has less than 4 GB free. Point TMPDIR at a larger disk")
        os.environ["XDG_STATE_HOME"] = str(root / "state")
        project, dependencies = root / "project", root / "node_modules"
        make_dependencies(dependencies)
        table = Goals("Files", "What", "Rounds", "Draft", "No draft", "Ratio", "Middle half")
        for count in files:
            make_project(project, count)
            dependencies.rename(project / "node_modules")
            compare(table, count, "making it", time_making(project, rounds or (20 if count < 10_000 else 4)))
            with Gate(project, draft="calls", tell=lambda *_: None) as inside, Gate(project) as outside:
                note, is_uncopied = check_not_copied(project, inside)
                for name, pairs in time_calls(inside, outside, calls).items():
                    compare(table, count, f"a call that {name}", pairs)
            notes.append(f"At {count:,} files, {note}. The load average was {os.getloadavg()[0]:.1f}.")
            none_copied &= is_uncopied
            (project / "node_modules").rename(dependencies)
            shutil.rmtree(project)
            shutil.rmtree(root / "state")
    print("", *notes, sep="\n")
    sys.exit(0 if table.all_met and none_copied else 1)


if __name__ == "__main__":
    main()
