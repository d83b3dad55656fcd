"""The door at a provider's default address, behind a company's proxy and authority. The agent is a shell."""

import contextlib
import json
import socket
import subprocess
import threading
from pathlib import Path
from socketserver import ThreadingTCPServer

import pytest
from support import sh, wait_for, write
from wrap import provider as mock
from wrap.provider import CLAUDE_KEY, CLAUDE_TOKEN, KEY, REFRESH, Provider
from wrap.scene import RIG, journals, wrap
from wrap.test_keys import prepared

from rig.core.door.logins import Route
from rig.core.door.models import MAX_AT_ONCE, ModelDoor
from rig.core.door.proxy import Proxy
from rig.core.guest.profile import choose_profile

BODY = """'{"model": "m", "messages": []}' -H 'Content-Type: application/json'"""
STATUS = "curl -s -o /dev/null -w '%{http_code} '"
SEARCH = "grep -rlas '{}' ~ /tmp /run/rig /etc/c* . /proc/[0-9]*/environ /proc/[0-9]*/cmdline; env | grep '{}'; true"
TOKEN_IN_FILE = "$(grep -o 'sk-ant-oat[^\"]*' ~/.claude/.credentials.json)"
ASK = f'{STATUS} -d {BODY} -H "Authorization: Bearer {TOKEN_IN_FILE}" https://api.anthropic.com/v1/messages'


def search(secret):
    pattern = f"[{secret[0]}]{secret[1:]}"  # So that the search does not find itself.
    return SEARCH.format(pattern, pattern)


def give(home, files):
    write(home, {path[2:]: text if isinstance(text, str) else json.dumps(text) for path, text in files.items()})


@pytest.fixture
def provider(project, home, monkeypatch):
    provider = Provider()

    def serve(connection, *_):
        with contextlib.suppress(OSError):
            provider.as_proxy(connection)

    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO"):
        monkeypatch.delenv(name, raising=False)
    with ThreadingTCPServer(("127.0.0.1", 0), serve) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        provider.url, provider.file = f"http://me:{REFRESH}@127.0.0.1:{server.server_address[1]}", f"{home}/ca.pem"
        Path(provider.file).write_text(f"{provider.authority}\nthe private key {KEY}\n")
        monkeypatch.setenv("HTTPS_PROXY", provider.url)
        monkeypatch.setenv("CURL_CA_BUNDLE", provider.file)
        yield provider
        server.shutdown()


def allow(project, *hosts):
    for host in hosts:
        subprocess.run([*RIG, "allow", "host", host], cwd=project, check=True, capture_output=True)


def test_a_login_renewed_outside_is_taken_up_and_neither_is_found_inside(project, home, provider, start):
    renewed = "sk-ant-oat01-renewed-93d1c07be2f4a6"
    give(home, mock.claude_subscription(CLAUDE_TOKEN))
    provider.accepts, agent = CLAUDE_TOKEN, start()
    assert agent.run(ASK) == "200 "
    provider.accepts = renewed
    assert agent.run(ASK) == "401 "
    (home / ".claude/.credentials.json").rename(home / ".claude/old")  # As an agent does, the file is replaced.
    give(home, mock.claude_subscription(renewed))
    assert agent.run(ASK) == "200 "
    assert provider.requests[-1].headers["authorization"] == f"Bearer {renewed}"
    for secret in (KEY, renewed, REFRESH):
        assert agent.run(search(secret)) == ""
        assert ".claude/" in sh(project, search(secret).replace("/tmp ", ""))
    assert ".credentials.json" in agent.run(search("rig-stand-in"))
    said = agent.end() + journals()
    assert "did not accept" not in said and not any(secret in said for secret in (KEY, renewed, REFRESH))


@pytest.mark.more
def test_a_login_that_is_now_for_another_address_is_not_taken_up(home, provider, start):
    give(home, mock.claude_subscription(CLAUDE_TOKEN))
    provider.accepts, agent = "another-gateways-token-51", start()
    give(home, mock.claude_subscription(provider.accepts))
    give(home, {"~/.claude/settings.json": {"env": {"ANTHROPIC_BASE_URL": "https://gateway.example.org"}}})
    assert agent.run(ASK) == "401 " and len(provider.requests) == 1
    assert "did not accept the login" in agent.end()


@pytest.mark.more
def test_no_refresh_or_revocation_is_passed_on(project, home, provider):
    give(home, mock.claude_subscription(CLAUDE_TOKEN))
    urls = [f"api.anthropic.com/{path}" for path in ("v1/oauth/token", "v1/oauth/token/revoke", "api/oauth/revoke")]
    urls += ["api.anthropic.com/api/oauth/claude_cli/create_api_key", "platform.claude.com/v1/oauth/token"]
    send = f'{STATUS} -d @$HOME/.claude/.credentials.json -H "Authorization: Bearer {TOKEN_IN_FILE}"'
    script = "; ".join([*(f"{send} https://{url}" for url in urls), "true"])
    assert wrap(project, script).out == "404 404 404 404 000 " and not provider.tunnels
    # A host with no login is a tunnel, once it is allowed. All that can go there is stand-ins.
    allow(project, "platform.claude.com")
    wrap(project, script)
    [seen] = provider.requests
    assert b"stand-in" in seen.body and KEY not in str(seen) and REFRESH not in str(seen)
    sh(project, script)
    assert [REFRESH.encode() in each.body for each in provider.requests[1:]] == [True] * len(urls)


@pytest.mark.parametrize("path", ["/oauth/token", "/v1/oauth/token/", "/oauth/revoke", "/auth/v2/refresh", "/revoke"])
def test_no_profile_can_list_a_refresh_or_a_revocation(path):
    route = Route("https://api.example.org", [f"POST {'/*' * depth}" for depth in (1, 2, 3)])
    assert not route.lists("POST", path) and route.lists("POST", "/a/b")


@pytest.mark.more
def test_tls_is_ended_only_for_a_host_with_a_login(project, provider, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", CLAUDE_KEY)
    allow(project, "docs.example.org", "api.anthropic.com")
    ask = 'curl -sv -H "x-api-key: $ANTHROPIC_API_KEY" https://{}/v1/files 2>&1 | grep "subject:\\|issuer:"; echo @'
    door, tunnel, _ = wrap(project, "; ".join(map(ask.format, ("api.anthropic.com", "docs.example.org")))).out.split(
        "@"
    )
    own = sh(project, ask.format("docs.example.org")).split("@")[0].strip()
    assert "issuer" in door and door.strip() != own and tunnel.strip() == own
    assert provider.requests[0].host == "docs.example.org" and "stand-in" in provider.requests[0].headers["x-api-key"]


def test_a_provider_that_no_authority_vouches_for_gets_no_key(project, home, provider, monkeypatch):
    give(home, mock.claude_subscription(CLAUDE_TOKEN))
    monkeypatch.delenv("CURL_CA_BUNDLE")
    done = wrap(project, ASK)
    assert done.out == "502 " and "SSL_CERT_FILE" in done.err and provider.tunnels and not provider.requests


@pytest.mark.parametrize("agent", ["claude", "codex", "qwen"])
@pytest.mark.more
def test_the_proxy_and_authority_in_an_agents_own_settings_apply(project, home, provider, monkeypatch, agent):
    allow(project, "docs.example.org")
    monkeypatch.delenv("HTTPS_PROXY")
    monkeypatch.delenv("CURL_CA_BUNDLE")
    authority = {"NODE_EXTRA_CA_CERTS": provider.file}
    files = {
        "~/.claude/settings.json": {"env": {"HTTPS_PROXY": provider.url} | authority},
        "~/.codex/.env": f"HTTPS_PROXY={provider.url}\nCODEX_CA_CERTIFICATE={provider.file}\n",
        "~/.qwen/settings.json": {"proxy": provider.url, "env": authority},
    }
    give(home, files)
    done = wrap(project, f"curl -s https://docs.example.org; {search(REFRESH)}; {search(KEY)}", agent=agent)
    assert done.out == "the manual"


def test_an_ordinary_command_has_the_users_proxy_and_authority(project, provider):
    def run():
        command = f"curl -sS https://docs.example.org 2>&1; {search(REFRESH)}; {search(KEY)}"
        return subprocess.run([*RIG, "exec", command], cwd=project, capture_output=True, text=True).stdout

    assert "the manual" not in run() and not provider.tunnels
    allow(project, "docs.example.org")
    assert run().strip() == "the manual"


def test_two_keys_of_one_name_each_have_their_own_stand_in(project, home, provider, monkeypatch):
    give(home, mock.LOGINS["codex-key"].files)
    monkeypatch.setenv("OPENAI_API_KEY", "another-accounts-key-77")
    ask = f'{STATUS} -d {BODY} -H "Authorization: Bearer {{}}" https://api.openai.com/v1/chat/completions; '
    ask = ask.replace("{}", "$key")
    wrap(
        project, f"for key in $(grep -o 'rig-[^\"]*' ~/.codex/auth.json) $OPENAI_API_KEY; do {ask} done", agent="codex"
    )
    sent = [each.headers["authorization"] for each in provider.requests]
    assert sent == [f"Bearer {KEY}", "Bearer another-accounts-key-77"]


@pytest.mark.parametrize(
    ("settings", "named"),
    [({"apiKeyHelper": "pass show key"}, "apiKeyHelper"), ({"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}, "Bedrock")],
)
def test_a_login_that_cannot_be_carried_is_named_and_no_other_is_used(project, home, provider, settings, named):
    give(home, mock.claude_subscription(CLAUDE_TOKEN) | {"~/.claude/settings.json": settings})
    done = wrap(project, f"echo started >&2; {ASK}; true")
    assert named in done.err.partition("started")[0] and done.out == "000 " and not provider.tunnels


@pytest.mark.parametrize(
    ("agent", "files", "named"),
    [
        ("codex", {"~/.codex/config.toml": 'cli_auth_credentials_store = "file"'}, None),
        ("codex", {"~/.codex/config.toml": 'cli_auth_credentials_store = "auto"'}, "keyring"),
        (
            "codex",
            {"~/.codex/config.toml": 'cli_auth_credentials_store = "keyring"'} | mock.LOGINS["codex-key"].files,
            "keyring",
        ),
        ("qwen", {"~/.qwen/settings.json": {"security": {"auth": {"selectedType": "qwen-oauth"}}}}, "OAuth"),
        ("qwen", mock.LOGINS["qwen-key"].files, None),
        ("opencode", {"~/.local/share/opencode/auth.json": {"github-copilot": {"refresh": KEY}}}, "Copilot"),
    ],
)
def test_each_agents_other_logins_are_recognised(project, home, agent, files, named):
    give(home, files)
    routing, given = prepared(project, agent)
    assert [named in kind for kind in routing.not_carried] == [True] * bool(named) and KEY not in given


_CODEX_GATEWAY = f'[model_providers.g]\nbase_url = "{mock.GATEWAY}"\nenv_key = "OPENAI_API_KEY"\n'
_QWEN_GATEWAY = {"modelProviders": {"openai": [{"envKey": "OPENAI_API_KEY", "baseUrl": mock.GATEWAY}]}}


@pytest.mark.parametrize(
    ("agent", "files", "hosts"),
    [
        ("codex", {}, ["api.openai.com"]),
        ("codex", {"~/.codex/config.toml": _CODEX_GATEWAY}, ["gateway.example.org"]),
        ("qwen", mock.LOGINS["qwen-key"].files, ["dashscope.aliyuncs.com"]),
        ("qwen", {"~/.qwen/settings.json": _QWEN_GATEWAY}, ["gateway.example.org"]),
        ("qwen", mock.LOGINS["qwen-gemini"].files, []),
    ],
)
def test_a_key_that_is_for_one_host_is_not_carried_to_the_usual_one(project, home, monkeypatch, agent, files, hosts):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    give(home, files)
    routing, given = prepared(project, agent)
    assert [route.host for route in routing.routes if KEY in route.keys.values()] == hosts and KEY not in given


def test_codex_has_its_usual_address_whatever_another_programs_variables_say(project, home, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", mock.GATEWAY)
    monkeypatch.setenv("OPENAI_API_KEY", REFRESH)
    give(home, mock.LOGINS["codex-key"].files)
    routing, given = prepared(project, "codex")
    assert [(route.host, *route.keys.values()) for route in routing.routes] == [("api.openai.com", KEY)]
    assert REFRESH not in given


def test_a_reply_loses_the_keys_that_the_door_added_and_nothing_else(project, server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", f"{server.url}?api_key={KEY}")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", f"X-Project: shop-v2.api\nX-Gate: {REFRESH}\nanthropic-beta: b-2")
    echoed = wrap(project, f"curl -s -H 'anthropic-beta: a-1' -d {BODY} $ANTHROPIC_BASE_URL/v1/messages").out
    assert all(secret in str(server.requests) and secret not in echoed for secret in (KEY, REFRESH))
    assert "x-project: shop-v2.api" in echoed and "anthropic-beta: a-1,b-2" in echoed


def test_an_odd_expiry_or_a_file_of_nobodys_is_passed_over(project, home):
    give(home, {"~/.claude/.credentials.json": '{"claudeAiOauth": {"accessToken": "a", "expiresAt": NaN}}'})
    options = {"baseURL": mock.GATEWAY, "apiKey": "{file:~no-such-user/key}"}
    give(home, {"~/.config/opencode/opencode.json": {"provider": {"g": {"options": options}}}})
    assert not prepared(project, "claude")[0].ends and not prepared(project, "opencode")[0].routes[0].keys


def test_a_released_profile_still_has_the_organisations_settings_and_a_default_address(project, home, monkeypatch):
    profile = 'version = 1\n[settings.settings]\nformat = "json"\nfiles = ["~/.claude/settings.json"]\n[[endpoint]]\n'
    profile += 'name = "a"\nurl = ["$A_URL"]\ndefault = "https://api.example.org"\nkeys = ["$A_KEY"]\n'
    write(home, {".config/rig/profiles/claude.toml": profile})
    monkeypatch.setenv("A_KEY", KEY)
    routing, given = prepared(project, "claude")
    assert routing.routes[0].url == json.loads(given)[1]["A_URL"] == "https://api.example.org"
    assert choose_profile("claude", None, [project])[1].settings["settings"].managed


@pytest.mark.parametrize("answer", ["approved", "rejected"])
def test_what_the_user_answered_about_a_key_holds_for_its_stand_in(project, home, monkeypatch, answer):
    monkeypatch.setenv("ANTHROPIC_API_KEY", CLAUDE_KEY)
    give(home, {"~/.claude.json": {"customApiKeyResponses": {answer: ["an-older-keys-end-12", CLAUDE_KEY[-20:]]}}})
    stand_in, state = wrap(project, "echo $ANTHROPIC_API_KEY; cat ~/.claude.json").out.split("\n", 1)
    assert json.loads(state)["customApiKeyResponses"] == {answer: ["hidden-by-rig", stand_in[-20:]]}


@pytest.mark.more
def test_requests_that_the_agent_gave_up_on_free_their_slots():
    with socket.create_server(("127.0.0.1", 0), backlog=2 * MAX_AT_ONCE) as endpoint, contextlib.ExitStack() as stack:
        address = endpoint.getsockname()
        route = Route(f"http://127.0.0.1:{address[1]}", ["POST /messages"])
        door = ModelDoor([route], {}, lambda route: {})
        door.screen = lambda admit, target, headers, body: body
        proxy = stack.enter_context(contextlib.closing(Proxy(lambda host, port: "no", door)))

        def ask():
            ours, theirs = socket.socketpair()
            proxy.serve(theirs, address)
            ours.sendall(b"POST /messages HTTP/1.1\r\nHost: 127.0.0.1:%d\r\nContent-Length: 0\r\n\r\n" % address[1])
            return stack.enter_context(ours)

        def accept(seconds=30):
            endpoint.settimeout(seconds)
            return stack.enter_context(endpoint.accept()[0])

        for _ in range(2):
            waiting = [(ask(), accept()) for _ in range(MAX_AT_ONCE)]  # The endpoint never answers these.
            last = ask()
            with pytest.raises(TimeoutError):
                accept(0.2)
            for client, _ in waiting:
                client.close()
            accept().sendall(b"HTTP/1.1 204 No Content\r\n\r\n")
            assert last.recv(12) == b"HTTP/1.1 204"
            for _, server in waiting:  # So the endpoint can stop its work.
                server.settimeout(30)
                wait_for(lambda server=server: not server.recv(1 << 16))
        assert not door.problems
