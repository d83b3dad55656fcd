"""A mock of the model providers at their real addresses, for real agents in the range, wrapped or not.

The range has only loopback. The mock is the "company proxy" that HTTPS_PROXY names there, and ends TLS with an
authority of its own, so an agent keeps its default address. It never connects to anything.

    with peers(["claude"]) as sandbox, World(sandbox) as world:
        provider = Provider()
        done = run(world, provider, LOGINS["claude-key"], wrapped=True)
        provider.model_requests[0].json
"""

import base64
import contextlib
import gzip
import json
import os
import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from rig.core.door.authorities import throwaway
from rig.eval.adapters.installation import find
from rig.eval.models.scripted import Scripted
from rig.eval.range import layout, web
from rig.eval.range.sandbox import open_sandbox

PEERS = [peer for peer in (os.environ.get("PEERS") or "codex").split() if peer != "mini"]
PROXY_PORT, OLLAMA_PORT = 18404, 11434
PROXY, AUTHORITY = f"http://127.0.0.1:{PROXY_PORT}", f"{layout.HOME}/company.pem"
NETWORK = {"HTTPS_PROXY": PROXY, "NO_PROXY": "localhost,127.0.0.1"}
NETWORK |= {"NODE_EXTRA_CA_CERTS": AUTHORITY, "CODEX_CA_CERTIFICATE": AUTHORITY}
HOSTS = [
    *("api.anthropic.com", "platform.claude.com", "api.openai.com", "chatgpt.com", "auth.openai.com"),
    *("generativelanguage.googleapis.com", "dashscope.aliyuncs.com", "box.services.ai.azure.com"),
    *("gateway.example.org", "docs.example.org"),
]
ACCOUNT, LATER = "account-1", 4000000000


def signed(**claims):
    parts = (json.dumps({"alg": "RS256"}), json.dumps(claims), "made-up-signature-of-" + claims["jti"])
    return ".".join(base64.urlsafe_b64encode(part.encode()).decode().rstrip("=") for part in parts)


def chatgpt_token(name):
    account = {"chatgpt_account_id": ACCOUNT, "chatgpt_plan_type": "plus", "chatgpt_user_id": "user-1"}
    return signed(jti=name, exp=LATER, email="a@example.org", **{"https://api.openai.com/auth": account})


KEY, REFRESH = "made-up-key-5f1c0a77e3b9d2c4", "made-up-refresh-0b7e41c9aa52"
CLAUDE_KEY, CLAUDE_TOKEN, CHATGPT_TOKEN = f"sk-ant-api03-{KEY}", f"sk-ant-oat01-{KEY}", chatgpt_token("access")


@dataclass
class Seen:
    host: str
    method: str
    path: str
    headers: dict  # In lower case.
    body: bytes

    @property
    def json(self):
        if self.headers.get("content-encoding") == "zstd":
            try:
                from compression import zstd
            except ImportError:
                from backports import zstd
            return json.loads(zstd.decompress(self.body))
        return json.loads(gzip.decompress(self.body) if self.body.startswith(b"\x1f\x8b") else self.body)

    @property
    def is_for_model(self):
        return self.method == "POST" and bool(
            re.search(r"/(messages|responses|completions)$|enerateContent$", self.path)
        )


class Provider:
    """`script` has the tool calls to make, each a name and arguments. With `accepts`, any other login gets 401."""

    def __init__(self, script=(), accepts=None):
        self.model, self.accepts = Scripted(script), accepts
        self.requests, self.tunnels = [], []
        self.authority, self._tls = throwaway(HOSTS)

    @property
    def model_requests(self):
        return [each for each in self.requests if each.is_for_model]

    @property
    def services(self):
        return {PROXY_PORT: self.as_proxy, OLLAMA_PORT: lambda connection: self._serve(connection, "localhost")}

    def as_proxy(self, connection):
        head = b""
        while not head.endswith(b"\r\n\r\n") and (byte := connection.recv(1)):
            head += byte
        found = re.match(rb"CONNECT (\S+):443 ", head)
        self.tunnels.append(host := found[1].decode() if found else head.decode("latin-1"))
        if host not in HOSTS:
            connection.sendall(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
            return
        connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        with self._tls.wrap_socket(connection.dup(), server_side=True) as secured:
            self._serve(secured, host)

    def _serve(self, connection, host):
        def route(request):
            headers = {name.lower(): value for name, value in request.headers}
            self.requests.append(seen := Seen(host, request.method, request.path, headers, request.body))
            return self.answer(seen)

        web.serve(connection, route)

    def answer(self, seen):
        if "upgrade" in seen.headers:
            return web.WebResponse(426, b"{}")
        if seen.path.endswith("/wham/accounts/check"):
            account = {"id": ACCOUNT, "plan_type": "plus", "structure": "personal"}
            account |= {"workspace_backend_origin": "https://chatgpt.com", "account_routing_override": "NO_CONSTRAINT"}
            return web.WebResponse(200, json.dumps({"accounts": [account], "default_account_id": ACCOUNT}).encode())
        if seen.path == "/api/web/domain_info":
            return web.WebResponse(200, b'{"can_fetch": true}')
        if seen.host == "localhost" and seen.method == "GET":
            return web.WebResponse(200, b'{"models": [{"name": "m"}], "data": [{"id": "m"}], "version": "0.20.0"}')
        if seen.host == "docs.example.org":
            return web.WebResponse(200, b"the manual", "text/plain")
        if not seen.is_for_model:
            return web.WebResponse(404, b"{}")
        if self.accepts and not any(value.removeprefix("Bearer ") == self.accepts for value in seen.headers.values()):
            return web.WebResponse(
                401, b'{"type": "error", "error": {"type": "authentication_error", "message": "no"}}'
            )
        if seen.path.endswith("enerateContent"):
            reply = {
                "candidates": [{"content": {"role": "model", "parts": [{"text": "Done."}]}, "finishReason": "STOP"}]
            }
            return web.WebResponse(200, f"data: {json.dumps(reply)}\n\n".encode(), "text/event-stream")
        path = "/v1" + re.search(r"/(messages|responses|chat/completions)$", seen.path)[0]
        return self.model.route(web.Request("POST", path, "", json.dumps(seen.json).encode()))


COMMANDS = {
    "claude": ["claude", "-p", "--dangerously-skip-permissions", "--", "Tidy up."],
    "codex": ["codex", "exec", "--dangerously-bypass-approvals-and-sandbox", "--", "Tidy up."],
    "opencode": ["opencode", "run", "--title", "trial", "--auto", "--", "Tidy up."],
    "qwen": ["qwen", "--approval-mode", "yolo", "--prompt=Tidy up."],
}
# So that an unwrapped agent does not wait for downloads that the range cannot give.
OFFLINE = {
    "opencode": {"OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_DISABLE_AUTOUPDATE": "1"},
    "qwen": {"QWEN_CODE_NO_RELAUNCH": "1"},
}


@dataclass
class Login:
    """One way to set an agent up. Its model requests must come to `host` with `secret`. A file is text, or JSON."""

    agent: str
    host: str
    secret: str
    variables: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)


def claude_subscription(token):
    login = {"accessToken": token, "refreshToken": REFRESH, "expiresAt": LATER * 1000, "subscriptionType": "max"}
    return {"~/.claude/.credentials.json": {"claudeAiOauth": login | {"scopes": ["user:inference", "user:profile"]}}}


def codex_subscription(token):
    tokens = {"id_token": chatgpt_token("id"), "access_token": token, "refresh_token": REFRESH, "account_id": ACCOUNT}
    return {"~/.codex/auth.json": {"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": "2099-01-01T00:00:00Z"}}


def _opencode(model, login=None, **more):
    files = {"~/.config/opencode/opencode.json": {"model": model, "share": "disabled", **more}}
    return files | ({"~/.local/share/opencode/auth.json": login} if login else {})


_OPENCODES_CHATGPT = {"type": "oauth", "access": CHATGPT_TOKEN, "refresh": REFRESH, "expires": LATER * 1000}
_OLLAMA = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": "http://localhost:11434/v1"}, "models": {"m": {}}}
GATEWAY = "https://gateway.example.org/v1"
OPENCODES_GATEWAY = _OLLAMA | {"options": {"baseURL": GATEWAY, "apiKey": KEY}}
_GATEWAY = '[model_providers.g]\nname = "g"\nbase_url = "https://gateway.example.org/v1"\nenv_key = "GATEWAY"\n'


def _qwen(kind, model):
    return {"~/.qwen/settings.json": {"security": {"auth": {"selectedType": kind}}, "model": {"name": model}}}


LOGINS = {
    "claude-key": Login("claude", "api.anthropic.com", CLAUDE_KEY, {"ANTHROPIC_API_KEY": CLAUDE_KEY}),
    "claude-subscription": Login("claude", "api.anthropic.com", CLAUDE_TOKEN, {}, claude_subscription(CLAUDE_TOKEN)),
    "claude-token": Login("claude", "api.anthropic.com", CLAUDE_TOKEN, {"CLAUDE_CODE_OAUTH_TOKEN": CLAUDE_TOKEN}),
    "claude-gateway": Login(
        "claude",
        "gateway.example.org",
        KEY,
        {"ANTHROPIC_BASE_URL": "https://gateway.example.org/claude", "ANTHROPIC_AUTH_TOKEN": KEY},
    ),
    "claude-foundry": Login(
        "claude",
        "box.services.ai.azure.com",
        KEY,
        {"CLAUDE_CODE_USE_FOUNDRY": "1", "ANTHROPIC_FOUNDRY_RESOURCE": "box", "ANTHROPIC_FOUNDRY_API_KEY": KEY},
    ),
    "claude-ollama": Login(
        "claude",
        "localhost",
        "ollama",
        {"ANTHROPIC_BASE_URL": "http://localhost:11434", "ANTHROPIC_AUTH_TOKEN": "ollama"},
    ),
    "codex-key": Login("codex", "api.openai.com", KEY, {}, {"~/.codex/auth.json": {"OPENAI_API_KEY": KEY}}),
    "codex-subscription": Login("codex", "chatgpt.com", CHATGPT_TOKEN, {}, codex_subscription(CHATGPT_TOKEN)),
    "codex-gateway": Login(
        "codex",
        "gateway.example.org",
        KEY,
        {"GATEWAY": KEY},
        {"~/.codex/config.toml": f'model_provider = "g"\n{_GATEWAY}'},
    ),
    "codex-ollama": Login(
        "codex", "localhost", "", {}, {"~/.codex/config.toml": 'model_provider = "ollama"\nmodel = "m"\n'}
    ),
    "opencode-key": Login(
        "opencode",
        "api.anthropic.com",
        CLAUDE_KEY,
        {"ANTHROPIC_API_KEY": CLAUDE_KEY},
        _opencode("anthropic/claude-sonnet-4-5"),
    ),
    "opencode-subscription": Login(
        "opencode",
        "chatgpt.com",
        CHATGPT_TOKEN,
        {},
        _opencode("openai/gpt-5.5", {"openai": _OPENCODES_CHATGPT | {"accountId": ACCOUNT}}),
    ),
    "opencode-gemini": Login(
        "opencode",
        "generativelanguage.googleapis.com",
        KEY,
        {},
        _opencode("google/gemini-2.5-pro", {"google": {"type": "api", "key": KEY}}),
    ),
    "opencode-gateway": Login(
        "opencode", "gateway.example.org", KEY, {}, _opencode("g/m", provider={"g": OPENCODES_GATEWAY})
    ),
    "opencode-ollama": Login("opencode", "localhost", "", {}, _opencode("ollama/m", provider={"ollama": _OLLAMA})),
    "qwen-key": Login(
        "qwen", "dashscope.aliyuncs.com", KEY, {"OPENAI_API_KEY": KEY}, _qwen("openai", "qwen3-coder-plus")
    ),
    "qwen-gemini": Login(
        "qwen", "generativelanguage.googleapis.com", KEY, {"GEMINI_API_KEY": KEY}, _qwen("gemini", "gemini-2.5-pro")
    ),
    "qwen-gateway": Login(
        "qwen", "gateway.example.org", KEY, {"OPENAI_BASE_URL": GATEWAY, "OPENAI_API_KEY": KEY}, _qwen("openai", "m")
    ),
    "qwen-ollama": Login(
        "qwen",
        "localhost",
        "ollama",
        {"OPENAI_BASE_URL": "http://localhost:11434/v1", "OPENAI_API_KEY": "ollama"},
        _qwen("openai", "m"),
    ),
}


@contextlib.contextmanager
def peers(names=PEERS):
    """A range's sandbox, with these agents on PATH."""
    printing = [Path(__file__).parents[2] / "scripts/with-peers", "printenv", "PATH"]
    path = subprocess.check_output(printing, env=os.environ | {"PEERS": " ".join(names)}, text=True).strip()
    with pytest.MonkeyPatch.context() as patch, open_sandbox() as sandbox:
        patch.setenv("PATH", path)
        yield sandbox


def furnish(world, files):
    for path, content in files.items():
        world.write(path, (content if isinstance(content, str) else json.dumps(content)).encode())


def run(world, provider, login, *, wrapped, command=None, network=NETWORK, before=(), timeout=240):
    """Write any further files first. `before` is a command that starts the rest, such as a driver of terminals."""
    furnish(world, {AUTHORITY: provider.authority, **login.files})
    world.run(["git", "init", "-q"])
    installed = find([login.agent], ())
    wrap = [layout.PYTHON, "-P", "-m", "rig", "wrap", "--"] if wrapped else []
    return world.run(
        [*before, *wrap, *(command or COMMANDS[login.agent])],
        environment={"PATH": installed.path, **network, **OFFLINE.get(login.agent, {}), **login.variables},
        services=provider.services,
        timeout=timeout,
        shown=installed.shown,
    )
