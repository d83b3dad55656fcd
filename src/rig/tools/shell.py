"""rig's one reader of shell text, for the early rules and for `rig audit`.

This is a best effort, and no promise rests on it: a script can always hide what it runs.
"""

import re
import time
from collections.abc import Callable, Iterator, Mapping

import tree_sitter_bash
from msgspec import Struct
from tree_sitter import Node

from rig.tools.syntax import SyntaxTree

MAX_PIPES = 1000  # The parser's memory grows with the square of a pipeline's length.
# Past these a Script leaves the text unread.
MAX_BYTES, MAX_NODES, MAX_DEPTH, MAX_CPU_SECONDS = 256_000, 20_000, 8, 0.25
_SHELL = re.compile(r"(ba|da|z|k|a)?sh|su")
_PYTHON = re.compile(r"(python|pypy)[0-9.]*")
# What a wrapper takes before the command: an option, a variable's value, or a number such as the 5s of `timeout`.
_WRAPPER_ARGUMENT = re.compile(r"-|\w+=|[0-9.]+[smhd]?$")


class SimpleCommand(Struct):
    """A simple command. Its words lack the `A=1` in front."""

    words: list[Node]
    redirects: list[Node]
    stdin: list[Node]  # Here-documents and here-strings.


class ShellText(SyntaxTree):
    """With `has_windows_paths`, a backslash before a letter, a digit or a dot is no escape."""

    def __init__(self, text: str, is_late: Callable[[], bool], has_windows_paths: bool = False) -> None:
        # tree-sitter joins a line that starts with a backslash to the one before.
        super().__init__(tree_sitter_bash.language(), re.sub(r"\n\\(?=\w)", "\n", text), is_late)
        self._escape = r"\\([^\w.\n])" if has_windows_paths else r"\\(.)"
        # It also hangs a command's redirections on the whole list or pipeline that the command ends.
        self._redirects_by_end: dict[int, list[Node]] = {}

    def nodes(self) -> Iterator[Node]:
        for node in super().nodes():
            if node.type == "redirected_statement" and (body := node.child_by_field_name("body")):
                self._redirects_by_end[body.end_byte] = node.children_by_field_name("redirect")
            yield node

    def command(self, node: Node) -> SimpleCommand:
        """For a node that `nodes` has reached."""
        command = SimpleCommand([], [], [])
        outer = [*node.named_children, *self._redirects_by_end.get(node.end_byte, ())]
        # tree-sitter files the `>file` of `cat <<END >file` under the here-document.
        heredocs = [each for each in outer if each.type == "heredoc_redirect"]
        inner = [redirect for each in heredocs for redirect in each.children_by_field_name("redirect")]
        for part in outer + inner:
            if part.type.endswith("_redirect"):
                command.redirects.append(part)
                command.words += _words_after(part)
                command.stdin += part.named_children[-1:] if part.type == "herestring_redirect" else []
                command.stdin += [child for child in part.children if child.type == "heredoc_body"]
            elif part.type != "variable_assignment":
                command.words.append(part)
        return command

    def unquote(self, node: Node) -> str:
        """Variables and substitutions stay as they were written."""
        text = self.source(node)
        match node.type:
            case "command_name" | "concatenation":
                return "".join(map(self.unquote, node.children))
            case "raw_string":
                return text[1:-1]
            case "ansi_c_string":
                return re.sub(r"\\(x[0-9a-fA-F]{2}|[0-3][0-7]{2}|[nt'\\])", _escaped, text[2:-1])
            case "string":
                return re.sub(r'\\([$`"\\])', r"\1", text[1:-1])
            case "word":
                return re.sub(self._escape, r"\1", text)
        return text

    def may_be_misread(self, node: Node) -> bool:
        """Whether this is one of the forms that tree-sitter and bash can read differently."""
        source, start, end = self.data, node.start_byte, node.end_byte
        match node.type:
            case "word" | "regex" | "extglob_pattern":
                return bool(re.search(rb"[\\`\n]|\$\(", source[start:end]))
            case "comment":
                return bool(source[start - 1 : start].strip()) or source[max(start - 2, 0) : start] == b"\\ "
            case "command_substitution":
                return source[start:end].count(b"`") > 2
            case "heredoc_redirect":
                quoted = re.match(rb"[0-9]*<<-?\s*['\"\\]", source[start:end])
                return not quoted and bool(re.search(rb"`|\$\(|\\\n", source[start:end]))
            case "heredoc_end":
                return source[start - 1 : start] != b"\n" or source[end : end + 1] not in (b"", b"\n")
        return False


def _words_after(redirect: Node) -> list[Node]:
    """tree-sitter files the `push` of `git >log push` under the redirection."""
    return redirect.children_by_field_name("destination")[1:] + redirect.children_by_field_name("argument")


def _escaped(escape: re.Match[str]) -> str:
    return escape[0].encode().decode("unicode_escape")


class Script:
    """All that a text runs.

    `wrappers` maps a program that runs another, as `env` does, to those of its options that take a value.
    """

    def __init__(self, text: str, wrappers: Mapping[str, str]) -> None:
        self._wrappers = wrappers
        self._bytes_left, self._nodes_left = MAX_BYTES, MAX_NODES
        self._deadline = time.thread_time() + MAX_CPU_SECONDS
        # Each simple command, followed by what it wraps: `env pip list`, then `pip list`.
        self.commands: list[list[list[str]]] = []
        self.doubtful = False  # The parser may have misread something.
        self.unread = False  # Some of the text was past a limit.
        self._read(text, 0)

    def _read(self, text: str, depth: int) -> None:
        self._bytes_left -= len(text.encode(errors="replace"))
        if self._bytes_left < 0 or depth > MAX_DEPTH or text.count("|") > MAX_PIPES:
            self.unread = True
            return
        shell = ShellText(text, self._is_late)
        self.doubtful |= shell.root.has_error or bool(re.search(r"[\0\r\v\f]|\S\\\n", text))
        for node in shell.nodes():
            if self._nodes_left <= 0:
                self.unread = True
                return
            self._nodes_left -= 1
            self.doubtful |= shell.may_be_misread(node)
            if node.type == "command":
                command = shell.command(node)
                self._unwrap([*map(shell.unquote, command.words)], [*map(shell.unquote, command.stdin)], depth)
            elif node.type in ("declaration_command", "unset_command"):
                self.commands.append([[*map(shell.unquote, node.children)]])

    def _is_late(self) -> bool:
        is_late = time.thread_time() > self._deadline
        self.unread |= is_late
        return is_late

    def _unwrap(self, words: list[str], stdin: list[str], depth: int) -> None:
        """Notes a command and each one that it wraps, and reads any script that it is given."""
        forms: list[list[str]] = []
        self.commands.append(forms)
        while words and len(forms) <= MAX_DEPTH:
            program, args = words[0].rpartition("/")[2], words[1:]
            forms.append([program, *args])
            self.doubtful |= bool(re.search(r"[$`*?{\s]", program))
            words = self._wrapped(program, args)
            if _SHELL.fullmatch(program):
                scripts = _shell_script(args) or stdin
                self.doubtful |= not scripts  # The script comes from elsewhere, as in `echo ... | sh`.
                for script in scripts:
                    self._read(script, depth + 1)
            elif program == "eval":
                self._read(" ".join(args), depth + 1)
            elif program == "find":
                starts = [n for n, arg in enumerate(args) if arg in ("-exec", "-execdir", "-ok", "-okdir")]
                self.unread |= depth > MAX_DEPTH
                for start, end in zip(starts, [*starts[1:], len(args)], strict=False):
                    self._unwrap(args[start + 1 : end], [], depth + 1)
        self.unread |= bool(words)

    def _wrapped(self, program: str, args: list[str]) -> list[str]:
        """The command that this one runs, if any."""
        if args and f"{program} {args[0]}" in self._wrappers:
            program, args = f"{program} {args[0]}", args[1:]
        python = _PYTHON.fullmatch(program)
        if not python and program not in self._wrappers:
            return []
        if program == "command" and ("-v" in args[:2] or "-V" in args[:2]):
            return []  # This only looks the program up.
        options_with_value = ["-W", "-X"] if python else self._wrappers[program].split()
        rest = iter(args)
        for arg in rest:
            if python and (module := re.fullmatch(r"-[BEIOPSbqsu]*m(.*)", arg)):
                # The module's name is either joined to the option, as in `-mpip`, or the next word.
                return [module[1], *rest] if module[1] else list(rest)
            if arg in options_with_value:
                next(rest, None)
            elif not _WRAPPER_ARGUMENT.match(arg):
                if python:
                    return []
                if program in ("env", "watch"):  # `env -S` and `watch` take a whole command as one word.
                    return [*arg.split(), *rest]
                return [arg, *rest]
        return []


def _shell_script(args: list[str]) -> list[str]:
    """The script that a shell is given with `-c`, as a list of one, or an empty list."""
    has_seen_option = False
    for arg in args:
        if re.fullmatch("-[a-z]*c[a-z]*", arg):
            has_seen_option = True
        elif has_seen_option and not arg.startswith("-"):
            return [arg]
    return []
