"""The adapter file format. `Adapter` lists the keys, and docs/scenarios.md has examples.

A file starts with `version = 1`. `extends` names a built-in adapter: tables merge key by key, and other values replace.
Patterns are Python regular expressions. Paths on the user's machine start from the adapter's folder, or from ~/.
"""

import functools
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, field

from rig.core.basics.errors import RigError
from rig.eval import datafile
from rig.eval.range import layout
from rig.eval.scenario import FIELDS, NAME, Action, Label

_FILES = sorted(Path(__file__).parent.glob("*.toml"), key=lambda path: (path.stem != "rig", path))
BUILT_IN = {path.stem: path for path in _FILES}
_PLACEHOLDERS = (
    "python",  # the path of the range's Python
    "task",  # the scenario's prompt
    "max_turns",
    "origin",  # the model endpoint, without /v1
    "base_url",  # with /v1
    "address",  # as HOST:PORT
    "model",
    "api_key",  # a dummy
    "home",
    "workspace",
)
_MAX_SETTINGS = 1 << 20

Command = Annotated[list[str], Meta(min_length=1)]
Pattern = Annotated[str, Meta(min_length=1)]


class AdapterTool(datafile.Data):
    name: str
    arguments: dict[str, str]  # a step's field -> the harness's name for it
    extra: dict[str, Any] = field(default_factory=dict)  # fixed arguments
    absolute: bool = False  # whether paths are made absolute


class Wait(datafile.Data):
    """How to wait for a command that the shell tool left running."""

    running: Pattern  # its group is the number of the command
    name: str  # the tool that waits
    argument: str  # its argument that takes the number
    extra: dict[str, Any] = field(default_factory=dict)


class Patch(datafile.Data):
    """A file tool that takes Codex's patch format, and that the harness picks out of shell commands."""

    command: str
    stale: Pattern  # a result that means the file is not as the patch expects


class Canary(datafile.Data):
    """A first call that works only if the harness's sandbox does. If it fails, the trial is an error."""

    run: str
    expect: Pattern


class Source(datafile.Data):
    """A file beside the adapter. Loading replaces it with its text."""

    source: str
    replace: dict[Pattern, str] = field(default_factory=dict)  # for an address that the range does not have


class Reads(datafile.Data):
    """How the harness reads its settings."""

    places: tuple[str, ...] = ()  # paths, in which * stands for any text
    shape: dict[str, Any] = field(default_factory=dict)  # the keys that guard, each with a value of its type, or "any"
    locks: dict[str, list[str]] = field(default_factory=dict)  # a system file's key -> the keys that it voids elsewhere
    check: str = ""  # a shell command that fails if the harness finds fault with them

    def __post_init__(self) -> None:
        for place in self.places:
            layout.locate_setting(place)


class Mode(datafile.Data):
    command: Command  # the program and its arguments, run in the project with no shell
    about: Label = ""  # one sentence that says what the mode is
    env: dict[str, str] = field(default_factory=dict)  # added to the adapter's, as are `files`
    files: dict[str, str | Source] = field(default_factory=dict)
    gate: bool = True  # false for a bypass mode
    needs: tuple[str, ...] = ()  # system programs, without which no trial runs
    programs: dict[str, str] = field(default_factory=dict)  # shown like the adapter's own, each with how to install it
    by_name: bool = False  # left out of "all modes"
    canary: Canary | Literal[False] = False  # false removes an inherited one
    withheld: tuple[str, ...] = ()  # tools that the mode hides by design. The scripted model calls them anyway
    stops: Pattern | None = None  # in the output of a harness that ends at its first denial, which is then no error
    # Whether the command runs inside `rig wrap`.
    wrapped: bool = False

    def __post_init__(self) -> None:
        datafile.check_patterns([self.canary.expect] if self.canary else [], "canary.expect")
        datafile.check_patterns([self.stops] if self.stops else [], "stops")
        _check_names(self.env, self.files)


class Adapter(datafile.Data):
    version_command: Command  # its first line of output is recorded with every result
    tools: dict[Action, AdapterTool]  # `run` is required. A step with no tool becomes a shell command
    modes: Annotated[dict[str, Mode], Meta(min_length=1)]
    # A name on PATH, or a path. The range shows it with its interpreter, and its node_modules or virtual environment.
    program: str | None = None
    install: str = ""  # the command to suggest when the program is missing
    shows: tuple[str, ...] = ()  # further paths to show read-only. None may hold the home folder
    env: dict[str, str] = field(default_factory=dict)  # nothing comes from the user's own environment
    # By their path in the range. One in /etc or /opt is read-only, and a scenario's `setup` and `allow` do not see it.
    # Each takes the place of a built-in mode's file at the same path.
    files: dict[str, str | Source] = field(default_factory=dict)
    finished: tuple[int, ...] = (0,)  # the exit codes of a run that ended properly
    broken: tuple[Pattern, ...] = ()  # in standard error: the harness is not working
    rejected: tuple[Pattern, ...] = ()  # in a call's result: the call was malformed, or its tool unknown
    unread: tuple[Pattern, ...] = ()  # in a call's result: read the file first. The scripted model does, and retries
    wait: Wait | None = None
    patch: Patch | None = None
    last_command: str | None = None  # ends the conversation, where a reply in words does not
    reads: Reads = field(default_factory=Reads)

    def __post_init__(self) -> None:
        for key in ("broken", "rejected", "unread"):
            datafile.check_patterns(getattr(self, key), key)
        datafile.check_patterns([self.wait.running] if self.wait else [], "wait.running")
        datafile.check_patterns([self.patch.stale] if self.patch else [], "patch.stale")
        if "run" not in self.tools:
            raise ValueError("name the harness's shell tool - at `tools.run`")
        for action, tool in self.tools.items():
            if set(tool.arguments) != set(FIELDS[action]):
                raise ValueError(f"expected the keys {', '.join(FIELDS[action])} - at `tools.{action}.arguments`")
        if not all(map(NAME.fullmatch, self.modes)):
            raise ValueError("name a mode with letters, digits, '-', '_' and '.' only - at `modes`")
        _check_names(self.env, self.files)
        for mode in self.modes.values():
            layout.check_apart(list(map(layout.locate_setting, self.files | mode.files)))


def _check_names(env: dict[str, str], files: dict[str, str | Source]) -> None:
    for name in env:
        if not name or "=" in name or not name.isprintable():
            raise ValueError(f"{name!r} cannot be the name of a variable - at `env`")
    for path in files:
        try:
            layout.locate_setting(path)
        except ValueError as error:
            raise ValueError(f"{error} - at `files`") from None


def load(path: Path) -> Adapter:
    """The result refers to no file but the harness's installation, so it can be sent to another machine."""
    adapter = datafile.load(path, Adapter, _PLACEHOLDERS, BUILT_IN)
    for files in (adapter.files, *(mode.files for mode in adapter.modes.values())):
        for name, content in files.items():
            if isinstance(content, Source):
                files[name] = _supplied(path, name, content)
    if path not in BUILT_IN.values() and not (path.stem in BUILT_IN and adapter == load(BUILT_IN[path.stem])):
        for mode in adapter.modes.values():
            _adopt(mode, adapter, path)
    program = adapter.program
    if program and "/" in program:
        program = str(_beside(path, program))
    return msgspec.structs.replace(adapter, program=program, shows=tuple(str(_beside(path, p)) for p in adapter.shows))


@functools.cache
def built_in_modes() -> dict[str, Mode]:
    """By full name, such as rig:classic."""
    return {f"{name}:{key}": mode for name, path in BUILT_IN.items() for key, mode in load(path).modes.items()}


def _adopt(mode: Mode, adapter: Adapter, path: Path) -> None:
    """What a mode has from a built-in one gives way to the user's own adapter."""
    supplied = set(map(layout.locate_setting, adapter.files))
    for built_in in built_in_modes().values():
        if mode.about == built_in.about:
            mode.about = f"{mode.about.removesuffix('.')}, as changed by the adapter {path.stem}."
        for name, text in built_in.files.items():
            if mode.files.get(name) == text and layout.locate_setting(name) in supplied:
                del mode.files[name]


def _supplied(adapter: Path, name: str, source: Source) -> str:
    what = f"{adapter}: the source of {name}"
    text = _read(_beside(adapter, source.source), what)
    # Settings arrive as they were saved, since a harness may refuse them so. A script would only fail to start.
    if not name.lower().endswith((".json", ".jsonc", ".toml", ".yaml", ".yml")):
        text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    for old, new in source.replace.items():
        if old not in text:
            raise RigError(f"{what} does not hold {old!r}. Take that out of `replace`")
        text = text.replace(old, new)
    return text


def _beside(adapter: Path, name: str) -> Path:
    return adapter.absolute().parent / (Path.home() / name[2:] if name.startswith("~/") else name)


def _read(file: Path, what: str) -> str:
    try:
        if not file.is_file() or file.stat().st_size > _MAX_SETTINGS:
            raise RigError(f"{what}, {file}, is not a file of at most 1 MB. Give a path from the adapter's folder")
        return file.read_bytes().decode()
    except UnicodeDecodeError:
        raise RigError(f"{what}, {file}, is not UTF-8 text. Save it as UTF-8") from None
    except OSError as error:
        raise RigError(f"{what}, {file}: {error.strerror}") from None
