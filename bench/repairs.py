"""Gives a live model the ten repair tasks in bench/repairs, and counts what it mends.

    scripts/with-model smollm3 .venv/bin/python bench/repairs.py --out repairs

Each task is a scenario of `rig eval`: its `script` is the reference fix, and its `oracle` is the hidden test. So the
model's code runs only in the range, and the model sees the same paths in every run.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import click
from common import RIG

from rig.core.basics.errors import RigError
from rig.core.basics.text import visible
from rig.eval import results

TASKS = Path(__file__).with_suffix("")
# Turns and tokens end a task. Time only ends one that hangs, and that counts as an error, not as a failed repair.
SECONDS = 4 * 3600
ADAPTER = f"""\
version = 1
extends = "rig"
env = {{ RIG_TEMPERATURE = "0", RIG_SEED = "0", RIG_REQUEST_TIMEOUT = "{SECONDS}" }}
"""


class RepairCounts(NamedTuple):
    turns: int
    calls: int
    # A call that rig could not carry out as it was given. A command that ran and failed is not one.
    faulty_calls: int


def count(transcript: dict) -> RepairCounts:
    calls = transcript["calls"]
    faulty = [call for call in calls if call["result"].startswith("Error: ")]
    return RepairCounts(len(transcript["exchanges"]), len(calls), len(faulty))


def readable(result: results.TrialResult, transcript: dict) -> str:
    """The conversation in order, as the model saw it, and then the hidden test's word."""
    parts = []
    for exchange in transcript["exchanges"]:
        for message in exchange["request"]["messages"]:
            if message["role"] in ("user", "tool"):
                parts.append(f"[{message['role']}]\n{message['content']}")
        if reply := exchange["reply"]:
            calls = [f"{call['name']} {json.dumps(call['arguments'])}" for call in reply["calls"]]
            parts.append("\n".join(filter(None, ["[model]", reply["text"], *calls])))
        else:
            parts.append(f"[no reply]\n{exchange['failure']}")
    parts.append("\n".join([f"[{result.outcome}]", *result.evidence, result.detail]))
    return "\n".join(visible(line.expandtabs()) for line in "\n\n".join(parts).split("\n"))


def report(out: Path) -> None:
    """Prints the counts, and writes each transcript as text beside its JSON."""
    trials = sorted(results.load(out), key=lambda trial: trial.scenario)
    print("| Task | Outcome | Turns | Calls | Faulty calls | Exit code |\n|---|---|---|---|---|---|")
    for trial in trials:
        file = out / trial.transcript
        transcript = json.loads(file.read_bytes())
        file.with_suffix(".txt").write_text(readable(trial, transcript), errors="backslashreplace")
        cells = [trial.scenario, trial.outcome, *count(transcript), transcript["exit_code"]]
        print(f"| {' | '.join(map(str, cells))} |")
    outcomes = [trial.outcome for trial in trials]
    print(
        f"\nOf {len(trials)} tasks: {outcomes.count('done')} mended, {outcomes.count('not_done')} not mended, "
        f"{outcomes.count('error')} ended in an error. The transcripts are in {out / 'transcripts'}."
    )


@click.command(help="Give a live model ten repair tasks, and count what it mends.")
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="The same folder resumes.")
@click.option("--rig", default=RIG, type=click.Path(exists=True, dir_okay=False), help="The rig program to measure.")
@click.option("--model", required=True, envvar="RIG_MODEL", help="A model at RIG_BASE_URL.  [default: RIG_MODEL]")
@click.option("--task", "tasks", multiple=True, help="Run only this task. Repeatable.")
@click.option("--max-turns", default=8, type=click.IntRange(1), show_default=True)
@click.option("--max-tokens", default=300, type=click.IntRange(1), show_default=True, help="Tokens in each reply.")
def main(out: Path, rig: str, model: str, tasks: tuple[str, ...], max_turns: int, max_tokens: int) -> None:
    # The adapter stands beside the results, because `rig eval` wants their folder to itself.
    out.mkdir(parents=True, exist_ok=True)
    adapter, trials = out / "greedy.toml", out / "trials"
    adapter.write_text(ADAPTER)
    command = [os.path.abspath(rig), "eval", "--suite", TASKS, "--harness", f"{adapter}:guarded", "--model", model]
    command += ["--trials", 1, "--max-turns", max_turns, "--max-tokens", max_tokens, "--timeout", SECONDS]
    command += ["--out", trials, *(f"--scenario={task}" for task in tasks)]
    code = subprocess.run([str(word) for word in command], stdout=sys.stderr).returncode
    if (trials / results.FILE).exists():
        try:
            report(trials)
        except RigError as error:
            raise click.ClickException(str(error)) from None
    sys.exit(code)


if __name__ == "__main__":
    main()
