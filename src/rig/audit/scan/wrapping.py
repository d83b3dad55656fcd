"""Finds `rig wrap` in a command, and says which words are inside it. Where there is doubt, they are not."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from rig.audit.scan.match import SourceText
from rig.audit.scan.programs import ASSIGNMENT, NAMING_OPTIONS, starts_another
from rig.audit.scan.switches import program_name, tool_of

_OPTIONS_WITH_VALUES = ("--draft", "--policy", "--profile")
# In a list of arguments these are plain text, but such a list is often joined and given to a shell.
_OPERATOR = re.compile(r"\\?(;|&&?|\|[|&]?)")
# These join their arguments and give them to a shell, so quotes no longer keep a word inside.
_REJOINS = {"eval", "ssh", "watch", "parallel", "cmd", "pwsh", "powershell"}
_SHELL_SYNTAX = re.compile(r"[;&|`\n]|\$\(")
# What these start runs on another machine or under a daemon, where rig's sandbox does not reach.
_RUNS_ELSEWHERE = {"ssh", "kubectl", "docker", "docker-compose", "podman", "nerdctl"}


@dataclass(frozen=True)
class WrapCall:
    """`X=1 uv run rig wrap --draft a -- claude -p hi && ls`, in its parts."""

    variables: list[SourceText]  # X=1, which nothing but rig and the agent can see.
    own: list[SourceText]  # uv run rig wrap --draft a --
    agent: list[SourceText]  # claude -p hi
    after: list[SourceText]  # ls
    confines: bool  # False if rig is there in only one branch, or the agent runs elsewhere.


def find_wrap(words: Sequence[SourceText]) -> WrapCall | None:
    rig = next((n - 1 for n in range(1, len(words)) if _is_wrap(words[n - 1], words[n])), None)
    if rig is None:
        return None
    variables = [word for word in words[:rig] if ASSIGNMENT.fullmatch(word.text)]
    launcher = [word for word in words[:rig] if not ASSIGNMENT.fullmatch(word.text)]
    if not _starts_rig([word.text for word in words[:rig]]):
        return None
    first = _after_options(words, rig + 2)
    rejoined = any(program_name(word.text) in _REJOINS for word in launcher)
    ends = _SHELL_SYNTAX.search if rejoined else _OPERATOR.fullmatch
    end = next((n for n in range(rig + 2, len(words)) if ends(words[n].text)), len(words))
    agent, after = list(words[first:end]), list(words[end:])
    if after and _OPERATOR.fullmatch(after[0].text):
        del after[0]
    elif after:
        after[:0] = [after[0].part("sh"), after[0].part("-c")]  # The word is read as the script that it becomes.
    elsewhere = bool(agent) and program_name(agent[0].text) in _RUNS_ELSEWHERE
    own = [*launcher, *words[rig : min(first, end)]]
    return WrapCall(variables, own, agent, after, confines=not (words[rig + 1].optional or elsewhere))


def ends_inside_wrap(words: Sequence[SourceText]) -> bool:
    """Whether one more argument would be inside `rig wrap`."""
    if not words:
        return False
    call = find_wrap([*words, words[-1].part("_")])
    return bool(call and call.confines and not call.after)


def _is_wrap(program: SourceText, subcommand: SourceText) -> bool:
    return subcommand.text == "wrap" and tool_of(program.text) == "rig" and "=" not in program.text.partition("==")[0]


def _starts_rig(before: list[str]) -> bool:
    """Whether the words before `rig` run it, as `sudo -u me` does. `claude -p` only takes its name."""
    program = next((word for word in before if not ASSIGNMENT.fullmatch(word)), None)
    if program is None:
        return True
    if not starts_another(program) or NAMING_OPTIONS.fullmatch(before[-1]):
        return False
    return not any(
        tool_of(word) not in (None, "rig") and not NAMING_OPTIONS.fullmatch(previous)
        for previous, word in zip(["", *before], before, strict=False)
        if not ASSIGNMENT.fullmatch(word)
    )


def _after_options(words: Sequence[SourceText], at: int) -> int:
    """A variable that names no agent may hold more of rig's options, so they go on after it."""
    while at < len(words):
        text = words[at].text
        if text == "--":
            return at + 1
        if not text.startswith(("-", "$")) or tool_of(text):
            break
        at += 2 if text in _OPTIONS_WITH_VALUES else 1
    return at
