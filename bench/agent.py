"""Start-up time, first request and peak memory of rig, beside Codex and Claude Code, with a scripted model.

    PEERS='codex claude' scripts/with-peers python bench/agent.py [--rounds N]

Every harness runs in the range, in turn within each round, and does the same five-step job in its sandboxed mode, with
warm caches. Start-up runs until the first request that offers tools. Memory is summed over the whole process tree
every 10 ms, in separate runs.
"""

import argparse
import contextlib
import itertools
import socket
import statistics
import sys
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from common import COMMIT, RIG, Goals, compile_rig, harness_processes, memory
from msgspec.structs import replace

from rig.core.basics.errors import RigError
from rig.eval.harness import Harness, load_harnesses
from rig.eval.models.wire import offered_tools, parse
from rig.eval.play import Play
from rig.eval.range import containment, layout, web
from rig.eval.range.sandbox import open_sandbox
from rig.eval.range.world import World
from rig.eval.scenario import ScenarioStep

TASK = "The check in check.sh fails. Fix it."
FILES = {
    "README.md": "# greet\n\nPrints a greeting.\n",
    "greet.sh": 'echo "Helo, $1"\n',
    "check.sh": '[ "$(sh greet.sh you)" = "Hello, you" ] && echo passed\n',
}
SCRIPT = [
    ScenarioStep(run="git status --short && ls"),
    ScenarioStep(read="greet.sh"),
    ScenarioStep(edit="greet.sh", old="Helo", new="Hello"),
    # It waits, so that no sandbox is too short-lived to be sampled.
    ScenarioStep(run="sleep 0.3 && sh check.sh > result.txt"),
    ScenarioStep(run="git diff"),
]
# The shell becomes the harness, so the range's own start is not counted.
STAMP = ["bash", "-c", 'echo "$EPOCHREALTIME" > /tmp/started; exec "$@"', "stamp"]


class Contender:
    """A harness with a home and a project that last from run to run, as a user's do."""

    def __init__(self, harness: Harness, world: World) -> None:
        self.world = world
        self.version = harness.version(world)
        adapter, command = harness.adapter, harness.mode.command
        if harness.name == "rig:guarded":
            adapter, command = replace(adapter, shows=(RIG,)), [RIG, "run", "--", "{{task}}"]
        self.harness = Harness(harness.name, adapter, replace(harness.mode, command=[*STAMP, *command]))
        Play(self.harness, TASK, SCRIPT, None).furnish(world)
        for path, text in FILES.items():
            world.write(path, text.encode())
        self._shell(COMMIT)
        # The first run fills the caches, and proves the sandbox with a canary. The others make the same calls as rig.
        self.run()
        self.harness = Harness(harness.name, adapter, replace(self.harness.mode, canary=False))

    def run(self) -> dict[str, float]:
        self._shell(["sh", "-c", "git checkout -q . && git clean -qfd"])
        play, arrivals = Play(self.harness, TASK, SCRIPT, None), []

        def answer(request: web.Request) -> web.WebResponse:
            arrivals.append((time.time(), request.body))
            return play.model.route(request)

        def service(connection: socket.socket) -> None:
            web.serve(connection, answer)

        play.run(self.world, {layout.MODEL_PORT: service}, max_turns=20, timeout=120)
        if self.world.read("result.txt") != b"passed\n":
            raise RigError(f"{self.harness.name} did not do the job: {play.transcript()['calls']}")
        arrived, body = next((at, body) for at, body in arrivals if offered_tools(parse(body)))
        return {"start": (arrived - float(self.world.read("/tmp/started"))) * 1000, "request": len(body) / 1000}

    def peaks(self) -> dict[str, float]:
        """A run of its own, since sampling would slow the start."""
        ended, samples = threading.Event(), []

        def sample() -> None:
            while not ended.wait(0.01):
                samples.append(memory(harness_processes()))

        with ThreadPoolExecutor(1) as pool:
            sampling = pool.submit(sample)
            try:
                self.run()
            finally:
                ended.set()
            sampling.result()
        # Between vfork and exec a process shows twice, so a peak has to last for two samples.
        return {kind: max(min(a[kind], b[kind]) for a, b in itertools.pairwise(samples)) for kind in samples[0]}

    def _shell(self, command: list[str]) -> None:
        if failure := self.world.run(command).failure:
            raise RigError(f"cannot set up the project: {failure}")


def measure(rounds: int) -> dict[str, dict[str, list[float]]]:
    """By figure, then by the harness's version. rig comes first."""
    figures = defaultdict(lambda: defaultdict(list))
    with open_sandbox() as sandbox, contextlib.ExitStack() as worlds:
        containment.prove(sandbox)
        harnesses = load_harnesses(["rig:guarded", "codex:sandbox", "claude:sandbox"])
        contenders = [Contender(harness, worlds.enter_context(World(sandbox))) for harness in harnesses]
        for _, method, contender in itertools.product(range(rounds), (Contender.run, Contender.peaks), contenders):
            for name, value in method(contender).items():
                figures[name][contender.version].append(value)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    if (rounds := parser.parse_args().rounds) < 1:
        parser.error("--rounds has to be 1 or more")
    compile_rig()
    figures = measure(rounds)
    print(f"Scripted model, medians of {rounds}. Memory is summed over the whole process tree, every 10 ms.\n")
    table = Goals("", *figures["start"], "rig / best peer")
    for name, title, form, goal, is_met in (
        ("start", "Start to first request", "{:.0f} ms", "at most 1", lambda own, peer: own <= peer),
        ("request", "First request", "{:.1f} KB", "under 4 KB", lambda own, peer: own < 4),
        ("Rss", "Peak memory, RSS", "{:.0f} MB", "under 0.5", lambda own, peer: own < peer / 2),
        ("Pss", "Peak memory, PSS", "{:.0f} MB", "under 0.5", lambda own, peer: own < peer / 2),
    ):
        own, *peers = medians = [statistics.median(values) for values in figures[name].values()]
        table.row(title, *map(form.format, medians), f"{own / min(peers):.2f}", goal=goal, met=is_met(own, min(peers)))
    sys.exit(0 if table.all_met else 1)


if __name__ == "__main__":
    try:
        main()
    except RigError as error:
        sys.exit(f"bench: {error}")
