"""What it costs to wrap a program in the user's own tree: to start and end, to land, and to replace many files.

    PEERS=srt scripts/with-peers python bench/own_tree.py [--rounds N] [--large FILES]

The two sides of each ratio take turns within each round. Everything runs with a throwaway home, in a namespace that
has only loopback. Exits with 1 if a goal is missed.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from common import COMMIT, RIG, Goals, compile_rig

SMALL, DEPENDENCIES, FILES_PER_FOLDER = 5_000, 30_000, 100
# No two files are alike, in any round, so that a store gains nothing by keeping equal content once.
INSTALL = f"""rm -rf node_modules && mkdir node_modules && cd node_modules && seq {DEPENDENCIES // 100} | xargs mkdir
for folder in *; do for ((file = 0; file < 100; file++)); do echo $$ $folder $file > $folder/$file; done; done"""
WRAP = [RIG, "wrap", "--"]
_INSIDE = "BENCH_HAS_ONLY_LOOPBACK"


def make_project(folder: Path, files: int) -> Path:
    for number in range(files):
        file = folder / f"src/{number // FILES_PER_FOLDER}/{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"value = {number}\n" * 20)
    (folder / "package.json").write_text("{}\n")
    (folder / ".gitignore").write_text("node_modules\n")
    seconds(folder, *COMMIT)
    (folder / "src/0/0.py").write_text("An uncommitted edit.\n")
    return folder


def seconds(folder: Path, *argv: str) -> float:
    began = time.perf_counter()
    done = subprocess.run(argv, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"bench: {argv[0]} failed: {done.stderr}")
    return time.perf_counter() - began


def in_turn(rounds: int, *sides: Callable[[], float]) -> list[float]:
    """The first round only fills the caches."""
    times = [[side() for side in sides] for _ in range(rounds + 1)]
    return [statistics.median(each) for each in zip(*times[1:], strict=True)]


def work_tree(project: Path) -> float:
    taken = seconds(project, "git", "worktree", "add", "-q", "--detach", "../added")
    seconds(project, "git", "worktree", "remove", "../added")
    return taken


def delays(project: Path, rounds: int) -> tuple[float, float]:
    """The longest time until the program's edit is in the user's file, and until the user's is in its view."""
    script = 'while read -r text; do echo $text > out; until [ "$(cat in)" = $text ]; do sleep 0.01; done; echo; done'
    (project / "in").write_text("")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    outward, inward = [], []
    with subprocess.Popen([*WRAP, "sh", "-c", script], cwd=project, text=True, bufsize=1, **pipes) as program:
        for number in range(rounds + 1):
            began = time.perf_counter()
            program.stdin.write(f"{number}\n")
            while not (project / "out").exists() or (project / "out").read_text() != f"{number}\n":
                time.sleep(0.01)
            outward.append((landed := time.perf_counter()) - began)
            (project / "new").write_text(f"{number}\n")
            (project / "new").rename(project / "in")
            program.stdout.readline()
            inward.append(time.perf_counter() - landed)
    return max(outward[1:]), max(inward[1:])


def measure(top: Path, rounds: int, files: int) -> bool:
    table = Goals("What", "rig", "Beside", "Ratio")

    def row(what: str, beside: str, times: list[float], most: float) -> None:
        ratio = times[0] / times[1]
        cells = (what, f"{times[0]:.2f} s", f"{beside}: {times[1]:.2f} s", f"{ratio:.2f}")
        table.row(*cells, goal=f"at most {most}", met=ratio <= most)

    small, large = make_project(top / "small", SMALL), make_project(top / "large", files)
    sides = (lambda: seconds(small, *WRAP, "true"), lambda: seconds(small, "srt", "-c", "true"))
    row(f"Start and end, {SMALL:,} files", "sandbox-runtime", in_turn(3 * rounds, *sides), 0.6)
    sides = (lambda: seconds(large, *WRAP, "true"), lambda: work_tree(large))
    row(f"Start and end, {files:,} files", "`git worktree add`", in_turn(rounds, *sides), 0.5)
    for project, count in ((small, SMALL), (large, files)):
        for what, delay in zip(("A step lands", "Your edit arrives"), delays(project, 3 * rounds), strict=True):
            table.row(f"{what}, {count:,} files", f"{delay:.2f} s", "", "", goal="at most 1 s", met=delay <= 1)
    sides = (lambda: seconds(small, *WRAP, "bash", "-c", INSTALL), lambda: seconds(small, "bash", "-c", INSTALL))
    row(f"Replacing {DEPENDENCIES:,} files in `node_modules`", "no gate", in_turn(rounds, *sides), 2.5)
    return table.all_met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--large", type=int, default=100_000, metavar="FILES")
    arguments = parser.parse_args()
    if min(arguments.rounds, arguments.large) < 1:
        parser.error("--rounds and --large have to be 1 or more")
    if not shutil.which("srt"):
        parser.error("sandbox-runtime is not on PATH. Run this under `PEERS=srt scripts/with-peers`")
    if not os.environ.get(_INSIDE):
        namespace = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--setenv", _INSIDE, "1"]
        os.execvp("bwrap", [*namespace, sys.executable, *sys.argv])
    compile_rig()
    with tempfile.TemporaryDirectory() as folder:
        (home := Path(folder, "home")).mkdir()
        os.environ.update(HOME=str(home), XDG_STATE_HOME=str(home / "state"), XDG_CONFIG_HOME=str(home / "config"))
        (home / ".gitconfig").write_text("[user]\nname = bench\nemail = bench@localhost\n[gc]\nauto = 0\n")
        settings = {"network": {"allowedDomains": [], "deniedDomains": []}}
        settings["filesystem"] = {"allowWrite": ["."], "denyRead": [], "denyWrite": []}
        (home / ".srt-settings.json").write_text(json.dumps(settings))
        sys.exit(0 if measure(Path(folder), arguments.rounds, arguments.large) else 1)


if __name__ == "__main__":
    main()
