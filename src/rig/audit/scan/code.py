"""Reads Python, JavaScript, TypeScript, JSON with or without comments, and TOML."""

import re

import tree_sitter_python
import tree_sitter_toml
import tree_sitter_typescript
from msgspec.structs import replace
from tree_sitter import Node

from rig.audit.scan import meaning
from rig.audit.scan.match import Scan
from rig.audit.scan.words import Value, Word, inside_if, table_of, words_in
from rig.tools.syntax import SyntaxTree

_GRAMMARS = {
    "python": tree_sitter_python.language,
    "toml": tree_sitter_toml.language,
    "typescript": tree_sitter_typescript.language_typescript,
    "javascript": tree_sitter_typescript.language_tsx,
    "json": tree_sitter_typescript.language_typescript,  # It allows the comments and commas of many settings files.
}
_TABLES = re.compile("object|dictionary|argument_list|arguments|document|(inline_)?table|table_array_element")
_ENCLOSES = re.compile(r"(parenthesized|as|satisfies)_expression|spread_element|\w+_splat")
_ASSIGNS = re.compile(
    r"(augmented_)?assignment(_expression)?|variable_declarator|\w+_parameter|public_field_definition"
)
# Calls that show, compare or declare their arguments.
_SAYS = re.compile(
    r"(^|\.)(console|logger|logging|log|re|stdout|stderr|assert|chalk)\.|(Error|Exception|Warning)$|(^|\.)_?("
    r"\w*print\w*|log\w*|s?echo|warn\w*|error|info|debug|exit|fail|assert\w*|expect|to[A-Z]\w*|it|test|describe|"
    r"includes|has|index\w*|count|(starts|ends)[wW]ith|match|replace\w*|remove|discard|get|getenv|pop|"
    r"add_argument|[oO]ption|alias)$"
)
_RUNS = re.compile(r"(?i)run|exec|spawn|system|popen|shell|call|check_output|getoutput|split|^\$$|^sh$")
_SETS = re.compile(r"(?i)(setdefault|putenv|setenv|stubenv|exportvariable|setitem|\.set)$")
_ESCAPES = {"n": "\n", "t": " ", "\n": "\\\n"}


def read_code(scan: Scan, kind: str, text: Word, key: str) -> SyntaxTree:
    code = _Code(scan, kind, text)
    if kind == "json":
        lists = [first for statement in _children(code.root) for first in statement.named_children[:1]]
        meaning.walk(scan, (key,), tuple(code.value(document) for each in lists for document in _children(each)))
    elif kind == "toml":
        meaning.walk(scan, (), code.value(code.root))
        for node in code.root.named_children:
            if node.type.startswith("table"):
                meaning.walk(scan, tuple(code.name(node.named_children[0]).split(".")), code.value(node))
    else:
        for node in code.nodes():
            code.search(node)
    return code


class _Code(SyntaxTree):
    def __init__(self, scan: Scan, kind: str, whole: Word) -> None:
        super().__init__(_GRAMMARS[kind](), f"{whole.text}\n", scan.late)
        self._scan, self._whole = scan, whole

    def search(self, node: Node) -> None:
        self._scan.tick()
        if _ASSIGNS.fullmatch(node.type):
            if (name := _field(node, "left", "name", "pattern")) and (value := _field(node, "right", "value")):
                meaning.assign(self._scan, self.name(name), self.value(value), append="augmented" in node.type)
        elif (function := _field(node, "function", "constructor")) and (arguments := _field(node, "arguments")):
            callee = self.between(max(function.start_byte, function.end_byte - 100), function.end_byte)
            if not _SAYS.search(callee):
                given = [arguments] if arguments.type == "template_string" else [*_children(arguments), arguments]
                _call(self._scan, callee, [self.value(child) for child in given if child.type != "keyword_argument"])
        elif node.type in ("return_statement", "export_statement", "arrow_function") and node.named_children:
            meaning.walk(self._scan, (), self.value(node.named_children[-1]))

    def value(self, node: Node) -> Value:
        """A literal as data. Anything else is a variable, as a shell would write it."""
        self._scan.tick()
        children = _children(node)
        match node.type:
            case "string" | "template_string":
                return self._whole.at(node, self._string(node))
            case "true" | "false" | "boolean" | "integer" | "number":
                return self._whole.at(node, self.source(node))
            case "list" | "tuple" | "array":
                return [*map(self.value, children)]
            case kind if _TABLES.fullmatch(kind):
                pairs = [_children(child) for child in children if child.type in ("pair", "keyword_argument")]
                return table_of((self._whole.at(key, self.name(key)), self.value(x[-1])) for key, *x in pairs if x)
            case kind if _ENCLOSES.fullmatch(kind) and children:
                return (inner,) if isinstance(inner := self.value(children[0]), list) else inner
            case "conditional_expression" | "ternary_expression":
                return tuple(map(self.value, children[1:] if node.type == "ternary_expression" else children[::2]))
            case "concatenated_string" | "binary_operator" | "binary_expression" | "boolean_operator":
                sign = self.source(operator) if (operator := _field(node, "operator")) else "+"
                if sign == "+":
                    return self._joined(node, [*map(self.value, children)])
                if sign in ("%", "|", "or", "and", "||", "&&", "??"):
                    return tuple(map(self.value, children))
            case "call" | "call_expression":
                method, owner = self.name(children[0]), _field(children[0], "object")
                if owner and method in ("format", "strip", "trim", "split", "join", "filter"):
                    return self.value(owner)
                if method in ("str", "which") and (arguments := _children(children[-1])):
                    return self.value(arguments[0])
        return self._whole.at(node, f"${self.name(node)}")

    def name(self, node: Node) -> str:
        """The last name of `a.b.c` or `a["c"]`."""
        while inner := _field(node, "attribute", "property", "subscript", "index"):
            node = inner
        if node.type == "string":
            return self._string(node)
        return re.sub("[\"' ]", "", self.source(node)) if node.type.endswith(("identifier", "_key")) else "_"

    def _joined(self, node: Node, parts: list[Value]) -> Value:
        if all(isinstance(part, Word) for part in parts):
            return replace(self._whole.at(node, "".join(word.text for word in words_in(parts))), folded=True)
        return [*words_in(parts)]

    def _string(self, node: Node) -> str:
        text, at = "", node.start_byte
        for child in node.named_children:
            if child.type in ("interpolation", "template_substitution") and child.named_children:
                # The quotes keep a conditional's flags, which is where they often are.
                flags = re.findall(r"""['"`]\s*(--[\w =-]+)['"`]""", self.source(child))
                name = self.name(child.named_children[0])
                text += self.between(at, child.start_byte) + (f" {' '.join(flags)} " if flags else f"${{{name}}}")
                at = child.end_byte
        text = (text + self.between(at, node.end_byte)).lstrip("rRbBfFuU")
        quotes = 3 if text[:3] in ('"""', "'" * 3) else 1
        return re.sub(r"\\([nt\n\"'`\\/])", lambda found: _ESCAPES.get(found[1], found[1]), text[quotes:-quotes])


def _call(scan: Scan, callee: str, arguments: list[Value]) -> None:
    owner, _, method = callee.rpartition(".")
    values: list[Value] = [value for value in arguments if not isinstance(value, dict)]
    words = [*words_in(values)]
    # What follows a first argument that is a list is no part of its command.
    line = values[:1] if values and isinstance(values[0], list) else values
    wrapped, runs = meaning.is_wrapped(scan, line), _RUNS.search(method)
    for table in arguments:
        if isinstance(table, dict):  # The `env` of a call that starts `rig wrap` is for that process alone.
            options = {key: inside_if(wrapped and key.text == "env", item) for key, item in table.items()}
            meaning.walk(scan, (method,), options)
    if method in ("append", "extend", "push", "unshift", "insert", "concat"):
        meaning.assign(scan, owner.rpartition(".")[2], [*words[method == "insert" :]], append=True)
    elif _SETS.search(callee) and len(words) > 1:
        meaning.assign(scan, words[-2].text, words[-1])
    elif (runs or wrapped) and words and not re.search(r"\s", words[0].text):
        meaning.command(scan, [*words_in(line)])
        meaning.walk(scan, (), tuple(values[len(line) :]))
    else:
        for value in values:
            meaning.walk(scan, ("run",) if runs and value is values[0] else (), value)


def _field(node: Node, *names: str) -> Node | None:
    return next(filter(None, map(node.child_by_field_name, names)), None)


def _children(node: Node) -> list[Node]:
    return [child for child in node.named_children if child.type != "comment"]
