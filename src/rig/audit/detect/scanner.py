"""Puts texts to pyatr, within limits: some of its patterns take quadratic time or worse, and it has no time-out."""

import functools
import hashlib
import signal
import time
import warnings
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import pyatr
from pyatr.engine import _normalize_unicode

from rig.audit.detect.literals import are_met, folded
from rig.audit.detect.rules import Condition, DetectionRule, needs
from rig.wording.short import shortened

Where = Literal["prompt", "reply", "call", "result"]

WINDOW, OVERLAP, MAX_TEXT = 4000, 500, 250_000
PATTERN_SECONDS = 2.0
OUT_OF_TIME = "not scanned in full, since time ran out. Raise --max-seconds, or scan less at once"

# A result fills the fields of a prompt and a reply too, as in ATR's reference engine. Most rules about injection
# name only `user_input`, so pyatr by itself would miss one that came in a file.
_FIELDS: dict[Where, tuple[str, ...]] = {
    "prompt": ("content", "user_input"),
    "reply": ("content", "agent_output"),
    "call": ("content", "tool_args", "tool_input"),
    "result": ("content", "tool_response", "user_input", "agent_output"),
}


class Found(NamedTuple):
    rules: list[DetectionRule]
    gaps: list[str]  # what was left unscanned


class _RuleTooSlow(Exception):
    pass


class _OutOfTime(Exception):
    pass


class Scanner:
    """For the main thread only. Time is CPU time, so a busy machine gives the same result."""

    def __init__(self, rules: Sequence[DetectionRule], seconds: float) -> None:
        self._rules, self._deadline = rules, time.process_time() + seconds
        self._seen: dict[bytes, Found] = {}
        self._is_matching = False

    @property
    def is_out_of_time(self) -> bool:
        return time.process_time() > self._deadline

    def scan(self, where: Where, text: str, tool: str = "") -> Found:
        key = hashlib.sha256(f"{where}\0{tool}\0{text}".encode(errors="surrogatepass")).digest()
        if key not in self._seen:
            before = signal.signal(signal.SIGVTALRM, self._interrupt)
            try:
                self._seen[key] = self._scan(where, text, tool)
            finally:
                signal.signal(signal.SIGVTALRM, before)
        return self._seen[key]

    def _scan(self, where: Where, text: str, tool: str) -> Found:
        if self.is_out_of_time:
            return Found([], [OUT_OF_TIME])
        extra = len(text) - MAX_TEXT
        found = Found([], [f"the middle {extra:,} characters were not scanned"] * (extra > 0))
        windows = dict.fromkeys(_FIELDS[where], _windows(shortened(text, MAX_TEXT)))
        windows["tool_name"] = _windows(tool[:WINDOW])
        for rule in self._rules:
            join = all if rule.detection.condition == "all" else any
            try:
                if join(self._holds(c, windows.get(c.field, ())) for c in rule.detection.conditions):
                    found.rules.append(rule)
            except _RuleTooSlow:
                found.gaps.append(f"{rule.id} was too slow, and was stopped")
            except _OutOfTime:
                found.gaps.append(OUT_OF_TIME)
                break
        return found

    def _holds(self, condition: Condition, windows: Sequence[tuple[str, str]]) -> bool:
        if not windows or (needed := needs(condition)) is None:
            return False
        for window, words in windows if condition.operator in ("regex", "contains") else windows[:1]:
            if self.is_out_of_time:
                raise _OutOfTime
            if are_met(needed, words) and self._evaluate(_engine(condition), window):
                return True
        return False

    def _evaluate(self, engine: pyatr.ATREngine, window: str) -> bool:
        self._is_matching = True
        signal.setitimer(signal.ITIMER_VIRTUAL, PATTERN_SECONDS)
        try:
            return bool(engine.evaluate(pyatr.AgentEvent(window)))
        finally:
            self._is_matching = False
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    def _interrupt(self, *_: object) -> None:
        if self._is_matching:
            raise _RuleTooSlow


def text_of(arguments: Any) -> str:
    """A call's strings, a line each. As JSON, escapes and each harness's own keys would change what matches."""
    strings, stack = [], [arguments]
    while stack:
        if isinstance(item := stack.pop(), dict | list):
            stack += reversed(item.values() if isinstance(item, dict) else item)
        elif isinstance(item, str) and item:
            strings.append(item)
    return "\n".join(strings)


def _windows(text: str) -> list[tuple[str, str]]:
    """Each part of a text, and its folded form. pyatr tries a text both as it is and without invisible characters."""
    parts = (text[start : start + WINDOW] for start in range(0, max(len(text) - OVERLAP, 1), WINDOW - OVERLAP))
    return [(part, folded("\n".join({part, _normalize_unicode(part)}))) for part in parts if part]


@functools.cache
def _engine(condition: Condition) -> pyatr.ATREngine:
    """An engine for one condition, so that it is compiled only if needed, and can be stopped by itself."""
    engine = pyatr.ATREngine()
    only = pyatr.types.Condition("content", condition.operator, str(condition.value))
    with warnings.catch_warnings(action="ignore"):
        engine.load_rule(pyatr.ATRRule("", "", "", "", "", (only,), "any"))
    return engine
