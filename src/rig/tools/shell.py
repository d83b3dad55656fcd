"""Finds the simple commands in shell text, and matches patterns against them.

This is a best effort, and no promise rests on it: a script can always hide what it runs.
"""

import re
import time
from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING

from rig.core.policy.globs import any_of

if TYPE_CHECKING:
    from tree_sitter import Language, Node

# Past these the text is left unread. tree-sitter takes quadratic time over some broken input.
MAX_BYTES, MAX_PIPES, MAX_NODES, MAX_DEPTH, MAX_CPU_SECONDS = 256_000, 1000, 20_000, 8, 0.25
_SHELL = re.compile(r"(ba|da|z|k|a)?sh|su")
_PYTHON = re.compile(r"(python|pypy)[0-9.]*")
# What a wrapper takes before the command: an option, a variable's value, or a number such as the 5s of `timeout`.
_WRAPPER_ARGUMENT = re.compile(r"-|\w+=|[0-9.]+[smhd]?$")


class Script:
    """`wrappers` maps each program that runs another, such as `env`, to those of its options that take a value."""

    def __init__(self, text: str, wrappers: Mapping[str, str]) -> None:
        self._wrappers = wrappers
        self._bytes_left, self._nodes_left = MAX_BYTES, MAX_NODES
        self._deadline = time.thread_time() + MAX_CPU_SECONDS
        # Each simple command, followed by what it wraps: `env pip list`, then `pip list`.
        self.commands: list[list[list[str]]] = []
        self.doubtful = False  # The parser may have misread something.
        self.is_broken = False  # It has a syntax error.
        self.unread = False  # Some of the text was past a limit.
        self._read(text, 0)

    def _read(self, text: str, depth: int) -> None:
        from tree_sitter import Parser

        # tree-sitter joins a line that starts with a backslash to the one before.
        source = re.sub(r"\n\\(?=\w)", "\n", text).encode(errors="replace")
        self._bytes_left -= len(source)
        if self._bytes_left < 0 or depth > MAX_DEPTH or source.count(b"|") > MAX_PIPES:
            self.unread = True
            return
        parsing = True

        def feed(at: int, _: object) -> bytes:
            # To stop the parser, tell it that the text ends here. Nodes get their text this way too,
            # after parsing, and that must not be cut short.
            late = parsing and time.thread_time() > self._deadline
            self.unread |= late
            return b"" if late else source[at : at + 256]

        stack = [Parser(_bash()).parse(feed).root_node]
        parsing = False
        self.is_broken |= stack[0].has_error
        self.doubtful |= stack[0].has_error or bool(re.search(r"[\0\r\v\f]|\S\\\n", text))
        # Words after a redirection belong to the last command before it. That command ends where the redirected
        # statement's body does, so the redirections are filed under that place.
        trailing: dict[int, list[Node]] = {}
        while stack and self._nodes_left > 0:
            self._nodes_left -= 1
            node = stack.pop()
            self.doubtful |= _may_be_misread(node, source)
            if node.type == "redirected_statement" and (body := node.child_by_field_name("body")):
                trailing[body.end_byte] = node.children_by_field_name("redirect")
            elif node.type == "command":
                self._command([*node.named_children, *trailing.get(node.end_byte, ())], depth)
            elif node.type in ("declaration_command", "unset_command"):
                self.commands.append([[_unquote(child) for child in node.children]])
            stack += reversed(node.named_children)
        self.unread |= bool(stack)

    def _command(self, nodes: list["Node"], depth: int) -> None:
        words, stdin = [], []
        for node in nodes:
            if node.type.endswith("_redirect"):
                # tree-sitter files the `push` of `git >log push` under the redirection.
                words += node.children_by_field_name("destination")[1:]
                words += node.children_by_field_name("argument")
                if node.type == "herestring_redirect":
                    stdin += node.named_children[-1:]
                stdin += [child for child in node.children if child.type == "heredoc_body"]
            elif node.type != "variable_assignment":
                words.append(node)
        self._unwrap([_unquote(word) for word in words], [_unquote(node) for node in stdin], depth)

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


@cache
def _bash() -> "Language":
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


def _may_be_misread(node: "Node", source: bytes) -> bool:
    """Whether this is one of the forms that tree-sitter and bash can read differently."""
    start, end = node.start_byte, node.end_byte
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


def _unquote(node: "Node") -> str:
    text = (node.text or b"").decode(errors="replace")
    match node.type:
        case "command_name" | "concatenation":
            return "".join(map(_unquote, node.children))
        case "raw_string":
            return text[1:-1]
        case "ansi_c_string":
            return re.sub(r"\\(x[0-9a-fA-F]{2}|[0-3][0-7]{2}|[nt'\\])", _escaped, text[2:-1])
        case "string":
            return re.sub(r'\\([$`"\\])', r"\1", text[1:-1])
        case "word":
            return re.sub(r"\\(.)", r"\1", text)
    return text


def _escaped(escape: re.Match[str]) -> str:
    return escape[0].encode().decode("unicode_escape")


def loose_words(text: str) -> set[str]:
    """Everything in the text that could be a word, whatever its quoting and its place."""
    decoded = re.sub(r"\\(x[0-9a-fA-F]{2}|[0-3][0-7]{2}|[nt])", _escaped, text) if "\\" in text else ""
    on_one_line = text.replace("\n", " ")
    unquoted = re.sub(r"\\\n|\$?['\"]|\\", "", f"{text} {decoded} {on_one_line}")
    words = re.split(r"[\s;&|()<>`]+", unquoted)
    # A program can also be part of a word, as in `/bin/rm`, `{rm,x}`, `${x:-rm}` and `python -mpip`.
    parts = re.split(r"[\s;&|()<>`{}=,/]+(?:-m(?=\w))?|:-", unquoted)
    return {*words, *parts}


@cache
def _split(pattern: str) -> list[re.Pattern[str]]:
    """One matcher for each word of a pattern. In a word, `|` separates the choices."""
    program, *args = pattern.split()
    programs = tuple(name.rpartition("/")[2] for name in program.split("|"))
    return [any_of(programs), *(any_of(tuple(arg.split("|"))) for arg in args)]


def mentions(pattern: str, words: set[str]) -> bool:
    """Whether each word of the pattern, options aside, is somewhere among `words`."""
    globs = zip(pattern.split(), _split(pattern), strict=True)
    return all(any(map(glob.match, words)) for text, glob in globs if not text.startswith("-"))


def has_options(pattern: str, args: Sequence[str] | set[str]) -> bool:
    """Options match anywhere, `-rf` is `-r -f`, and `--force=x` holds `--force`."""
    given = {*args, *(arg.partition("=")[0] for arg in args)}
    given |= {f"-{letter}" for arg in args if re.fullmatch("-[A-Za-z]+", arg) for letter in arg[1:]}
    for text, glob in zip(pattern.split(), _split(pattern), strict=True):
        if text.startswith("-") and not any(map(glob.match, given)):
            letters = text[1:]
            if not letters.isalpha() or not all(f"-{letter}" in given for letter in letters):
                return False
    return True


def matches(pattern: str, words: Sequence[str]) -> bool:
    """Whether a command has the pattern's program, its other words in order, and its options anywhere."""
    program, *globs = _split(pattern)
    if not program.match(words[0]):
        return False
    wanted = [glob for text, glob in zip(pattern.split()[1:], globs, strict=True) if not text.startswith("-")]
    found, previous = 0, ""
    for word in words[1:]:
        if found < len(wanted) and wanted[found].match(word):
            found += 1
        # Only options and their values may come before the subcommand: `git stash push` is no `git push`.
        elif wanted and not found and not word.startswith(("-", "+")) and not re.fullmatch("-[^=]*", previous):
            return False
        previous = word
    return found == len(wanted) and has_options(pattern, words[1:])
