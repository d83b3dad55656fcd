"""Marks the words of a command that are inside `rig wrap`. Where there is doubt, they are not."""

import re
from itertools import pairwise

from msgspec.structs import replace

from rig.audit.scan.programs import ASSIGNMENT, NAMING_OPTIONS, starts_another
from rig.audit.scan.switches import program_name, tool_of
from rig.audit.scan.words import Word

# In a list of arguments these are plain text, but such a list is often joined and given to a shell.
_OPERATOR = re.compile(r"\\?(;|&&?|\|[|&]?)")
# These join their arguments and give them to a shell, so quotes no longer keep a word inside.
_REJOINS = {"eval", "ssh", "watch", "parallel", "cmd", "pwsh", "powershell"}
_SHELL_SYNTAX = re.compile(r"[;&|`\n]|\$\(")
# What these start runs on another machine or under a daemon, where rig's sandbox does not reach.
_RUNS_ELSEWHERE = {"ssh", "kubectl", "docker", "docker-compose", "podman", "nerdctl"}


def split_at_wrap(words: list[Word]) -> list[list[Word]]:
    """`X=1 uv run rig wrap -- claude && ls` is `uv run rig wrap --`, a wrapped `X=1 claude`, and the script `&& ls`."""
    rig = next((n for n, pair in enumerate(pairwise(words)) if _is_wrap(*pair)), None)
    launcher = [word for word in words[: rig or 0] if not ASSIGNMENT.fullmatch(word.text)]
    if rig is None or not _starts_rig(words[:rig], launcher):
        return [words]
    rejoined = any(program_name(word.text) in _REJOINS for word in launcher)
    ends = _SHELL_SYNTAX.search if rejoined else _OPERATOR.fullmatch
    end = next((n for n in range(rig + 2, len(words)) if ends(words[n].text)), len(words))
    first = min(_after_options(words, rig + 2), end)
    agent = [word for word in words[:rig] if ASSIGNMENT.fullmatch(word.text)] + words[first:end]
    if not words[rig + 1].optional and not (first < end and program_name(words[first].text) in _RUNS_ELSEWHERE):
        agent = [replace(word, wrapped=True) for word in agent]
    parts = [launcher + words[rig:first], agent]
    return [*parts, words[end].part("sh -c").split() + words[end:]] if end < len(words) else parts


def ends_inside_wrap(words: list[Word]) -> bool:
    """Whether one more argument would be inside `rig wrap`."""
    *_, last = split_at_wrap([*words, Word("_", 0, 0)])
    return bool(last) and last[-1].text == "_" and last[-1].wrapped


def _is_wrap(program: Word, subcommand: Word) -> bool:
    return subcommand.text == "wrap" and tool_of(program.text) == "rig" and "=" not in program.text.partition("==")[0]


def _starts_rig(before: list[Word], launcher: list[Word]) -> bool:
    """Whether the words before `rig` run it, as `sudo -u me` does. `claude -p` only takes its name."""
    if not launcher:
        return True
    tools = {tool_of(word.text) for option, word in pairwise(launcher) if not NAMING_OPTIONS.fullmatch(option.text)}
    is_alone = tools | {tool_of(launcher[0].text)} <= {None, "rig"}
    return is_alone and starts_another(launcher[0].text) and not NAMING_OPTIONS.fullmatch(before[-1].text)


def _after_options(words: list[Word], at: int) -> int:
    """A variable that names no agent may hold more of rig's options, so they go on after it."""
    while at < len(words) and (text := words[at].text).startswith(("-", "$")) and not tool_of(text):
        at += 2 if text in ("--draft", "--policy", "--profile") else 1
        if text == "--":
            break
    return at
