import os
import subprocess

import pexpect
import pytest
from watch.scene import Agent, Watcher
from wrap.conftest import project, server  # noqa: F401
from wrap.scene import RIG


@pytest.fixture(autouse=True)
def notices(project, tmp_path):  # noqa: F811
    """A fake notify-send is first on PATH, so no test reaches a real desktop. This gives each call's arguments."""
    log, program = tmp_path / "notices", tmp_path / "bin/notify-send"
    program.write_text(f"#!/bin/bash\n(IFS=$'\\t'; echo \"$*\") >> {log}\n")
    program.chmod(0o755)
    log.touch()
    return lambda: [line.split("\t") for line in log.read_text().splitlines()]


@pytest.fixture
def watch(project):  # noqa: F811
    """Starts `rig watch`, or a shell, on a terminal."""
    children = []

    def start(argv=(*RIG, "watch"), until="questions come here"):
        options = {"env": os.environ | {"TERM": "xterm"}, "encoding": "utf-8", "dimensions": (200, 120)}
        children.append(pexpect.spawn(argv[0], list(argv[1:]), cwd=project, **options))
        children[-1].delaybeforesend = None
        watcher = Watcher(children[-1], 120)
        watcher.shows(until)
        return watcher

    yield start
    for child in children:
        child.close(force=True)


@pytest.fixture
def agent(project):  # noqa: F811
    """Starts a wrapped agent that runs each line of its input."""
    processes = []

    def start(*options):
        script = 'while read -r line; do eval "$line" < /dev/null 2>&1; echo "<done>"; done'
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        argv = [*RIG, "wrap", *options, "--", "claude", script]
        processes.append(subprocess.Popen(argv, cwd=project, text=True, bufsize=1, **pipes))
        started = Agent(processes[-1])
        started.run("true")
        return started

    yield start
    for process in processes:
        with process:
            process.kill()
