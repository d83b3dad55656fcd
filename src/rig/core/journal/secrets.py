"""Takes secret values out of text before it is stored: those that rig knows of, and those that look like one."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import quote, unquote

from rig.core.journal.patterns import BY_FILE, IN_URL, NAME, PLACEHOLDER, PLACES, RANDOM, SECRET_NAME, SETTING, SHAPES

HIDDEN = "[hidden-by-rig]"
# Mere guesses stop earlier, so that one large file cannot crowd out another's password.
MAX_KNOWN, _MAX_GUESSED = 5000, 4000
# A shorter value would be found in ordinary words.
_SHORTEST = 6
_PLAIN = ("true", "false", "none", "null", "bearer", "basic", "token", HIDDEN)


class Secrets:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self._known: set[str] = set()
        for name, value in environment.items():
            for secret in (*_if_named(name, value), *_url_passwords(value)):
                self._learn(secret, Path(), MAX_KNOWN)

    def learn_file(self, path: Path, text: str) -> None:
        """Of a secret file: the values with telling names, and every word that looks random."""
        for secret in _sure(path.name, text) if len(self._known) < MAX_KNOWN else ():
            self._learn(secret, path.parent, MAX_KNOWN)
        for word in re.finditer(RANDOM, text) if len(self._known) < _MAX_GUESSED else ():
            if re.search(r"\d|[a-z][A-Z]", word["value"] or ""):
                self._learn(word["value"], path.parent, _MAX_GUESSED)

    def _learn(self, value: str, folder: Path, most: int) -> None:
        if not _SHORTEST <= len(value) <= 5000 or len(self._known) >= most or value.lower() in HIDDEN:
            return
        # A setting such as SSH_KEY often names a file, and the journal has to be able to name it too.
        is_path = ("/" in value or "." in value) and os.path.exists(folder / value)
        if not is_path and not re.fullmatch(PLACEHOLDER, value):
            # As it is, in a URL, in JSON and between the shell's single quotes.
            forms = (
                value,
                quote(value, safe="", errors="replace"),
                json.dumps(value)[1:-1],
                value.replace("'", "'\"'\"'"),
            )
            self._known.update(form.lower() for form in forms)

    def hide(self, text: str) -> str:
        """Only what is surely secret, so that source code comes through whole."""
        return self._without(SHAPES, text)

    def hide_in_command(self, text: str) -> str:
        """Also whatever stands where a secret goes, such as after `--password`."""
        return self._without(SHAPES + PLACES, text)

    def _without(self, patterns: tuple[str, ...], text: str) -> str:
        """All are looked for in the text as it came, or hiding one could remove what gives the next away."""
        if not text:
            return text
        lowered = text.lower()
        # In any case, as a host's name is lowered.
        patterns += tuple(f"(?i)(?P<value>{re.escape(value)})" for value in self._known if value in lowered)
        found = (match for pattern in patterns for match in re.finditer(pattern, text))
        parts, at = [], 0
        for start, stop in sorted(match.span("value") for match in found if match["value"].lower() not in _PLAIN):
            if start >= at:
                parts += [text[at:start], HIDDEN]
            at = max(at, stop)
        return "".join([*parts, text[at:]])


def _sure(file_name: str, text: str) -> Iterator[str]:
    for name, double, single, bare in re.findall(SETTING, text):
        value = double or single or bare.partition(" #")[0].strip()
        yield from _if_named(name, value)
        # In a connection string or a URL's query.
        yield from re.findall(rf"(?i){NAME}=([^;&\s]+)", value)
        if re.fullmatch(r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)[^\s/]{10,200}", value):
            yield value
    yield from _url_passwords(text)
    for ending, pattern in BY_FILE.items():
        yield from re.findall(pattern, text) if file_name.lower().endswith(ending) else ()
    if len(words := text.split(maxsplit=1)) == 1 and "=" not in words[0].rstrip("="):
        yield words[0]


def _if_named(name: str, value: str) -> list[str]:
    return [line.strip() for line in value.splitlines()] if re.search(SECRET_NAME, name) else []


def _url_passwords(text: str) -> list[str]:
    return [form for value in re.findall(IN_URL, text) for form in (value, unquote(value))] if "@" in text else []
