"""Takes secret values out of text before it is stored: those that rig knows of, and those that look like one."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import quote, unquote

from rig.core.basics.masking import HIDDEN, SecretMask
from rig.core.basics.secret_names import NAME, SECRET_NAME
from rig.core.basics.secret_patterns import BY_FILE, IN_URL, PLACEHOLDER, PLACES, RANDOM, SETTING, SHAPES

__all__ = ["HIDDEN", "MAX_KNOWN", "Secrets"]

# Words that only look random have a lower cap, so that one large file cannot crowd out another's password.
MAX_KNOWN, _MAX_GUESSED = 5000, 4000
# A shorter value would be found in ordinary words.
_SHORTEST = 6
_LONGEST = 5000
# These often stand where a secret would, and are none.
_PLAIN = ("true", "false", "none", "null", "bearer", "basic", "token", HIDDEN)


class Secrets:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self._known: set[str] = set()
        # A model has to work with what it is sent, so this hides fewer values than the journal does.
        self.for_model = SecretMask()
        for name, value in environment.items():
            for secret in (*_if_named(name, value), *_url_passwords(value)):
                self.learn(secret)

    def learn_file(self, path: Path, text: str) -> None:
        """Learns from a secret file the values that are surely secret, and every word that looks random."""
        if len(self._known) < MAX_KNOWN:
            for secret in _sure_secrets(path.name, text):
                self.learn(secret, path.parent)
            for word in _like_passwords(text):
                self.learn(word, path.parent, is_guess=True)
        if len(self._known) < _MAX_GUESSED:
            for match in re.finditer(RANDOM, text):
                word = match["value"]
                if word and re.search(r"\d|[a-z][A-Z]", word):
                    self.learn(word, path.parent, _MAX_GUESSED, is_guess=True)

    def learn(self, value: str, folder: Path = Path(), most: int = MAX_KNOWN, *, is_guess: bool = False) -> None:
        if not _SHORTEST <= len(value) <= _LONGEST or len(self._known) >= most:
            return
        if value.lower() in HIDDEN:  # Hiding this would garble the mark that replaces a secret.
            return
        # A setting such as SSH_KEY often names a file, and the journal has to be able to name it too.
        is_path = ("/" in value or "." in value) and os.path.exists(folder / value)
        if not is_path and not re.fullmatch(PLACEHOLDER, value):
            # It is looked for as it is, and as written in a URL, in JSON and between the shell's single quotes.
            forms = (
                value,
                quote(value, safe="", errors="replace"),
                json.dumps(value)[1:-1],
                value.replace("'", "'\"'\"'"),
            )
            self._known.update(form.lower() for form in forms)
            self.for_model.add(value, is_guess=is_guess)

    def hide(self, text: str) -> str:
        """Hides only what is surely secret, so that source code comes through whole."""
        return self._without(SHAPES, text)

    def hide_in_command(self, text: str) -> str:
        """Also hides whatever stands where a secret goes, such as after `--password`."""
        return self._without(SHAPES + PLACES, text)

    def _without(self, patterns: tuple[str, ...], text: str) -> str:
        """Finds every secret before it hides any, because hiding one could remove the context that shows another."""
        if not text:
            return text
        lowered = text.lower()
        # Case is ignored, because a secret that is sent as part of a host name reaches the journal in lower case.
        known = tuple(self._known)  # Another thread may be learning.
        patterns += tuple(f"(?i)(?P<value>{re.escape(value)})" for value in known if value in lowered)
        found = (match for pattern in patterns for match in re.finditer(pattern, text))
        spans = sorted(match.span("value") for match in found if match["value"].lower() not in _PLAIN)
        parts, done = [], 0
        for start, stop in spans:
            if start >= done:  # Secrets that overlap share one mark.
                parts += [text[done:start], HIDDEN]
            done = max(done, stop)
        return "".join([*parts, text[done:]])


def _settings(text: str) -> Iterator[tuple[str, str]]:
    for name, double_quoted, single_quoted, bare in re.findall(SETTING, text):
        yield name, double_quoted or single_quoted or bare.partition(" #")[0].strip()


def _like_passwords(text: str) -> list[str]:
    """A long word of upper case, lower case and digits is taken for a password, whatever its name."""
    shape = r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)[^\s/]{10,200}"
    return [value for _, value in _settings(text) if re.fullmatch(shape, value)]


def _sure_secrets(file_name: str, text: str) -> Iterator[str]:
    for name, value in _settings(text):
        yield from _if_named(name, value)
        # The value may have settings of its own, as a connection string or a URL's query does.
        yield from re.findall(rf"(?i){NAME}=([^;&\s]+)", value)
    yield from _url_passwords(text)
    for ending, pattern in BY_FILE.items():
        if file_name.lower().endswith(ending):
            yield from re.findall(pattern, text)
    # A file of one word is a bare token, unless that word is a setting. Base64 has "=" only at its end.
    words = text.split(maxsplit=1)
    if len(words) == 1 and "=" not in words[0].rstrip("="):
        yield words[0]


def _if_named(name: str, value: str) -> list[str]:
    """The lines of the value, if the name is that of a secret."""
    return [line.strip() for line in value.splitlines()] if re.search(SECRET_NAME, name) else []


def _url_passwords(text: str) -> list[str]:
    found = re.findall(IN_URL, text) if "@" in text else []
    return [*found, *map(unquote, found)]
