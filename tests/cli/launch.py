"""Starts the real `rig` command from any folder, on a later day, or with a signal half-way through its work."""

import subprocess
import sys
from pathlib import Path

from support import write

MAIN = "import runpy\nrunpy.run_module('rig', run_name='__main__')"
LATER = """
import time
seconds, nanoseconds = time.time, time.time_ns
time.time = lambda: seconds() + {days} * 86400
time.time_ns = lambda: nanoseconds() + {days} * 86400 * 10**9
"""
# Python calls the hook before each operation on a file, so the moment does not depend on the machine's speed.
HALF_WAY = """
import os, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
sent = False

def send_once_the_files_differ(event, arguments):
    global sent
    if sent or not (event == "open" or event.startswith("os.")):
        return
    sizes = [os.path.getsize(path) for path in {paths!r} if os.path.exists(path)]
    if len(set(sizes)) > 1:
        sent = True
        os.kill(os.getpid(), {number})

sys.addaudithook(send_once_the_files_differ)
"""
FILES = [f"file{number}" for number in range(12)]
OLD, NEW = "old\n", "new and longer\n"
OVERWRITE = "for name in file*; do echo new and longer > $name; done"


def command_line(*args, prelude=""):
    return [sys.executable, "-c", f"{prelude}\n{MAIN}", *args]


def rig_in(folder, *args, code=0, days_later=0):
    """Run rig with nobody there."""
    argv = command_line(*args, prelude=LATER.format(days=days_later) if days_later else "")
    done = subprocess.run(argv, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120)
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def write_old_files(folder):
    write(folder, dict.fromkeys(FILES, OLD))


def texts(folder):
    return {(folder / name).read_text() for name in FILES}


def signalled_half_way(folder, number, *args):
    """A rig that gets the signal when some of `FILES` have their old text and some their new."""
    prelude = HALF_WAY.format(paths=[str(folder / name) for name in FILES], number=int(number))
    quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
    return subprocess.Popen(command_line(*args, prelude=prelude), cwd=folder, **quiet)


def state_folder():
    [journals] = Path.home().glob(".local/state/rig/*/journal")
    return journals.parent


def set_limits(**limits):
    """Write the user's own policy."""
    lines = ["[limits]", *(f"{key} = {value}" for key, value in limits.items())]
    write(Path.home(), {".config/rig/policy.toml": "\n".join(lines)})


def kept(path):
    """The plain copies that rig has saved of a path, which is given from the top of the work tree."""
    return list(state_folder().glob(f"kept/*/{path}"))
