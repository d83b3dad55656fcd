"""Each real agent reaches a mock at its default address, with each kind of login: Codex, or those that PEERS names."""

import json
import re
from dataclasses import replace

import pytest
from wrap import provider as mock
from wrap.provider import (
    CLAUDE_KEY,
    COMMANDS,
    GATEWAY,
    KEY,
    LOGINS,
    PEERS,
    REFRESH,
    Login,
    Provider,
    furnish,
    peers,
    run,
)
from wrap.test_door import search

from rig.eval.range import layout
from rig.eval.range.world import World

pytestmark = pytest.mark.more
# The range's /etc is read-only, so this puts a copy in its place, with the test's files from /tmp/etc.
WITH_ETC = ["sh", "-c", 'cp -Rn /etc /tmp 2>/dev/null; exec bwrap --dev-bind / / --bind /tmp/etc /etc "$@"', "sh"]
SHELLS = {
    "claude": lambda command: ("Bash", {"command": command}),
    "codex": lambda command: ("exec_command", {"cmd": command}),
    "opencode": lambda command: ("bash", {"command": command, "description": "Look"}),
    "qwen": lambda command: ("run_shell_command", {"command": command}),
}


def cases(names):
    return [name for name in names if name.partition("-")[0] in PEERS]


@pytest.fixture(scope="module")
def sandbox():
    with peers() as sandbox:
        yield sandbox


@pytest.fixture
def world(sandbox):
    with World(sandbox) as world:
        yield world


def check_reached(provider, login, done):
    assert done.code == 0 and b"Done." in done.stdout, done.stderr.decode()
    assert {each.host for each in provider.model_requests} == {login.host}
    assert all(login.secret in str(each.headers) for each in provider.model_requests)
    assert not any("stand-in" in str(each.headers) or REFRESH in str(each) for each in provider.requests)


@pytest.mark.parametrize("name", cases(LOGINS))
def test_it_reaches_its_model(world, name):
    provider, login = Provider(), LOGINS[name]
    check_reached(provider, login, run(world, provider, login, wrapped=True))


@pytest.mark.skipif("codex" not in PEERS, reason="needs Codex")
def test_codex_starts_without_refusals_but_a_command_that_needs_the_same_host_is_reported(world):
    said = run(world, Provider(), LOGINS["codex-key"], wrapped=True).stderr.decode()
    assert "rig allow host" not in said and "failed to refresh" not in said
    furnish(world, {"~/.codex/config.toml": 'model = "scripted"\n'})  # A model that it knows has other tools.
    provider = Provider([SHELLS["codex"]("curl -s https://github.com")])
    said = run(world, provider, LOGINS["codex-key"], wrapped=True).stderr.decode()
    assert "rig allow host github.com" in said and "github.com" not in provider.tunnels


@pytest.mark.skipif("codex" not in PEERS, reason="needs Codex")
def test_codex_reaches_ollama_by_its_option(world):
    provider, login = Provider(), Login("codex", "localhost", "")
    command = ["codex", "exec", "--oss", "--local-provider", "ollama", "-m", "m", *COMMANDS["codex"][2:]]
    check_reached(provider, login, run(world, provider, login, wrapped=True, command=command))


@pytest.mark.parametrize("name", cases(["claude-subscription", "codex-subscription", "opencode-subscription"]))
def test_it_goes_on_with_a_login_that_was_renewed_outside(world, name):
    login, renewed = LOGINS[name], mock.chatgpt_token("renewed")
    [(path, content)] = [(path, each) for path, each in login.files.items() if login.secret in json.dumps(each)]

    class Renewing(Provider):
        def answer(self, seen):
            if seen.is_for_model and len(self.model_requests) == 1:
                file = world.root / layout.locate(path).lstrip("/")
                file.write_text(json.dumps(content).replace(login.secret, renewed))
            return super().answer(seen)

    provider = Renewing(accepts=renewed)
    done = run(world, provider, login, wrapped=True)
    assert done.code == 0 and b"Done." in done.stdout, done.stderr.decode()
    first, second, *_ = provider.model_requests
    assert (first.headers["authorization"], first.body) == (f"Bearer {login.secret}", second.body)
    assert set(provider.tunnels) == {login.host}


MANAGED = {
    "claude": {
        "/tmp/etc/claude-code/managed-settings.json": {
            "env": {"ANTHROPIC_BASE_URL": "https://gateway.example.org", "ANTHROPIC_AUTH_TOKEN": KEY}
        },
        "/tmp/etc/claude-code/managed-settings.d/network.json": {"env": mock.NETWORK},
        "~/.claude/settings.json": {"env": {"ANTHROPIC_BASE_URL": "https://api.anthropic.com"}},
    },
    "codex": {
        "/tmp/etc/codex/config.toml": 'model = "m"\nmodel_provider = "g"\n[model_providers.g]\nname = "g"\n'
        f'base_url = "{GATEWAY}"\nexperimental_bearer_token = "{KEY}"\n'
    },
    "opencode": {"/tmp/etc/opencode/opencode.json": {"model": "g/m", "provider": {"g": mock.OPENCODES_GATEWAY}}},
    "qwen": {
        "/tmp/etc/qwen-code/settings.json": {
            "security": {"auth": {"selectedType": "openai", "baseUrl": GATEWAY, "apiKey": KEY}},
            "model": {"name": "m"},
        }
    },
}


@pytest.mark.parametrize("wrapped", [True, False])
@pytest.mark.parametrize("agent", cases(MANAGED))
def test_an_organisations_gateway_works_and_its_token_is_hidden(world, agent, wrapped):
    look = search(KEY).replace("/etc/c*", "/etc").replace("/tmp ", "")
    look = f"echo places=$( ({look}) | wc -l)"
    provider, login = Provider([SHELLS[agent](look)]), Login(agent, "gateway.example.org", KEY, {}, MANAGED[agent])
    network = {} if agent == "claude" else mock.NETWORK
    check_reached(provider, login, run(world, provider, login, wrapped=wrapped, network=network, before=WITH_ETC))
    assert (re.search(r"places=(\d+)", provider.model.results()["call_1"])[1] == "0") == wrapped


def test_an_ordinary_command_cannot_read_an_organisations_token(world):
    furnish(world, {path: content for files in MANAGED.values() for path, content in files.items()})
    look = ["grep", "-rls", KEY, "/etc"]
    assert len(world.run([*WITH_ETC, *look]).stdout.split()) == len(MANAGED)
    done = world.run([*WITH_ETC, layout.PYTHON, "-P", "-m", "rig", "exec", " ".join(look) + "; echo looked"])
    assert done.stdout == b"looked\n", done.stderr


# Prints which of the two Claude Code shows first: its question about the key, or its prompt.
FIRST_SCREEN = """
import pexpect, sys
child = pexpect.spawn(sys.argv[1], sys.argv[2:], dimensions=(40, 120), timeout=120)
print(["question", "prompt"][child.expect(["Detected", "shortcuts|shift.tab"])])
"""


@pytest.mark.skipif("claude" not in PEERS, reason="needs Claude Code")
@pytest.mark.parametrize("has_answered", [True, False])
def test_claude_code_asks_about_a_key_only_if_the_user_has_not_answered(world, has_answered):
    state = {"hasCompletedOnboarding": True, "projects": {layout.WORKSPACE: {"hasTrustDialogAccepted": True}}}
    state["customApiKeyResponses"] = {"approved": [CLAUDE_KEY[-20:]] * has_answered, "rejected": []}
    login = replace(LOGINS["claude-key"], files={"~/.claude.json": state})
    login.variables = login.variables | {"TERM": "xterm-256color"}
    done = run(world, Provider(), login, wrapped=True, command=["claude"], before=[layout.PYTHON, "-c", FIRST_SCREEN])
    assert done.stdout.decode().strip() == ("prompt" if has_answered else "question"), done.stderr.decode()
