"""Reads YAML from its events, so that no tag is ever constructed."""

import re
from itertools import takewhile

import yaml
from msgspec.structs import replace

from rig.audit.scan import meaning
from rig.audit.scan.match import Scan, TooComplex
from rig.audit.scan.words import Value, Word, table_of

MAX_ALIASED = 100_000  # Values reached through aliases, which can double at every level.


def read_yaml(scan: Scan, text: Word) -> None:
    # Helm and Jinja templates are YAML once their expressions are out of the way.
    plain = re.sub(r"(?m)^[ \t]*(\{[{%][^\n]*[}%]\})[ \t]*$", "", text.text)
    for source in (text.text, re.sub(r"\{\{[^{}\n]*\}\}", "_", plain)):
        try:
            return meaning.walk(scan, (), _documents(scan, text.part(source)))
        except yaml.YAMLError as error:
            mark = getattr(error, "problem_mark", None)
    scan.unparsed.append(text.part("", mark.line if mark else 0).line)
    return scan.read("lines", text)


def _documents(scan: Scan, text: Word) -> Value:
    events = yaml.parse(text.text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    anchors: dict[str | None, tuple[Value, int]] = {}
    size = 0

    def value_of(event: yaml.Event) -> Value:
        nonlocal size
        assert isinstance(event, yaml.NodeEvent)
        scan.tick()
        before, size = size, size + 1
        if size > len(text.text) + MAX_ALIASED:
            raise TooComplex
        if isinstance(event, yaml.AliasEvent):
            value, aliased = anchors.get(event.anchor, ([], 0))
            size += aliased
            return value
        if isinstance(event, yaml.ScalarEvent) and event.start_mark and event.end_mark:
            word = text.part(event.value, event.start_mark.line + (event.style in ("|", ">")))
            last = max(word.line, text.part("", event.end_mark.line).line)
            value = replace(word, last=last, folded=event.style != "|" and last > word.line)
        else:
            value = [*map(value_of, takewhile(lambda inner: not isinstance(inner, yaml.CollectionEndEvent), events))]
            if isinstance(event, yaml.MappingStartEvent):
                value = table_of(zip(value[::2], value[1::2], strict=True))
        anchors[event.anchor] = value, size - before
        return value

    return tuple(value_of(event) for event in events if isinstance(event, yaml.NodeEvent))
