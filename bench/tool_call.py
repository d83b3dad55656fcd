"""What one call through the guarded gate costs, against bare bubblewrap and against the size of the workspace.

    python bench/tool_call.py [--rounds N]

Everything is measured in turn within each round, so that the machine's load falls on all alike. Bare bubblewrap
needs version 0.11 or later, for --overlay. The cost of syncing is the difference from a gate that has it switched off.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from common import Goals

from rig import Call, Gate
from rig.core.basics import disk

SMALL, LARGE = 1_000, 100_000
READ, EDIT, COMMIT = "reads a file", "edits a tracked file", "commits that edit"
COMMANDS = {READ: "cat d0/f0", EDIT: "echo {round} >> d1/f{file}", COMMIT: "git commit -qam 'Round {round}'"}
# After a call, rig unmounts its view and mounts the next, while a model would be thinking. Without a pause, that work
# would slow whichever run comes next, and bare bubblewrap would look dearer than it is.
PAUSE = 0.03


def make_workspace(folder: Path, files: int) -> Path:
    for number in range(files):
        path = folder / f"d{number // 100}" / f"f{number % 100}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{number % 500}\n")
    (folder / ".gitignore").write_text(".env\n")
    (folder / ".env").write_text("TOKEN=fake\n")
    identity = "git config user.name Bench && git config user.email bench@example.org"
    commit = "git add -A && git -c gc.auto=0 commit -qm files"
    subprocess.run(f"git init -q && {identity} && {commit}", shell=True, cwd=folder, check=True)
    return folder


def bare(workspace: Path, scratch: str, command: str) -> float:
    """Seconds for bubblewrap alone. Making and removing its folders is not counted."""
    with tempfile.TemporaryDirectory(dir=scratch) as upper, tempfile.TemporaryDirectory(dir=scratch) as work:
        view = ["--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "--chdir", workspace]
        overlay = ["--overlay-src", workspace, "--overlay", upper, work, workspace]
        argv = ["bwrap", "--unshare-all", *view, *overlay, "bash", "-c", command]
        time.sleep(PAUSE)
        started = time.perf_counter()
        subprocess.run(argv, check=True, capture_output=True)
        return time.perf_counter() - started


def gated(gate: Gate, command: str) -> float:
    time.sleep(PAUSE)
    started = time.perf_counter()
    result = gate.submit(Call("run", {"command": command}))
    assert result.exit_code == 0, result.output
    return time.perf_counter() - started


@contextlib.contextmanager
def no_syncing() -> Iterator[None]:
    earlier = disk.WAITS_FOR_DISK
    disk.WAITS_FOR_DISK = False
    try:
        yield
    finally:
        disk.WAITS_FOR_DISK = earlier


def commands(rounds: int) -> Iterator[tuple[str, str]]:
    for number in range(rounds):
        for name, template in COMMANDS.items():
            yield name, template.format(round=number, file=number % 100)


def measure(rounds: int) -> dict[tuple[str, str], float]:
    """Median milliseconds, by the call's name and the way it ran."""
    times = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_STATE_HOME"] = f"{folder}/state"
        small, twin = make_workspace(Path(folder, "small"), SMALL), make_workspace(Path(folder, "twin"), SMALL)
        os.sync()
        # SQLite is told whether to sync when the store opens, so this gate has a workspace to itself.
        with no_syncing():
            unsynced = Gate(twin)
            gated(unsynced, "echo >> d2/f0")
        with unsynced, Gate(small) as few:
            first = [gated(few, "echo >> d2/f0")]
            for name, command in commands(rounds):
                times[name, "disk"].append(bare(small, folder, command))
                times[name, "memory"].append(bare(small, "/dev/shm", command))
                with no_syncing():
                    times[name, "unsynced"].append(gated(unsynced, command))
                times[name, "few"].append(gated(few, command))
        # The large project has rounds of its own. In one process, the small one would pay for freeing its index.
        large = make_workspace(Path(folder, "large"), LARGE)
        os.sync()
        with Gate(small) as few, Gate(large) as many:
            first.append(gated(many, "echo >> d2/f0"))
            for name, command in commands(rounds):
                times[name, "beside many"].append(gated(few, command))
                times[name, "many"].append(gated(many, command))
    print(f"Medians of {rounds}. The first call of a conversation took {first[0]:.2f} s and {first[1]:.2f} s.\n")
    return {key: statistics.median(seconds) * 1000 for key, seconds in times.items()}


def print_times(medians: dict[tuple[str, str], float]) -> None:
    print(
        f"| A call that | Bare | Bare, in memory | rig, no syncing | Syncing | rig, {SMALL:,} files | rig, {LARGE:,} |"
    )
    print("|---|---|---|---|---|---|---|")
    for name in COMMANDS:
        on_disk, in_memory, unsynced, few, many = (
            medians[name, way] for way in ("disk", "memory", "unsynced", "few", "many")
        )
        cells = [f"{ms:.1f} ms" for ms in (on_disk, in_memory, unsynced, few - unsynced, few, many)]
        print(f"| {name} | {' | '.join(cells)} |")
    print()


def meets_goals(medians: dict[tuple[str, str], float]) -> bool:
    goals = Goals("A call that", "Against", "No syncing", "With syncing")
    for name in (READ, EDIT):
        unsynced, synced = (medians[name, way] / medians[name, "disk"] for way in ("unsynced", "few"))
        goals.row(name, "bare", f"{unsynced:.2f}", f"{synced:.2f}", goal="2 with no syncing", met=unsynced <= 2)
        unsynced, synced = (medians[name, way] / medians[name, "memory"] for way in ("unsynced", "few"))
        goals.row(name, "bare, in memory", f"{unsynced:.2f}", f"{synced:.2f}")
        growth = medians[name, "many"] / medians[name, "beside many"]
        goals.row(f"{name}, among {LARGE:,}", f"among {SMALL:,}", "", f"{growth:.2f}", goal="1.5", met=growth <= 1.5)
    unsynced, synced = (medians[COMMIT, way] / medians[READ, way] for way in ("unsynced", "few"))
    goals.row(COMMIT, "a reading call", f"{unsynced:.2f}", f"{synced:.2f}", goal="6 with syncing", met=synced <= 6)
    return goals.all_met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=100)
    medians = measure(parser.parse_args().rounds)
    print_times(medians)
    sys.exit(0 if meets_goals(medians) else 1)


if __name__ == "__main__":
    main()
