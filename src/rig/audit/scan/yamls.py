"""Reads YAML from its events, so that no tag is ever constructed and no alias is copied."""

import re
from collections.abc import Iterator
from itertools import takewhile

import yaml

from rig.audit.scan import meaning
from rig.audit.scan.match import Scan, SourceTable, SourceText, TooComplex, Value

MAX_ALIASED = 100_000  # Values reached through aliases, which can double at every level.


def read_yaml(scan: Scan, text: SourceText) -> None:
    # Helm and Jinja templates are YAML once their expressions are out of the way.
    plain = re.sub(r"(?m)^[ \t]*(\{[{%][^\n]*[}%]\})[ \t]*$", "", text.text)
    for source in (text.text, re.sub(r"\{\{[^{}\n]*\}\}", "_", plain)):
        try:
            documents = _Builder(scan, text.part(source)).documents()
        except yaml.YAMLError as error:
            mark = getattr(error, "problem_mark", None)
        else:
            for document in documents:
                meaning.walk(scan, (), document)
            return
    scan.unparsed.append(text.part("", mark.line if mark else 0).line)
    scan.read("lines", text)


class _Builder:
    def __init__(self, scan: Scan, text: SourceText) -> None:
        self._scan, self._text = scan, text
        self._events: Iterator[yaml.Event] = yaml.parse(text.text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self._anchors: dict[str | None, tuple[Value, int]] = {}
        self._size = self._aliased = 0

    def documents(self) -> list[Value]:
        return [self._value(event) for event in self._events if isinstance(event, yaml.NodeEvent)]

    def _value(self, event: yaml.Event) -> Value:
        self._scan.tick()
        assert isinstance(event, yaml.NodeEvent)
        before = self._size
        self._size += 1
        value: Value
        if isinstance(event, yaml.AliasEvent):
            value, size = self._anchors.get(event.anchor, ([], 0))
            self._size += size
            self._aliased += size
            if self._aliased > MAX_ALIASED:
                raise TooComplex
            return value
        if isinstance(event, yaml.ScalarEvent):
            assert event.start_mark and event.end_mark
            first = self._text.part("", event.start_mark.line + (event.style in ("|", ">"))).line
            last = self._text.part("", event.end_mark.line).line
            value = SourceText(event.value, first, max(first, last), folded=event.style != "|" and last > first)
        else:
            inside = takewhile(lambda inner: not isinstance(inner, yaml.CollectionEndEvent), self._events)
            value = items = [self._value(inner) for inner in inside]
            if isinstance(event, yaml.MappingStartEvent):
                pairs = zip(items[::2], items[1::2], strict=True)
                value = SourceTable([(key, item) for key, item in pairs if isinstance(key, SourceText)])
        self._anchors[event.anchor] = value, self._size - before
        return value
