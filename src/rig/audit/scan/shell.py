"""Searches shell text."""

import re

from msgspec.structs import replace
from tree_sitter import Node

from rig.audit.scan import meaning
from rig.audit.scan.kinds import kind_of
from rig.audit.scan.match import Scan, TooComplex
from rig.audit.scan.switches import program_name
from rig.audit.scan.words import Value, Word
from rig.tools.shell import MAX_PIPES, ShellText

_INTERPRETERS = {"python": "python", "python3": "python", "node": "javascript"} | dict.fromkeys(
    ("sh", "bash", "zsh", "dash", "ssh", "su", "sudo", "docker"), "shell"
)


class PlacedShell(ShellText):
    """Shell text that knows where its words stand in the file."""

    def __init__(self, scan: Scan, whole: Word) -> None:
        if any(line.count("|") > MAX_PIPES for line in re.sub(r"\|\s+|\\\n", "|", whole.text).split("\n")):
            raise TooComplex
        self.whole = whole
        super().__init__(f"{whole.text}\n", scan.late, has_windows_paths=True)

    def word(self, node: Node) -> Word:
        return self.whole.at(node, self.unquote(node))

    def words(self, node: Node) -> list[Word]:
        """A command's, with the `A=1` in front."""
        variables = [child for child in node.children if child.type == "variable_assignment"]
        texts = [self.whole.at(each, "".join(map(self.unquote, each.children))) for each in variables]
        return [*texts, *map(self.word, self.command(node).words)]


def read_shell(scan: Scan, text: Word, key: str, sure: bool) -> PlacedShell:
    shell = PlacedShell(scan, text)
    sentence_end = -1
    for node in shell.nodes():
        scan.tick()
        if node.start_point[0] <= sentence_end:
            continue  # Backticks and brackets in a sentence start no command.
        if node.type == "command":
            words = shell.words(node)
            if not meaning.command(scan, words, key, sure):
                # What follows `mkdir x &&` is a command, though the first program is unknown.
                is_chained = re.match(r"\s*(&&|\|)", shell.between(node.end_byte, node.end_byte + 10))
                sentence_end = -1 if is_chained else node.end_point[0]
            elif sure or text.text.startswith("#!"):
                _output(scan, shell, node, words)
        elif node.type == "variable_assignment" and node.parent and node.parent.type != "command":
            _assignment(scan, shell, node)
        elif node.type == "declaration_command":  # export "A=1"
            meaning.command(scan, [shell.word(child) for child in node.children if child.type.endswith("string")])
        elif node.type == "expansion" and (found := re.fullmatch(r"\$\{(\w+):?=(.*)\}", shell.source(node))):
            meaning.assign(scan, found[1], shell.whole.at(node, found[2].strip("\"'")))
    return shell


def _assignment(scan: Scan, shell: PlacedShell, node: Node) -> None:
    name, plus, _ = shell.source(node).partition("=")[0].partition("+")
    if value := node.child_by_field_name("value"):
        items: list[Value] = [shell.word(item) for item in value.named_children if item.type != "comment"]
        is_in_branch = _is_near(node, "if_", "elif_", "else_", "case_", "list")
        optional = is_in_branch or bool(re.search(r"\$\{\w+:?\+", shell.source(node)))
        meaning.assign(scan, name, items if value.type == "array" else shell.word(value), bool(plus), optional)
    else:
        scan.assignments[name].append(shell.whole.at(node, ""))


def _output(scan: Scan, shell: PlacedShell, node: Node, words: list[Word]) -> None:
    """Text that is shown is prose. Text that goes to a file or an interpreter is read as what it becomes."""
    program = program_name(words[0].text) if words else ""
    command = shell.command(node)
    bodies = [*map(shell.word, command.stdin)]
    if program in ("echo", "printf"):
        said = [word for word in words[1:] if not re.fullmatch(r"-[neE]+|%s(\\n)?", word.text)]
        bodies += [word.part(word.text.replace("\\n", "\n")) for word in said]
    if not bodies:
        return
    redirects = command.redirects
    pipes = [child for redirect in redirects for child in redirect.children if child.type == "pipeline"]
    piped = [child for pipe in pipes for child in pipe.named_children]
    if node.parent and node.parent.type == "pipeline" and node.next_named_sibling:
        piped.append(node.next_named_sibling)
    reader = [word.text for word in (shell.words(piped[0]) if piped else words)]
    targets = [
        shell.unquote(target)
        for redirect in redirects
        if re.match(r"1?>>?(?!&)", shell.source(redirect)) and (target := redirect.child_by_field_name("destination"))
    ]
    kind, is_file = "", False
    if "tee" in reader:
        kind, is_file = kind_of(reader[-1]), True
    elif reader and (interpreter := _INTERPRETERS.get(program_name(reader[0]))):
        kind = interpreter
    elif targets:
        shown = re.search(r"^/dev/|summary|log\b|log_?file|readme", targets[-1].lower())
        kind, is_file = "" if shown else kind_of(targets[-1], bodies[0].text), True
    elif _is_near(node, "command_substitution"):
        kind = "json" if kind_of("", bodies[0].text) == "json" else "maybe-shell" if program == "echo" else ""
    for body in bodies if kind else ():
        # An unquoted here-document escapes what the file is to hold. A file outlasts any `rig wrap` that writes it.
        text = re.sub(r"\\([$`\\])", r"\1", body.text)
        scan.read_piece(kind, replace(body, text=text, wrapped=body.wrapped and not is_file))


def _is_near(node: Node, *types: str) -> bool:
    """Only the two nearest levels count, as each step up costs a walk from the root."""
    parent = node.parent
    return any(outer and outer.type.startswith(types) for outer in (parent, parent and parent.parent))
