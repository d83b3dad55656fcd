"""Reads shell text."""

import re

from tree_sitter import Node

from rig.audit.scan import meaning
from rig.audit.scan.kinds import kind_of
from rig.audit.scan.match import Scan, SourceText, TooComplex, Value
from rig.audit.scan.switches import program_name
from rig.audit.scan.syntax import Tree, untemplated

MAX_PIPES = 1000  # The parser's memory grows with the square of a pipeline's length.
_INTERPRETERS = {"python": "python", "python3": "python", "node": "javascript"} | dict.fromkeys(
    ("sh", "bash", "zsh", "dash", "ssh", "su", "sudo", "docker"), "shell"
)


def read_shell(scan: Scan, text: SourceText, key: str = "", sure: bool = True) -> None:
    if any(line.count("|") > MAX_PIPES for line in re.sub(r"\|\s+|\\\n", "|", text.text).split("\n")):
        raise TooComplex
    tree = Tree(scan, "shell", untemplated(text))
    sentence_end = -1
    for node in tree.nodes():
        if node.start_point[0] <= sentence_end:
            continue  # Backticks and brackets in a sentence start no command.
        if node.type == "command":
            words = _words(tree, node)
            if not meaning.command(scan, words, key, sure):
                sentence_end = node.end_point[0] if _is_sentence(tree, node) else -1
            elif sure or text.text.startswith("#!"):
                _output(tree, node, words)
        elif node.type == "variable_assignment" and node.parent and node.parent.type != "command":
            name, plus, _ = tree.source(node).partition("=")[0].partition("+")
            if value := node.child_by_field_name("value"):
                items: list[Value] = [_word(tree, item) for item in value.named_children if item.type != "comment"]
                given = items if value.type == "array" else _word(tree, value)
                meaning.assign(scan, name, given, append=bool(plus), optional=_is_conditional(tree, node))
            else:
                scan.note_assignment(name, tree.text(node, ""))
        elif node.type == "declaration_command":  # export "A=1"
            meaning.command(scan, [_word(tree, child) for child in node.children if child.type.endswith("string")])
        elif node.type == "expansion" and (found := re.fullmatch(r"\$\{(\w+):?=(.*)\}", tree.source(node))):
            meaning.assign(scan, found[1], tree.text(node, found[2].strip("\"'")))
    if sure:
        tree.recover()


def _is_sentence(tree: Tree, node: Node) -> bool:
    """What follows `mkdir x &&` is a command, though the first program is unknown."""
    return not re.match(r"\s*(&&|\|)", tree.between(node.end_byte, node.end_byte + 10))


def _is_conditional(tree: Tree, node: Node) -> bool:
    """In `${X:+value}`, or in a branch. Only the nearest levels count, as each step up costs a walk from the root."""
    if re.search(r"\$\{\w+:?\+", tree.source(node)):
        return True
    return any(parent.type.startswith(("if_", "elif_", "else_", "case_", "list")) for parent in _parents(node))


def _word(tree: Tree, node: Node) -> SourceText:
    return tree.text(node, _unquote(tree, node))


def _unquote(tree: Tree, node: Node) -> str:
    text = tree.source(node)
    match node.type:
        case "command_name" | "concatenation" | "variable_assignment":
            return "".join(_unquote(tree, child) for child in node.children)
        case "raw_string" | "ansi_c_string":
            return text.removeprefix("$")[1:-1]
        case "string":
            return re.sub(r'\\([$`"\\])', r"\1", text[1:-1])
        case "word":
            return re.sub(r"\\([ \"'$])", r"\1", text).strip()
    return text


def _redirects(node: Node) -> list[Node]:
    """tree-sitter hangs a command's redirections on the whole list or pipeline that it ends."""
    found, outer = [child for child in node.children if child.type.endswith("_redirect")], node
    while (parent := outer.parent) and parent.type in ("list", "pipeline") and parent.end_byte == node.end_byte:
        outer = parent
    if parent and parent.type == "redirected_statement":
        found += parent.children_by_field_name("redirect")
    return found + [inner for redirect in found for inner in redirect.children_by_field_name("redirect")]


def _words(tree: Tree, node: Node) -> list[SourceText]:
    nodes = [child for child in node.named_children if not child.type.endswith(("_redirect", "comment"))]
    for redirect in _redirects(node):  # It also files the words after a redirection under that.
        nodes += redirect.children_by_field_name("destination")[1:] + redirect.children_by_field_name("argument")
    return [_word(tree, child) for child in nodes]


def _output(tree: Tree, node: Node, words: list[SourceText]) -> None:
    """Text that is shown is prose. Text that goes to a file or an interpreter is read as what it becomes."""
    program = program_name(words[0].text) if words else ""
    redirects = _redirects(node)
    inner = [child for redirect in redirects for child in redirect.children]
    bodies = [tree.text(child, tree.source(child)) for child in inner if child.type == "heredoc_body"]
    bodies += [_word(tree, one.children[-1]) for one in redirects if one.type == "herestring_redirect"]
    if program in ("echo", "printf"):
        said = [word for word in words[1:] if not re.fullmatch(r"-[neE]+|%s(\\n)?", word.text)]
        bodies += [word.part(word.text.replace("\\n", "\n")) for word in said]
    if not bodies:
        return
    piped = [child.named_children[0] for child in inner if child.type == "pipeline" and child.named_children]
    if node.parent and node.parent.type == "pipeline" and node.next_named_sibling:
        piped.append(node.next_named_sibling)
    reader = [word.text for word in (_words(tree, piped[0]) if piped else words)]
    targets = [
        _unquote(tree, target)
        for redirect in redirects
        if re.match(r"1?>>?(?!&)", tree.source(redirect)) and (target := redirect.child_by_field_name("destination"))
    ]
    kind, is_script = None, False
    if "tee" in reader:
        kind = kind_of(reader[-1])
    elif reader and (interpreter := _INTERPRETERS.get(program_name(reader[0]))):
        kind, is_script = interpreter, True
    elif targets:
        shown = re.search(r"^/dev/|summary|log\b|log_?file|readme", targets[-1].lower())
        kind = None if shown else kind_of(targets[-1], bodies[0].text)
    elif any(parent.type == "command_substitution" for parent in _parents(node)):
        kind = "json" if kind_of("", bodies[0].text) == "json" else "maybe-shell" if program == "echo" else None
    if not kind:
        return
    # A file is still there after `rig wrap` has ended.
    with tree.scan.outside_wrap("tee" in reader or (bool(targets) and not is_script)):
        for body in bodies:
            # An unquoted here-document escapes what the file is to hold.
            tree.scan.read(f"piece:{kind}", body.part(re.sub(r"\\([$`\\])", r"\1", body.text)))


def _parents(node: Node) -> list[Node]:
    return [parent, *filter(None, [parent.parent])] if (parent := node.parent) else []
