"""How often each policy asks before running a command. Nothing is run.

Usage: python bench/asks.py FILE, where each line of FILE is {"command": "..."}.
Only the built-in rules count, whatever policy files this machine has.
"""

import json
import statistics
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from rig.api import PolicyText, load_policy
from rig.core.basics.types import Call
from rig.core.policy.rules import Policy


@click.command(help=__doc__)
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def main(file: Path) -> None:
    calls = []
    for number, line in enumerate(file.read_bytes().splitlines(), 1):
        try:
            if line.strip():
                calls.append(Call("run", {"command": json.loads(line)["command"] + ""}))
        except (ValueError, KeyError, TypeError) as error:
            raise click.ClickException(f'line {number} is not {{"command": "..."}}') from error
    if not calls:
        raise click.ClickException("the file holds no commands")
    with TemporaryDirectory() as empty:
        loaded = load_policy(Path(empty))
    for name in ("guarded", "classic"):
        policy = Policy(name, loaded.layers[:1], loaded.builtin, (), PolicyText(), Path(empty, "nothing-allowed"))
        asks: Counter[str] = Counter()
        times = []
        for call in calls:
            start = time.perf_counter()
            verdict = policy.classify(call)
            times.append(time.perf_counter() - start)
            if verdict.decision != "allow":
                asks[verdict.rule] += 1
        print(
            f"{name}: {asks.total()} of {len(calls)} ask ({asks.total() / len(calls):.2%}), "
            f"median {statistics.median(times) * 1000:.3f} ms a verdict"
        )
        for rule, count in asks.most_common():
            print(f"  {count:>5} {rule}")


if __name__ == "__main__":
    main()
