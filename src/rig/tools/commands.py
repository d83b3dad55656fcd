"""The early rules: finds the policy's rules that a command's text matches. No promise rests on this."""

import re

from msgspec.structs import replace

from rig.core.basics.types import Call, Verdict, strictest
from rig.core.policy.allowances import INSTALLS
from rig.core.policy.calls import NO_RULE
from rig.core.policy.remotes import PUSH
from rig.core.policy.rules import Policy
from rig.core.policy.schema import PlacedRule, Rule
from rig.tools import classic, shell

MAX_COMMAND = 500_000
# The tools whose effects the gate knows how to judge.
KNOWN_TOOLS = ("run", "read_file", "write_file", "edit_file", "update_progress", "job")
INSTALL = "command.install"
# An argument that is an address, where a remote's name would stand.
_ADDRESS = re.compile(r"\w+://.*|[\w.-]+@[\w.-]+:.*|[\w-]+\.[a-z.]+:.*\.git")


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
    forms = [form for forms in shell.Script(text[:MAX_COMMAND], wrappers).commands for form in forms]
    if any(shell.matches("git push", form) and any(map(_ADDRESS.fullmatch, form)) for form in forms):
        return replace(verdict, reason="pushes to an address, from the sandbox, which has none of your logins")
    others = [each for each in policy.commands if (each.layer, each.rule.id) != ("built-in", PUSH)]
    return strictest([*(each.verdict(text) for each in _matching_rules(text, others, wrappers)), NO_RULE])


def indexes_for(install: Verdict) -> Verdict:
    reason = "connects to the indexes that your own package manager uses, private ones too"
    return Verdict("ask", "host.indexes", reason, scope=install.scope)


def matches_example(example: str, rule: Rule, wrappers: dict[str, str]) -> bool:
    return _matches(rule, [form for forms in shell.Script(example, wrappers).commands for form in forms])


def _matching_rules(text: str, rules: list[PlacedRule], wrappers: dict[str, str]) -> list[PlacedRule]:
    if len(text) > MAX_COMMAND:
        return [_with_reason(each, "is too long to check against the rules") for each in rules]
    words = shell.loose_words(text)
    # Most commands need no parser.
    rules = [each for each in rules if _is_mentioned(each, words)]
    if not rules:
        return []
    script = shell.Script(text, wrappers)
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
    return any(shell.matches(pattern, form) for pattern in rule.match for form in forms)


def _is_mentioned(placed: PlacedRule, words: set[str]) -> bool:
    """A file's pattern may span a quoted phrase, so only its program is looked for."""
    patterns = (x if placed.layer == "built-in" else x.split()[0] for x in placed.rule.match)
    return any(shell.mentions(pattern, words) for pattern in patterns)


def _has_words(rule: Rule, words: set[str]) -> bool:
    return any(shell.mentions(pattern, words) and shell.has_options(pattern, words) for pattern in rule.match)


def _with_reason(placed: PlacedRule, reason: str) -> PlacedRule:
    return replace(placed, rule=replace(placed.rule, reason=reason))
