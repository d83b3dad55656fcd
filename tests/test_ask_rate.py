import subprocess
import sys
from pathlib import Path

BENCHMARK = Path(__file__).parents[1] / "bench/asks.py"


def test_the_benchmark_counts_what_each_policy_asks(workspace):
    commands = workspace / "commands.jsonl"
    commands.write_text('{"command": "make test"}\n\n{"command": "pip install six"}\n')
    printed = subprocess.check_output([sys.executable, BENCHMARK, commands], text=True)
    assert "guarded: 1 of 2 ask" in printed
    assert "classic: 2 of 2 ask" in printed
