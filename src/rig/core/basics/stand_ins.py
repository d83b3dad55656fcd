"""What a command sees in place of a secret file."""

import os
import re
from collections import Counter
from collections.abc import Collection

from rig.core.basics.credentials import MARK
from rig.core.basics.plain_settings import is_plain, is_plain_remark

MAX_READ = 1 << 20
_ENV_FILE = re.compile(r"^\.env\b|^\.env_|^\.envrc|\.env$|^\.dev\.vars$|^\.flaskenv$")
# An assignment, or else any other line. A quoted value can span lines, and those must not be taken for further names.
_STATEMENT = re.compile(
    r"""[ \t]*(?P<export>export[ \t]+)?(?P<name>[A-Za-z_]\w{0,63})[ \t]*=[ \t]*"""
    r"""(?P<value>"(?:\\.|[^"\\])*"?|'[^']*'?|`[^`]*`?|[^\r\n]*?(?=[ \t]#|[\r\n]|\Z))(?P<rest>[^\r\n]*)|[^\r\n]+""",
    re.DOTALL | re.ASCII,
)
# A direnv file that only says `use flake` or `layout python` holds no secret.
_MAY_SET_A_SECRET = re.compile(r"[=:]|[A-Za-z0-9+/_-]{20}")
_DIRECTIVE = re.compile(r"\s*(use|layout|dotenv\w*|source_(up|env)\w*|PATH_add|watch_file|strict_env)( (?P<words>.*))?")
_KEY_BLOCK = re.compile(r"-----BEGIN .*?(-----END |\Z)", re.DOTALL)
_RUNS_ON = re.compile(r"\n[ \t#]*(export[ \t]+)?[A-Za-z_]\w*[ \t]*=(?![=\s]*(-----END|$))|\A([\"'`])(?s:.*)(?<!\3)\Z")
_HEADING = f"# {MARK}: a stand-in for a secret file"


def stand_in(path: str, content: bytes, *, hide_settings: bool = False, allowed: Collection[str] = ()) -> bytes | None:
    """What a command sees in place of a secret file, or None if the file plainly holds no secret.

    In an env file, the `allowed` names keep their values.
    """
    name, text = path.rpartition("/")[2].lower(), content.decode("utf-8-sig", errors="replace")
    blocks = set(re.findall(r"-----BEGIN ([A-Z0-9 ]+)-----", text))
    certificates = name.endswith(".pem") and blocks and blocks <= {"CERTIFICATE", "PUBLIC KEY"}
    settings = name == ".npmrc" and not re.search(r"(?i)auth|token|password|key|otp|//\S*@", text)
    set_up = name.startswith(".envrc") and not _MAY_SET_A_SECRET.search(text)
    is_whole = len(content) < MAX_READ
    if not content or ((certificates or settings or set_up) and is_whole):
        return None
    if name.endswith(".json"):
        return b'{"secret": "%b"}\n' % MARK.encode()
    if not is_env_file(path):
        return f"{_HEADING}\n".encode()
    statements = list(_STATEMENT.finditer(_KEY_BLOCK.sub("?", text)))
    if is_whole and not blocks and not hide_settings and all(map(_hides_nothing, statements)):
        return None
    values = {name: value for name, value in assignments(text) if name in allowed}
    lines = [
        _line(each, values[each["name"]]) if each["name"] in values else _shown(each, hide_settings)
        for each in statements
    ]
    return "\n".join([_HEADING, *filter(None, lines), ""]).encode()


def assignments(text: str) -> list[tuple[str, str]]:
    """Each name with its value as it is written. A quote that was left open may have run into other secrets."""
    found = (
        (each["name"], each["value"].strip(), each["rest"].strip())
        for each in _STATEMENT.finditer(text)
        if each["name"]
    )
    return [(name, value) for name, value, rest in found if rest[:1] in ("", "#") and not _RUNS_ON.search(value)]


def put_back_in_env_file(path: str, shown: bytes, edited: bytes, real: bytes) -> bytes | None:
    """The real file with the edit that was made to its stand-in. None unless each hidden value was left alone."""
    old, new = (os.fsdecode(text).splitlines() for text in (shown, edited))
    gone, added = Counter(old) - Counter([_HEADING, *new]), list((Counter(new) - Counter(old)).elements())
    text = os.fsdecode(real)
    if not is_env_file(path) or _HEADING not in new or not (gone or added) or MARK in "".join([*gone, *added]):
        return None
    # An open quote could make a hidden value a part of another, or the end of one a name that is shown.
    may_be_open = any(line.count(quote) % 2 or f"\\{quote}" in line for line in added for quote in "\"'`")
    if may_be_open or (gone and _KEY_BLOCK.search(text)):
        return None

    def edit(statement: re.Match[str]) -> str:
        # A line that held the marker is never among those that are gone.
        if not statement["name"] or not gone[line := _line(statement, statement["value"].strip())]:
            line = _shown(statement, hide_settings=False)
        if not gone[line]:
            return statement[0]
        gone[line] -= 1
        successors = [each for each in added if each.partition("=")[0] == line.partition("=")[0]]
        return added.pop(added.index(successors[0])) + (statement["rest"] or "") if successors else ""

    text, end = _STATEMENT.sub(edit, text), "\r\n" if "\r\n" in text else "\n"
    lines = "".join(line + end for line in added)
    return None if +gone else os.fsencode(text + (end if lines and not text.endswith("\n") else "") + lines)


def is_env_file(path: str) -> bool:
    return bool(_ENV_FILE.search(path.rpartition("/")[2].lower()))


def _shown(statement: re.Match[str], hide_settings: bool) -> str:
    if not statement["name"]:
        return statement[0] if _is_directive(statement[0]) and not hide_settings else ""
    name, value = statement["name"], statement["value"].strip()
    if _ends_base64(statement):
        return ""
    if hide_settings:
        is_port = re.fullmatch(r"(\w+_|PG)?PORT=\d{1,5}", f"{name}={value}")
        is_shown = value.lower() in ("", "true", "false", "0", "1") or bool(is_port)
    else:
        is_shown = _has_plain_value(statement)
    return _line(statement, value if is_shown else MARK)


def _line(assignment: re.Match[str], value: str) -> str:
    return f"{assignment['export'] or ''}{assignment['name']}={value}"


def _ends_base64(assignment: re.Match[str]) -> bool:
    """The last line of something in base64 looks like a name with no value."""
    value = assignment["value"].strip()
    return not value.strip("=") and bool(value or not assignment["name"].isupper())


def _has_plain_value(assignment: re.Match[str]) -> bool:
    value, rest = assignment["value"].strip(), assignment["rest"].strip()
    if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
        value = value[1:-1]
    return rest[:1] in ("", "#") and "\n" not in value and is_plain(assignment["name"], value)


def _is_directive(line: str) -> bool:
    found = _DIRECTIVE.fullmatch(line)
    return found is not None and all(is_plain("argument", word) for word in (found["words"] or "").split())


def _hides_nothing(statement: re.Match[str]) -> bool:
    """A comment counts too, because old passwords are often kept in one."""
    if statement["name"]:
        return _has_plain_value(statement) and not _ends_base64(statement) and is_plain_remark(statement["rest"])
    line = statement[0].strip()
    if not line.startswith("#"):
        return not line or _is_directive(line)
    inner = _STATEMENT.fullmatch(line.lstrip("# "))
    return _hides_nothing(inner) if inner and inner["name"] else is_plain_remark(line)
