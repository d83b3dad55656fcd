"""Tells a key by its looks, for where its name says nothing."""

import re

from rig.core.basics.credentials import MARK

_WORD = re.compile(r"[\w+=-]{16,}", re.ASCII)
# The name of a model or a package is broken into shorter runs than these.
_RANDOM_RUN = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{16}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def hide_random_words(text: str) -> str:
    """A path stays as it is, since package managers name folders by their hashes."""
    if re.fullmatch(r"~?/\S*", text):
        return text
    return _WORD.sub(lambda word: MARK if _RANDOM_RUN.search(word[0]) else word[0], text)


def is_random(text: str) -> bool:
    return hide_random_words(text) != text
