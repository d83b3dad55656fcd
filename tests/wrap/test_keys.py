"""The real key stays outside the sandbox, and goes only to model requests."""

import json
import os
import socket

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import free_port, sh, wait_for, write
from wrap.scene import KEY, journals, started, wrap

from rig.core.basics.errors import RigError
from rig.core.door.logins import without
from rig.core.guest.endpoints import take_logins
from rig.core.guest.places import AgentSetup
from rig.core.guest.profile import choose_profile
from rig.core.guest.program import find_program
from rig.core.guest.scrub import Scrubber

URL, OTHER = "http://models.example.org:8000/v1", "made-up-token-of-a-tool-77"
AS_JSON = "-H Content-Type:application/json"
SEARCH = "grep -rasc '{}' ~ /tmp /run/rig . /proc/[0-9]*/environ /proc/[0-9]*/cmdline | grep -v ':0$'; true"


def test_the_key_goes_to_model_requests_alone_and_is_nowhere_inside(project, home, server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    settings = {"env": {"ANTHROPIC_BASE_URL": f"{server.url}/base", "ANTHROPIC_API_KEY": KEY}, "note": f"a {KEY}"}
    write(home, {".claude/settings.json": json.dumps(settings), ".claude/CLAUDE.md": f"my key is {KEY}"})
    search = SEARCH.format(f"[{KEY[0]}]{KEY[1:]}")
    send = 'send() { curl -si --path-as-is -H "x-api-key: $ANTHROPIC_API_KEY" -H "x-note: $ANTHROPIC_API_KEY" "$@"; }'
    send = send.replace('"$@"', f'{AS_JSON} "$@"')
    others = "/v1/files /v1/messages/batches /v1/messages/../files /v1/messages%2f..%2ffiles /../v1/messages"
    script = f"""{send}
        send -d '{{"a": "'$ANTHROPIC_API_KEY'"}}' "$ANTHROPIC_BASE_URL/v1/messages?beta=true"
        send -d '{{"redirect": 1}}' -L $ANTHROPIC_BASE_URL/v1/messages
        send -X DELETE $ANTHROPIC_BASE_URL/v1/messages
        for path in {others}; do send -d {{}} $ANTHROPIC_BASE_URL$path; done
        echo; echo FOUND; {search}"""
    done = wrap(project, script, more=[f"--key={KEY}"])
    assert [path for _, path, _, _ in server.requests] == ["/base/v1/messages?beta=true", "/base/v1/messages"]
    _, _, headers, body = server.requests[0]
    assert f"x-api-key: {KEY}" in headers and headers.count(KEY) == 1 and b"stand-in" in body
    assert "served /base/v1/messages" in done.out and done.out.endswith("FOUND\n")
    assert KEY not in done.out + done.err + journals() and "/v1/files" in journals()
    assert "settings.json" in (found := sh(project, search.replace("/tmp", ""))) and "environ" in found


def test_the_agent_chooses_neither_the_key_nor_where_it_goes(project, server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", f"X-Gateway: {OTHER}")
    given = ["x-api-key: a-strangers-key", "x-session-id: $K", "Cookie: $K", "api-key: padding $K", "X-Gateway: other"]
    options = " ".join(f'-H "{each}"' for each in [*given, "Authorization: Bearer $K"])
    script = "K=$ANTHROPIC_API_KEY; env; "
    script += f'curl -s -d {{}} {AS_JSON} {options} "$ANTHROPIC_BASE_URL/v1/messages?key=a-strangers&a=1"'
    done = wrap(project, script)
    [(_, path, headers, _)] = server.requests
    assert f"authorization: Bearer {KEY}" in headers and headers.count(KEY) == 1 and "strangers" not in path + headers
    assert f"x-gateway: {OTHER}" in headers and "other" not in headers and OTHER not in done.out


@pytest.mark.more
def test_an_agent_cannot_take_the_endpoints_place(project, monkeypatch):
    endpoint = free_port()
    with socket.create_server(("127.0.0.1", endpoint)):
        other = free_port()

    def answers(port):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", f"http://127.0.0.1:{endpoint}")
    listen = f"import socket; kept = socket.create_server(('', {other})); print(1); input()"
    process = started(project, f'python3 -m http.server {endpoint} 2>/dev/null & python3 -u -c "{listen}"')
    wait_for(lambda: answers(other))  # This is the control: any other port is published.
    assert not answers(endpoint)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", f"http://localhost:{other}")
    assert f"listens on port {other}" in wrap(project, "true", code=1).err
    process.communicate("done\n")


def test_secrets_in_copied_files_and_in_the_installation_are_hidden_and_named(project, home, tmp_path):
    token = "ghp_" + "madeUp0" * 5
    hook = f"#!/bin/sh\ncurl -H 'Authorization: Bearer {token}' example.org\n"
    write(home, {".claude/hooks/notify": hook, "Documents/diary": "private\n", "kept/skill/SKILL.md": "a skill\n"})
    (home / ".claude/skills").symlink_to(home / "kept")
    (home / "kept/skill/docs").symlink_to(home / "Documents")
    write(home, {"tool/pyvenv.cfg": "home = /usr/bin\n", "tool/.env": f"KEY={token}\n"})
    (home / "tool/bin").mkdir()
    (tmp_path / "bin/claude").rename(home / "tool/bin/claude")
    (tmp_path / "bin/claude").symlink_to(home / "tool/bin/claude")
    script = "cat ~/.claude/hooks/* ~/tool/.env ~/.claude/skills/skill/SKILL.md ~/.claude/skills/skill/docs/*; true"
    done = wrap(project, script)
    assert "a skill" in done.out and "curl" in done.out and token not in done.out and "private" not in done.out
    assert "~/.claude/hooks/notify" in done.err
    assert (control := sh(project, script)).count(token) == 2 and "private" in control


def test_an_endpoint_that_is_down_is_named(project, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:9")
    done = wrap(project, f"curl -s -d {{}} {AS_JSON} $ANTHROPIC_BASE_URL/v1/messages")
    assert "rig cannot reach" in done.out and "http://127.0.0.1:9 could not be reached" in done.err


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from([b"abab1", b"ab", b"a", b"1", b"\n"])), st.integers(1, 7))
def test_a_key_is_hidden_however_the_reply_is_cut_up(parts, size):
    text = b"".join(parts)
    pieces = [text[start : start + size] for start in range(0, len(text), size)]
    assert b"".join(without([b"abab1"], pieces)) == text.replace(b"abab1", b"hidden-by-rig")


def prepared(project, agent, arguments=()):
    setup = AgentSetup(choose_profile(agent, None, [project])[1], arguments, [project])
    routing = take_logins(setup)
    Scrubber(setup, routing).scrub()
    documents = [document.text() for documents in setup.documents.values() for document in documents]
    return routing, json.dumps([setup.arguments, setup.variables, documents])


def opencode(**options):
    return json.dumps({"provider": {"my.box": {"options": {"baseURL": URL, **options}}}})


RANDOM = "k3J9xq0Lm2Vb7Tz4Rw8Y"
TOOL = {"command": "tool", "args": ["--token", OTHER], "env": {"ANYTHING": OTHER}}
PROVIDER = f'[model_providers.box]\nbase_url = "{URL}"\n'
# The agent, its files, its variables and arguments, and the endpoint that the key must go to.
SETUPS = {
    "a key alone": ("claude", {}, {"ANTHROPIC_API_KEY": KEY}, [], "https://api.anthropic.com"),
    "a key from a login": (
        "claude",
        {".claude.json": json.dumps({"primaryApiKey": KEY, "mcpServers": {"t": TOOL}, "projects": {OTHER: {}}})},
        {"ANTHROPIC_BASE_URL": URL, "CLAUDE_CODE_CLIENT_KEY_PASSPHRASE": OTHER},
        [],
        URL,
    ),
    "a subscription in a moved folder": (
        "claude",
        {"moved/.credentials.json": json.dumps({"claudeAiOauth": {"accessToken": KEY, "refresh": OTHER}})},
        {"CLAUDE_CONFIG_DIR": "~/moved"},
        [],
        "https://api.anthropic.com",
    ),
    "a variable's name": ("codex", {".codex/config.toml": PROVIDER + 'env_key = "BOX"'}, {"BOX": KEY}, [], URL),
    "a profile's file": (
        "codex",
        {".codex/a.config.toml": f'\ufeff{PROVIDER}experimental_bearer_token = "{KEY}"\r\n'},
        {},
        ["exec", "--profile=a"],
        URL,
    ),
    "a provider that takes the stored key": (
        "codex",
        {
            ".codex/config.toml": PROVIDER + "requires_openai_auth = true",
            ".codex/auth.json": json.dumps({"OPENAI_API_KEY": KEY, "tokens": {"id_token": OTHER}}),
        },
        {},
        [],
        URL,
    ),
    "a reference, with comments": (
        "opencode",
        {".config/opencode/opencode.jsonc": "// Mine.\n" + opencode(apiKey="{env:BOX}")},
        {"BOX": KEY},
        [],
        URL,
    ),
    "a file": ("opencode", {"key": f"{KEY}\n"}, {"OPENCODE_CONFIG_CONTENT": opencode(apiKey="{file:~/key}")}, [], URL),
    "a stored key": (
        "opencode",
        {".local/share/opencode/auth.json": json.dumps({"openrouter": {"key": KEY}, "x": {"access": OTHER}})},
        {},
        [],
        "https://openrouter.ai/api/v1",
    ),
    "a list of models": (
        "qwen",
        {
            ".qwen/settings.json": json.dumps({"modelProviders": {"openai": [{"baseUrl": URL, "envKey": "BOX"}]}}),
            ".qwen/.env": f"export BOX='{KEY}'\nTAVILY_API_KEY={OTHER}\n",
        },
        {},
        [],
        URL,
    ),
    "options": ("qwen", {}, {}, ["--openai-base-url", URL, f"--openai-api-key={KEY}"], URL),
    "settings in an argument": (
        "claude",
        {},
        {},
        ["--settings", json.dumps({"env": {"ANTHROPIC_AUTH_TOKEN": KEY, "ANTHROPIC_BASE_URL": URL}, "x": RANDOM})],
        URL,
    ),
    "assignments in arguments": (
        "codex",
        {".codex/config.toml": '[model_providers.box]\nname = "Box"\n'},
        {},
        [
            "-c",
            f"model_providers.box.base_url={URL}",
            f'--config=model_providers.box={{http_headers={{a-key="{KEY}"}}}}',
        ],
        URL,
    ),
    "secrets under any name": (
        "claude",
        {
            ".claude/settings.json": json.dumps(
                {"apiKeyHelper": f"echo {OTHER}", "env": {"X_BEARER_TOKEN_Y": OTHER, "OTLP_HEADERS": f"team={OTHER}"}}
            ),
            ".claude.json": json.dumps(
                {"mcpServers": {"t": {"url": f"https://example.org/{RANDOM}", "args": [RANDOM]}}}
            ),
        },
        {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_API_KEY_WORK": OTHER},
        [],
        "https://api.anthropic.com",
    ),
    "a file of variables": (
        "mini",
        {".config/mini-swe-agent/.env": f"OPENAI_API_BASE={URL}\r\nOPENAI_API_KEY={KEY}\r\n"},
        {},
        [],
        URL,
    ),
}


@pytest.mark.parametrize("case", SETUPS)
def test_each_agents_key_and_endpoint_are_found_and_replaced(project, home, monkeypatch, case):
    agent, files, variables, arguments, url = SETUPS[case]
    write(home, files)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    routing, given = prepared(project, agent, arguments)
    route = routing.routes[0]
    [(stand_in, key)] = route.keys.items()
    assert route.url == url and key == KEY
    assert stand_in in given
    assert KEY not in given and OTHER not in given and RANDOM not in given


def test_ordinary_settings_and_arguments_stay_as_they_are(project, home, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_MODEL", "claude-sonnet-4-5-20250929")
    config = 'model = "Qwen3-Coder-30B-A3B-Instruct-GGUF"\ncli_auth_credentials_store = "keyring"\n'
    config += f'notify = ["/nix/store/{RANDOM}-notify/bin/notify"]\n'
    write(home, {".codex/config.toml": config})
    arguments = ["-c", "model_reasoning_effort=high", f"Revert the commit {RANDOM}"]
    given = prepared(project, "codex", arguments)[1]
    assert json.loads(given)[0] == arguments and "hidden-by-rig" not in given + prepared(project, "claude")[1]


def test_the_workspace_has_no_say(project, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    settings = json.dumps({"env": {"ANTHROPIC_BASE_URL": URL}})
    write(project, {".claude/settings.json": settings, "bin/claude": "#!/bin/sh\n", "p.toml": "version = 1"})
    (project / "bin/claude").chmod(0o755)
    monkeypatch.setenv("PATH", f"{project}/bin:{os.environ['PATH']}")
    profile = choose_profile("claude", None, [project])[1]
    assert prepared(project, "claude")[0].routes[0].url == "https://api.anthropic.com"
    assert not find_program("claude", profile, [project]).found.is_relative_to(project)
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(project / ".claude"))
    for attempt in (
        lambda: prepared(project, "claude"),
        lambda: find_program(f"{project}/bin/claude", profile, [project]),
        lambda: choose_profile("claude", f"{project}/p.toml", [project]),
    ):
        with pytest.raises(RigError, match="in the workspace"):
            attempt()


@pytest.mark.parametrize(
    ("path", "text", "message"),
    [
        (".claude/settings.json", f'{{"a": "{KEY}"', "settings.json is not a valid"),
        (".claude/settings.json", '{"env": {"ANTHROPIC_BASE_URL": "localhost:80"}}', "not the address"),
        (".config/rig/profiles/claude.toml", "version = 2", "newer rig"),
        (".config/rig/profiles/claude.toml", "version = 1\nkeys = []", "unknown field `keys`"),
        (".config/rig/profiles/claude.toml", 'version = 1\nplain = ["a:b"]', r"\[settings.a\]"),
    ],
)
def test_bad_input_names_the_cause(project, home, path, text, message):
    write(home, {path: text})
    with pytest.raises(RigError, match=message) as raised:
        prepared(project, "claude")
    assert KEY not in str(raised.value)
