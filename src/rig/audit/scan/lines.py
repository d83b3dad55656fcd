"""Reads the formats that are a statement to a line, by handing each to the shell reader."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from rig.audit.scan import meaning
from rig.audit.scan.match import Scan, TooComplex
from rig.audit.scan.switches import has_clue, may_hold, tool_of
from rig.audit.scan.words import Word

MAX_STATEMENT = 20_000  # Finding quotes can take time with the square of this.
_QUOTED = r""""(?:[^"\\\n]|\\.)*"|'[^'\n]*'"""
_COMMENT = re.compile(r"\s*(#|;|//|/\*|\*\s+[^\s*\d]|::|<!--|--\s|@?rem\s)", re.IGNORECASE)
_ASSIGNMENT = re.compile(
    r"""\s*(?:-\s+)?(?:[\w%./-]+:\s+(?=[\w ]+[:?+]?=))?(?:(?:export|override|set|const|let|var)\s+)*"""
    r"""(?:\$env:|ENV\[|\$)?["']?([A-Za-z_][\w.-]*)["']?\]?\s*(:{0,2}=|[?+]=|:(?=\s))\s*(.*)""",
    re.DOTALL | re.IGNORECASE,
)
_SHOWS = re.compile(r"(?i)print|puts|echo|log\w*[.(!]|errorf?\(|warn|write-|contains|assert|expect|\bcase\b|[=!]=")
_INSTRUCTION = re.compile(r"(?is)\s*(?:ONBUILD\s+)?([a-z]+)[ \t]+(?:(?:--\S+|CMD)\s+(?:\\\n\s*)?)*(.*)")
_LIST = re.compile(rf"\[(?:[\s\\,]|{_QUOTED})*\]\s*(#.*)?")
_OLD_ENV = re.compile(r"(?s)^(\w+)[ \t]+(?!=)([\s\\]*)(.*)")
_CRON = re.compile(r"^\s*(@(reboot|\w+ly)|[\d*][\d*/,-]*(\s+[\w*/,-]+){4})\s")


def _statements(scan: Scan, text: Word, docker: bool = False) -> Iterator[Word]:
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


def read_lines(scan: Scan, text: Word, make: bool = False) -> None:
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
            if not _SHOWS.search(re.sub(_QUOTED, "", bare)):
                _strings(scan, line.part(cron), found[1] if found else "")


def _strings(scan: Scan, line: Word, key: str) -> None:
    """The strings of a line in an unknown language. Those of `rig wrap` are its arguments, and have been read."""
    words = _quoted(line)
    if len(words) == 2 and re.search("(?i)env", line.text):
        scan.setting((words[0].text,), words[1])
    for statement in re.findall(rf"(?:{_QUOTED}|[^;&|])+", line.text):
        bare = re.findall(rf"{_QUOTED}|\S+", re.sub(r"^\s*(\w+\s*[:?+]?=)?[-@\s]*", "", statement))
        if not meaning.is_wrapped(scan, [line.part(word.strip("\"'")) for word in bare]):
            meaning.walk(scan, (key,), [*_quoted(line.part(statement))])


def _quoted(text: Word) -> list[Word]:
    return [
        text.part(re.sub(r'\\(["\\])', r"\1", found[0][1:-1]), text.text.count("\n", 0, found.start()))
        for found in re.finditer(_QUOTED, text.text)
    ]


def read_dockerfile(scan: Scan, text: Word) -> None:
    """Each instruction is a script or a list of arguments. CMD is handed to the ENTRYPOINT of its stage."""
    entrypoints: dict[str, list[Word]] = {}  # By the name of the stage.
    commands: list[tuple[str, Word]] = []
    stage = ""
    for word, rest in _instructions(scan, text):
        if word == "FROM" and (names := rest.text.lower().split()):
            stage = names[-1] if names[1:] else str(rest.line)
            entrypoints[stage] = entrypoints.get(names[0], [])
        elif word in ("ENV", "ARG"):
            scan.read("shell", rest.part("export " + _OLD_ENV.sub(_new_env, rest.text)))
        elif word in ("RUN", "COPY") and rest.text.startswith("<<"):
            scan.read("shell", rest.part(f"{'sh' if word == 'RUN' else 'tee'} {rest.text}"))
        elif word == "CMD":
            commands.append((stage, rest))
        elif word in ("RUN", "ENTRYPOINT", "HEALTHCHECK"):
            _run(scan, [], rest)
            if word == "ENTRYPOINT":
                entrypoints[stage] = _quoted(rest) if _LIST.fullmatch(rest.text) else []
    for stage, rest in commands:
        receiver = entrypoints.get(stage, [])
        # Any other program is taken to start what it is given.
        _run(scan, receiver if any(tool_of(word.text) for word in receiver) else [], rest)


def _run(scan: Scan, receiver: list[Word], text: Word) -> None:
    if _LIST.fullmatch(text.text):
        meaning.command(scan, receiver + _quoted(text))
    else:
        scan.read("shell", replace(text, wrapped=meaning.is_wrapped(scan, [*receiver])))


def _instructions(scan: Scan, text: Word) -> Iterator[tuple[str, Word]]:
    """Each without its options, and with its here-document."""
    rows, resume = text.text.split("\n"), 0
    for line in _statements(scan, text, docker=True):
        found = _INSTRUCTION.match(line.text)
        if found and (row := line.line - text.line) >= resume:
            rest, resume = found[2], row + line.text.count("\n") + 1
            if opened := re.search(r"(?<!<)<<-?[\"']?(\w+)", rest):
                end = next((n + 1 for n in range(resume, len(rows)) if rows[n].strip() == opened[1]), resume)
                rest, resume = "\n".join([rest, *rows[resume:end]]), end
            yield found[1].upper(), line.part(rest, line.text[: found.start(2)].count("\n"))


def _new_env(found: re.Match[str]) -> str:
    """`ENV NAME all of the rest`."""
    value = found[3].strip()
    value = value if re.fullmatch(_QUOTED, value) else "'" + value.replace("'", "") + "'"
    return f"{found[1]}={value}" + "\n" * found[2].count("\n")
