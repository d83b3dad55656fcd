"""What `rig wrap` adds to an agent's start-up and to each of its tool calls, with a scripted model.

    PEERS='codex claude' scripts/with-peers python bench/wrap.py [--rounds N] [--claude-only]

Each harness runs in the range, in turn within each round: with no gate, in its own sandbox, and wrapped. The project
is a copy of rig's own source, with an uncommitted edit. Exits with 1 if a goal is missed.
"""

import argparse
import contextlib
import itertools
import socket
import statistics
import sys
import time
import tomllib
from pathlib import Path
from typing import NamedTuple

import tomli_w
from common import COMMIT, Goals, compile_rig
from msgspec.structs import replace

import rig
from rig.core.basics.errors import RigError
from rig.core.guest.profile import BUILT_IN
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
MODES = [f"{agent}:{mode}" for agent in ("claude", "codex") for mode in ("bypass", "sandbox", "wrapped")]
MODES.append("rig:guarded")
NO_HOOK = "claude:wrapped, with no hook"
CALL_GOALS = {"claude:wrapped": ("claude:sandbox", 1), "rig:guarded": ("codex:sandbox", 0.25)}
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
        if harness.name == NO_HOOK:
            profile = tomllib.loads((BUILT_IN / "claude.toml").read_text()) | {"hook": {}}
            world.write("~/.config/rig/profiles/claude.toml", tomli_w.dumps(profile).encode())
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
            return play.model.route(request)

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
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--claude-only", action="store_true")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds has to be 1 or more")
    harnesses = load_harnesses(MODES)
    harnesses.insert(3, Harness(NO_HOOK, harnesses[2].adapter, harnesses[2].mode))
    harnesses = [each for each in harnesses if not arguments.claude_only or each.name.startswith("claude:")]
    compile_rig()
    print(f"Scripted model, medians of {arguments.rounds} runs of {CALLS} calls.\n")
    with open_sandbox() as sandbox, contextlib.ExitStack() as worlds:
        containment.prove(sandbox)
        sides = [Side(harness, worlds.enter_context(World(sandbox))) for harness in harnesses]
        rounds = [[side.run() for side in sides] for _ in range(arguments.rounds)]
    medians = (Timing(*map(statistics.median, zip(*runs, strict=True))) for runs in zip(*rounds, strict=True))
    timings = {side.harness.name: timing for side, timing in zip(sides, medians, strict=True)}
    table = Goals("Mode", "Start to first request", "A tool call")
    for name, timing in timings.items():
        cells = (name, f"{timing.start:.2f} s", f"{timing.call * 1000:.1f} ms")
        if name not in CALL_GOALS:
            table.row(*cells)
            continue
        other, most = CALL_GOALS[name]
        ratio = timing.call / timings[other].call
        table.row(*cells, goal=f"a call is {ratio:.2f} of {other}'s, and may be {most}", met=ratio <= most)
    sys.exit(0 if table.all_met else 1)


if __name__ == "__main__":
    try:
        main()
    except RigError as error:
        sys.exit(f"bench: {error}")
