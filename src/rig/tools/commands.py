"""The early rules: finds the policy's rules that a command's text matches. No promise rests on this."""

from msgspec.structs import replace

from rig.core.policy.schema import PlacedRule, Rule
from rig.tools import shell

MAX_COMMAND = 500_000


class CommandRules:
    def matches_example(self, example: str, rule: Rule, wrappers: dict[str, str]) -> bool:
        return _matches(rule, [form for forms in shell.Script(example, wrappers).commands for form in forms])

    def matching_rules(self, text: str, rules: list[PlacedRule], wrappers: dict[str, str]) -> list[PlacedRule]:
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
