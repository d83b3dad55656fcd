"""Finds the secrets in the text of a settings file: JSON, YAML, TOML, INI, HCL, XML, or code that only sets names.

No format is parsed. The text is read as names and values, so a stand-in keeps its form, and a broken file works too.
"""

import codecs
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
_PRIVATE = r"(?i)(secret|credential|password|private)(?!.*\.(py|[jt]s|rb|php)$)|(?<![a-z])local(?![a-z])|\.tfvars"
_NO_SECRET = r"(?i)pub(lic|lishable)?[_-]?key|cache|page|idempot"
_UTF_16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_CODE = (".py", ".php", ".js", ".cjs", ".mjs", ".ts", ".rb", ".exs", ".xml", ".config")
# Most files have none of these, in lower case, and need no closer look.
_HINT = (
    rb"(?:secret|token|pass|pw|key|credential|auth|salt)[\w-]{0,9}+[\"'\]]?(?: value)? {0,99}[:=>, \t]"
    rb"[\s\"'`|>-]*+(?:\S{6}|b|&)"
    rb"|://[^\s/]*@|private key|hooks|eyj|gh[pousr]_|_pat_|glpat-|xox|k_live_|\bsk-|hf_|npm_|aiza|akia"
)
# A secret inside a longer value, or on a line of another form: a connection string, a header, `requirepass VALUE`.
_WITHIN = (
    r"(?im)(?:pass(?:word|wd)?|pwd|secret|token|(?:api|access|account|secret)[_-]?key|authorization|[?&]sig)"
    r"""["']?(?:[ \t]*+[:=]|[ ](?=\S++\r?$))[ \t]*+"""
    r"""(?:&\w+ )?["'`]?(?:bearer |basic )?([^\s"'`,;&<>(){}\[\]]++)(?![(\[])"""
)
# Under these names, words with digits are no secret.
_ABOUT_A_PLACE = r"(?i)(host|server|name|user|database|image|version|type|region|zone|model)$"

_QUOTED = r'''"""(?s:.*?)"""|\'\'\'(?s:.*?)\'\'\'|"(?:\\.|[^"\\\n])*+"|'(?:\\.|[^'\\\n])*+\''''
_BARE = r"""(?:-?[\d.]++|true|false|null)(?=\s*[,\]}])|(?![|>][+-]?\s|-\s)[^\s{}\[\](),](?:[^\r\n]*[^\s])?"""
_TYPED = r":[ ][\w.\[\]| ]{1,40}=(?![=>])"
_ITEM = r"""(?mx)
    ^[ \t]*+\[++(?P<table>[\w."' -]++)\]++[ \t]*+\r?$
  | (?<!\S)(?:\#|//|;|<!--)[ \t]*+(?P<remark>(?:(?![ ]?-->)[^\r\n])*+)
  | <(?P<tag>[\w.:-]++)>(?P<text>[^<\r\n]++)(?=</)
  | (?:(?:\bdefine\([ ]?|\bexport[ ]|(?<!\S):|\b(?:key|name)=(?="[^"]*"[ ]value=)|(?<![\w.$-]))
       (?P<name>"[^"\n]*+"|'[^'\n]*+'|(?<![\w.$-])[A-Za-z_$][\w.$-]*+)
       (?:TYPED|\]?[ \t]*+(?:=>|=(?!=)|:(?![\w/])|(?<=["']):)|(?<=[A-Z]["']),|(?<=")[ ]value=)[ \t]*+)
    (?P<value>(?:QUOTED)(?![^\s,;)\]}/>?])|BARE)?
  | (?P<alone>(?:QUOTED)|BARE)
"""
# What stands where a secret would, and is none: another setting's name, a template, a path, a version.
_NO_VALUE = (
    r"(?s).*(\$\{|\{\{|<%|\$\([A-Za-z_./]+\)|%\([A-Za-z_]+\)[sd]|\s).*|[<\[%{].*[>\]%}]|\$\(.*\)|(.)\2+"
    r"|\$[A-Z_]+|[A-Z]+(_[A-Z]+)+|[~.]*/(?!.*[A-Z].*\d)[\w./-]+|\w+://.*"
    r"|[v^~>=]*\d+\.\d+\.\d.*|(workspace|catalog|npm|file|link|env|arn|vault):.*|ENC[\[(].*"
)


class _Value(NamedTuple):
    start: int
    end: int
    text: str
    name: str
    # Whether it lies in a table or a file that has secrets alone.
    is_among_secrets: bool


def is_telling(path: str) -> bool:
    """Whether a file's name says that it may be private."""
    return bool(re.search(_PRIVATE, path.rpartition("/")[2]))


def max_size(path: str) -> int:
    """Settings are small. A larger file is data, unless its name says otherwise."""
    return 1 << 20 if is_telling(path) else 64 << 10


def text_in(content: bytes) -> str:
    """Some Windows programs save text as UTF-16, with a mark at its start."""
    return content.decode("utf-16", "replace") if content.startswith(_UTF_16) else os.fsdecode(content)


def secrets_in(path: str, content: bytes) -> list[str]:
    """The values that are surely secret. A file with none is an ordinary one."""
    name, text = path.rpartition("/")[2].lower(), text_in(content)
    is_private = is_telling(name)
    if not is_private and not re.search(_HINT, os.fsencode(text).lower()):
        return []
    found = [match["value"] for shape in SHAPES for match in re.finditer(shape, re.sub(r"\n[ \t]+", "\n", text))]
    found += re.findall(r"(?:hooks\.slack\.com/services/|/api/webhooks/)([\w/-]{16,})", text)
    found = [part for each in found for part in re.split(r"\\n|\s", each) if part and "EXAMPLE" not in part]
    within = [each for each in re.findall(_WITHIN, text) if re.search(r"\d", each) and not is_wordy(each)]
    inner = re.findall(IN_URL, text) + [each for each in within if not name.endswith(_CODE) or f"{each}`" in text]
    found += [each for each in inner if _is_password(each, may_be_a_word=is_private)]
    for value in _values(name, text):
        # Whether a remark may follow a value depends on the format.
        readings = dict.fromkeys((value.text, re.split(r"\s+[#;]", value.text)[0]))
        found += [each for each in readings if _is_sure(value._replace(text=each), is_private=is_private)][:1]
    return [each for each in found if MARK not in each]


def _is_sure(value: _Value, *, is_private: bool) -> bool:
    text, name = value.text, value.name
    is_password = bool(re.search(r"(?i)(pass(wd|word|phrase)?|secret)$", name))
    is_named = is_password or bool(re.search(SECRET_NAME, name) and not re.search(_NO_SECRET, name))
    if is_private and is_named and (is_password or value.is_among_secrets):
        return _is_password(text.replace(" ", "-").replace("_", "-"), may_be_a_word=True)
    # Most keys in settings are no secrets, as a sort key is not.
    is_likely = is_password or is_private or re.search(r"(?i)api|access|auth|secret|token|private", name)
    if is_named:
        return bool(is_likely or re.search(RANDOM_RUN, text)) and _is_password(text, may_be_a_word=False)
    is_token = re.fullmatch(r"(?=.*\d)\S{8,}|[\w+/=-]{20,}", text) and not is_plain("setting", text)
    return value.is_among_secrets and bool(is_token) and _is_password(text, may_be_a_word=False)


def hide_values(path: str, content: bytes) -> bytes:
    """The same text, with a marker for each value that may be secret."""
    text, parts, done = text_in(content), [], 0
    for value in _hidden(path, text):
        parts += [text[done : value.start], MARK]
        done = value.end
    shown = "".join([*parts, text[done:]])
    return shown.encode("utf-16") if content.startswith(_UTF_16) else os.fsencode(shown)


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
    if may_be_a_word:
        return not re.fullmatch(r"(?i)(?!.*\d).*(your|example|change|replace|placeholder|dummy|xxxx).*", text)
    is_odd = re.search(r"\d", text) or re.fullmatch(r"(?=.*[_-])[\w-]{16,}", text) or not is_wordy(text)
    return bool(is_odd) and not re.fullmatch(ORDINARY, text)


def _hidden(path: str, text: str) -> list[_Value]:
    sure = sorted(set(secrets_in(path, os.fsencode(text))), key=len, reverse=True)
    any_sure = re.compile("|".join(map(re.escape, sure)) or "(?!)")
    hidden = [
        each for each in _values(path.rpartition("/")[2], text) if any_sure.search(each.text) or not _is_shown(each)
    ]
    # A secret may also stand where no value was seen.
    gaps = zip([0, *(each.end for each in hidden)], [*(each.start for each in hidden), len(text)], strict=True)
    return sorted(
        hidden + [_Value(*each.span(), each[0], "", True) for gap in gaps for each in any_sure.finditer(text, *gap)]
    )


def _is_shown(value: _Value) -> bool:
    text, name = value.text, value.name
    if value.is_among_secrets or is_secret_name(name):
        return is_plain(name if name.lower().endswith("port") else "", text)
    words = re.sub(r"(?<=[a-z])\d{1,2}\b", "", text) if re.search(_ABOUT_A_PLACE, name) else text
    return (is_wordy(words) and hide_in_text(text) == text) or is_plain(name, text)


def _values(file_name: str, text: str) -> Iterator[_Value]:
    # In code, only what is in quotes is a value.
    is_code = file_name.lower().endswith(_CODE)
    item = (
        _ITEM.replace("TYPED", _TYPED if is_code else "(?!)")
        .replace("QUOTED", _QUOTED)
        .replace("BARE", "(?!)" if is_code else _BARE)
    )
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
        is_among_secrets = bool(
            re.search(_ALL_SECRET, " ".join(["" if is_code else file_name, table, *(each for _, each in above)]))
        )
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
            own_name = name or (f"{found[group]} remark" if group == "remark" else above[-1][1] if above else "setting")
            yield _Value(start + width, end - width, text[start + width : end - width], own_name, is_among_secrets)
