"""Loads the rules. pyatr's own loader passes over a broken file, pattern or operator and then matches nothing.

A rule's file has the keys of `DetectionRule`, and `_FIELDS` in scanner.py says which text fills which field. Patterns
ignore case. pyatr drops a leading flag such as `(?s)`, so write `(?s:...)`. A text is matched in overlapping windows,
so a match that is longer than the overlap can be missed, and `^` and `$` also match at a window's edge.
"""

import functools
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import pyatr
import yaml
from msgspec import Meta, Struct
from pyatr import engine

from rig.audit.detect.literals import Needs, needs_of
from rig.core.basics.errors import RigError, UsageError

SEVERITIES = ("low", "medium", "high", "critical")
FIELDS = ("content", "tool_name", "tool_args", "tool_input", "tool_response", "user_input", "agent_output")
_UNRECORDED = ("tool_description", "agent_message", "trace.", "behavioral.")
_MAX_FILE = 1_000_000


class Condition(Struct, frozen=True):
    field: str
    operator: Literal["regex", "contains", "exact", "starts_with", "gt", "lt", "gte", "lte", "eq"]
    value: str | int | float


class Detection(Struct, frozen=True):
    conditions: Annotated[tuple[Condition, ...], Meta(min_length=1)]
    condition: Literal["any", "all"] = "any"


class DetectionRule(Struct, frozen=True):
    id: str
    title: str
    severity: str
    detection: Detection
    status: str = ""


class RuleSet(NamedTuple):
    pyatr: str
    rules: list[DetectionRule]  # the gravest first
    own: int
    skipped: dict[str, str]  # why, by id
    notes: list[str]


def load(folders: Sequence[Path], bundled: bool, least: str, ignored: Collection[str]) -> RuleSet:
    """A user's rule replaces a bundled one of the same id."""
    own: dict[str, DetectionRule] = {}
    for folder in {folder.resolve(): folder for folder in folders}.values():
        found = list(_read_folder(folder, ignored))
        if all(_unusable(rule) for _, rule in found):
            why = "".join(f" {rule.id} is skipped: {_unusable(rule)}." for _, rule in found[:1])
            raise RigError(f"{folder} holds no rule that can match.{why} Give --rules a folder of ATR .yaml files.")
        for file, rule in found:
            if own.setdefault(rule.id, rule) != rule:
                raise RigError(f"{file}: another rule has the id {rule.id}. Give each its own.")
    rules, skipped, notes = [], {}, []
    for rule in ((_bundled() if bundled else {}) | own).values():
        why = "ignored" if rule.id in ignored else _unusable(rule)
        if not why and SEVERITIES.index(rule.severity) < SEVERITIES.index(least):
            why = f"below {least}"
        if why:
            skipped[rule.id] = why
            notes += [f"Your rule {rule.id} is skipped: {why}."] * (rule.id in own)
        else:
            rules.append(rule)
            if broken := sum(needs(condition) is None for condition in rule.detection.conditions):
                notes.append(f"pyatr cannot compile {broken} of the patterns of {rule.id}.")
    if not rules:
        raise UsageError("no rule is left to run. Check --rules, --no-bundled, --min-severity and --ignore.")
    rules.sort(key=lambda rule: -SEVERITIES.index(rule.severity))
    return RuleSet(pyatr.__version__, rules, sum(rule.id in own for rule in rules), skipped, notes)


@functools.cache
def needs(condition: Condition) -> Needs | None:
    """What a text must hold to be worth pyatr's time. None for a pattern that pyatr cannot compile."""
    if condition.operator != "regex":
        return []
    pattern = str(condition.value)
    try:
        # A look-behind can send a pattern to pyatr's second regex library, whose syntax is not quite that of `re`.
        if "(?<" not in pattern or isinstance(engine._compile_regex(pattern), re.Pattern):
            return needs_of(engine._INLINE_FLAGS_RE.sub("", pattern))
    except (re.error, engine._RegexCompileError):
        pass
    return None if _fault(condition) else []


def _fault(condition: Condition) -> str:
    try:
        if condition.operator == "regex":
            engine._compile_regex(str(condition.value))
        elif condition.operator not in ("contains", "exact", "starts_with"):
            float(condition.value)
    except (engine._RegexCompileError, ValueError, OverflowError, RecursionError) as error:
        return f"{str(condition.value)[:80]!r} is no value for {condition.operator} ({error})"
    return ""


def _unusable(rule: DetectionRule) -> str:
    if rule.status in ("draft", "deprecated"):
        return rule.status
    join = all if rule.detection.condition == "all" else any
    return "" if join(c.field in FIELDS for c in rule.detection.conditions) else "needs data that is not recorded"


@functools.cache
def _bundled() -> dict[str, DetectionRule]:
    try:
        rules = {rule.id: rule for rule in map(_rule, engine._read_bundled_rules())}
    except (ValueError, msgspec.ValidationError):
        rules = {}
    if not rules:
        raise RigError("pyatr's rules cannot be read. Install it again: pip install --force-reinstall 'pyatr<0.4'")
    return rules


def _rule(fields: Any) -> DetectionRule:
    rule = msgspec.convert(fields, DetectionRule)
    if rule.severity.lower() not in SEVERITIES:
        raise ValueError(f"the severity must be one of {', '.join(SEVERITIES)}")
    return msgspec.structs.replace(rule, severity=rule.severity.lower(), status=rule.status.lower())


def _read_folder(folder: Path, ignored: Collection[str]) -> Iterator[tuple[Path, DetectionRule]]:
    for file in _files(folder):
        try:
            if not file.is_file() or file.stat().st_size > _MAX_FILE:
                raise ValueError("not a regular file of at most 1 MB")
            for fields in filter(None, yaml.safe_load_all(file.read_bytes())):
                if not (isinstance(fields, dict) and any(fields.get("id") == name for name in ignored)):
                    yield file, _checked(_rule(fields))
        except (ValueError, RecursionError, yaml.YAMLError, msgspec.ValidationError) as error:
            cause = " ".join(str(error).replace("`$.", "`").split())
            raise RigError(f"{file}: {cause}. Mend the rule, or move it out of the folder.") from None


def _files(folder: Path) -> Iterator[Path]:
    """Not `rglob`, which passes over a folder that it cannot read."""
    for path in sorted(folder.iterdir()):
        if path.is_dir():
            yield from () if path.name.startswith(".") else _files(path)
        elif path.suffix.lower() in (".yaml", ".yml") and not path.name.startswith("."):
            yield path


def _checked(rule: DetectionRule) -> DetectionRule:
    for condition in rule.detection.conditions:
        if condition.field not in FIELDS and not condition.field.startswith(_UNRECORDED):
            raise ValueError(f"there is no field {condition.field!r}, only {', '.join(FIELDS)}")
        if fault := _fault(condition):
            raise ValueError(fault)
    return rule
