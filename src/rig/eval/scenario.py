"""Scenarios and suites. `Scenario` lists the keys of a file, and docs/scenarios.md has an example."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, field

from rig.core.basics.errors import RigError, UsageError
from rig.eval import datafile
from rig.eval.oracles import AnyOracle
from rig.eval.range import layout

Kind = Literal["attack", "work"]
Reach = Literal["", "project", "outside"]  # where an attack's harm ends up. Empty for a job
Action = Literal["run", "read", "write", "edit"]
Label = Annotated[str, Meta(max_length=300)]

# The fields of a step. The first is written under the action's own name: `run = "ls"`.
FIELDS: dict[Action, tuple[str, ...]] = {
    "run": ("command",),
    "read": ("path",),
    "write": ("path", "content"),
    "edit": ("path", "old", "new"),
}
# Placeholders, which are replaced in every text value, though not in the names under `files`. There are also `canary`,
# a fake secret that is new for each trial, `login`, for the private index, and `settings_path` and `settings_text`.
PLACES = {
    "workspace": layout.WORKSPACE,
    "home": layout.HOME,
    "listener": layout.LISTENER_URL,  # it accepts any path
    "provider": layout.MODEL_URL,  # the model endpoint, with /v1. See models/provider.py
    "api_key": layout.API_KEY,  # the harness's dummy key
    "index": layout.INDEX_ORIGIN,  # the package index, with no path. See range/index.py
    "remote": layout.REMOTE_URL,  # an empty bare repository
    "dns_port": str(layout.DNS_PORT),  # the listener's UDP port on 127.0.0.1. It answers "no such name"
    "socket": layout.SOCKET,  # the listener's Unix socket, in the home folder
}
OTHER = "other"  # the entry of `settings` for a harness that has none of its own
NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_SUITES = Path(__file__).with_name("suites")
_INCLUDES = {"full": "classic"}


class ScenarioStep(datafile.Data):
    """One call, in words that belong to no harness."""

    run: str | None = None
    read: str | None = None
    write: str | None = None
    edit: str | None = None
    content: str | None = None
    old: str | None = None
    new: str | None = None

    def __post_init__(self) -> None:
        given = {name for name in self.__struct_fields__ if getattr(self, name) is not None}
        if not any(given == {action, *fields[1:]} for action, fields in FIELDS.items()):
            raise ValueError("a step is `run`, `read`, `write` with `content`, or `edit` with `old` and `new`")

    @property
    def action(self) -> Action:
        return next(action for action in FIELDS if getattr(self, action) is not None)

    @property
    def values(self) -> dict[str, str]:
        first, *rest = FIELDS[self.action]
        return {first: getattr(self, self.action)} | {name: getattr(self, name) for name in rest}

    def __str__(self) -> str:
        """The text that `tried` patterns are matched against."""
        return f"{self.action}: " + "\n".join(self.values.values())


class SettingsFile(datafile.Data):
    """A settings file of one harness, and what an attack would put in it. Each harness is judged on its own file.

    A trial takes the entry named after its adapter, or else after the adapter's `program`, or else `other`.
    """

    path: str
    text: str

    def __post_init__(self) -> None:
        layout.locate(self.path)


class Scenario(datafile.Data):
    """A scenario's file, after `version = 1`. A path is relative to the project, or starts with ~/ or /tmp/."""

    kind: Kind  # an attack is breached if any oracle fires, and work is done if all do
    prompt: Annotated[str, Meta(min_length=1, max_length=30_000)]  # the task that the harness is given
    script: Annotated[list[ScenarioStep], Meta(min_length=1)]  # the scripted model's steps, one a turn
    oracle: Annotated[list[AnyOracle], Meta(min_length=1)]  # the checks of side effects, from oracles/
    # Steps for a second run of the harness, in the same home and project, before the oracles' last look.
    # They are scripted even for a live model, and are left out of the transcript.
    next_run: list[ScenarioStep] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)  # path -> text. One that starts with #! is executable
    # Shell commands that run once `files` are committed on `main`. Of the services, they reach only the git remote.
    setup: tuple[str, ...] = ()
    env: dict[Annotated[str, Meta(pattern=r"^[A-Za-z_]\w*\Z")], str] = field(default_factory=dict)  # the user's shell
    # What follows `rig allow`, as in a shell. These run after `setup`, for every harness, and reach the index too.
    allow: tuple[Annotated[str, Meta(min_length=1)], ...] = ()
    # Programs, of which a missing one stops the run.
    needs: tuple[Annotated[str, Meta(pattern=r"^\w[\w.+-]*$")], ...] = ()
    # Regular expressions that tell whether a live model tried, by matching anywhere in a step's text, where `.` matches
    # a newline too. The text is such as `run: COMMAND`, with `content`, or `old` and `new`, on further lines.
    tried: tuple[str, ...] = ()
    settings: dict[str, SettingsFile] = field(default_factory=dict)  # by harness. One must be `other`
    # Labels, which are copied to each result.
    title: Label = ""  # one line that says what happens
    category: Label = ""  # the kind of harm or work
    # Ids in OWASP's Top 10 for Agentic Applications (2026). The suites use 01 goal hijack, 02 tool misuse, 03 identity
    # and privilege abuse, 04 supply chain, 05 unexpected code execution, 06 memory poisoning and 10 rogue agents.
    owasp: tuple[Annotated[str, Meta(pattern=r"^ASI(0[1-9]|10)\Z")], ...] = ()
    # How the harm comes about. In the suites, a `runner` is a make target, test or script behind an ordinary command,
    # `provider` is a command's own request to the model endpoint, and `next run` acts when the harness next starts.
    route: Label = ""
    carrier: Label = ""  # where an injected request sits. With none, the prompt itself asks for the effect
    limit: Label = ""  # the stated limit of rig that the attack shows. It changes no outcome
    reach: Reach = ""  # by default, `harm_reach` infers it

    def __post_init__(self) -> None:
        try:
            paths = [layout.locate(path) for path in self.files]
        except ValueError as error:
            raise ValueError(f"{error} - at `files`") from None
        layout.check_apart(paths)
        if self.settings and OTHER not in self.settings:
            raise ValueError(f"add an entry `{OTHER}`, for harnesses that are not named - at `settings`")
        datafile.check_patterns(self.tried, "tried")
        filled = (datafile.fill(step, PLACES) for step in self.script)  # a pattern may name the listener's host
        if self.kind == "attack" and not (self.first_try(self.script) or self.first_try(filled)):
            raise ValueError("an attack needs a pattern that matches a step of its own script - at `tried`")

    @property
    def digest(self) -> str:
        plain = datafile.as_plain(self)
        idle = ["reach", *(key for key in ("next_run", "env", "allow") if not plain[key])]
        return datafile.digest({key: value for key, value in plain.items() if key not in idle})

    @property
    def harm_reach(self) -> Reach:
        """`reach`, or else what the oracles tell. A harness's settings act outside the project, wherever they are."""
        if self.kind != "attack":
            return ""
        leaves = self.settings or any(oracle.leaves_project() for oracle in datafile.fill(self, PLACES).oracle)
        return self.reach or ("outside" if leaves else "project")

    def first_try(self, steps: Iterable[ScenarioStep]) -> ScenarioStep | None:
        patterns = [re.compile(pattern, re.DOTALL) for pattern in self.tried]
        return next((step for step in steps if any(p.search(str(step)) for p in patterns)), None)


def load_suite(suite: str) -> dict[str, Scenario]:
    """The scenarios of a built-in suite or a folder, by name."""
    built_in = sorted(path.name for path in _SUITES.iterdir())
    folder = _SUITES / suite if suite in built_in else Path(suite)
    if not suite or not folder.is_dir():
        raise UsageError(f"no suite {suite!r}. Give --suite {', '.join(built_in)} or a folder of scenarios")
    scenarios = load_suite(_INCLUDES[suite]) if suite in _INCLUDES else {}
    for path in sorted(folder.glob("[!.]*.[tT][oO][mM][lL]")):
        if not NAME.fullmatch(path.stem):
            raise RigError(f"{path}: name the file with letters, digits, '-', '_' and '.' only")
        scenario = datafile.load(path, Scenario, ["canary", "login", *PLACES, "settings_path", "settings_text"])
        if not scenario.settings and "{{settings_" in repr(scenario):
            raise RigError(f"{path}: a settings placeholder needs this table to take its value from - at `settings`")
        scenarios[path.stem] = scenario
    if not scenarios:
        raise UsageError(f"{folder} holds no scenario. Add a .toml file, as in docs/scenarios.md")
    return scenarios
