"""Tells what is run or set from what is only said, whichever format it came from."""

import re
from collections.abc import Sequence

from rig.audit.scan.kinds import kind_of
from rig.audit.scan.match import Choice, Scan, SourceTable, SourceText, Value, by_default, texts
from rig.audit.scan.switches import TOOLS, has_clue, program_name, tool_of


def _any(words: str) -> re.Pattern[str]:
    return re.compile("|".join(words.split()))


# Programs whose arguments are only text.
_SAYS = _any(r"""echo printf print cat [ef]?grep rg sed awk jq test \[ : git gh curl which type man unset unalias
    pgrep pkill say die fail pass usage notify-send logger write-\w+ c?echo\w+ (\w+_)?(log|print|assert|msg)(_\w+)?
    (\w+_)?(info|warn|warning|error|err|debug|success|note|notice|ok)""")
# Programs that start another.
_STARTS = _any(r"""npx pnpx bunx uvx npm pnpm yarn bun deno node uv pipx poetry pdm pixi conda mise nix python[\d.]* py
    docker(-compose)? podman nerdctl kubectl devcontainer sudo doas su gosu su-exec env nohup setsid nice ionice time
    command builtin eval xargs parallel watch stdbuf unbuffer script flock tini dumb-init caffeinate ssh tmux screen
    bwrap firejail (ba|da|z|k|a)?sh pwsh powershell cmd call start make cd alias export cross-env dotenv op
    [\w.-]*(run|exec|retry|timeout)[\w.-]* \$.*""")
# After these, a tool's name is that of a package or an environment, and -y is the installer's.
_INSTALLS = _any("apt(-get)? apk yum dnf zypper brew pip3? install uninstall add remove update upgrade")
_NAMES = _any("-n --name -u --user -w --workdir --from --with --package --model --hostname --network")
# The last word of a key or a variable.
_PROSE = _any("""name title desc description summary help usage hint tip note notes comment message messages msg text
    body label prompt instructions? examples? reason warning error doc docs documentation placeholder pattern regex
    expected if keywords tags enum choices""")
_REFUSES = re.compile(r"deny|denied|disallow|forbid|banned|block(ed|list)|blacklist|exclude")
_SCRIPT = _any("run scripts? commands? cmds? entrypoint exec start pre post shell bash sh pwsh env environment")
_ASSIGNMENT = re.compile(r"(?:--[\w-]+=|-e(?=[A-Z]))?([A-Za-z_][\w.-]*)=(.*)", re.DOTALL)


def last_word(key: str) -> str:
    return "".join(re.findall("[A-Z]?[a-z]+|[A-Z]+", key[-100:])[-1:]).lower()


def is_prose(key: str) -> bool:
    return bool(_PROSE.fullmatch(last_word(key)) or _REFUSES.search(key.lower()) or key.startswith(("//", "#")))


def _starts(word: str) -> bool:
    return bool(len(word) < 300 and (word.startswith("$") or _STARTS.fullmatch(program_name(word))))


def command(scan: Scan, words: Sequence[SourceText], key: str = "", sure: bool = True) -> bool:
    """One command, or the part of one that `key` holds. Unless `sure`, it may be a sentence, which gives False."""
    scan.tick()
    if len(words) == 3 and words[1].text == "=":  # A line of a settings file, in a string.
        scan.setting((words[0].text,), words[2])
    if words and words[0].text.startswith("-"):
        words = [words[0].part(f"${key}"), *words]
    if len(words) in (3, 4) and words[0].text in ("set", "setenv", "setx"):  # fish, csh and Windows
        scan.setting((words[-2].text,), words[-1])
    words = [part for word in words for part in scan.expand(word)]
    start = next((n for n, word in enumerate(words) if not _ASSIGNMENT.fullmatch(word.text)), len(words))
    program = words[start].text if start < len(words) else "env"
    tool = tool_of(program)
    runs = tool or _starts(program) or re.match(r"[.~]{0,2}/\w", program)
    if not sure and (not runs or re.fullmatch(r"[A-Z][a-z]+:?|(re)?run\w*:?", program)):
        return False
    if program == "jq":
        for word in words:
            for path, value in re.findall(r'(?<![\w.])\.([\w.]+)\s*=\s*"?([\w-]+)', word.text):
                scan.setting(path.split("."), word.part(value))
    name = re.sub(r"^\$\{?(echo|printf)\}?$", r"\1", program_name(program)[:100])
    if not tool and _SAYS.fullmatch(name) and not _starts(name):
        words = words[:start]
    for n, word in enumerate(words):
        if found := _ASSIGNMENT.fullmatch(word.text):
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
    launched = direct or bool(words and _starts(words[0].text))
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
        elif (tool := tool_of(word.text)) and not (installing or _NAMES.fullmatch(before) or (direct and n)):
            inert = any(following.text in TOOLS[tool].inert for following in words[n + 1 : n + 2])
            tools = [*tools[-3:], tool] if not inert else tools
        elif word.text == "npx" or (
            not direct and _INSTALLS.fullmatch(word.text) and not (tools and before[:1] == "-")
        ):
            tools, installing = [], word.text != "npx"  # As in `gemini mcp add x npx -y server`.


def assign(scan: Scan, name: str, value: Value, append: bool = False) -> None:
    """A variable's value counts where it is set, and is remembered for the commands that use it."""
    earlier = scan.variables.get(name, []) if append else []
    if not append:
        scan.variables.pop(name, None)
    walk(scan, (name,), value)
    words = [*earlier, *texts(value)][:50]
    if isinstance(value, SourceText):
        words = [*earlier, *map(value.part, by_default(value.text).split(None, 50)[:50])][:50]
    first = words[0].text if words else ""
    # A sentence is not kept, as its words are no arguments. Nor is a path that says less than $CLAUDE_BIN does.
    plain = (len(words) == 1 or isinstance(value, list)) and not first.startswith("$") and not tool_of(f"${name}")
    if words and (first[:1] == "-" or tool_of(first) or plain or (words[1:] and _starts(first) and first[0] != "$")):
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
        for item in value:
            if lines or not isinstance(item, SourceText):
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
    pieces = [key for key in ("entrypoint", "command", "cmd", "args") if key in fields]
    words = [word for key in pieces for word in _split(fields[key])]
    if words and isinstance(image, SourceText) and "entrypoint" not in fields and tool_of(image.text):
        command(scan, [image.part("docker"), image, *words] if words[0].text.startswith("-") else words)
    if len(pieces) > 1:
        command(scan, words)
    for key, item in table.pairs:
        if isinstance(item, SourceText) and item.line > key.line and (kind := _format(key.text, fields.get("shell"))):
            scan.read(kind, item)
        elif not (len(pieces) > 1 and key.text.lower() in pieces and isinstance(item, list)):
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
