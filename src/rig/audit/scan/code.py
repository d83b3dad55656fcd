"""Reads Python, JavaScript, TypeScript, JSON with or without comments, and TOML."""

import re

import tree_sitter_python
import tree_sitter_toml
import tree_sitter_typescript
from tree_sitter import Node

from rig.audit.scan import meaning
from rig.audit.scan.match import Choice, Scan, SourceTable, SourceText, Value, texts
from rig.audit.scan.syntax import recover, untemplated
from rig.tools.syntax import SyntaxTree

_GRAMMARS = {
    "python": tree_sitter_python.language,
    "toml": tree_sitter_toml.language,
    "typescript": tree_sitter_typescript.language_typescript,
    "javascript": tree_sitter_typescript.language_tsx,
}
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


class Tree(SyntaxTree):
    def __init__(self, scan: Scan, grammar: str, whole: SourceText) -> None:
        super().__init__(_GRAMMARS[grammar](), f"{whole.text}\n", scan.late)
        self.scan, self.whole = scan, whole


def read_code(scan: Scan, grammar: str, text: SourceText) -> None:
    tree = Tree(scan, grammar, text)
    for node in tree.nodes():
        scan.tick()
        if _ASSIGNS.fullmatch(node.type):
            name, value = _field(node, "left", "name", "pattern"), _field(node, "right", "value")
            if name and value:
                meaning.assign(scan, _name(tree, name), _value(tree, value), append="augmented" in node.type)
        elif node.type in ("call", "call_expression", "new_expression"):
            _call(tree, node)
        elif node.type in ("return_statement", "export_statement", "arrow_function") and node.named_children:
            meaning.walk(scan, (), _value(tree, node.named_children[-1]))
    recover(scan, tree.whole, tree)


def read_json(scan: Scan, text: SourceText, key: str = "") -> None:
    """As JavaScript, which allows the comments and trailing commas that many settings files have."""
    tree = Tree(scan, "typescript", text.part(f"[{untemplated(text).text}\n]"))
    for statement in _children(tree.root):
        for document in _children(statement.named_children[0]) if statement.named_children else ():
            meaning.walk(scan, (key,), _value(tree, document))
    recover(scan, tree.whole, tree, settings=not key)


def read_toml(scan: Scan, text: SourceText) -> None:
    tree = Tree(scan, "toml", text)
    meaning.walk(scan, (), _value(tree, tree.root))
    for node in tree.root.named_children:
        if node.type.startswith("table"):
            meaning.walk(scan, tuple(_name(tree, node.named_children[0]).split(".")), _value(tree, node))
    recover(scan, tree.whole, tree, settings=True)


def _call(tree: Tree, node: Node) -> None:
    function, arguments = _field(node, "function", "constructor"), _field(node, "arguments")
    if not function or not arguments:
        return
    callee = tree.between(max(function.start_byte, function.end_byte - 100), function.end_byte)
    if _SAYS.search(callee):
        return
    owner, _, method = callee.rpartition(".")
    given = [arguments] if arguments.type == "template_string" else _children(arguments)
    values = [_value(tree, child) for child in given if child.type != "keyword_argument"]
    words, arguments_in_turn = [*texts(values)], _as_one_line(values)
    wrapped = meaning.is_wrapped(tree.scan, arguments_in_turn)
    for table in (_value(tree, arguments), *values):
        if isinstance(table, SourceTable):
            _options(tree.scan, method, table, wrapped)
    values = [value for value in values if not isinstance(value, SourceTable)]
    if method in ("append", "extend", "push", "unshift", "insert", "concat"):
        meaning.assign(tree.scan, owner.rpartition(".")[2], [*words[method == "insert" :]], append=True)
    elif _SETS.search(callee) and len(words) > 1:
        meaning.assign(tree.scan, words[-2].text, words[-1])
    elif (_RUNS.search(method) or wrapped) and words and not re.search(r"\s", words[0].text):
        meaning.command(tree.scan, arguments_in_turn)
    else:
        for value in values:
            meaning.walk(tree.scan, ("run",) if _RUNS.search(method) and value is values[0] else (), value)


def _as_one_line(values: list[Value]) -> list[SourceText]:
    """A call's arguments. Those that follow a list are no part of its command, so a `;` comes between."""
    words: list[SourceText] = []
    for before, value in zip([None, *values], values, strict=False):
        more = [*texts(value)]
        if more and isinstance(before, list):
            words.append(more[0].part(";"))
        words += more
    return words


def _options(scan: Scan, method: str, table: SourceTable, wrapped: bool) -> None:
    """The `env` of a call that starts `rig wrap` is for that process alone."""
    inside = [pair for pair in table.pairs if wrapped and pair[0].text == "env"]
    with scan.within(wrap=True):
        meaning.walk(scan, (method,), SourceTable(inside))
    meaning.walk(scan, (method,), SourceTable([pair for pair in table.pairs if pair not in inside]))


def _value(tree: Tree, node: Node) -> Value:
    """A literal as data. Anything else is a variable, as a shell would write it."""
    tree.scan.tick()
    children = _children(node)
    match node.type:
        case "string" | "template_string":
            return tree.whole.at(node, _string(tree, node))
        case "true" | "false" | "boolean" | "integer" | "number":
            return tree.whole.at(node, tree.source(node))
        case "list" | "tuple" | "array":
            return [_value(tree, child) for child in children]
        case "object" | "dictionary" | "argument_list" | "document" | "inline_table" | "table" | "table_array_element":
            pairs = [_children(child) for child in children if child.type in ("pair", "keyword_argument")]
            return SourceTable(
                [(tree.whole.at(key, _name(tree, key)), _value(tree, rest[-1])) for key, *rest in pairs if rest]
            )
        case (
            "parenthesized_expression"
            | "as_expression"
            | "satisfies_expression"
            | "spread_element"
            | "list_splat"
            | "dictionary_splat"
        ):
            inner = _value(tree, children[0]) if children else []
            return Choice([inner]) if isinstance(inner, list) else inner
        case "conditional_expression":
            return Choice([_value(tree, child) for child in children[::2]])
        case "ternary_expression":
            return Choice([_value(tree, child) for child in children[1:]])
        case "concatenated_string" | "binary_operator" | "binary_expression" | "boolean_operator":
            sign = tree.source(operator) if (operator := _field(node, "operator")) else "+"
            if sign in ("+", "%", "|", "or", "and", "||", "&&", "??"):
                parts = [_value(tree, child) for child in children]
                return _joined(tree, node, parts) if sign == "+" else Choice(parts)
        case "call" if _name(tree, children[0]) == "str" and len(_children(children[-1])) == 1:
            return _value(tree, _children(children[-1])[0])
        case "call" | "call_expression" if children[0].type in ("attribute", "member_expression"):
            owner, *_, method = children[0].named_children
            if tree.source(method) in ("format", "strip", "trim", "split", "join", "filter"):
                return _value(tree, owner)
            if tree.source(method) == "which":
                return Choice([_value(tree, name) for name in _children(children[-1])[:1]])
    return tree.whole.at(node, f"${_name(tree, node)}")


def _joined(tree: Tree, node: Node, parts: list[Value]) -> Value:
    words = [part for part in parts if isinstance(part, SourceText)]
    if len(words) < len(parts):
        return [*texts(parts)]
    whole = tree.whole.at(node, "".join(word.text for word in words))
    return SourceText(whole.text, whole.line, whole.last, folded=True)


def _string(tree: Tree, node: Node) -> str:
    text, at = "", node.start_byte
    for child in node.named_children:
        if child.type in ("interpolation", "template_substitution") and child.named_children:
            # The quotes keep a conditional's flags, which is where they often are.
            flags = re.findall(r"""['"`]\s*(--[\w =-]+)['"`]""", tree.source(child))
            name = _name(tree, child.named_children[0])
            text += tree.between(at, child.start_byte) + (f" {' '.join(flags)} " if flags else f"${{{name}}}")
            at = child.end_byte
    text = (text + tree.between(at, node.end_byte)).lstrip("rRbBfFuU")
    quotes = 3 if text[:3] in ('"""', "'''") else 1
    return re.sub(r"\\([nt\n\"'`\\/])", lambda found: _ESCAPES.get(found[1], found[1]), text[quotes:-quotes])


def _name(tree: Tree, node: Node) -> str:
    """The last name of `a.b.c` or `a["c"]`."""
    while inner := _field(node, "attribute", "property", "subscript", "index"):
        node = inner
    if node.type == "string":
        return _string(tree, node)
    if node.type.endswith(("identifier", "_key")):
        return re.sub("[\"' ]", "", tree.source(node))
    return "_"


def _field(node: Node, *names: str) -> Node | None:
    return next(filter(None, map(node.child_by_field_name, names)), None)


def _children(node: Node) -> list[Node]:
    return [child for child in node.named_children if child.type != "comment"]
