"""Runs the fault campaign against the real `rig` command, and prints its figures.

    make faults ARGS='--part disk --seed 3'

Each case has a throwaway home, project and state, in a namespace with loopback only. It fails on a traceback, or on a
process or scratch file that is left. The seed fixes the cases, but not the exact instant of a kill.

Kills: SIGKILL comes after a random number of rig's writes. The files must then be exactly as before, or as with no
gate. Undo must restore them, `git fsck` and `rig log --verify` must pass, and no call may run twice.

A full disk: a tmpfs is shrunk to a random number of blocks or inodes. If rig stops, one line must name the full disk,
and the files must match what it says. Once the disk grows, the same command and its undo must work.

Broken servers hang, send random bytes, or go on for 200 MB. `rig run` must end with one line and change nothing.
Floods print 1 GB. The state must stay under 8 MB. In both, three times a quiet run's peak memory is a fault.

Not covered: I/O errors, quotas, and a full disk other than tmpfs or on a Dask worker. Another program that fills the
disk between two renames of a landing, after which the files can stay half-way until a rig has room. A command whose
large write fails and is then removed, so that its other changes can land. File tools under `classic` or bypass, which
write in place. A kill of one of rig's child processes alone, or of the interactive conversation.
"""

import argparse
import ctypes
import multiprocessing
import os
import random
import resource
import signal
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

from faults import disk, floods, kills
from faults.scene import PATIENCE, Scene, check_no_process, end_children

from rig.core.basics.state import remove_tree

PARTS = {"kills": kills.cases, "disk": disk.cases, "endpoint": floods.endpoint_cases, "output": floods.output_cases}
MAX_MEMORY = 1 << 30  # For each process, so that a rig which keeps a flood cannot take the machine down.
PR_SET_CHILD_SUBREAPER, PR_CAP_AMBIENT, PR_CAP_AMBIENT_CLEAR_ALL = 36, 47, 4
libc = ctypes.CDLL(None)


def in_namespaces(part):
    """Run this program again for one part, with loopback alone and mounts of its own. Returns its exit code."""
    options = "--dev-bind / / --unshare-net --cap-add ALL --die-with-parent"
    # Root ignores modes, so it poses as an ordinary user. That cannot nest a sandbox in a range, as floods must.
    if os.getuid() or part in ("kills", "disk"):
        options += " --unshare-user --uid {0} --gid {0}".format(os.getuid() or 1000)
    return subprocess.call(["bwrap", *options.split(), *sys.orig_argv], env=os.environ | {"FAULTS_PART": part})


def hung(*_):
    raise AssertionError(f"it hung for {PATIENCE} s")


def play(job):
    """Returns the case's row and figures. A fault is printed at once."""
    seed, row, case, setting = job
    random.seed(f"{seed} {row} {setting}")
    libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
    signal.signal(signal.SIGALRM, hung)
    signal.alarm(PATIENCE)
    top = Path(tempfile.mkdtemp(prefix="rig-faults-")).resolve()
    try:
        figures = case(Scene(top), setting)
        check_no_process()
        return row, figures | {"faults": 0}
    except Exception as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if Path(f.filename).parent.name == "faults"]
        place = " > ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames[1:])
        print(f"FAULT in {row} {setting}, at {place}: {type(error).__name__}: {str(error)[-1500:]}", flush=True)
        return row, {"faults": 1}
    finally:
        signal.alarm(0)
        end_children()
        remove_tree(top)


def table(part, played):
    """Counts are added up. Of a ratio, the largest is shown."""
    names = sorted(dict.fromkeys(name for _, figures in played for name in figures), key=lambda name: name == "faults")
    lines = [[part, "cases", *names], ["---"] * (len(names) + 2)]
    for row in dict.fromkeys(row for row, _ in played):
        cases = [figures for name, figures in played if name == row]
        columns = [[figures[name] for figures in cases if name in figures] for name in names]
        cells = [f"{max(c):.2f}x" if c and isinstance(c[0], float) else str(sum(c)) if c else "" for c in columns]
        lines.append([row, str(len(cases)), *cells])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def run(part, options):
    libc.prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0)  # This process may mount, but not its commands.
    random.seed(options.seed)
    cases, played = PARTS[part](not options.quick), []
    jobs = [(options.seed, *case) for case in cases if options.only in f"{case[0]} {case[2]}"]
    with multiprocessing.get_context("fork").Pool(options.jobs, maxtasksperchild=1) as pool:
        for row_and_figures in pool.imap(play, jobs):
            played.append(row_and_figures)
            if len(played) % 20 == 0:
                print(f"{part}: {len(played)} of {len(jobs)}", file=sys.stderr, flush=True)
    faults = sum(figures["faults"] for _, figures in played)
    print(f"{table(part, played)}\n{len(played)} cases, {faults} with a fault (seed {options.seed}, scripted model).\n")
    return int(faults > 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=PARTS, action="append", help="run only this part. Repeatable")
    parser.add_argument("--only", default="", metavar="TEXT", help="run only the cases with this in their name")
    parser.add_argument("--quick", action="store_true", help="run the few cases that pytest runs")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    if part := os.environ.get("FAULTS_PART"):
        return run(part, options)
    return int(any([in_namespaces(part) for part in options.part or PARTS]))  # noqa: C419  # Every part runs.


if __name__ == "__main__":
    sys.exit(main())
