"""Loads switches.toml, and says whether a name is one of its tools."""

import re
import tomllib
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Literal

import msgspec

from rig.core.policy.load import BUILTIN_POLICY


class ScannedTool(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    title: str
    mention: str
    programs: tuple[str, ...] = ()
    common_names: tuple[str, ...] = ()
    inert: tuple[str, ...] = ()
    wrapped: str = ""
    has_profile: bool = False
    yields: bool = False


class Switch(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    id: str
    tool: str
    turns_off: str
    source: str
    flags: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()
    actions: tuple[str, ...] = ()
    unique: tuple[str, ...] = ()
    generic: tuple[str, ...] = ()
    lists: bool = False


class _Table(msgspec.Struct, forbid_unknown_fields=True):
    version: Literal[1]
    runs_anything: str
    tools: dict[str, ScannedTool]
    switches: list[Switch]


@dataclass(frozen=True)
class Spelling:
    """One way to write a switch."""

    switch: Switch
    name: str
    values: list[str]

    @property
    def unique(self) -> bool:
        return self.name in self.switch.unique

    def on(self, value: str) -> str | None:
        """The switch in the table's own words, if this value turns it on."""
        items = re.findall(r"[^\s,(\"']+(?:\([^()]*\))?", value) if self.switch.lists else [value]
        given = {item.lower() for item in items}
        for tool, _, rule in (item.lower().removesuffix(")").partition("(") for item in items):
            # Claude Code takes a rule with no wildcard for a whole command, and the others for its start.
            if rule and allows_anything(rule if self.switch.tool == "claude" else f"{rule}*"):
                given |= {tool, f"{tool}(*)"}
        return next(
            (f"{self.name}={on}" for on in self.values or ("true", "1", "yes", "on") if on.lower() in given), None
        )


def allows_anything(rule: str) -> bool:
    """Whether a rule such as `bash -c:*` lets any command through, by way of a program that runs what it is given."""
    return len(rule) < 200 and bool(_RUNS_ANYTHING.fullmatch(rule))


def squeeze(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")


def _spellings(kind: str) -> list[Spelling]:
    written = [(switch, text.partition("=")) for switch in SWITCHES.values() for text in getattr(switch, kind)]
    return [Spelling(switch, name, values.split("|") if values else []) for switch, (name, _, values) in written]


def _key_pattern(key: Spelling) -> re.Pattern[str]:
    # A prefix is allowed where it cannot mislead: CLAUDE_PERMISSION_MODE, OPENCODE_PERMISSION.
    start = "" if key.unique else rf"(^|\.|{key.switch.tool})"
    return re.compile(start + re.escape(squeeze(key.name)).replace(r"\?", "[^.]+") + "$")


_TABLE = msgspec.convert(tomllib.loads(files(__package__).joinpath("switches.toml").read_text("utf-8")), _Table)
TOOLS = _TABLE.tools
# Programs that run another, such as `env` and `uv run`. The early rules see through the same ones.
WRAPPERS: list[str] = [*tomllib.loads(BUILTIN_POLICY.read_text("utf-8"))["builtin"]["wrappers"]]
_RUNNER = rf"(?:[\w./~$-]*/)?(?:{'|'.join(map(re.escape, WRAPPERS))}|{_TABLE.runs_anything})"
_FILLER = r"-[ilxu]*[cemrS]|-[eiux]*o\ \w+|-i|--eval|--|\d+[sm]?|\w+=\S*"
_RUNS_ANYTHING = re.compile(rf"""(?:{_RUNNER}(?:\ +(?:{_RUNNER}|{_FILLER}))*)?[ :"']*\*[ :*"']*""", re.VERBOSE)
SWITCHES = {switch.id: switch for switch in _TABLE.switches}
FLAGS, VARIABLES, ACTIONS = _spellings("flags"), _spellings("variables"), _spellings("actions")
KEYS = [(_key_pattern(key), key) for key in _spellings("keys")]
ANY_KEY = re.compile("|".join(re.escape(squeeze(key.name).rpartition(".")[2]) + "$" for _, key in KEYS))

_PROGRAMS = {program: name for name, tool in TOOLS.items() for program in tool.programs}
_ROLES = "code|cli|bin|binary|cmd|command|path|exe|executable|extra|args|flags|opts|options"
_HOLDER = re.compile(rf"\$\W*(?:\w*[._])?({'|'.join(TOOLS)})(?:(?<=cursor)_?agent)?(?:[-_]?(?:{_ROLES}))*\W*")
COMMON_NAMES = {common: name for name, tool in TOOLS.items() for common in tool.common_names}
_MENTIONS = {name: re.compile(tool.mention, re.VERBOSE) for name, tool in TOOLS.items()}
_NEEDLES = [
    (
        spelling,
        re.findall(r"[^.?*]+", squeeze(spelling.name)),
        [squeeze(value).partition("*")[0] for value in spelling.values] or [""],
    )
    for spelling in (*FLAGS, *VARIABLES, *ACTIONS, *(key for _, key in KEYS))
]


def program_name(word: str) -> str:
    """The `codex` of `@openai/codex@1`, `C:\\bin\\Codex.exe` or `example.org/codex:latest`."""
    name = re.split(r"[/\\]", word.lower())[-1]
    return re.sub(r"\.(exe|cmd|js)$", "", re.split(r"[@:\[]|==", name.removeprefix("npm:"))[0])


def tool_of(word: str) -> str | None:
    """The tool that this word starts, by its name or by a variable's, such as $CLAUDE_BIN."""
    if len(word) > 300:
        return None
    if found := re.fullmatch(r"\$\((?:which|command -v) (\S+)\)", word):
        word = found[1]
    holder = _HOLDER.fullmatch(word.lower())
    return holder[1] if holder else _PROGRAMS.get(program_name(word))


def tools_in(text: str) -> set[str]:
    lowered = text.lower()
    return {name for name, mention in _MENTIONS.items() if mention.search(lowered)}


def may_hold(text: str, tools: Collection[str] = ()) -> bool:
    """Whether the text has the parts of a unique switch, or of one of these tools'. Most files need no parsing."""
    holds = cache(squeeze(text).__contains__)
    return any(
        all(map(holds, names)) and any(map(holds, values))
        if len(spelling.name) > 2
        else re.search(rf"-(?<![\w-]-)[a-z]{{0,2}}{spelling.name[1]}", text) and any(map(holds, values))
        for spelling, names, values in _NEEDLES
        if spelling.unique or spelling.switch.tool in tools
    )


def has_clue(text: str) -> bool:
    return bool(tools_in(text)) or may_hold(text)
