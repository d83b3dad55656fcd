"""What reaches a model endpoint, which here is a listener on loopback that keeps each request."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest
from support import repository
from wrap.scene import KEY, RIG, drafts, journals, wrap

from rig import Call, Gate

SECRET = "made-up-8c1f0d27b94e66a3"
IMAGE = {"messages": [{"content": [{"type": "image", "source": {"type": "url", "url": "https://pics.example/a"}}]}]}
POST = 'curl -sS -H "x-api-key: $ANTHROPIC_API_KEY" -H "Content-Type: application/json" $ANTHROPIC_BASE_URL/v1/messages'


@pytest.fixture
def endpoint(project, server, monkeypatch):
    for name, value in {"ANTHROPIC_BASE_URL": server.url, "ANTHROPIC_API_KEY": KEY}.items():
        monkeypatch.setenv(name, value)
    return server


def post(request):
    return f"{POST} -d {shlex.quote(json.dumps(request))}"


def bodies(server):
    return [json.loads(body) for *_, body in server.requests]


def rig(folder, *words, **variables):
    return subprocess.run([*RIG, *words], cwd=folder, env=os.environ | variables, capture_output=True, text=True)


def users_policy(text):
    (folder := Path.home() / ".config/rig").mkdir(parents=True, exist_ok=True)
    (folder / "policy.toml").write_text(text)


@pytest.mark.more
def test_a_named_host_is_refused_and_journalled_until_it_is_allowed(project, endpoint):
    done = wrap(project, post(IMAGE))
    assert bodies(endpoint) == []
    assert "rig allow host pics.example:443" in done.out and "rig allow host pics.example:443" in done.err
    records = [json.loads(line) for line in journals().splitlines()]
    assert [each["allowed"] for each in records if each.get("host") == "pics.example"] == [False]
    assert rig(project, "allow", "host", "pics.example:443").returncode == 0
    wrap(project, post(IMAGE))
    assert bodies(endpoint) == [IMAGE]


@pytest.mark.more
def test_search_is_taken_out_until_it_is_allowed_and_a_deny_rule_wins(project, endpoint, start):
    own, agent = {"type": "function", "name": "shell"}, start()
    request = {"tools": [own, {"type": "web_search"}]}
    agent.run(post(request))
    assert rig(project, "allow", "search").returncode == 0
    agent.run(post(request))
    agent.end()
    users_policy('[[host]]\nid = "no"\ndecision = "deny"\nreason = "no tools"\nmatch = ["*.tool.invalid"]\n')
    wrap(project, post(request))
    assert bodies(endpoint) == [{"tools": [own]}, request, {"tools": [own]}]


def test_the_user_is_told_of_a_tool_that_was_taken_out(project, endpoint):
    said = wrap(project, post({"tools": [{"type": "custom"}, {"type": "web_search"}]})).err
    assert "without its provider's search tool" in said and "rig allow search" in said and "installs" not in said


@pytest.mark.parametrize("options", [(), ("--draft", "night")])
def test_a_secret_from_git_history_is_masked(project, endpoint, options):
    (project / ".env").write_text(f"PAY_KEY={SECRET}")
    subprocess.run("git add -f .env && git commit -qm 'Add settings'", shell=True, cwd=project, check=True)
    done = wrap(project, f'git show HEAD:.env; {POST} -d "{{\\"input\\": \\"$(git show HEAD:.env)\\"}}"', *options)
    assert SECRET in done.out, "the command does get it"
    assert bodies(endpoint) == [{"input": "PAY_KEY=[hidden-by-rig]"}]


def test_a_secret_file_that_is_made_during_the_run_counts(project, endpoint, start):
    agent = start()
    agent.run(post({"input": SECRET}))
    (project / ".env").write_text(f"PAY_KEY={SECRET}\n")
    agent.sees("grep -c PAY_KEY.*hidden-by-rig .env", "1\n")
    agent.run(post({"input": SECRET}))
    assert bodies(endpoint) == [{"input": SECRET}, {"input": "[hidden-by-rig]"}]


@pytest.mark.parametrize(
    ("users", "projects", "may"),
    [
        ('["127.0.0.1"]', None, True),
        ('["127.0.0.1", "api.example"]', '["127.0.0.1"]', True),
        ("[]", None, False),
        ('["127.0.0.1:1"]', None, False),
        ('["api.example"]', '["api.example", "127.0.0.1"]', False),
        ('["127.0.0.1"]', '["api.example"]', False),
    ],
)
def test_each_layers_model_hosts_must_cover_the_endpoint(project, endpoint, users, projects, may):
    users_policy(f"[model]\nhosts = {users}\n")
    if projects:
        (project / "rig.toml").write_text(f"[model]\nhosts = {projects}\n")
    rig(project, "allow", "host", endpoint.url.removeprefix("http://"))
    said = wrap(project, post({}), "--draft", "night", code=0 if may else 1).err
    assert (bool(endpoint.requests), bool(drafts()), "`[model] hosts`" not in said) == (may, may, may)
    endpoint.requests.clear()
    own = rig(project, "run", "--max-turns", "1", "hello", RIG_BASE_URL=f"{endpoint.url}/v1", RIG_MODEL="any")
    assert (bool(endpoint.requests), "`[model] hosts`" not in own.stderr) == (may, may), own.stderr


@pytest.mark.more
def test_an_endpoint_that_the_policy_lacks_is_traced_to_its_variable(project, monkeypatch):
    users_policy('[model]\nhosts = ["127.0.0.1"]\n')
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    said = wrap(project, ":", agent="codex", code=1).err
    assert "because of $OPENAI_API_KEY." in said and KEY not in said
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.2:1")
    assert "because of $ANTHROPIC_BASE_URL." in wrap(project, ":", code=1).err
    monkeypatch.delenv("OPENAI_API_KEY")
    wrap(project, ":", agent="codex")


@pytest.mark.parametrize("path", ["app.py", "moved.py"])
@pytest.mark.parametrize("is_wrapped", [True, False])
def test_a_marker_that_a_model_writes_into_source_does_not_land_in_silence(project, path, is_wrapped):
    repository(project, {"app.py": 'hashers = ["PBKDF2PasswordHasher"]\n'})
    text = 'HASHERS = ("[hidden-by-rig]",)\n'
    if is_wrapped:
        assert "hidden-by-rig" in wrap(project, f"printf %s {shlex.quote(text)} > {path}", code=125).err
    else:
        with Gate(project) as gate:
            result = gate.submit(Call("run", {"command": f"printf %s {shlex.quote(text)} > {path}"}))
        assert [verdict.rule for verdict in result.refused] == ["edit.marker"]
    assert not any("hidden-by-rig" in file.read_text() for file in project.glob("*.py"))


def test_a_file_that_has_the_marker_already_may_be_edited_and_moved(project):
    repository(project, {"notes.md": "rig writes [hidden-by-rig].\n"})
    wrap(project, "echo more >> notes.md; mv notes.md moved.md")
    assert (project / "moved.md").read_text().endswith("more\n")


def test_a_reply_loses_a_key_that_the_address_has_under_any_name(project, endpoint, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", f"{endpoint.url}?k={SECRET}&api-version=2025-04-01-preview")
    echoed = wrap(project, post({})).out
    assert SECRET in str(endpoint.requests) and SECRET not in echoed and "2025-04-01-preview" in echoed
