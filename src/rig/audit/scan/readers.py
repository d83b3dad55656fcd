"""Hands a text to the reader of its format."""

import re

from rig.audit.scan.code import read_code
from rig.audit.scan.lines import read_dockerfile, read_lines
from rig.audit.scan.match import Scan
from rig.audit.scan.shell import read_shell
from rig.audit.scan.switches import may_hold
from rig.audit.scan.words import Word
from rig.audit.scan.yamls import read_yaml
from rig.tools.syntax import SyntaxTree


def read(scan: Scan, kind: str, text: Word, key: str) -> None:
    if kind in ("shell", "maybe-shell", "json"):
        text = text.part(re.sub(r"\$?\{\{[^{}\n]*\}\}", _untemplated, text.text))
    if kind == "json":  # A bare object would be read as a block of code.
        text = text.part(f"[{text.text}\n]")
    match kind:
        case "shell":
            _recover(scan, text, read_shell(scan, text, key, sure=True))
        case "maybe-shell":
            read_shell(scan, text, key, sure=False)
        case "python" | "javascript" | "typescript" | "json" | "toml":
            _recover(scan, text, read_code(scan, kind, text, key), is_settings=kind in ("json", "toml") and not key)
        case "yaml":
            read_yaml(scan, text)
        case "front-matter":
            scan.read_piece("yaml", text.part(text.text.partition("\n---")[0]))
        case "dockerfile":
            read_dockerfile(scan, text)
        case "lines" | "make" | "other":
            read_lines(scan, text, make=kind == "make")


def _untemplated(expression: re.Match[str]) -> str:
    """A workflow's or a template's expression becomes a variable, or the flags that it may give."""
    return " ".join(re.findall(r"'(--[\w =-]+)'", expression[0])) or "$_"


def _recover(scan: Scan, whole: Word, tree: SyntaxTree, is_settings: bool = False) -> None:
    """Read line by line what the parser gave up on, and say so if it is settings or a switch could be there.

    The grammars of programs fail on some valid code, nearly always far from any switch.
    """
    lines, stack = whole.text.split("\n"), [tree.root]
    while stack:
        scan.tick()
        node = stack.pop()
        if node.is_error:
            part = whole.part("\n".join(lines[node.start_point[0] : node.end_point[0] + 1]), node.start_point[0])
            if is_settings or may_hold(part.text, scan.tools):
                scan.unparsed.append(part.line)
                scan.read("lines", part)
        elif node.has_error:
            stack += node.children
