"""Finds the secrets in the text of a settings file: JSON, YAML, TOML, INI, HCL, XML, or code that only sets names.

No format is parsed. The text is read as names and values, so a stand-in keeps its form, and a broken file works too.
"""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from rig.core.basics.credentials import MARK, hide_in_text
from rig.core.basics.masking import ORDINARY, RANDOM_RUN
from rig.core.basics.plain_settings import is_plain, is_secret_name, is_wordy
from rig.core.basics.secret_names import SECRET_NAME
from rig.core.basics.secret_patterns import IN_URL, PLACEHOLDER, SHAPES

# Names of files, or of tables in them, in which every value is a secret. In a private file, a password may be a word.
_ALL_SECRET = r"(?i)(?<![a-z])(secrets|credentials|passwords|tokens|api[_-]?keys)(?![a-z])"
_PRIVATE = r"(?i)secret|credential|password|private|(?<![a-z])local(?![a-z])|\.tfvars"
_NO_SECRET = r"(?i)pub(lic|lishable)?[_-]?key|cache|page|idempot"
_CODE = (".py", ".php", ".js", ".cjs", ".mjs", ".ts", ".rb", ".exs", ".xml", ".config")
_HINTS = (b"secret", b"token", b"pass", b"pw", b"key", b"credential", b"auth", b"dsn", b"salt", b"@", b"hooks", b"eyj")
_TOKEN_HINTS = rb"gh[pousr]_|_pat_|glpat-|xox|k_live_|sk-|hf_|npm_|AIza|AKIA"

_QUOTED = r'''"""(?s:.*?)"""|\'\'\'(?s:.*?)\'\'\'|"(?:\\.|[^"\\\n])*+"|'(?:\\.|[^'\\\n])*+\''''
_BARE = r"""(?:-?[\d.]++|true|false|null)(?=\s*[,\]}])|(?![|>][+-]?\s|-\s)[^\s{}\[\](),](?:[^\r\n]*[^\s])?"""
_ITEM = r"""(?mx)
    ^[ \t]*+\[++(?P<table>[\w."' -]++)\]++[ \t]*+\r?$
  | (?<!\S)(?:\#|//|;|<!--)[ \t]*+(?P<remark>(?:(?![ ]?-->)[^\r\n])*+)
  | <(?P<tag>[\w.:-]++)>(?P<text>[^<\r\n]++)(?=</)
  | (?:(?:\bdefine\([ ]?|\b(?:key|name)=(?="[^"]*"[ ]value=)|(?<![\w.$-]))
       (?P<name>"[^"\n]*+"|'[^'\n]*+'|(?<![\w.$-])[A-Za-z_$][\w.$-]*+)
       (?:\]?[ \t]*+(?:=>|=(?!=)|:(?![\w/])|(?<=["']):)|(?<=[A-Z]["']),|(?<=")[ ]value=)[ \t]*+)
    (?P<value>(?:QUOTED)(?![^\s,;)\]}/>?])|BARE)?
  | (?P<alone>(?:QUOTED)|BARE)
"""
# What stands where a secret would, and is none: another setting's name, a template, a path, a version.
_NO_VALUE = (
    r"(?s).*(\$\{|\{\{|<%|\$\(|%\(|\s).*|[<\[%{].*[>\]%}]|(.)\2+|\$[A-Z_]+|[A-Z]+(_[A-Z]+)+|[~.]*/[\w./-]+|\w+://.*"
    r"|[v^~>=]*\d+\.\d+\.\d.*|(workspace|catalog|npm|file|link|env|arn|vault):.*|ENC[\[(].*"
)


class _Value(NamedTuple):
    start: int
    end: int
    text: str
    name: str
    # Whether it lies in a table or a file that has secrets alone.
    is_among_secrets: bool


def max_size(path: str) -> int:
    """Settings are small. A larger file is data, unless its name says otherwise."""
    return 1 << 20 if re.search(_PRIVATE, path.rpartition("/")[2]) else 64 << 10


def secrets_in(path: str, content: bytes) -> list[str]:
    """The values that are surely secret. A file with none is an ordinary one."""
    name, lowered = path.rpartition("/")[2], content.lower()
    is_private = bool(re.search(_PRIVATE, name))
    if not (is_private or any(hint in lowered for hint in _HINTS) or re.search(_TOKEN_HINTS, content)):
        return []
    text = os.fsdecode(content)
    found = [match["value"] for shape in SHAPES for match in re.finditer(shape, re.sub(r"\n[ \t]+", "\n", text))]
    found += re.findall(r"(?:hooks\.slack\.com/services/|/api/webhooks/)([\w/-]{16,})", text)
    found = [part for each in found for part in re.split(r"\\n|\s", each) if part and "EXAMPLE" not in part]
    inner = re.findall(IN_URL, text) + re.findall(r"(?i)[;?&](?:password|pwd|accountkey|token|sig)=([^;&\s\"']+)", text)
    found += [each for each in inner if _is_password(each, may_be_a_word=is_private)]
    found += [value.text for value in _values(name, text) if _is_sure(value, is_private=is_private)]
    return [each for each in found if MARK not in each]


def _is_sure(value: _Value, *, is_private: bool) -> bool:
    if re.search(r"(?i)(pass(wd|word|phrase)?|secret)$", value.name):
        return _is_password(value.text, may_be_a_word=is_private)
    if re.search(SECRET_NAME, value.name):
        # Most keys in settings are no secrets, as a sort key is not.
        is_telling = is_private or re.search(r"(?i)api|access|auth|secret|token|private", value.name)
        is_sure = (is_telling or re.search(RANDOM_RUN, value.text)) and not re.search(_NO_SECRET, value.name)
    else:
        is_sure = (
            value.is_among_secrets and re.fullmatch(r"(?=.*\d)[\w+/=.-]{8,}", value.text) and not is_wordy(value.text)
        )
    return bool(is_sure) and _is_password(value.text, may_be_a_word=False)


def hide_values(path: str, content: bytes) -> bytes:
    """The same text, with a marker for each value that may be secret."""
    text, parts, done = os.fsdecode(content), [], 0
    for value in _hidden(path, text):
        parts += [text[done : value.start], MARK]
        done = value.end
    return os.fsencode("".join([*parts, text[done:]]))


def put_values_back(path: str, edited: bytes, real: bytes) -> bytes | None:
    """The real file with the edit that was made to its stand-in. None unless each value stays hidden, by its name."""
    hidden, (first, *rest) = _hidden(path, os.fsdecode(real)), os.fsdecode(edited).split(MARK)
    if not hidden or len(hidden) != len(rest):
        return None
    whole = first + "".join(value.text + after for value, after in zip(hidden, rest, strict=True))
    now = iter([(each.name, each.text) for each in _hidden(path, whole)])
    is_kept = all((each.name, each.text) in now for each in hidden)
    return os.fsencode(whole) if is_kept and secrets_in(path, os.fsencode(whole)) else None


def _is_password(text: str, *, may_be_a_word: bool) -> bool:
    if len(text) < 6 or not text.isascii() or re.fullmatch(_NO_VALUE, text) or re.fullmatch(PLACEHOLDER, text):
        return False
    is_phrase = re.fullmatch(r"(?=.*[_-])[\w-]{16,}", text)
    return may_be_a_word or (
        not re.fullmatch(ORDINARY, text) and bool(is_phrase or re.search(r"\d", text) or not is_wordy(text))
    )


def _hidden(path: str, text: str) -> list[_Value]:
    sure = set(secrets_in(path, os.fsencode(text)))

    def is_shown(value: _Value) -> bool:
        if not value.text or value.text in sure:
            return not value.text
        if value.is_among_secrets or is_secret_name(value.name):
            return is_plain(value.name if value.name.lower().endswith("port") else "", value.text)
        is_innocent = is_wordy(value.text) and hide_in_text(value.text) == value.text
        return (is_innocent or is_plain(value.name, value.text)) and not any(each in value.text for each in sure)

    return [value for value in _values(path.rpartition("/")[2], text) if not is_shown(value)]


def _values(file_name: str, text: str) -> Iterator[_Value]:
    # In code, only what is in quotes is a value.
    is_code = file_name.endswith(_CODE)
    item = _ITEM.replace("QUOTED", _QUOTED).replace("BARE", "(?!)" if is_code else _BARE)
    # The names that the text is inside of, each with its column.
    above, table = list[tuple[int, str]](), ""
    for found in re.finditer(item, text.replace("\ufeff", " ")):
        column, group = found.start() - text.rfind("\n", max(0, found.start() - 200), found.start()), found.lastgroup
        name = (found["name"] or found["tag"] or "").strip("\"'")
        if group == "table":
            above, table = [], found["table"]
            continue
        if group != "remark":
            # What stands alone may be an item of a list, which need not be indented.
            above = [each for each in above if each[0] < column + (not name)]
        is_among_secrets = bool(re.search(_ALL_SECRET, " ".join([file_name, table, *(each for _, each in above)])))
        # What looks like a name may be a token, or the end of something in base64.
        if re.search(RANDOM_RUN, name):
            start, end = found.span("name" if found["name"] else "tag")
            quote = int(text[start] in "\"'")
            yield _Value(start + quote, end - quote, name, "key", is_among_secrets)
        elif group == "name" and found[0].endswith("=") and not is_code and above and is_secret_name(above[-1][1]):
            yield _Value(*found.span(), found[0], "key", is_among_secrets)
        elif group == "name":
            above.append((column, name))
        if group and group != "name":
            start, end = found.span(group)
            quotes = re.match(r"""(?s)(\"\"\"|'''|["'])(?=.*\1\Z)""", found[group])
            width = quotes.end() if quotes else 0
            own_name = name or (found[group] if group == "remark" else above[-1][1] if above else "setting")
            yield _Value(start + width, end - width, text[start + width : end - width], own_name, is_among_secrets)
