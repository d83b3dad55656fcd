"""The markup that families of models use for calls and for reasoning. dialects.toml has the data."""

import functools
import re
import tomllib
from collections.abc import Collection
from pathlib import Path

import msgspec
from msgspec import Struct


class Dialect(Struct, frozen=True, forbid_unknown_fields=True):
    """A group of calls is `open`, then for each call `call`, its arguments and `end`, and last `close`.

    These are patterns, and white space may stand between them. A group that has no `open` needs no `close`.
    """

    name: str
    source: str
    # The exact texts that its markup can begin with.
    starts: list[str]
    open: str = ""
    # It has the group `name`, and may have `id`. Without it, a call is a JSON object with a name and arguments.
    call: str = ""
    # It has the group `key`, and the value in `text` or `json`. Without it, the arguments are one JSON object.
    argument: str = ""
    # In a value, this shows that the value's own end is missing.
    never_in_text: str = ""
    end: str = ""
    close: str = ""
    # Whether a reply may be such calls with none of `starts`.
    may_be_bare: bool = False


class ReasoningTags(Struct, frozen=True, forbid_unknown_fields=True):
    open: str
    close: str
    # Whether some templates end the prompt with `open`, so that the reply has only `close`.
    may_open_in_prompt: bool = False


class LeadIn(Struct, frozen=True, forbid_unknown_fields=True):
    showing: str
    advising: str
    reporting: str
    acting: str


class Markup(Struct, frozen=True, forbid_unknown_fields=True, rename={"dialects": "dialect"}):
    version: int
    turn_starts: list[str]
    turn_ends: list[str]
    tool_name: str
    reasoning: list[ReasoningTags]
    tag: str
    signs: list[str]
    lead_in: LeadIn
    dialects: list[Dialect]

    @property
    def call_starts(self) -> list[str]:
        return [start for dialect in self.dialects for start in dialect.starts]


@functools.cache
def markup() -> Markup:
    """Read when the first reply comes, so that start-up does not pay for it."""
    return msgspec.convert(tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8")), Markup)


def any_of(texts: Collection[str]) -> str:
    """A pattern for any of these exact texts. With none, it never matches."""
    return f"(?:{'|'.join(map(re.escape, texts))})" if texts else "(?!)"


def tool_name(written: str, offered: Collection[str]) -> str:
    """The tool that is meant. Any other name is cut down to what every server accepts back."""
    if written in offered:
        return written
    found = re.fullmatch(markup().tool_name, written[:256].strip(), re.DOTALL)
    if found and found["name"].lower() in offered:
        return found["name"].lower()
    return re.sub(r"[^A-Za-z0-9_-]", "-", written[:64]) or "unnamed"
