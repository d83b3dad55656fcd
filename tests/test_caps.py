"""scripts/capped keeps the heavy checks from taking a machine down. Each load here is small, and ends by itself."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

CAPPED = Path(__file__).parent.parent / "scripts" / "capped"
LOADS = {
    "CAP_MEMORY_MB": (100, "kept = b'x' * 200_000_000"),
    "CAP_DISK_MB": (5, "for n in range(4): open(f'part{n}', 'wb').write(bytes(4_000_000))\ntime.sleep(2)"),
    "CAP_PROCESSES": (
        20,
        "for _ in range(400): threading.Thread(target=time.sleep, args=(9,), daemon=True).start()",
    ),
}


@pytest.mark.more
@pytest.mark.parametrize("cap", LOADS)
def test_a_load_finishes_only_if_it_fits_the_cap(cap, tmp_path):
    size, load = LOADS[cap]

    def finishes(caps):
        program = f"import threading, time\n{load}\nprint('finished')"
        command = [CAPPED, sys.executable, "-c", program]
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | caps, capture_output=True, text=True)
        for part in tmp_path.glob("part*"):
            part.unlink()
        return "finished" in done.stdout

    assert finishes({})
    assert not finishes({cap: str(size)})


def test_the_commands_output_and_exit_code_pass_through():
    done = subprocess.run([CAPPED, "sh", "-c", "echo hello; exit 3"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (3, "hello\n")
