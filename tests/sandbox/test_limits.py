"""A command that passes a limit is stopped, nothing of it lands or lives on, and the next call works."""

import subprocess
import sys
import time
import uuid

import pytest
from support import is_running, run, sh, wait_for

from rig import Call, Gate

HOLD = "python -Sc \"import time; x = b'x' * ({} << 20); time.sleep($stay)\""
# Each is bounded, so that it also ends with no limit in force. It stays for $stay seconds, to be measured.
EXCESS = {
    "time": ("seconds = 3", "sleep $stay"),
    "output": ("output_mb = 1", "head -c 3M /dev/zero"),
    "memory": ("memory_mb = 40", HOLD.format(80)),
    "shared memory": ("memory_mb = 40", f"head -c 30M /dev/zero > $shm; {HOLD.format(25)}; rm $shm"),
    "processes": ("processes = 20", "for n in {1..30}; do sleep $stay & done; wait"),
    "one file": ("disk_mb = 4", "head -c 9M /dev/zero > large"),
    "many files": ("disk_mb = 4", "for n in {1..9}; do head -c 1M /dev/zero > $n; done"),
    "home": ("disk_mb = 4", "for n in {1..9}; do head -c 1M /dev/zero > ~/$n; done"),
    "one file at home": ("disk_mb = 4", "head -c 9M /dev/zero > ~/large; true"),
    "removed files": (
        "disk_mb = 4",
        'for n in 3 4 5; do eval "exec $n> ~/f"; rm ~/f; head -c 3M /dev/zero >&$n; done; sleep $stay',
    ),
}
BY_FREE_SPACE = ("home", "one file at home", "removed files")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.alone] * (name in BY_FREE_SPACE)) for name in EXCESS]
)
def test_a_limit_stops_the_command(open_gate, workspace, name):
    limit, excess = EXCESS[name]
    command = f"shm=/dev/shm/{uuid.uuid4()}; touch early; {excess}"
    gate = open_gate(f"[limits]\n{limit}")
    result = run(gate, f"stay=60; {command}")
    assert limit in result.note and result.exit_code == 124
    assert list(workspace.iterdir()) == []
    assert run(gate, "touch next").changed == ("next",)
    sh(workspace, f"stay=0; {command}")
    assert (workspace / "early").exists()


@pytest.mark.more
def test_what_others_write_to_the_disk_does_not_count(open_gate, tmp_path):
    def fill(*_):
        (tmp_path / "download").write_bytes(b"x" * (40 << 20))

    call = Call("run", {"command": "sleep 0.1; echo; sleep 0.4; touch done"})
    assert open_gate("[limits]\ndisk_mb = 4").submit(call, sink=fill).changed == ("done",)


def test_what_rig_puts_in_the_sandbox_does_not_count(open_gate, tmp_path):
    gate = open_gate("[limits]\ndisk_mb = 4")

    def fill(*_):
        for own in tmp_path.glob("**/own/"):
            (own / "authorities.pem").write_bytes(b"x" * (5 << 20))
            filled.append(own)

    filled, call = [], Call("run", {"command": "sleep 0.1; echo; sleep 0.4; touch done"})
    assert gate.submit(call, sink=fill).changed == ("done",) and filled


@pytest.mark.alone
def test_space_that_others_set_free_does_not_keep_full_private_folders(open_gate, tmp_path):
    gate = open_gate("[limits]\ndisk_mb = 4")
    for name in ("one", "two"):
        (tmp_path / "download").write_bytes(b"x" * (40 << 20))
        call = Call("run", {"command": f"head -c 3M /dev/zero > ~/{name}; echo; sleep 0.2"})
        assert gate.submit(call, sink=lambda *_: (tmp_path / "download").unlink(missing_ok=True)).exit_code == 0
    assert run(gate, "find ~ -type f").output == ""


def test_memory_that_processes_share_counts_once(open_gate):
    program = "import os, time; x = b'x' * (30 << 20); os.fork(); os.fork(); time.sleep(0.3)"
    assert run(open_gate("[limits]\nmemory_mb = 70"), f'python -Sc "{program}"').exit_code == 0


@pytest.mark.alone
def test_full_private_folders_are_cleared_under_every_rig(open_gate):
    idle, busy = (open_gate("[limits]\ndisk_mb = 4") for _ in range(2))
    assert run(idle, "true").exit_code == 0
    for name in ("one", "two"):
        assert run(busy, f"head -c 3M /dev/zero > ~/{name}").exit_code == 0
        time.sleep(0.05)  # The meter counts what was written just before a command, since files' clock is coarse.
    for gate in (idle, busy):
        result = run(gate, "find ~ -type f; cd; touch .new /tmp/new")
        assert (result.output, result.exit_code) == ("", 0)


def test_nothing_lands_from_a_killed_command(gate, workspace):
    assert "killed" in run(gate, "touch early; kill -9 $$").note
    assert list(workspace.iterdir()) == []
    assert run(gate, "touch early; exit 3").changed == ("early",)


def test_long_output_keeps_its_start_and_end(gate):
    output = run(gate, "seq 500000").output
    assert output.startswith("1\n2\n") and output.endswith("\n500000\n") and "bytes left out" in output


def test_a_background_process_ends_with_its_rig(open_gate, workspace):
    mark = f"600.{uuid.uuid4().int}"
    command = f"setsid sh -c 'touch started; sleep {mark}; touch late' &> /dev/null & until [ -e started ]; do :; done"
    with Gate(workspace) as gate:
        assert run(gate, command).changed == ("started",)
        wait_for(lambda: is_running(mark))
    assert not is_running(mark)
    sh(workspace, f"mkdir control; cd control; {command.replace(mark, '0.5')}")
    wait_for((workspace / "control/late").exists)
    assert not (workspace / "late").exists()


def test_killing_rig_leaves_no_process(gate, workspace):
    mark = f"600.{uuid.uuid4().int}"
    command = f"touch early; setsid sleep {mark} & wait"
    with subprocess.Popen([sys.executable, "-m", "rig", "exec", "--", "bash", "-c", command], cwd=workspace) as rig:
        wait_for(lambda: is_running(mark))
        rig.kill()
    wait_for(lambda: not is_running(mark))
    assert run(gate, "ls").output == ""
