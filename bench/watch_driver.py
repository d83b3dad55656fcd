"""Runs in the range for record_watch.py: types into two terminals as a person would, and prints what they showed.

The output is JSON: a list of frames, each with the seconds since the start and the two screens.
"""

import json
import os
import subprocess
import sys
import time

AGENT, WATCH = "agent", "watch"
TASK = "Fix the failing test, and run it in CI."


def tmux(*arguments: str) -> str:
    command = ["tmux", "-u", "-f", os.devnull, *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


class Recorder:
    def __init__(self) -> None:
        self.frames: list[tuple[float, list[str]]] = []
        self.began = time.monotonic()

    def pause(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            screens = [tmux("capture-pane", "-t", pane, "-p", "-e") for pane in (AGENT, WATCH)]
            self.frames.append((time.monotonic() - self.began, screens))
            time.sleep(0.08)

    def see(self, pane: str, text: str) -> None:
        deadline = time.monotonic() + 60
        while text not in (plain := tmux("capture-pane", "-t", pane, "-p")):
            if time.monotonic() > deadline:
                sys.exit(f"{plain}\nThe {pane} terminal never showed {text!r}.")
            self.pause(0.05)

    def enter(self, pane: str, line: str) -> None:
        for start in range(0, len(line), 5):
            tmux("send-keys", "-t", pane, "-l", "--", line[start : start + 5])
            self.pause(0.05)
        self.pause(0.4)
        tmux("send-keys", "-t", pane, "Enter")


def main() -> None:
    rows, *widths = sys.argv[1:]
    for pane, columns in zip((AGENT, WATCH), widths, strict=True):
        shell = ["env", "-u", "TMUX", "TERM=xterm-256color", "PS1=$ ", "bash", "--norc"]
        tmux("new", "-d", "-s", pane, "-x", columns, "-y", rows, *shell)
    recorder = Recorder()
    recorder.enter(WATCH, "rig watch")
    recorder.enter(AGENT, "rig wrap -- claude --dangerously-skip-permissions")
    recorder.see(WATCH, "questions come here")
    recorder.see(AGENT, "bypass permissions")
    recorder.enter(AGENT, TASK)
    recorder.see(WATCH, "Allow?")
    recorder.pause(3.5)
    recorder.enter(WATCH, "y")
    recorder.see(WATCH, "allowed")
    recorder.see(AGENT, "Done.")
    recorder.pause(3)
    json.dump(recorder.frames, sys.stdout)


if __name__ == "__main__":
    main()
