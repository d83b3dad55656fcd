"""Parses text with one of tree-sitter's grammars, for no longer than the caller allows."""

from collections.abc import Callable, Iterator

from tree_sitter import Language, Node, Parser


class SyntaxTree:
    def __init__(self, grammar: object, text: str, is_late: Callable[[], bool]) -> None:
        self.data = data = text.encode(errors="replace")
        # Some broken input takes quadratic time. To stop the parser, tell it that the text ends here.
        self.root = Parser(Language(grammar)).parse(lambda at, _: b"" if is_late() else data[at : at + 256]).root_node

    def source(self, node: Node) -> str:
        return self.between(node.start_byte, node.end_byte)

    def between(self, start: int, end: int) -> str:
        return self.data[start:end].decode(errors="replace")

    def nodes(self) -> Iterator[Node]:
        """Each node comes before those inside it."""
        stack = [self.root]
        while stack:
            yield (node := stack.pop())
            stack += reversed(node.named_children)
