"""Keeps text from a model or a file from acting on a terminal."""

import posixpath
import re
import unicodedata

_NOT_PLAIN_ASCII = re.compile(r"[^ -~]")
# Letters and marks that a terminal draws as nothing: fillers, joiners and variation selectors.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\uffa0\ufe00-\ufe0e"
                    "\U000e0100-\U000e01ef]")  # fmt: skip


def visible(text: str, keep: str = "") -> str:
    """Spell out every control or invisible character, apart from those in `keep`."""

    def spell(match: re.Match[str]) -> str:
        char = match.group()
        # Unicode's categories C and Z are the control characters and the separators, such as odd spaces.
        hidden = unicodedata.category(char)[0] in "CZ" or _BLANK.match(char)
        return char.encode("unicode_escape").decode() if hidden and char not in keep else char

    return _NOT_PLAIN_ASCII.sub(spell, text)


def one_line(text: str, width: int = 200) -> str:
    """A safe, shortened form for progress lines. Never use it where a person has to approve the text."""
    line = visible(" ".join(text[: width * 4].split()))
    return line if len(line) <= width else line[: width - 1] + "…"


def shared_folder(paths: list[str]) -> str:
    """The folder that holds all of several paths, with a final slash, unless that is the whole work tree."""
    shared = posixpath.commonpath(paths) if len(paths) > 1 else ""
    return f"{shared}/" if shared and shared not in paths else ""


def some_files(paths: list[str]) -> str:
    if len(paths) <= 2:
        return " and ".join(paths)
    folder = shared_folder(paths)
    return f"{len(paths)} files under {folder}" if folder else f"{len(paths)} files ({paths[0]}, {paths[1]}, ...)"
