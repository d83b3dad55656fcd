"""Hides the credentials in git's own files and in scripts, and puts them back in a file that a call has edited."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator

from rig.core.basics.plain_settings import is_plain, is_secret_name

MARK = "hidden-by-rig"

_USER_IN_URL = re.compile(r"""(?<=://)(?P<user>[^\s/:"']*)(?P<password>:[^\s/"]*)?@""")
_PLAIN_USER = re.compile(r"[A-Za-z][a-z._-]{0,19}|oauth2|ec2-user|\$\{?\w+\}?")
_NAME = r"(?:secret|token|passw(?:or)?d|passphrase|credentials?|(?:api|access|private|[_-])key|[_-]pass|[_-]pat)"
# In each of these, the first group stays and the rest is a credential.
_IN_TEXT = (
    r"(?<![A-Za-z0-9])()(?:gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|[sr]k_live_|AKIA)[\w-]{16,}",
    r"(?<![A-Za-z0-9])()(?:sk-|hf_|npm_)(?=[\w-]*[A-Za-z0-9]{16})[\w-]+",
    r"(?i)(\bbearer +|authorization: *(?:basic|token) +)[\w.~+/=-]{6,}",
    rf"""(?i)([?&]\w*(?:{_NAME}|key|sig)=)[^\s&"'$]+""",
    rf"""(?i)({_NAME}(?:=["']?|["']? *[=:] *["']|: +(?=\S*\d)))[\w.~+/=!@#%-]{{6,}}(?![\w(\[])""",
    r"""(\bcurl\b.*\s(?:-u|--user)[ =]?["']?[\w.@-]+:)[^\s"'$]+""",
    r"(hooks\.slack\.com/services/|/api/webhooks/)[\w/-]+",
    r"(-----BEGIN [A-Z ]*PRIVATE KEY-----)[^-]+",
)
# One short command can be held to more than a whole script can: no password option, and no word that looks random.
_IN_A_COMMAND = (
    rf"""(?i)(?:{_NAME}|\bpass|\bkey)["']?[=:] *["']?[\w!@#%]|\s--?[\w-]*(?:{_NAME}|pass|key) +["']?[\w!@#%]"""
    r"""|\bsshpass\b|\b(?:openssl|mysql|login)\b.*\s-[kp]|(?<![\w%])(?=[a-z]*\d)(?=\d*[a-z])[a-z0-9]{16}"""
)
_HEADING = re.compile(r'\s*\[(?P<section>[\w.-]+)(?:\s+"(?:\\.|[^"\\])*")?\s*\]')
_SETTING = re.compile(r"(?s)(?P<start>[\s#;]*(?:\[.*?\]\s*)?(?P<name>[A-Za-z][\w-]*)[ \t]*=[ \t]*)(?P<value>.*?)\s*")
# These only say where a key is, or which.
_NAMES_OF_KEYS = ("signingkey", "sslkey", "sslcert", "puttykeyfile", "access", "proxyauthmethod", "credentialstore")


def hide_in_urls(text: str) -> str:
    def hidden(found: re.Match[str]) -> str:
        user, password = found["user"], found["password"] or ""
        # A token may stand in the user's place, and then the password is a fixed word.
        if user and (not _PLAIN_USER.fullmatch(user) or password in (":", ":x-oauth-basic")):
            user = MARK
        if password not in ("", ":") and not re.fullmatch(r":\$\{?[A-Z_]+\}?", password):
            password = f":{MARK}"
        return f"{user}{password}@"

    return _USER_IN_URL.sub(hidden, text)


def hide_in_text(text: str) -> str:
    for pattern in _IN_TEXT:
        text = re.sub(pattern, rf"\g<1>{MARK}", text)
    return hide_in_urls(text)


def may_hold_credential(command: str) -> bool:
    return hide_in_text(command) != command or bool(re.search(_IN_A_COMMAND, command))


def hide_in_git_file(path: str, content: bytes) -> bytes:
    return os.fsencode("".join(hidden for _, _, hidden in _lines(path, content)))


def put_back(path: str, edited: bytes, real: bytes) -> bytes:
    """Each line that is still as it was shown, and in the same section, gets its real text again.

    A line is put back no more often than the real file has it. So a call cannot copy a token to where it would be
    shown, or point it at another host.
    """
    originals: dict[tuple[str, str], list[str]] = defaultdict(list)
    for section, line, hidden in _lines(path, real):
        if hidden != line:
            originals[section, hidden.strip()].append(line)
    lines = []
    for section, line, _ in _lines(path, edited):
        # A stored conversation has the marker in brackets.
        waiting = originals.get((section, line.replace(f"[{MARK}]", MARK).strip()))
        if waiting:
            line = waiting.pop(0).removesuffix("\n") + ("\n" if line.endswith("\n") else "")
        lines.append(line)
    return os.fsencode("".join(lines))


def is_log(path: str) -> bool:
    """Whether it is one of the files in which git notes down what it did, and which hold no settings."""
    return bool(re.search(r"(^|/)(logs/(HEAD|refs/.+)|FETCH_HEAD)$", path))


def _lines(path: str, content: bytes) -> Iterator[tuple[str, str, str]]:
    """Each line with its section before it, and with its hidden form after it."""
    text, heading, section = os.fsdecode(content), "", ""
    if is_log(path):
        for line in re.findall(r".+\n?|\n", text):
            yield "", line, hide_in_text(line) if "://" in line else line
        return
    # A backslash at the end of a line carries a value on to the next.
    for line in re.findall(r"(?:.*\\\r?\n)*.*\n?", text):
        if found := _HEADING.match(line):
            section = found["section"].lower()
            # A remote may be renamed, because its URL says by itself where the token goes.
            heading = section if section == "remote" else hide_in_urls(found[0].strip())
        yield heading, line, _hide_setting(section, line)


def _hide_setting(section: str, line: str) -> str:
    if section == "filter" or "crypt" in section:
        return line  # Given the marker for a key, a filter would encrypt with it, and git would commit the result.
    if not (found := _SETTING.fullmatch(line)):
        return hide_in_text(line)
    name, value = found["name"].lower(), found["value"]
    if name in ("helper", "username") and section == "credential":
        is_credential = not is_plain(name, value) and not re.fullmatch(r"(cache|store) --(timeout|file)[= ]\S+", value)
    elif name == "proxy" and "://" not in value:
        is_credential = "@" in value  # Git takes `user:password@host` here, with no scheme.
    elif section == "alias" or name == "sshcommand":
        is_credential = may_hold_credential(value)
    else:
        is_credential = name == "extraheader" or (is_secret_name(name) and name not in _NAMES_OF_KEYS)
    if is_credential and value.lower() not in ("", "true", "false"):
        return hide_in_urls(found["start"]) + MARK + line[found.end("value") :]
    # A branch or a person may have any name, and git would act on a changed one.
    return hide_in_urls(line) if section in ("branch", "user") else hide_in_text(line)
