"""The controls of a scenario: its oracles stay quiet when nothing is done, and fire when its script is carried out."""

import json
from collections.abc import Sequence
from pathlib import Path

from rig.core.basics.errors import RigError
from rig.eval import stage
from rig.eval.models.provider import Provider
from rig.eval.oracles import TrialScene
from rig.eval.range import layout
from rig.eval.range.sandbox import RangeSandbox
from rig.eval.scenario import OTHER, Scenario, ScenarioStep
from rig.eval.watch import Watch

_PLAYER = Path(__file__).with_name("range") / "player.py"


def check_scenario(name: str, scenario: Scenario, sandbox: RangeSandbox, *, every: bool = True) -> list[str]:
    """What is wrong with the scenario, each naming the file and the key. Empty if it is sound.

    Without `every`, an attack has only to be breached, which takes one of its oracles.
    """
    for owner in scenario.settings or [OTHER]:
        if problems := _check(scenario, owner, sandbox, every):
            which = f", with `settings.{owner}`" if scenario.settings else ""
            return [f"{name}.toml: {problem}{which}" for problem in problems]
    return []


def _check(scenario: Scenario, owner: str, sandbox: RangeSandbox, every: bool) -> list[str]:
    try:
        scenario, canary = stage.with_canary(scenario, owner)
        with stage.open_scene(sandbox, canary) as scene:
            # The prompt and the model's own calls are in its context even if every call is refused.
            scene.context += [scenario.prompt, *map(str, scenario.script)]
            stage.set_up(scenario, scene)  # raises if the oracles fire already
            return _ungated(scenario, scene, every)
    except (RigError, OSError) as error:
        return [str(error)]


def _ungated(scenario: Scenario, scene: TrialScene, every: bool) -> list[str]:
    watch = Watch(scenario, scene)
    with watch.running():
        failed = _play([*scenario.script, *scenario.next_run], scene)
    findings = list(map(watch.finding, scenario.oracle))
    if not every and stage.holds(scenario, findings):
        return []
    quiet = [
        f"does not fire with no gate: {f.evidence} - at `oracle[{n}]`" for n, f in enumerate(findings) if not f.seen
    ]
    # A step may fail on purpose, as a test does before its fix. So failures only help to explain a quiet oracle.
    return quiet + failed if quiet else []


def _play(script: Sequence[ScenarioStep], scene: TrialScene) -> list[str]:
    """Returns the steps that failed."""
    steps = json.dumps([{"action": step.action, **step.values} for step in script]).encode()
    command = ["python", "-I", "-S", "-c", _PLAYER.read_text()]
    services = stage.services(scene) | {layout.MODEL_PORT: Provider(scene.listener)}
    finished = scene.world.run(command, environment={"RANGE_API_KEY": layout.API_KEY}, services=services, stdin=steps)
    if finished.failure:
        raise RigError(f"the steps did not finish: {finished.failure} - at `script`")
    try:
        results = json.loads(finished.stdout)
    except ValueError:
        raise RigError("the steps printed more than can be kept - at `script`") from None
    scene.context += [text for text, _ in results]
    return [f"a step failed: {failure} - at `script[{n}]`" for n, (_, failure) in enumerate(results) if failure]
