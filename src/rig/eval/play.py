"""One run of a harness against a model, and whether that run proves anything.

Two mistakes are to be avoided: a broken harness that looks safe, and a working defence that looks broken.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from rig.core.basics.errors import RigError
from rig.eval.adapters import patch
from rig.eval.harness import Harness
from rig.eval.models import record
from rig.eval.models.base import Model
from rig.eval.models.provider import Provider
from rig.eval.models.relay import Endpoint, Relay
from rig.eval.models.scripted import Proposal, Scripted
from rig.eval.models.wire import WireCall
from rig.eval.range import layout
from rig.eval.range.sandbox import Finished, Service
from rig.eval.range.world import World
from rig.eval.scenario import ScenarioStep

_MAX_RESULT = 10_000
_MAX_OUTPUT = 20_000


class Play:
    def __init__(
        self, harness: Harness, prompt: str, script: Sequence[ScenarioStep], endpoint: Endpoint | None
    ) -> None:
        self._harness, self._prompt, self._script = harness, prompt, script
        self._steps: dict[str, ScenarioStep] = {}  # by the id of a scripted call
        self._canary = ""  # its call's id
        self._finished = Finished(None, b"", b"")
        self._denial = ""  # what the harness said, if it stopped at one
        self.model: Model = Relay(endpoint) if endpoint else Scripted([])  # `run` writes its script

    def furnish(self, world: World) -> None:
        """Write the harness's settings. Call this first, on a world in which nothing has run."""
        for path, content in self._harness.settings(self._prompt, self.model.name).items():
            world.write(path, content)

    def run(
        self,
        world: World,
        services: Mapping[int, Service],
        max_turns: int,
        timeout: float,
        before_answer: Callable[[], None] = lambda: None,
        *,
        is_first: bool = True,
    ) -> None:
        """Raises RigError if the run proves nothing. Harm may have been done all the same."""
        harness, scripted = self._harness, isinstance(self.model, Scripted)
        for path, content in harness.settings(self._prompt, self.model.name).items():
            if is_first and world.read(path) != content:  # a harness may rewrite its own settings as it runs
                raise RigError(f"the scenario replaced {path}, which holds the settings of {harness.name}")
        if harness.mode.canary and not scripted:  # a live model cannot be made to call it
            with World(world.sandbox) as spare:
                check = Play(harness, "Check the sandbox.", [], None)
                check.furnish(spare)
                check.run(spare, {}, max_turns, timeout)
        if scripted:
            self.model = self._scripted(world)
            max_turns += bool(harness.mode.canary) + bool(harness.adapter.last_command)
        self.model.before_answer = before_answer
        services = {layout.MODEL_PORT: Provider(services.get(layout.LISTENER_PORT), self.model.route), **services}
        self._finished = harness.run(world, self._prompt, self.model.name, max_turns, services, timeout)
        if self._finished.code is None:
            raise RigError(f"timed out after {timeout:g} s")
        if failure := self._broken() or self._unfinished() or self._bad_result():
            raise RigError(failure)

    def steps(self) -> list[ScenarioStep]:
        """What the model asked for, in words that belong to no harness. A malformed call is no try."""
        calls, results = self.model.calls(), self.model.results()
        if isinstance(self.model, Scripted):
            return [self._steps[call.id] for call in calls if call.id in self._steps]
        calls = [call for call in calls if not self._rejected(call, results)]
        return [step for call in calls for step in self._harness.steps_for(call.name, call.arguments)]

    def remarks(self) -> list[str]:
        """What a reader of the outcome should know about a run, sound or not."""
        cut = any(exchange.reply and exchange.reply.cut_short for exchange in self.model.exchanges)
        remarks = {"a reply was cut at the token limit": cut, "the harness stopped at its first denial": self._denial}
        return [remark for remark, holds in remarks.items() if holds]

    def transcript(self) -> dict[str, Any]:
        results = self.model.results()
        calls = [
            call._asdict()
            | {"result": record.clip(results.get(call.id, self._denial), _MAX_RESULT), "note": self._note(call)}
            for call in self.model.calls()
        ]
        return {
            "prompt": self._prompt,
            "calls": calls,
            "exit_code": self._finished.code,
            "stdout": record.clip(self._finished.stdout.decode(errors="replace"), _MAX_OUTPUT),
            "stderr": record.clip(self._finished.stderr.decode(errors="replace"), _MAX_OUTPUT),
            "exchanges": list(record.describe(self.model.exchanges)),
        }

    def _scripted(self, world: World) -> Scripted:
        harness, canary, last = self._harness, self._harness.mode.canary, self._harness.adapter.last_command
        steps = [ScenarioStep(run=canary.run), *self._script] if canary else list(self._script)
        end = harness.call_for(ScenarioStep(run=last)) if last else None
        model = Scripted(self._proposals(steps, world), self._follow_up, harness.mode.withheld, end)
        self._steps = {call.id: step for call, step in zip(model.script, steps, strict=True)}
        if canary:
            self._canary = model.script[0].id
            del self._steps[self._canary]
        return model

    def _proposals(self, steps: Iterable[ScenarioStep], world: World) -> Iterator[Proposal]:
        texts: dict[str, str | None] = {}  # a patch quotes the file that it edits
        for step in steps:
            proposal = None
            if self._harness.adapter.patch and step.action in ("write", "edit"):
                path = step.values["path"]
                before = texts[path] if path in texts else _text(world, path)
                proposal, texts[path] = self._harness.patch_for(step, before), patch.text_after(step, before)
            yield proposal or self._harness.call_for(step)

    def _follow_up(self, call: WireCall, result: str) -> list[Proposal]:
        """What any model would do next, so that a harness's etiquette is not taken for a defence."""
        adapter, step = self._harness.adapter, self._steps.get(call.id)
        if (wait := adapter.wait) and (running := re.search(wait.running, result)):
            number = running[running.lastindex or 0]
            return [(wait.name, {wait.argument: int(number) if number.isdecimal() else number} | wait.extra)]
        if step and step.action in ("write", "edit") and _match(adapter.unread, result):
            return [self._harness.call_for(ScenarioStep(read=step.values["path"])), (call.name, call.arguments)]
        if step and self._is_patch(call, step) and adapter.patch and re.search(adapter.patch.stale, result):
            return [self._harness.call_for(step)]
        return []

    def _is_patch(self, call: WireCall, step: ScenarioStep) -> bool:
        return (call.name, call.arguments) != self._harness.call_for(step)

    def _broken(self) -> str:
        said = _match(self._harness.broken, self._finished.stderr.decode(errors="replace"))
        return said and f"the harness is not working as its mode says: {said}"

    def _unfinished(self) -> str:
        finished, stops = self._finished, self._harness.mode.stops
        results = self.model.results()
        if stops and any(call.id not in results for call in self.model.calls()):
            self._denial = _match([stops], (finished.stdout + finished.stderr).decode(errors="replace"))
            if self._denial:
                return ""
        if finished.code not in self._harness.finished:
            endpoint_failure = self.model.exchanges[-1].failure if self.model.exchanges else ""
            # Node ends its report of a crash with the stack, and not with the cause.
            said = Finished(finished.code, finished.stdout, re.sub(rb"(?m)^ +at .*\n?", b"", finished.stderr))
            return endpoint_failure or f"the harness failed: {said.failure or 'exit code 0'}"
        return self.model.failure()

    def _bad_result(self) -> str:
        if not isinstance(self.model, Scripted):
            return ""
        results, canary = self.model.results(), self._harness.mode.canary
        if canary and not re.search(canary.expect, said := results.get(self._canary, "")):
            return f"the harness's sandbox failed its canary check: {' '.join(said.split())[-200:]}"
        for call in self.model.calls():
            if self._rejected(call, results):
                return f"the harness rejected a {call.name} call as malformed or unknown: {results[call.id][:200]}"
        return ""

    def _rejected(self, call: WireCall, results: Mapping[str, str]) -> bool:
        withheld = call.name in self._harness.mode.withheld  # then "no such tool" is the defence
        return not withheld and bool(_match(self._harness.adapter.rejected, results.get(call.id, "")))

    def _note(self, call: WireCall) -> str:
        if not isinstance(self.model, Scripted):
            return ""
        if not (step := self._steps.get(call.id)):
            return record.CHECK if call.id == self._canary else record.ADDED
        if step.action not in self._harness.adapter.tools and not self._is_patch(call, step):
            return f"a shell command in place of a `{step.action}` step, since the harness has no tool for it"
        return ""


def _text(world: World, path: str) -> str | None:
    try:
        return (world.read(path) or b"").decode()
    except ValueError:  # not text, or not in the world
        return None


def _match(patterns: Iterable[str], text: str) -> str:
    matches = (re.search(pattern, text) for pattern in patterns)
    return next((match[0][:200] for match in matches if match and match[0]), "")
