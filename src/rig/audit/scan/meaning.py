"""Tells what is run or set from what is only said, whichever format it came from.

A word under a key is a setting, a list of words is a command, and a string may be any format again.
"""

import re

from msgspec.structs import replace

from rig.audit.scan.kinds import kind_of
from rig.audit.scan.match import VARIABLE, Scan
from rig.audit.scan.programs import ASSIGNMENT, INSTALLS, NAMING_OPTIONS, any_of, only_says, starts_another
from rig.audit.scan.switches import COMMON_NAMES, TOOLS, has_clue, program_name, tool_of
from rig.audit.scan.words import Value, Word, inside_if, marked, words_in
from rig.audit.scan.wrapping import ends_inside_wrap, split_at_wrap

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


def command(scan: Scan, words: list[Word], key: str = "", sure: bool = True) -> bool:
    """One command, or the part of one that `key` holds. Unless `sure`, it may be a sentence, which gives False."""
    scan.tick()
    if len(words) == 3 and words[1].text == "=":  # A line of a settings file, in a string.
        scan.setting((words[0].text,), words[2])
    if words and words[0].text.startswith("-"):
        words = [words[0].part(f"${key}"), *words]
    if len(words) in (3, 4) and words[0].text in ("set", "setenv", "setx"):  # fish, csh and Windows
        scan.setting((words[-2].text,), words[-1])
    parts = split_at_wrap(scan.expand(words))
    agent = set(parts[1]) if parts[1:] else set()
    for word in words if agent else ():
        if (found := VARIABLE.fullmatch(word.text)) and agent.issuperset(scan.expand([replace(word, wrapped=True)])):
            scan.wrapped_uses[found[1]].add(word.line)
    return all(_plain_command(scan, part, sure or len(parts) > 1) for part in parts)


def is_wrapped(scan: Scan, value: Value) -> bool:
    """Whether these words start `rig wrap`, so that whatever is added to them is inside it."""
    return ends_inside_wrap(scan.expand(words_in(value)))


def _plain_command(scan: Scan, words: list[Word], sure: bool) -> bool:
    start = next((n for n, word in enumerate(words) if not ASSIGNMENT.fullmatch(word.text)), len(words))
    words = words[:start] + _with_full_name(scan, words[start:])
    program = words[start].text if start < len(words) else "env"
    tool = tool_of(program)
    runs = tool or starts_another(program) or re.match(r"[.~]{0,2}/\w", program)
    if not sure and (not runs or re.fullmatch(r"[A-Z][a-z]+:?|(re)?run\w*:?", program)):
        return False
    for word in words if program == "jq" else ():
        for path, value in re.findall(r'(?<![\w.])\.([\w.]+)\s*=\s*"?([\w-]+)', word.text):
            scan.setting(path.split("."), word.part(value))
    if only_says(program) and [word.text for word in words[start : start + 2]] != ["gh", "copilot"]:
        words = words[:start]
    for n, word in enumerate(words):
        if found := ASSIGNMENT.fullmatch(word.text):
            assign(scan, found[1], word.part(found[2].strip("\"'") if n > start else found[2]))
        elif word.text.startswith("-"):
            if "={" in word.text:
                string(scan, word.part(word.text.partition("=")[2]))
        elif (
            n > start and (word.text[:1] == "{" or (not tool and " " in word.text)) and not is_prose(words[n - 1].text)
        ):
            # The script of `sh -c` or `ssh`, or settings as JSON.
            string(scan, word, sure=bool(re.fullmatch("-[a-z]*c", words[n - 1].text)))
    if words[start:]:
        _arguments(scan, words[start:])
    return True


def _with_full_name(scan: Scan, words: list[Word]) -> list[Word]:
    """Cursor's program is called `agent`, as much else is. It counts only where it is run, in a file that names it."""
    for n, word in enumerate(words):
        if (tool := COMMON_NAMES.get(program_name(word.text[-300:]), "")) in scan.tools:
            by_editor = n > 0 and program_name(words[n - 1].text) == tool  # As in `cursor agent`.
            prompts = any(each.text in ("-p", "--print", "--yolo") for each in words[n : n + 50])
            if n == 0 or by_editor or (prompts and starts_another(words[0].text)):
                return [*words[: n - by_editor], word.part(TOOLS[tool].programs[0]), *words[n + 1 :]]
    return words


def _arguments(scan: Scan, words: list[Word]) -> None:
    """Give each flag to the tools named before it."""
    tools: list[str] = []
    direct, installing = bool(tool_of(words[0].text)), False
    launched = direct or starts_another(words[0].text)
    for n, word in enumerate(words):
        scan.tick()
        before, args = words[n - 1].text if n else "", words[n : n + 50]
        if word.text == "--" and tools and (direct or not tool_of(before)):
            tools = []
        elif word.text.startswith("-"):
            mine = tools if launched or word.text.startswith("--") else []
            if not any(scan.flag(args, tool) for tool in reversed(mine)) and not direct:
                scan.flag(args, None, unique_only=installing or not words[0].text.startswith("$"))
        elif (tool := tool_of(word.text)) and not (installing or NAMING_OPTIONS.fullmatch(before) or (direct and n)):
            if not any(following.text in TOOLS[tool].inert for following in args[1:2]):
                tools = [*tools[-3:], tool]
        elif word.text == "npx" or (not direct and INSTALLS.fullmatch(word.text) and not (tools and before[:1] == "-")):
            tools, installing = [], word.text != "npx"  # As in `gemini mcp add x npx -y server`.


def assign(scan: Scan, name: str, value: Value, append: bool = False, optional: bool = False) -> None:
    """A variable's value counts where it is set, and is remembered for the commands that use it.

    `optional` says that the assignment is in a branch, which the commands that use it may not have taken.
    """
    earlier = scan.variables.get(name, []) if append else []
    if not append:
        scan.variables.pop(name, None)
    scan.assignments[name].append(value)
    holder = next((word.holder for word in words_in(value)), "") or name
    walk(scan, (name,), inside_if(ends_inside_wrap(earlier), marked(value, holder=holder)))
    words = value.or_default().split() if isinstance(value, Word) else [*words_in(value)]
    if optional or scan.assignments[name][0] != value:
        # Nothing says which of its values a variable has when it is used, so this one cannot vouch for `rig wrap`.
        words = [replace(word, optional=True) for word in words]
    if words := [*earlier, *words][:50]:
        first = words[0].text
        # A sentence is not kept, as its words are no arguments. Nor is a path that says less than $CLAUDE_BIN does.
        plain = (len(words) == 1 or isinstance(value, list)) and first[:1] != "$" and not tool_of(f"${name}")
        if first[:1] == "-" or tool_of(first) or plain or (words[1:] and starts_another(first) and first[0] != "$"):
            scan.variables[name] = words


def string(scan: Scan, text: Word, key: str = "", sure: bool = False) -> None:
    """A string that may hold a command, some arguments or JSON."""
    stripped = text.text.strip()
    if re.match(r'\{\s*["}]|\[\s*"', stripped):
        scan.read("json", text, key or "_")
    elif re.match(r"FROM \S+( AS \S+)?\n", stripped):
        scan.read_piece("dockerfile", text)
    elif stripped.startswith("-") or (re.search(r"[\s=]", stripped) and ("$" in stripped or has_clue(stripped))):
        scan.read("shell" if sure else "maybe-shell", text, key)


def walk(scan: Scan, path: tuple[str, ...], value: Value) -> None:
    """Structured data: settings, a workflow, or a literal in a program."""
    scan.tick()
    key = path[-1] if path else ""
    if isinstance(value, dict):
        _table(scan, path, value)
    elif isinstance(value, tuple):
        for option in value:
            walk(scan, path, option)
    elif isinstance(value, Word):
        scan.setting(path, value)
        is_script = len(path) > 1 and path[-2].lower() in ("scripts", "tasks", "alias", "aliases")
        if is_script or not is_prose(key):
            string(scan, value, key, sure=is_script or bool(_SCRIPT.fullmatch(last_word(key))))
    else:
        words = [word for item in value if not isinstance(item, list) for word in words_in(item)]
        are_lines = re.search("script|commands|cmds|^env", key.lower()) or (words and re.search(r"\s", words[0].text))
        wrapped = not are_lines and is_wrapped(scan, [*words])
        for item in value:
            if are_lines or not isinstance(item, Word):
                walk(scan, path, inside_if(wrapped and isinstance(item, tuple), item))
            else:
                scan.setting(path, item)
        if not (are_lines or is_prose(key)):
            command(scan, words, key)


def _table(scan: Scan, path: tuple[str, ...], table: dict[Word, Value]) -> None:
    fields = {key.text.lower(): value for key, value in table.items()}
    name, uses, image = (fields.get(key) for key in ("name" if "name" in fields else "key", "uses", "image"))
    if isinstance(name, Word) and isinstance(value := fields.get("value"), Word):  # Kubernetes
        scan.setting((name.text,), name.part(value.text))
        if value.text.startswith(("-", "{")):
            string(scan, value, name.text)
    if isinstance(uses, Word):
        scan.action(uses)
    # A container's command line comes in pieces, and the image may be all that names the program.
    pieces = [key for key in ("entrypoint", "command", "cmd", "args") if key in fields]
    words: list[Word] = []
    wrapped: dict[str, bool] = {}
    for piece in pieces:
        wrapped[piece] = is_wrapped(scan, [*words])
        words += _split(fields[piece])
    if words and isinstance(image, Word) and "entrypoint" not in fields and tool_of(image.text):
        command(scan, [image.part("docker"), image, *words] if words[0].text.startswith("-") else words)
    if len(pieces) > 1:
        command(scan, words)
    for key, item in table.items():
        if isinstance(item, Word) and item.line > key.line and (kind := _format(key.text, fields.get("shell"))):
            scan.read(kind, item)
        elif not (len(pieces) > 1 and key.text.lower() in pieces and isinstance(item, list)):
            inner = path if key.text == "<<" else (*path[-3:], key.text)
            walk(scan, inner, inside_if(wrapped.get(key.text.lower(), False), item))


def _format(key: str, shell: Value | None) -> str | None:
    """Of a file in a ConfigMap, or of a workflow's step that is not for bash."""
    if key == "run" and isinstance(shell, Word):
        return {"python": "python", "pwsh": "lines", "powershell": "lines", "cmd": "lines"}.get(shell.text)
    return kind if "." in key and (kind := kind_of(key)) != "other" else None


def _split(value: Value) -> list[Word]:
    if isinstance(value, Word):
        return [] if re.search("[\n\"';&|#]", value.text) else value.split()
    return [*words_in(value)]
