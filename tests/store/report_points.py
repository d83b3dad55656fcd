"""Runs rig for the test of power cuts, and reports each fault point through report_syncs.c.

The arguments are `land COMMAND`, `undo` or `redo`.
"""

import ctypes
import os
import sys

from rig import Call, Gate, cli

STEPS = ("stage_content", "swap_in", "sync_folders")
# The programs that rig starts must not load the library.
library = ctypes.CDLL(os.environ.pop("LD_PRELOAD"))


def report(event):
    library.report(event.encode(), -1)


class Watcher:
    """A profile function. Unlike a wrapper, it sees a function under whichever name it was imported."""

    def __init__(self):
        self.is_swapping = False
        self.renames = 0

    def __call__(self, frame, event, builtin):
        module, function = frame.f_globals.get("__name__"), frame.f_code.co_name
        if module == "rig.core.store.transition" and function in STEPS and event in ("call", "return"):
            report(f"before {function}" if event == "call" else f"after {function}")
            if function == "swap_in":
                self.is_swapping = event == "call"
        elif self.is_swapping and event == "c_return" and builtin in (os.rename, os.replace):
            self.renames += 1
            report(f"after rename {self.renames}")
        elif module == "rig.core.basics.disk" and function == "sync_file_system" and event == "return":
            # A function that ctypes looks up in libc itself is not replaced by the preloaded one.
            report("syncfs")


def main(action, command=""):
    sys.setprofile(Watcher())
    if action == "land":
        with Gate(".", approver=lambda question: "once") as gate:
            result = gate.submit(Call("run", {"command": command}))
            assert result.landed, result.output
            # The gate is still open, because closing the store may sync what the landing itself did not.
            report("returned")
    else:
        cli.rig([action], standalone_mode=False)
        report("returned")


if __name__ == "__main__":
    main(*sys.argv[1:])
