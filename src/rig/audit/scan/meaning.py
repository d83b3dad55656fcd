"""Tells what is run or set from what is only said, whichever format it came from."""

import re
from collections.abc import Sequence
from dataclasses import replace

from rig.audit.scan.kinds import kind_of
from rig.audit.scan.match import Choice, Scan, SourceTable, SourceText, Value, by_default, texts
from rig.audit.scan.programs import ASSIGNMENT, INSTALLS, NAMING_OPTIONS, any_of, only_says, starts_another
from rig.audit.scan.switches import COMMON_NAMES, TOOLS, has_clue, program_name, tool_of
from rig.audit.scan.wrapping import ends_inside_wrap, find_wrap

# The last word of a key or a variable.
_PROSE = any_of("""name title desc description summary help usage hint tip note notes comment message messages msg text
    body label prompt instructions? examples? reason warning error doc docs documentation placeholder pattern regex
    expected if keywords tags enum choices""")
_REFUSES = re.compile(r"deny|denied|disallow|forbid|banned|block(ed|list)|blacklist|exclude")
_SCRIPT = any_of("run scripts? commands? cmds? entrypoint exec start pre post shell bash sh pwsh env environment")


def last_word(key: str) -> str:
    return "".join(re.findall("[A-Z]?[a-z]+|[A-Z]+", key[-100:])[-1:]).lower()


def is_prose(key: str) -> bool:
    return bool(_PROSE.fullmatch(last_word(key)) or _REFUSES.search(key.lower()) or key.startswith(("//", "#")))


def command(scan: Scan, words: Sequence[SourceText], key: str = "", sure: bool = True) -> bool:
    """One command, or the part of one that `key` holds. Unless `sure`, it may be a sentence, which gives False."""
    scan.tick()
    if len(words) == 3 and words[1].text == "=":  # A line of a settings file, in a string.
        scan.setting((words[0].text,), words[2])
    if words and words[0].text.startswith("-"):
        words = [words[0].part(f"${key}"), *words]
    if len(words) in (3, 4) and words[0].text in ("set", "setenv", "setx"):  # fish, csh and Windows
        scan.setting((words[-2].text,), words[-1])
    expanded = _with_full_names(scan, scan.expand_all(words))
    call = find_wrap(expanded)
    if not call:
        return _plain_command(scan, expanded, sure)
    _plain_command(scan, call.own)
    with scan.within(wrap=call.confines):
        _plain_command(scan, call.variables)
        _plain_command(scan, _with_full_names(scan, call.agent))
    _plain_command(scan, call.after)
    if call.confines:
        scan.note_wrapped_uses(words, call.agent)
    return True


def is_wrapped(scan: Scan, words: Sequence[SourceText]) -> bool:
    """Whether these words start `rig wrap`, so that whatever is added to them is inside it."""
    return ends_inside_wrap(scan.expand_all(words))


def _with_full_names(scan: Scan, words: list[SourceText]) -> list[SourceText]:
    """Cursor's program is called `agent`, as much else is. It counts only where it is run, in a file that names it."""
    start = _program_at(words)
    for n in range(start, len(words)):
        tool = COMMON_NAMES.get(program_name(words[n].text[-300:]))
        if not tool or tool not in scan.tools:
            continue
        full = replace(words[n], text=TOOLS[tool].programs[0])
        if n > start and program_name(words[n - 1].text) == tool:  # The editor starts it, in `cursor agent`.
            return [*words[: n - 1], full, *words[n + 1 :]]
        prompts = any(word.text in ("-p", "--print", "--yolo") for word in words[n : n + 50])
        if n == start or (prompts and starts_another(words[start].text)):
            return [*words[:n], full, *words[n + 1 :]]
    return words


def _program_at(words: Sequence[SourceText]) -> int:
    return next((n for n, word in enumerate(words) if not ASSIGNMENT.fullmatch(word.text)), len(words))


def _plain_command(scan: Scan, words: Sequence[SourceText], sure: bool = True) -> bool:
    start = _program_at(words)
    program = words[start].text if start < len(words) else "env"
    tool = tool_of(program)
    runs = tool or starts_another(program) or re.match(r"[.~]{0,2}/\w", program)
    if not sure and (not runs or re.fullmatch(r"[A-Z][a-z]+:?|(re)?run\w*:?", program)):
        return False
    if program == "jq":
        for word in words:
            for path, value in re.findall(r'(?<![\w.])\.([\w.]+)\s*=\s*"?([\w-]+)', word.text):
                scan.setting(path.split("."), word.part(value))
    starts_copilot = [word.text for word in words[start : start + 2]] == ["gh", "copilot"]
    if not tool and only_says(program) and not starts_copilot:
        words = words[:start]
    for n, word in enumerate(words):
        if found := ASSIGNMENT.fullmatch(word.text):
            assign(scan, found[1], word.part(found[2].strip("\"'") if n > start else found[2]))
        elif n > start and (word.text.startswith("{") or (not tool and " " in word.text)):
            if not is_prose(words[n - 1].text) and not word.text.startswith("-"):
                # The script of `sh -c` or `ssh`, or settings as JSON.
                string(scan, word, sure=bool(re.fullmatch("-[a-z]*c", words[n - 1].text)))
        elif word.text.startswith("--") and "={" in word.text:
            string(scan, word.part(word.text.partition("=")[2]))
    _arguments(scan, words[start:])
    return True


def _arguments(scan: Scan, words: Sequence[SourceText]) -> None:
    """Give each flag to the tools named before it."""
    tools: list[str] = []
    direct = bool(words and tool_of(words[0].text))
    launched = direct or bool(words and starts_another(words[0].text))
    installing = False
    for n, word in enumerate(words):
        scan.tick()
        before = words[n - 1].text if n else ""
        if word.text == "--" and tools and (direct or not tool_of(before)):
            tools = []
        elif word.text.startswith("-"):
            mine = tools if launched or word.text.startswith("--") else []
            if not any(scan.flag(words, n, tool) for tool in reversed(mine)) and not direct:
                scan.flag(words, n, None, unique_only=installing or not words[0].text.startswith("$"))
        elif (tool := tool_of(word.text)) and not (installing or NAMING_OPTIONS.fullmatch(before) or (direct and n)):
            inert = any(following.text in TOOLS[tool].inert for following in words[n + 1 : n + 2])
            tools = [*tools[-3:], tool] if not inert else tools
        elif word.text == "npx" or (not direct and INSTALLS.fullmatch(word.text) and not (tools and before[:1] == "-")):
            tools, installing = [], word.text != "npx"  # As in `gemini mcp add x npx -y server`.


def assign(scan: Scan, name: str, value: Value, append: bool = False, optional: bool = False) -> None:
    """A variable's value counts where it is set, and is remembered for the commands that use it.

    `optional` says that the assignment is in a branch, which the commands that use it may not have taken.
    """
    earlier = scan.variables.get(name, []) if append else []
    if not append:
        scan.variables.pop(name, None)
    is_first = scan.note_assignment(name, value)
    with scan.within(wrap=ends_inside_wrap(earlier), variable=name):
        walk(scan, (name,), value)
    words = [*earlier, *texts(value)][:50]
    if isinstance(value, SourceText):
        words = [*earlier, *map(value.part, by_default(value.text).split(None, 50)[:50])][:50]
    if optional or not is_first:
        # Nothing says which of its values a variable has when it is used, so this one cannot vouch for `rig wrap`.
        words[len(earlier) :] = [replace(word, optional=True) for word in words[len(earlier) :]]
    first = words[0].text if words else ""
    # A sentence is not kept, as its words are no arguments. Nor is a path that says less than $CLAUDE_BIN does.
    plain = (len(words) == 1 or isinstance(value, list)) and not first.startswith("$") and not tool_of(f"${name}")
    if words and (
        first[:1] == "-" or tool_of(first) or plain or (words[1:] and starts_another(first) and first[0] != "$")
    ):
        scan.variables[name] = words


def string(scan: Scan, text: SourceText, key: str = "", sure: bool = False) -> None:
    """A string that may hold a command, some arguments or JSON."""
    stripped = text.text.strip()
    if re.match(r'\{\s*["}]|\[\s*"', stripped):
        scan.read(f"json:{key or '_'}", text)
    elif re.match(r"FROM \S+( AS \S+)?\n", stripped):
        scan.read("piece:dockerfile", text)
    elif stripped.startswith("-") or (re.search(r"[\s=]", stripped) and ("$" in stripped or has_clue(stripped))):
        scan.read(f"{'shell' if sure else 'maybe-shell'}:{key}", text)


def walk(scan: Scan, path: tuple[str, ...], value: Value) -> None:
    """Structured data: settings, a workflow, or a literal in a program."""
    scan.tick()
    key = path[-1] if path else ""
    named_script = len(path) > 1 and path[-2].lower() in ("scripts", "tasks", "alias", "aliases")
    script = named_script or bool(_SCRIPT.fullmatch(last_word(key)))
    if isinstance(value, SourceTable):
        _table(scan, path, value)
    elif isinstance(value, Choice):
        for option in value.options:
            walk(scan, path, option)
    elif isinstance(value, SourceText):
        scan.setting(path, value)
        if named_script or not is_prose(key):
            string(scan, value, key, sure=script)
    else:
        words = [word for item in value if not isinstance(item, list) for word in texts(item)]
        lines = re.search("script|commands|cmds|^env", key.lower()) or (words and re.search(r"\s", words[0].text))
        wrapped = not lines and is_wrapped(scan, words)
        for item in value:
            if lines or not isinstance(item, SourceText):
                with scan.within(wrap=wrapped and isinstance(item, Choice)):  # Optional arguments of the same command.
                    walk(scan, path, item)
            else:
                scan.setting(path, item)
        if not (lines or is_prose(key)):
            command(scan, words, key)


def _table(scan: Scan, path: tuple[str, ...], table: SourceTable) -> None:
    fields = {key.text.lower(): value for key, value in table.pairs}
    name, uses, image = (fields.get(key) for key in ("name" if "name" in fields else "key", "uses", "image"))
    if isinstance(name, SourceText) and isinstance(value := fields.get("value"), SourceText):  # Kubernetes
        scan.setting((name.text,), name.part(value.text))
        if value.text.startswith(("-", "{")):
            string(scan, value, name.text)
    if isinstance(uses, SourceText):
        scan.action(uses)
    # A container's command line comes in pieces, and the image may be all that names the program.
    pieces: list[str] = [key for key in ("entrypoint", "command", "cmd", "args") if key in fields]
    words = [word for key in pieces for word in _split(fields[key])]
    if words and isinstance(image, SourceText) and "entrypoint" not in fields and tool_of(image.text):
        command(scan, [image.part("docker"), image, *words] if words[0].text.startswith("-") else words)
    if len(pieces) > 1:
        command(scan, words)
    for key, item in table.pairs:
        if isinstance(item, SourceText) and item.line > key.line and (kind := _format(key.text, fields.get("shell"))):
            scan.read(kind, item)
        elif not (len(pieces) > 1 and key.text.lower() in pieces and isinstance(item, list)):
            before = pieces[: pieces.index(key.text.lower())] if key.text.lower() in pieces else []
            with scan.within(wrap=is_wrapped(scan, [word for piece in before for word in _split(fields[piece])])):
                walk(scan, path if key.text == "<<" else (*path[-3:], key.text), item)


def _format(key: str, shell: Value | None) -> str | None:
    """Of a file in a ConfigMap, or of a workflow's step that is not for bash."""
    if key == "run" and isinstance(shell, SourceText):
        return {"python": "python", "pwsh": "lines", "powershell": "lines", "cmd": "lines"}.get(shell.text)
    return kind if "." in key and (kind := kind_of(key)) != "other" else None


def _split(value: Value) -> list[SourceText]:
    if isinstance(value, SourceText):
        return [] if re.search("[\n\"';&|#]", value.text) else [*map(value.part, value.text.split())]
    return [*texts(value)]
