"""Parses with tree-sitter, within a file's time limit."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import tree_sitter_bash
import tree_sitter_python
import tree_sitter_toml
import tree_sitter_typescript
from tree_sitter import Language, Node, Parser

from rig.audit.scan.match import Scan, SourceText
from rig.audit.scan.switches import may_hold

_GRAMMARS = {
    "shell": tree_sitter_bash.language,
    "python": tree_sitter_python.language,
    "toml": tree_sitter_toml.language,
    "typescript": tree_sitter_typescript.language_typescript,
    "javascript": tree_sitter_typescript.language_tsx,
}


@cache
def _language(name: str) -> Language:
    return Language(_GRAMMARS[name]())


def untemplated(text: SourceText) -> SourceText:
    """A workflow's or a template's expression becomes a variable, or the flags that it may give."""

    def plain(found: re.Match[str]) -> str:
        return " ".join(re.findall(r"'(--[\w =-]+)'", found[0])) or "$_"

    return text.part(re.sub(r"\$?\{\{[^{}\n]*\}\}", plain, text.text))


class Tree:
    def __init__(self, scan: Scan, grammar: str, text: SourceText) -> None:
        self.scan, self.whole = scan, text
        self._source = source = text.text.encode(errors="replace") + b"\n"
        # Some broken input takes quadratic time. To stop the parser, tell it that the text ends here.
        self.root = (
            Parser(_language(grammar)).parse(lambda at, _: b"" if scan.late() else source[at : at + 256]).root_node
        )
        scan.tick()

    def source(self, node: Node) -> str:
        return self.between(node.start_byte, node.end_byte)

    def between(self, start: int, end: int) -> str:
        return self._source[start:end].decode(errors="replace")

    def text(self, node: Node, text: str) -> SourceText:
        part = self.whole.part(text, node.start_point[0])
        return part if part.folded else replace(part, last=self.whole.part("", node.end_point[0]).line)

    def nodes(self) -> Iterator[Node]:
        stack = [self.root]
        while stack:
            self.scan.tick()
            yield (node := stack.pop())
            stack += reversed(node.named_children)

    def recover(self, settings: bool = False) -> None:
        """Read line by line what the parser gave up on, and say so if it is settings or a switch could be there.

        The grammars of programs fail on some valid code, nearly always far from any switch.
        """
        lines, stack = self.whole.text.split("\n"), [self.root]
        while stack:
            self.scan.tick()
            node = stack.pop()
            if node.is_error:
                first, last = node.start_point[0], node.end_point[0]
                if may_hold(text := "\n".join(lines[first : last + 1]), self.scan.tools) or settings:
                    self.scan.unparsed.append(self.whole.part("", first).line)
                    self.scan.read("lines", self.whole.part(text, first))
            elif node.has_error:
                stack += node.children
