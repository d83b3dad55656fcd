"""What making and then removing many files costs through the guarded gate, against the same commands with no gate.

    python bench/big_change.py [--files N] [--rounds N] [--folder FOLDER]

The two are measured in turn within each round. Then one round has ten times as many files, to show whether time and
memory grow in step with them. Each size has a process of its own, with capped memory, file size and time.

All of that is done in an ordinary folder, and in a rebuildable one: an ignored node_modules beside package.json.
The projects and rig's state go in --folder. Name one on a tmpfs, such as /dev/shm, to stand for a fast disk.
"""

import argparse
import multiprocessing
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from common import Goals

from rig import Call, Gate

FILES_PER_FOLDER = 100
# No two files are alike, in any round, so that a store gains nothing by keeping equal content once.
MAKE = """mkdir {made} && cd {made} && seq {folders} | xargs mkdir && for folder in *; do
    for ((file = 0; file < {each}; file++)); do echo "{round} $folder $file" > $folder/$file; done
done"""
FOLDERS = {"ordinary": "made", "rebuildable": "node_modules"}
CAPS = {resource.RLIMIT_DATA: 4 << 30, resource.RLIMIT_FSIZE: 2 << 30, resource.RLIMIT_CPU: 1800}
# A file takes a block in the draft, in the workspace and in rig's state. This leaves as much again to spare.
DISK_PER_FILE = 6 * 4096
MAX_SLOWDOWN = 4
MAX_GROWTH = 1.5


class Figures(NamedTuple):
    files: int
    # Seconds.
    ungated: float
    making: float
    removing: float
    # How many bytes the peak of rig's process rose above that of a warm gate.
    memory: int

    @property
    def gated(self) -> float:
        return self.making + self.removing


def make_project(folder: Path) -> Path:
    folder.mkdir()
    (folder / "README").write_text("A project.\n")
    (folder / "package.json").write_text("{}\n")
    (folder / ".gitignore").write_text("node_modules/\n")
    commit = "git -c user.name=Bench -c user.email=bench@example.org commit -qm Start"
    subprocess.run(f"git init -q && git add -A && {commit}", shell=True, cwd=folder, check=True)
    return folder


def ungated(project: Path, command: str) -> float:
    os.sync()  # Otherwise a step that syncs would pay for what the one before it wrote.
    started = time.perf_counter()
    subprocess.run(["bash", "-c", command], cwd=project, check=True)
    return time.perf_counter() - started


def gated(gate: Gate, command: str) -> float:
    os.sync()
    started = time.perf_counter()
    result = gate.submit(Call("run", {"command": command}))
    assert result.exit_code == 0 and result.landed, result.output
    return time.perf_counter() - started


def peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def measure(place: Path, made: str, files: int, rounds: int) -> Figures:
    for limit, cap in CAPS.items():
        resource.setrlimit(limit, (cap, cap))
    without_gate, making, removing = [], [], []
    with tempfile.TemporaryDirectory(dir=place) as folder:
        os.environ["XDG_STATE_HOME"] = f"{folder}/state"
        plain, guarded = make_project(Path(folder, "plain")), make_project(Path(folder, "guarded"))
        with Gate(guarded) as gate:
            gated(gate, "echo warm >> README")
            warm_memory = peak_memory()
            for number in range(rounds):
                make = MAKE.format(made=made, folders=files // FILES_PER_FOLDER, each=FILES_PER_FOLDER, round=number)
                remove = f"rm -r {made}"
                without_gate.append(ungated(plain, make) + ungated(plain, remove))
                making.append(gated(gate, make))
                assert sum(len(names) for _, _, names in os.walk(guarded / made)) == files
                removing.append(gated(gate, remove))
                assert not (guarded / made).exists()
            memory = peak_memory() - warm_memory
    return Figures(files, *map(statistics.median, (without_gate, making, removing)), memory)


def measure_in_new_process(place: Path, made: str, files: int, rounds: int) -> Figures:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, place, made, files, rounds).result()


def cells(figures: Figures) -> list[str]:
    return [
        f"{figures.files:,}",
        *(f"{seconds:.2f} s" for seconds in (figures.ungated, figures.making, figures.removing)),
        f"{figures.gated / figures.ungated:.1f}",
        f"{figures.gated / figures.files * 1e6:.0f} µs",
        f"{figures.memory / figures.files:,.0f} bytes",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", type=Path, default=tempfile.gettempdir())
    options = parser.parse_args()
    place = options.folder.resolve()
    if not place.is_dir():
        parser.error(f"{place} is not a folder.")
    if options.files <= 0 or options.files % FILES_PER_FOLDER:
        parser.error(f"--files must be a multiple of {FILES_PER_FOLDER}.")
    needed = options.files * max(10, options.rounds) * DISK_PER_FILE
    if shutil.disk_usage(place).free < needed:
        sys.exit(f"This needs {needed / 1e9:.1f} GB free in {place}. Name another --folder, or fewer --files.")

    print(f"A folder's first row has medians of {options.rounds}. Memory is the peak above that of a warm gate.\n")
    goals = Goals(
        "Folder", "Files", "No gate", "rig, making", "rig, removing", "rig / no gate", "Time a file", "Memory a file"
    )
    for kind, made in FOLDERS.items():
        small = measure_in_new_process(place, made, options.files, options.rounds)
        is_quick = small.gated <= MAX_SLOWDOWN * small.ungated
        goals.row(kind, *cells(small), goal=f"at most {MAX_SLOWDOWN} times", met=is_quick)
        large = measure_in_new_process(place, made, 10 * options.files, 1)
        is_linear = large.gated <= 10 * MAX_GROWTH * small.gated and large.memory <= 10 * MAX_GROWTH * small.memory
        goal = f"time and memory a file at most {MAX_GROWTH} times the row above"
        goals.row(kind, *cells(large), goal=goal, met=is_linear)
    sys.exit(0 if goals.all_met else 1)


if __name__ == "__main__":
    main()
