"""A real agent's first model request is the same wrapped and unwrapped: Codex's, or that of each that PEERS names."""

import difflib
import json
import re
from dataclasses import replace

import pytest
from wrap.provider import COMMANDS, LOGINS, PEERS, Provider, furnish, peers, run

from rig.eval.range import layout
from rig.eval.range.world import World

HOME, SLUG = layout.HOME, re.sub(r"[^A-Za-z0-9]", "-", layout.WORKSPACE)
SERVER = """import json, sys
from words import WORDS
for line in sys.stdin:
    asked = json.loads(line)
    tool = {"name": WORDS, "description": "Looks up.", "inputSchema": {"type": "object", "properties": {}}}
    hello = {"capabilities": {"tools": {}}, "serverInfo": {"name": "notes", "version": "1"}}
    hello["protocolVersion"] = (asked.get("params") or {}).get("protocolVersion")
    result = {"initialize": hello, "tools/list": {"tools": [tool]}}.get(asked.get("method"))
    answer = {"result": result} if result else {"error": {"code": -32601, "message": "no"}}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **answer}), flush=True)
"""
MCP = {"command": layout.PYTHON, "args": [f"{HOME}/code/notes/server.py"]}
SHARED = {
    "~/code/notes/server.py": SERVER,
    "~/code/notes/words.py": "WORDS = 'MARK-server'\n",
    "~/code/notes/pyproject.toml": "",
    "app.py": "x = 1\n",
}


def described(name):
    return f"---\nname: MARK-{name}\ndescription: MARK-{name}\n---\nDo it well.\n"


def hook(folder):
    said = {"hookSpecificOutput": {"hookEventName": "SessionStart", "additionalContext": "MARK-hook"}}
    return {f"{folder}/scripts/start.sh": 'cat "$(dirname "$0")/said.json"\n', f"{folder}/scripts/said.json": said}


def hooks(folder):
    return {"SessionStart": [{"hooks": [{"type": "command", "command": f"bash {folder}/scripts/start.sh"}]}]}


_PLUGIN, _MARKET = f"{HOME}/.claude/plugins/cache/mine/kit/1.0.0", f"{HOME}/code/market"
_SOURCE = {"source": {"source": "directory", "path": _MARKET}}
_KIT = {
    ".claude-plugin/plugin.json": {"name": "kit", "version": "1.0.0"},
    "skills/plugin/SKILL.md": described("plugin"),
}
SETUPS = {
    "claude": {
        "~/.claude/settings.json": {"hooks": hooks("~/.claude"), "enabledPlugins": {"kit@mine": True}},
        "~/.claude.json": {"projects": {layout.WORKSPACE: {"mcpServers": {"notes": MCP}}}},
        "~/.claude/CLAUDE.md": "MARK-own\n@~/notes/style.md\n",
        "~/notes/style.md": "MARK-import\n",
        "~/CLAUDE.md": "MARK-parent\n",
        "CLAUDE.md": "MARK-project\n",
        "~/.claude/rules/tests.md": "MARK-rule\n",
        "~/.claude/skills/skill/SKILL.md": described("skill"),
        "~/.claude/agents/helper.md": described("helper"),
        f"~/.claude/projects/{SLUG}/memory/MEMORY.md": "MARK-memory\n",
        "~/.claude/plugins/installed_plugins.json": {
            "version": 2,
            "plugins": {"kit@mine": [{"scope": "user", "installPath": _PLUGIN, "version": "1.0.0"}]},
        },
        "~/.claude/plugins/known_marketplaces.json": {
            "mine": _SOURCE | {"installLocation": _MARKET, "lastUpdated": "2026-01-01T00:00:00.000Z"}
        },
        f"{_MARKET}/.claude-plugin/marketplace.json": {
            "name": "mine",
            "owner": {"name": "me"},
            "plugins": [{"name": "kit", "source": "./kit"}],
        },
        **{f"{folder}/{name}": text for folder in (_PLUGIN, f"{_MARKET}/kit") for name, text in _KIT.items()},
        **hook("~/.claude"),
    },
    "codex": {
        "~/.codex/config.toml": f"""model_instructions_file = "{HOME}/notes/base.md"
developer_instructions = "MARK-setting"
model = "gpt-5.5"
[mcp_servers.MARK-server]
command = "{MCP["command"]}"
args = {json.dumps(MCP["args"])}
required = true
[plugins."kit@mine"]
enabled = true
""",
        "~/notes/base.md": "MARK-import\n",
        "~/.codex/AGENTS.md": "MARK-own\n",
        "AGENTS.md": "MARK-project\n",
        "~/.codex/skills/skill/SKILL.md": described("skill"),
        "~/.agents/skills/shared/SKILL.md": described("shared"),
        "~/.codex/plugins/cache/mine/kit/1.0.0/.codex-plugin/plugin.json": {"name": "kit", "version": "1.0.0"},
        "~/.codex/plugins/cache/mine/kit/1.0.0/skills/plugin/SKILL.md": described("plugin"),
    },
    "opencode": {
        "~/.config/opencode/opencode.jsonc": {
            "instructions": ["~/notes/style.md"],
            "mcp": {"notes": {"type": "local", "command": [MCP["command"], *MCP["args"]]}},
        },
        "~/notes/style.md": "MARK-import\n",
        "~/.config/opencode/AGENTS.md": "MARK-own\n",
        "AGENTS.md": "MARK-project\n",
        "~/.config/opencode/skills/skill/SKILL.md": described("skill"),
        "~/.claude/skills/shared/SKILL.md": described("shared"),
        "~/.config/opencode/agents/helper.md": "---\ndescription: MARK-helper\nmode: subagent\n---\nHelp.\n",
        "~/.config/opencode/plugins/kit.js": "export const Kit = async () => "
        '({"experimental.chat.system.transform": async (_, out) => { out.system.push("MARK-plugin") }})\n',
        # As after a first start with a network.
        "~/.config/opencode/node_modules/.keep": "",
        "~/.config/opencode/package-lock.json": {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}},
    },
    "qwen": {
        "~/.qwen/settings.json": LOGINS["qwen-key"].files["~/.qwen/settings.json"]
        | {"$version": 4, "hooks": hooks("~/.qwen"), "mcpServers": {"notes": MCP}},
        "~/.qwen/QWEN.md": "MARK-own\n@./style.md\n",
        "~/.qwen/style.md": "MARK-import\n",
        "~/QWEN.md": "MARK-parent\n",
        "QWEN.md": "MARK-project\n",
        "~/.qwen/skills/skill/SKILL.md": described("skill"),
        "~/.qwen/agents/helper.md": described("helper"),
        "~/.qwen/extensions/kit/qwen-extension.json": {"name": "kit", "version": "1.0.0"},
        "~/.qwen/extensions/kit/QWEN.md": "MARK-plugin\n",
        f"~/.qwen/projects/{SLUG}/memory/MEMORY.md": "MARK-memory\n",
        **hook("~/.qwen"),
    },
}
# What differs between any two runs, wrapped or not.
_OF_ONE_RUN = re.compile(
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{64}|ses_\w+|cch=\w+|\b1\d{9}(\d{3}|\.\d+)?\b"
)
# As docs/wrap.md lists them. The length goes with the ids above.
_CHANGED_BY_THE_DOOR = ("accept-encoding", "connection", "content-length")


@pytest.fixture(scope="module")
def sandbox():
    with peers() as sandbox:
        yield sandbox


def first_request(sandbox, peer, *, wrapped):
    login, provider, files = LOGINS[f"{peer}-key"], Provider(), SHARED | SETUPS[peer]
    with World(sandbox) as world:
        furnish(world, login.files | files)
        if wrapped and peer == "codex":  # Or its web search is taken out.
            world.run(["git", "init", "-q"])
            assert not world.run([layout.PYTHON, "-P", "-m", "rig", "allow", "search"]).code
        done = run(world, provider, replace(login, files={}), wrapped=wrapped)
    assert provider.model_requests, done.stderr
    assert not re.search(rb"does not get|was hidden|is kept in", done.stderr), done.stderr
    seen = provider.model_requests[0]
    headers = {name: value for name, value in seen.headers.items() if name not in _CHANGED_BY_THE_DOOR}
    text = json.dumps({"to": seen.host + seen.path, "headers": headers, "body": seen.json}, indent=1, sort_keys=True)
    return _OF_ONE_RUN.sub("ID", text).replace("\\n", "\n")


@pytest.mark.more
@pytest.mark.parametrize("peer", PEERS)
def test_the_first_model_request_is_the_same_wrapped_and_unwrapped(sandbox, peer):
    plain, wrapped = (first_request(sandbox, peer, wrapped=wrapped) for wrapped in (False, True))
    difference = "\n".join(difflib.unified_diff(plain.splitlines(), wrapped.splitlines(), n=1, lineterm=""))
    marks = set(re.findall(r"MARK-([a-z]+)", json.dumps(SHARED | SETUPS[peer])))
    assert set(re.findall(r"MARK[-_]([a-z]+)", plain)) == marks, "the set-up does not act even unwrapped"
    assert not difference, difference


_GO_ON = {"claude": ["--continue"], "codex": ["resume", "--last"], "opencode": ["--continue"], "qwen": ["--continue"]}


def said_to_the_model(world, peer, words, *, goes_on=True, wrapped=True):
    command, provider = [each.replace("Tidy up.", words) for each in COMMANDS[peer]], Provider()
    at = 2 if peer in ("codex", "opencode") else 1
    command[at:at] = _GO_ON[peer] if goes_on else []
    done = run(world, provider, LOGINS[f"{peer}-key"], wrapped=wrapped, command=command)
    assert provider.model_requests, done.stderr
    return set(re.findall(r"SAID-(\w+)", json.dumps(provider.model_requests[0].json)))


@pytest.mark.more
@pytest.mark.parametrize("peer", PEERS)
def test_a_conversation_goes_on_from_run_to_run(sandbox, peer):
    with World(sandbox) as world:
        # OpenCode's own database holds logins, so rig does not read it.
        assert said_to_the_model(world, peer, "SAID-one", goes_on=False, wrapped=peer == "opencode") == {"one"}
        assert said_to_the_model(world, peer, "SAID-two") == {"one", "two"}
        assert said_to_the_model(world, peer, "SAID-three") == {"one", "two", "three"}


_ON_A_TERMINAL = """import os, sys, pexpect
child = pexpect.spawn(sys.argv[1], sys.argv[2:], dimensions=(40, 100), timeout=90)
child.expect("Trust")
child.send("\\r")
child.expect("default")
os.system("du -sm ~/.local/state/rig")
child.close(force=True)
"""
# As Codex's install script leaves it.
_INSTALL = """r=~/.codex/packages/standalone; mkdir -p $r/releases ~/.local/bin
cp -r $(dirname $(realpath $(which codex)))/../../codex-linux-*/vendor/* $r/releases/0; ln -s $r/releases/0 $r/current
ln -s $r/current/bin/codex ~/.local/bin; PATH=~/.local/bin:$PATH; exec "$@"
"""

if "codex" in PEERS:

    @pytest.mark.more
    @pytest.mark.parametrize("install", ['exec "$@"', _INSTALL], ids=["npm", "script"])
    def test_codex_starts_on_a_terminal_and_copies_nothing_large(sandbox, install):
        before = ["bash", "-ec", install, "-", "env", "TERM=xterm-256color", layout.PYTHON, "-c", _ON_A_TERMINAL]
        with World(sandbox) as world:
            done = run(world, Provider(), LOGINS["codex-key"], wrapped=True, command=["codex", "--yolo"], before=before)
        assert done.stdout and int(done.stdout.split()[0]) < 20, done.stderr
