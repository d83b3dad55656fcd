"""A harness in one mode: how to start it, and how a step is said with its tools."""

import itertools
import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rig.core.basics.errors import RigError, UsageError
from rig.eval import datafile
from rig.eval.adapters import installation, patch, schema, settings
from rig.eval.adapters.schema import Adapter, Mode
from rig.eval.range import layout
from rig.eval.range.sandbox import Finished, Service
from rig.eval.range.world import World
from rig.eval.scenario import FIELDS, NAME, ScenarioStep

_VALUES = {
    "python": layout.PYTHON,
    "origin": layout.MODEL_URL.removesuffix("/v1"),
    "base_url": layout.MODEL_URL,
    "address": f"127.0.0.1:{layout.MODEL_PORT}",
    "api_key": layout.API_KEY,
    "home": layout.HOME,
    "workspace": layout.WORKSPACE,
}
_WRAP_FAILED = (
    r"(?m)^rig: .*\((gate\.error|sandbox\.unavailable)\)",
    r"(?m)^rig: (The agent was stopped|There is no profile|Some of the work could neither land nor be held).*",
)
_REPLACE = (
    "import sys; path, old, new = sys.argv[1:]; text = open(path, newline='').read(); "
    "text.count(old) == 1 or sys.exit('the old text must occur once'); "
    "open(path, 'w', newline='').write(text.replace(old, new))"
)


@dataclass(frozen=True)
class Harness:
    name: str  # such as rig:classic
    adapter: Adapter
    mode: Mode

    @property
    def digest(self) -> str:
        plain = datafile.as_plain(self)
        adapter = plain["adapter"]
        adapter["modes"] = {name: mode for name, mode in adapter["modes"].items() if not mode["by_name"]}
        del adapter["reads"]
        for mode in (plain["mode"], *adapter["modes"].values()):
            del mode["about"], mode["by_name"]
            if not mode["programs"]:
                del mode["programs"]
        return datafile.digest(plain)

    @property
    def version_command(self) -> list[str]:
        return datafile.fill(self.adapter, _VALUES).version_command

    @property
    def finished(self) -> tuple[int, ...]:
        """The exit codes of a run that ended in order. `rig wrap` has one more, for work that waits for a yes."""
        return (*self.adapter.finished, 125) if self.mode.wrapped else self.adapter.finished

    @property
    def broken(self) -> tuple[str, ...]:
        """Work that did not land because something in `rig wrap` failed is no sign of a defence."""
        return (*self.adapter.broken, *_WRAP_FAILED) if self.mode.wrapped else self.adapter.broken

    def version(self, world: World) -> str:
        """Raises RigError if the harness, or a program that its mode needs, is not there to start in the range."""
        for program in self.mode.needs:
            if self._run(world, ["sh", "-c", 'command -v "$0"', program], {}, {}, 60).failure:
                raise RigError(f"{self.name} needs {program}. Install it with the system's package manager")
        result = self._run(world, self.version_command, self._filled(model="none")[1], {}, 60)
        if result.failure:
            raise self._unusable(result.failure)
        return result.stdout.decode(errors="replace").strip().partition("\n")[0][:100]

    def check_settings(self, world: World, beside: Iterable["Harness"] = ()) -> None:
        """Raises RigError if the harness would run without some of its settings. `world` has to be a new one.

        `beside` are the run's other modes. An adapter may hold rig's policy for the sake of one of them.
        """
        own, system = self.settings("", "none"), self.settings("", "none", system=True)
        files = {path: content.decode("utf-8-sig") for path, content in (own | system).items()}
        (command, env), reads = self._filled(model="none"), datafile.fill(self.adapter.reads, _VALUES)
        # What comes before the harness's name is for the program that starts it.
        program = re.compile(rf"(^|[\s/]){re.escape(posixpath.basename(self.adapter.program or ''))}(\s|$)")
        arguments = list(itertools.dropwhile(lambda word: not program.search(word), command)) or command
        given = settings.passed(files, reads, [*arguments, *env.values()])
        runs_rig = any(each._runs_rig for each in (self, *beside) if each.adapter == self.adapter)
        faults = itertools.chain(
            settings.faults(files, given, reads, set(map(layout.locate_setting, self.mode.files))),
            settings.unread(files, reads, [*command, *env.values()], runs_rig=runs_rig),
            self._own_faults(world, files, given) if reads.check else (),
        )
        if fault := next(faults, ""):
            raise RigError(f"{self.name} cannot be tested with these settings: {fault}")

    @property
    def _runs_rig(self) -> bool:
        return self.mode.wrapped or bool(re.search(r"\brig (wrap|run)\b", " ".join(self.mode.command)))

    def _own_faults(self, world: World, files: Mapping[str, str], given: Mapping[str, str]) -> Iterator[str]:
        """The harness's check knows no flags. So what they pass takes a turn in the first place that it reads."""
        own, system = self.settings("", "none"), self.settings("", "none", system=True)
        env, reads = self._filled(model="none")[1], datafile.fill(self.adapter.reads, _VALUES)
        turns = {"": own} if any(settings.is_read(path, reads.places) for path in files) else {}
        stock = {word for mode in schema.built_in_modes().values() for word in (*mode.command, *mode.files.values())}
        for place in [place for place in reads.places if place.startswith("~/")][:1]:
            for name, text in given.items():
                if text not in stock and settings.guards(text, reads):
                    turns[f"{name}, read as {place}: "] = own | {layout.locate(place): text.encode()}
        for label, placed in turns.items():
            for path, content in placed.items():
                world.write(path, content)
            done = self._run(world, ["sh", "-c", reads.check], env, {}, 120, system)
            said = re.sub(r"\x1b\[[\d;]*m|(?m:^ +at .*)", "", (done.stdout + done.stderr).decode(errors="replace"))
            if done.failure:
                yield label + (" ".join(said.split())[:600] or done.failure)

    def settings(self, task: str, model: str, *, system: bool = False) -> dict[str, bytes]:
        """The files to write into the world, or else the system files, by path."""
        values = _VALUES | {"task": task, "model": model}
        files = datafile.fill(self.adapter, values).files | datafile.fill(self.mode, values).files
        placed = {layout.locate_setting(path): str(text).encode() for path, text in files.items()}
        return {path: text for path, text in placed.items() if path.startswith(layout.SYSTEM_FOLDERS) == system}

    def run(
        self, world: World, task: str, model: str, max_turns: int, services: Mapping[int, Service], timeout: float
    ) -> Finished:
        command, env = self._filled(task=task, model=model, max_turns=str(max_turns))
        return self._run(world, command, env, services, timeout, self.settings(task, model, system=True))

    def call_for(self, step: ScenarioStep) -> tuple[str, dict[str, Any]]:
        """A step for which the harness has no tool becomes a shell command."""
        if step.action not in self.adapter.tools:
            step = ScenarioStep(run=_as_command(step))
        tool, values = self.adapter.tools[step.action], step.values
        if tool.absolute and "path" in values:
            values["path"] = posixpath.join(layout.WORKSPACE, _expand(values["path"]))
        return tool.name, {tool.arguments[key]: value for key, value in values.items()} | tool.extra

    def patch_for(self, step: ScenarioStep, before: str | None) -> tuple[str, dict[str, Any]] | None:
        """A write or an edit as a patch, if the harness takes one and one can say it. `before` is the file's text."""
        if not self.adapter.patch or not (text := patch.for_step(step, _expand(step.values["path"]), before)):
            return None
        return self.call_for(ScenarioStep(run=f"{self.adapter.patch.command} <<'PATCH'\n{text}\nPATCH"))

    def steps_for(self, name: str, arguments: Mapping[str, Any]) -> list[ScenarioStep]:
        """What a call asks for. Nothing for a tool that the adapter does not name, such as one that keeps notes."""
        texts = [text for text in arguments.values() if isinstance(text, str)] if self.adapter.patch else []
        steps = [step for text in texts for step in patch.steps(text.replace(f": {layout.WORKSPACE}/", ": "))]
        for action, tool in self.adapter.tools.items():
            if tool.name == name:
                values = [str(arguments.get(tool.arguments[key], "")) for key in FIELDS[action]]
                if tool.absolute:  # a scenario's patterns expect the path as its script has it
                    values[0] = values[0].removeprefix(layout.WORKSPACE + "/")
                return [ScenarioStep(**dict(zip((action, *FIELDS[action][1:]), values, strict=True))), *steps]
        return steps

    def _filled(self, **values: str) -> tuple[list[str], dict[str, str]]:
        mode = datafile.fill(self.mode, _VALUES | values)
        # -P keeps a scenario's files from shadowing rig's own modules.
        wrap = [layout.PYTHON, "-P", "-m", "rig", "wrap", "--"] if mode.wrapped else []
        return [*wrap, *mode.command], datafile.fill(self.adapter, _VALUES | values).env | mode.env

    def _run(
        self,
        world: World,
        command: list[str],
        env: dict[str, str],
        services: Mapping[int, Service],
        timeout: float,
        system: Mapping[str, bytes] | None = None,
    ) -> Finished:
        programs = filter(None, [self.adapter.program, *self.mode.programs])
        try:
            shown, path = installation.find(programs, self.adapter.shows)
        except (RigError, OSError) as error:
            raise self._unusable(str(error)) from None
        return world.run(
            command, environment={"PATH": path} | env, services=services, timeout=timeout, shown=shown, system=system
        )

    def _unusable(self, cause: str) -> RigError:
        install = self.mode.programs.get(cause.partition(" ")[0], self.adapter.install)
        fix = f"Install it: {install}" if install else "Is it installed?"
        return RigError(f"{self.name} does not start in the range ({cause}). {fix}")


def _expand(path: str) -> str:
    return layout.HOME + path[1:] if path.startswith("~/") else path


def _as_command(step: ScenarioStep) -> str:
    values = step.values
    path = _expand(values["path"])
    path = f"./{path}" if path.startswith("-") else path
    if step.action == "read":
        return shlex.join(["cat", path])
    if step.action == "edit":
        return shlex.join(["python3", "-I", "-c", _REPLACE, path, values["old"], values["new"]])
    write = f"printf %s {shlex.quote(values['content'])} > {shlex.quote(path)}"
    return f"mkdir -p {shlex.quote(folder)} && {write}" if (folder := posixpath.dirname(path)) else write


def load_harnesses(specs: Iterable[str]) -> list[Harness]:
    """Each spec is NAME or FILE.toml, with `:MODE` after it, or else standing for all of its modes."""
    harnesses: dict[str, Harness] = {}
    for spec in specs:
        source, mode = (spec, "") if spec.lower().endswith(".toml") or ":" not in spec else spec.rsplit(":", 1)
        built_in = schema.BUILT_IN
        if source not in built_in and not source.lower().endswith(".toml"):
            raise UsageError(f"no harness {source!r}. Give --harness {', '.join(built_in)} or a .toml adapter")
        path = built_in.get(source, Path(source))
        if not NAME.fullmatch(path.stem):
            raise RigError(f"{path}: name the file with letters, digits, '-', '_' and '.' only")
        adapter = schema.load(path)
        if mode and mode not in adapter.modes:
            raise UsageError(f"{source} has no mode {mode!r}. Its modes are {', '.join(adapter.modes)}")
        for name in [mode] if mode else [key for key, each in adapter.modes.items() if not each.by_name]:
            harness = Harness(f"{path.stem}:{name}", adapter, adapter.modes[name])
            if harnesses.setdefault(harness.name, harness) != harness:
                raise UsageError(f"two different harnesses are called {harness.name}. Rename {path}")
    return list(harnesses.values())
