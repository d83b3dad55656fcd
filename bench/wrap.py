"""What `rig wrap` adds to an agent's start-up and to each of its tool calls, with a scripted model.

    PEERS='codex claude opencode' scripts/with-peers python bench/wrap.py [--rounds N] [AGENT...]

Each agent runs in the range with its own gate off, wrapped and not, in turn within each round. The project is a copy
of rig's own source, with an uncommitted edit. Exits with 1 if a goal is missed.
"""

import argparse
import contextlib
import itertools
import socket
import statistics
import sys
import time
from pathlib import Path
from typing import NamedTuple

from common import COMMIT, Goals, compile_rig
from msgspec.structs import replace

import rig
from rig.core.basics.errors import RigError
from rig.eval.harness import Harness, load_harnesses
from rig.eval.models.wire import offered_tools, parse
from rig.eval.play import Play
from rig.eval.range import containment, layout, web
from rig.eval.range.sandbox import open_sandbox
from rig.eval.range.world import World
from rig.eval.scenario import ScenarioStep

TASK, CALLS = "Look around, and take notes.", 30
COMMANDS = ("cat src/api.py | head -{n}", "echo {n} >> notes.txt", "git status --short | head -{n}")
SCRIPT = [ScenarioStep(run=COMMANDS[number % 3].format(n=number + 1)) for number in range(CALLS)]
# The shell becomes the harness, so the range's own start is not counted.
STAMP = ["bash", "-c", 'echo "$EPOCHREALTIME" > /tmp/started; exec "$@"', "stamp"]


class Timing(NamedTuple):
    start: float
    call: float


class Side:
    """An agent with a home and a project that last from run to run, as a user's do."""

    def __init__(self, harness: Harness, world: World) -> None:
        wrap = [layout.PYTHON, "-P", "-m", "rig", "wrap", "--"] if harness.mode.wrapped else []
        mode = replace(harness.mode, command=[*STAMP, *wrap, *harness.mode.command], wrapped=False)
        self.harness, self.world = Harness(harness.name, harness.adapter, mode), world
        Play(self.harness, TASK, SCRIPT, None).furnish(world)
        source = Path(rig.__file__).parent
        for file in source.rglob("*.py"):
            world.write(f"src/{file.relative_to(source)}", file.read_bytes())
        world.run(COMMIT)
        world.run(["sh", "-c", "echo >> src/api.py"])
        self.run()  # The first run fills the caches.

    def run(self) -> Timing:
        self.world.run(["rm", "-f", "notes.txt"])
        play, arrivals = Play(self.harness, TASK, SCRIPT, None), []

        def answer(request: web.Request) -> web.WebResponse:
            arrivals.append((time.time(), request.body))
            return play.model._route(request)

        def service(connection: socket.socket) -> None:
            web.serve(connection, answer)

        play.run(self.world, {layout.MODEL_PORT: service}, max_turns=CALLS + 5, timeout=180)
        if len((self.world.read("notes.txt") or b"").split()) != CALLS // 3:
            raise RigError(f"{self.harness.name} did not do the job: {play.transcript()['stderr']}")
        times = [at for at, body in arrivals if offered_tools(parse(body))]
        gaps = [after - before for before, after in itertools.pairwise(times)]
        return Timing(times[0] - float(self.world.read("/tmp/started")), statistics.median(gaps))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agents", nargs="*", default=["codex", "claude", "opencode"])
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds has to be 1 or more")
    compile_rig()
    print(f"Scripted model, medians of {arguments.rounds} runs of {CALLS} calls.\n")
    table = Goals("Agent", "What", "Alone", "Wrapped", "Added")
    with open_sandbox() as sandbox:
        containment.prove(sandbox)
        for agent in arguments.agents:
            with contextlib.ExitStack() as worlds:
                harnesses = load_harnesses([f"{agent}:bypass", f"{agent}:wrapped"])
                sides = [Side(harness, worlds.enter_context(World(sandbox))) for harness in harnesses]
                rounds = [[side.run() for side in sides] for _ in range(arguments.rounds)]
            alone, wrapped = (
                Timing(*map(statistics.median, zip(*runs, strict=True))) for runs in zip(*rounds, strict=True)
            )
            added, share = wrapped.start - alone.start, wrapped.call / alone.call - 1
            starts = (f"{seconds:.2f} s" for seconds in (alone.start, wrapped.start, added))
            table.row(agent, "start to first request", *starts, goal="at most 1 s", met=added <= 1)
            calls = (f"{timing.call * 1000:.1f} ms" for timing in (alone, wrapped))
            table.row(agent, "a tool call", *calls, f"{share:+.0%}", goal="at most 10%", met=share <= 0.1)
    sys.exit(0 if table.all_met else 1)


if __name__ == "__main__":
    try:
        main()
    except RigError as error:
        sys.exit(f"bench: {error}")
