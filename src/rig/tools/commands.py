"""The early rules: finds the policy's rules that a command's text matches. No promise rests on this."""

import re
from collections.abc import Sequence
from functools import cache

from msgspec.structs import replace

from rig.core.basics.types import Call, Verdict, strictest
from rig.core.policy.allowances import INSTALLS
from rig.core.policy.calls import NO_RULE
from rig.core.policy.globs import any_of
from rig.core.policy.remotes import PUSH
from rig.core.policy.rules import Policy
from rig.core.policy.schema import PlacedRule, Rule
from rig.tools import classic

MAX_COMMAND = 500_000
# The tools whose effects the gate knows how to judge.
KNOWN_TOOLS = ("run", "read_file", "write_file", "edit_file", "update_progress", "job")
INSTALL = "command.install"
# An argument that is an address, where a remote's name would stand.
_ADDRESS = re.compile(r"\w+://.*|[\w.-]+@[\w.-]+:.*|[\w-]+\.[a-z.]+:.*\.git")
_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{2}|[0-3][0-7]{2}|[nt])")


def classify(policy: Policy, call: Call) -> Verdict:
    if policy.name == "classic":
        return classic.classify(call)
    if call.tool not in KNOWN_TOOLS:
        return Verdict("ask", "tool.unknown", "uses a tool that the policy does not know")
    found = []
    if call.tool == "run":
        text = call.args["command"]
        found = [each.verdict(text) for each in _matching_rules(text, policy.commands, policy.builtin.wrappers)]
    return strictest([*found, NO_RULE])


def is_install(policy: Policy, command: str) -> bool:
    """Whether `rig allow installs` covers all that this command installs."""
    rules = [*policy.commands, PlacedRule("allowed", INSTALLS)]
    found = {each.rule.id for each in _matching_rules(command, rules, policy.builtin.wrappers)}
    return INSTALLS.id in found and INSTALL not in found


def in_sandbox(policy: Policy, call: Call, verdict: Verdict) -> Verdict:
    """A push to a remote is judged when git makes it, by what it holds. One to an address is asked about here."""
    if verdict.rule != PUSH or verdict.decision != "ask" or "outside" in policy.forbid:
        return verdict
    text, wrappers = call.args["command"], policy.builtin.wrappers
    forms = _forms(text[:MAX_COMMAND], wrappers)
    if any(_fits("git push", form) and any(map(_ADDRESS.fullmatch, form)) for form in forms):
        return replace(verdict, reason="pushes to an address, from the sandbox, which has none of your logins")
    others = [each for each in policy.commands if (each.layer, each.rule.id) != ("built-in", PUSH)]
    return strictest([*(each.verdict(text) for each in _matching_rules(text, others, wrappers)), NO_RULE])


def indexes_for(install: Verdict) -> Verdict:
    reason = "connects to the indexes that your own package manager uses, private ones too"
    return Verdict("ask", "host.indexes", reason, scope=install.scope)


def matches_example(example: str, rule: Rule, wrappers: dict[str, str]) -> bool:
    return _matches(rule, _forms(example, wrappers))


def _forms(text: str, wrappers: dict[str, str]) -> list[list[str]]:
    from rig.tools.shell import Script  # late, as most commands need no parser

    return [form for forms in Script(text, wrappers).commands for form in forms]


def _matching_rules(text: str, rules: list[PlacedRule], wrappers: dict[str, str]) -> list[PlacedRule]:
    if len(text) > MAX_COMMAND:
        return [_with_reason(each, "is too long to check against the rules") for each in rules]
    words = _loose_words(text)
    # Most commands need no parser.
    rules = [each for each in rules if _is_mentioned(each, words)]
    if not rules:
        return []
    from rig.tools.shell import Script

    script = Script(text, wrappers)
    allowing = [each.rule for each in rules if each.rule.decision == "allow"]
    every, not_allowed = [], []
    for forms in script.commands:
        every += forms
        # To allow `pip install` leaves the `sudo` in front of it to be asked about.
        for form in forms:
            if any(_matches(rule, [form]) for rule in allowing):
                break
            not_allowed.append(form)
    found = []
    for each in rules:
        rule, is_built_in = each.rule, each.layer == "built-in"
        is_in_doubt = script.unread or (script.doubtful and not is_built_in)
        if _matches(rule, not_allowed if is_built_in else every):
            found.append(each)
        elif is_in_doubt and rule.decision != "allow" and _has_words(rule, words):
            found.append(
                _with_reason(each, f"{rule.reason} (the command is hard to read, and holds this rule's words)")
            )
    return found


def _matches(rule: Rule, forms: list[list[str]]) -> bool:
    return any(_fits(pattern, form) for pattern in rule.match for form in forms)


def _is_mentioned(placed: PlacedRule, words: set[str]) -> bool:
    """A file's pattern may span a quoted phrase, so only its program is looked for."""
    patterns = (x if placed.layer == "built-in" else x.split()[0] for x in placed.rule.match)
    return any(_mentions(pattern, words) for pattern in patterns)


def _has_words(rule: Rule, words: set[str]) -> bool:
    return any(_mentions(pattern, words) and _has_options(pattern, words) for pattern in rule.match)


def _with_reason(placed: PlacedRule, reason: str) -> PlacedRule:
    return replace(placed, rule=replace(placed.rule, reason=reason))


def _loose_words(text: str) -> set[str]:
    """Everything in the text that could be a word, whatever its quoting and its place."""
    decoded = _ESCAPE.sub(lambda escape: escape[0].encode().decode("unicode_escape"), text) if "\\" in text else ""
    on_one_line = text.replace("\n", " ")
    unquoted = re.sub(r"\\\n|\$?['\"]|\\", "", f"{text} {decoded} {on_one_line}")
    words = re.split(r"[\s;&|()<>`]+", unquoted)
    # A program can also be part of a word, as in `/bin/rm`, `{rm,x}`, `${x:-rm}` and `python -mpip`.
    parts = re.split(r"[\s;&|()<>`{}=,/]+(?:-m(?=\w))?|:-", unquoted)
    return {*words, *parts}


@cache
def _split(pattern: str) -> list[re.Pattern[str]]:
    """One matcher for each word of a pattern. In a word, `|` separates the choices."""
    program, *args = pattern.split()
    programs = tuple(name.rpartition("/")[2] for name in program.split("|"))
    return [any_of(programs), *(any_of(tuple(arg.split("|"))) for arg in args)]


def _mentions(pattern: str, words: set[str]) -> bool:
    """Whether each word of the pattern, options aside, is somewhere among `words`."""
    globs = zip(pattern.split(), _split(pattern), strict=True)
    return all(any(map(glob.match, words)) for text, glob in globs if not text.startswith("-"))


def _has_options(pattern: str, args: Sequence[str] | set[str]) -> bool:
    """Options match anywhere, `-rf` is `-r -f`, and `--force=x` holds `--force`."""
    given = {*args, *(arg.partition("=")[0] for arg in args)}
    given |= {f"-{letter}" for arg in args if re.fullmatch("-[A-Za-z]+", arg) for letter in arg[1:]}
    for text, glob in zip(pattern.split(), _split(pattern), strict=True):
        if text.startswith("-") and not any(map(glob.match, given)):
            letters = text[1:]
            if not letters.isalpha() or not all(f"-{letter}" in given for letter in letters):
                return False
    return True


def _fits(pattern: str, words: Sequence[str]) -> bool:
    """Whether a command has the pattern's program, its other words in order, and its options anywhere."""
    program, *globs = _split(pattern)
    if not program.match(words[0]):
        return False
    wanted = [glob for text, glob in zip(pattern.split()[1:], globs, strict=True) if not text.startswith("-")]
    found, previous = 0, ""
    for word in words[1:]:
        if found < len(wanted) and wanted[found].match(word):
            found += 1
        # Only options and their values may come before the subcommand: `git stash push` is no `git push`.
        elif wanted and not found and not word.startswith(("-", "+")) and not re.fullmatch("-[^=]*", previous):
            return False
        previous = word
    return found == len(wanted) and _has_options(pattern, words[1:])
