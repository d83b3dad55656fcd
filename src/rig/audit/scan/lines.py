"""Reads the formats that are a statement to a line, by handing each to the shell reader."""

import re
from collections.abc import Iterator

from rig.audit.scan import meaning
from rig.audit.scan.match import Scan, SourceText, TooComplex
from rig.audit.scan.shell import is_one_wrapped_command
from rig.audit.scan.switches import has_clue, may_hold, tool_of
from rig.audit.scan.wrapping import find_wrap

MAX_STATEMENT = 20_000  # Finding quotes can take time with the square of this.
_QUOTED = r""""(?:[^"\\\n]|\\.)*"|'[^'\n]*'"""
_COMMENT = re.compile(r"\s*(#|;|//|/\*|\*\s+[^\s*\d]|::|<!--|--\s|@?rem\s)", re.IGNORECASE)
_ASSIGNMENT = re.compile(
    r"""\s*(?:-\s+)?(?:[\w%./-]+:\s+(?=[\w ]+[:?+]?=))?(?:(?:export|override|set|const|let|var)\s+)*"""
    r"""(?:\$env:|ENV\[|\$)?["']?([A-Za-z_][\w.-]*)["']?\]?\s*(:{0,2}=|[?+]=|:(?=\s))\s*(.*)""",
    re.DOTALL | re.IGNORECASE,
)
_SHOWS = re.compile(r"(?i)print|puts|echo|log\w*[.(!]|errorf?\(|warn|write-|contains|assert|expect|\bcase\b|[=!]=")
_ENTRYPOINT = re.compile(r"(?im)^[ \t]*ENTRYPOINT\s(.*)")
_ENTRYPOINT_WORD = r"[^\s\"',\[\]]+"
_CRON = re.compile(r"^\s*(@(reboot|\w+ly)|[\d*][\d*/,-]*(\s+[\w*/,-]+){4})\s")


def _statements(scan: Scan, text: SourceText, docker: bool = False) -> Iterator[SourceText]:
    """Lines joined by backslashes. A comment among them keeps its row, and so does a blank line in a Dockerfile."""
    held: list[str] = []
    rows = [*text.text.split("\n"), ""]
    for row, line in enumerate(rows):
        scan.tick()
        if held and (line.lstrip().startswith("#") or (docker and not line.strip() and row + 1 < len(rows))):
            held.append("\\")
        elif line.rstrip().endswith("\\") and (held or not _COMMENT.match(line)):
            held.append(line.rstrip())
        else:
            statement = "\n".join([*held, line])
            if len(statement) > MAX_STATEMENT and may_hold(statement, scan.tools):
                raise TooComplex
            if statement.strip() and len(statement) <= MAX_STATEMENT:
                yield text.part(statement, row - len(held))
            held = []


def read_lines(scan: Scan, text: SourceText, make: bool = False) -> None:
    """Makefiles, env files, systemd units and crontabs. It is also the best effort for any other format."""
    if make:
        text = text.part(re.sub(r"\$\((\w+)\)", r"${\1}", text.text).replace("$$", "$"))
    name, open_conditions = "", 0
    for line in _statements(scan, text):
        if _COMMENT.match(line.text):
            continue
        bare = re.sub(rf"({_QUOTED})|\s(?:#|//).*", lambda found: found[1] or "", line.text).rstrip()
        if make and (directive := re.match(r" *(ifn?(eq|def)|endif)\b", bare)):
            open_conditions += -1 if directive[1] == "endif" else 1
        found = None if make and bare.startswith("\t") else _ASSIGNMENT.fullmatch(bare)
        if found:
            value = found[3].rstrip(",;")
            value = value[1:-1] if re.fullmatch(_QUOTED, value) else value.lstrip("@+!:")
            value = re.sub(r"^-(?=/)", "", value) if not make else value.removeprefix("; ")
            # In YAML that would not parse, a variable's name and value are still on neighbouring lines.
            variable = name if found[1] == "value" else found[1]
            meaning.assign(scan, variable, line.part(value), append=found[2] == "+=", optional=open_conditions > 0)
            name = value if found[1] == "name" else ""
            if meaning.is_prose(found[1]):
                continue
        if make:  # It runs these itself, whatever quotes they stand in.
            for script in re.findall(r"\$\(shell\s([^()]*)\)", bare):
                meaning.string(scan, line.part(script), sure=True)
        if make and not found:
            meaning.string(scan, line.part(re.sub(r"^\s*[@+-]*(\$\{\w+\}(?=\w))?", "", bare)), sure=bare[:1].isspace())
        elif "--" in bare or has_clue(bare):
            cron = _CRON.sub("", bare)
            meaning.string(scan, line.part(re.sub(r"^\s*(- |[@&!])", "", cron)), sure=cron != bare)
            # The strings of a command are its arguments, so they are inside `rig wrap` if it is.
            with scan.within(wrap=is_one_wrapped_command(scan, line.part((value if found else cron).lstrip("&@- \t")))):
                _strings(scan, line.part(bare), found[1] if found else "")


def _strings(scan: Scan, line: SourceText, key: str) -> None:
    """The strings of a line in an unknown language, unless it seems to show or compare them."""
    if not _SHOWS.search(re.sub(_QUOTED, "", line.text)):
        words = [line.part(quoted[1:-1]) for quoted in re.findall(_QUOTED, line.text)]
        if len(words) == 2 and re.search("(?i)env", line.text):
            scan.setting((words[0].text,), words[1])
        for statement in re.findall(rf"(?:{_QUOTED}|[^;&|])+", line.text):
            meaning.walk(scan, (key,), [line.part(quoted[1:-1]) for quoted in re.findall(_QUOTED, statement)])


def read_dockerfile(scan: Scan, text: SourceText) -> None:
    """Turn it into a shell script, row for row."""
    rows = text.text.split("\n")
    receivers = _receivers_of_cmd(scan, text)
    receiver, heredoc = next(receivers), None
    for line in _statements(scan, text, docker=True):
        found = re.match(r"(?is)\s*(?:ONBUILD\s+)?([a-z]+)[ \t]+(?:--\S+\s+(?:\\\n\s*)?)*(.*)", line.text)
        if heredoc or not found:
            heredoc = None if line.text.strip() == heredoc else heredoc
            continue
        word, rest = found[1].upper(), found[2]
        rest = "\\\n" * line.text[: found.start(2)].count("\n") + rest
        if opened := re.search(r"(?<!<)<<-?[\"']?(\w+)", rest):
            heredoc = opened[1]
        if word == "FROM":
            receiver = next(receivers, "")
        if word == "HEALTHCHECK":
            rest = re.sub(r"(?i)\bCMD\s", "", rest, count=1)
        if re.match(r'[\s\\]*\[[\s\\]*"', rest):
            rest = re.sub(rf"({_QUOTED})|[\[\],]", lambda part: part[1] or " ", rest)
        if word in ("ENV", "ARG"):
            rest = "export " + re.sub(r"(?s)^(\w+)[ \t]+(?!=)([\s\\]*)(.*)", _old_env, rest)
        elif word == "CMD" and receiver:
            rest = f"exec {receiver} {rest}"
        elif word == "COPY" and heredoc:
            rest = f"tee {rest}"
        elif word == "RUN" and rest.startswith("<<"):
            rest = f"sh {rest}"
        elif word not in ("RUN", "CMD", "ENTRYPOINT", "HEALTHCHECK"):
            rest = "\n" * rest.count("\n")
        row = line.line - text.line
        rows[row : row + line.text.count("\n") + 1] = rest.split("\n")
    scan.read("shell", text.part("\n".join(rows)))


def _receivers_of_cmd(scan: Scan, text: SourceText) -> Iterator[str]:
    """What CMD is handed to, for the lines before the first FROM and then for each stage.

    An agent in the last ENTRYPOINT counts for every stage. `rig wrap` counts only where it is known to be in force.
    """
    whole = re.sub(r"\\[ \t]*\n", " ", text.text)
    last = "".join(_ENTRYPOINT.findall(whole)[-1:])
    last_words = [text.part(word) for word in re.findall(_ENTRYPOINT_WORD, last)]
    tool = "" if find_wrap(last_words) else next(filter(None, (tool_of(word.text) for word in last_words)), "")
    by_stage: dict[str, str] = {}
    for stage in re.split(r"(?im)^(?=[ \t]*FROM[ \t])", f"\n{whole}"):
        header = re.match(r"(?i)[ \t]*FROM[ \t]+(?:--\S+[ \t]+)*(\S+)(?:[ \t]+AS[ \t]+(\S+))?", stage)
        inherited = by_stage.get(header[1].lower(), "") if header else ""
        entrypoint = [inherited, *_ENTRYPOINT.findall(stage)][-1]
        if header and header[2]:
            by_stage[header[2].lower()] = entrypoint
        words = [text.part(word) for word in re.findall(_ENTRYPOINT_WORD, entrypoint)]
        call = find_wrap(words)
        if call and entrypoint.lstrip().startswith("[") and meaning.is_wrapped(scan, words):
            yield "rig wrap --" if call.agent or call.own[-1].text == "--" else "rig wrap"
        else:
            yield tool


def _old_env(found: re.Match[str]) -> str:
    """`ENV NAME all of the rest`."""
    value = found[3].strip()
    value = value if re.fullmatch(_QUOTED, value) else "'" + value.replace("'", "") + "'"
    return f"{found[1]}={value}" + "\n" * found[2].count("\n")
