"""Gets what it can from text that a parser would fail on."""

import re

from rig.audit.scan.match import Scan, SourceText
from rig.audit.scan.switches import may_hold
from rig.tools.syntax import SyntaxTree


def untemplated(text: SourceText) -> SourceText:
    """A workflow's or a template's expression becomes a variable, or the flags that it may give."""

    def plain(found: re.Match[str]) -> str:
        return " ".join(re.findall(r"'(--[\w =-]+)'", found[0])) or "$_"

    return text.part(re.sub(r"\$?\{\{[^{}\n]*\}\}", plain, text.text))


def recover(scan: Scan, whole: SourceText, tree: SyntaxTree, settings: bool = False) -> None:
    """Read line by line what the parser gave up on, and say so if it is settings or a switch could be there.

    The grammars of programs fail on some valid code, nearly always far from any switch.
    """
    lines, stack = whole.text.split("\n"), [tree.root]
    while stack:
        scan.tick()
        node = stack.pop()
        if node.is_error:
            first, last = node.start_point[0], node.end_point[0]
            if may_hold(text := "\n".join(lines[first : last + 1]), scan.tools) or settings:
                scan.unparsed.append(whole.part("", first).line)
                scan.read("lines", whole.part(text, first))
        elif node.has_error:
            stack += node.children
