"""Each record names the user, the machine, the agent, the model and the policy."""

import json
import os
import shutil

import pytest
from fake_model import FakeModel, call
from guests.test_mcp_wire import connect  # noqa: F401
from journal.conftest import journals, records
from support import repository, run, sh, wait_for, write
from wrap.conftest import project, server, start  # noqa: F401
from wrap.scene import KEY, wrap

from rig import Gate
from rig.guests.wrap import _model_in
from rig.journal.chain import sealed


def named(journal, *fields):
    return list(dict.fromkeys(tuple(record[field] for field in fields) for record in records(journal)))


def test_the_user_comes_from_the_uid_and_the_system_policy_has_its_plain_sum(rig, system, workspace, monkeypatch):
    system.write_bytes(b'\xef\xbb\xbfforbid = ["bypass"]\r\n')
    for name in ("USER", "LOGNAME", "USERNAME", "SUDO_USER", "HOSTNAME"):
        monkeypatch.setenv(name, "someone-else")
    rig("exec", "touch", "a")
    rig("undo")
    user, machine, digest = sh(workspace, f"id -un; uname -n; sha256sum < {system}").split()[:3]
    for journal, agent in zip(journals(), ("rig exec", "rig undo"), strict=True):
        found = named(journal, "user", "uid", "machine", "agent", "model", "system_policy")
        assert found == [(user, os.getuid(), machine, agent, "", digest)]
    whole = records(journals()[0])[0]["policy_hash"]
    line = f"user {user} on {machine}, agent rig exec, model not named, policy hash {whole[:12]}, system policy "
    assert line + digest[:12] in rig("log")
    assert whole in (shown := rig("policy")) and digest in shown


def test_a_uid_with_no_name(workspace, monkeypatch):
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    with Gate(workspace) as gate:
        assert named(gate.journal.path, "user") == [(str(os.getuid()),)]


def test_the_hash_follows_what_is_in_force(rig, system, workspace, home):
    def now():
        run(gate, "true")
        return records(gate.journal.path)[-1]["policy_hash"]

    with Gate(workspace) as gate:
        hashes = [now()]
        for file in (system, home / ".config/rig/policy.toml", workspace / "rig.toml"):
            write(file.parent, {file.name: 'paths.protected = ["a"]\n'})
            hashes.append(now())
        rig("allow", "host", "example.org")
        hashes.append(now())
        (workspace / "rig.toml").write_bytes(b'\xef\xbb\xbf# the same\r\n[paths]\r\nprotected = ["a"]\r\n')
        assert len(set(hashes)) == 5 and now() == hashes[-1]
    assert f"now policy hash {hashes[-1][:12]}\n" in rig("log")
    assert hashes[-1] in rig("policy") and hashes[-1] not in rig("policy", "--policy", "classic")


def test_the_same_policy_has_the_same_hash_anywhere(rig, system, workspace, tmp_path):
    system.write_text('paths.protected = ["a"]')
    repository(workspace, {"sub/a": "", "rig.toml": 'paths.secret = ["b"]'})
    shutil.copytree(workspace, tmp_path / "other")
    for folder in (workspace, tmp_path / "other/sub"):
        rig("exec", "true", cwd=folder)
    assert len({records(journal)[0]["policy_hash"] for journal in journals()}) == 1


@pytest.mark.more
def test_a_resumed_run_names_its_new_model(rig, monkeypatch):
    with FakeModel([call("run", command="true"), "done", call("run", command="true"), "done"]) as model:
        monkeypatch.setenv("RIG_BASE_URL", model.url)
        rig("run", "--model", "first", "go")
        rig("run", "--model", "second", "--resume", "again")
    [journal] = journals()
    assert named(journal, "agent", "model") == [("rig", "first"), ("rig", "second")]
    assert [record["model"] for record in records(journal) if record["event"] == "start"] == ["first", "second"]


def test_the_api_names_its_own_and_the_names_stay_text(rig, workspace):
    with Gate(workspace, agent="loop\x1b[2J", model="a") as gate:
        gate.use_model("b")
        run(gate, "true")
    assert named(gate.journal.path, "agent", "model") == [("loop\\x1b[2J", "a"), ("loop\\x1b[2J", "b")]
    assert "\x1b" not in (shown := rig("log")) and "now model b" in shown


def test_an_mcp_client_is_named(connect):  # noqa: F811
    wire = connect()
    wire.answer(wire.start("true"))
    assert named(journals()[0], "agent") == [("rig mcp",), ("rig mcp for test",)]


def test_a_wrapped_agents_model_is_read_from_its_requests(rig, project, server, monkeypatch):  # noqa: F811
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    ask = """curl -s -H Content-Type:application/json -d '{"model": "'$m'"}' $ANTHROPIC_BASE_URL/v1/messages"""
    wrap(project, f"for m in big small big; do {ask}; done; touch a")
    found = records(journals()[0])
    assert [record["model"] for record in found if record["event"] == "model"] == ["big", "small"]
    assert (found[-1]["model"], {record["agent"] for record in found}) == ("big", {"claude"})
    assert "small" in rig("log")


@pytest.mark.parametrize(
    ("target", "model"),
    [
        ("/v1beta/models/gemini-x:streamGenerateContent?alt=sse", "gemini-x"),
        ("/model/us.claude-v1%3A0/invoke", "us.claude-v1:0"),
        ("/model/us.claude-v1:0/invoke", "us.claude-v1:0"),
        ("/openai/deployments/mine/chat/completions", "mine"),
        ("/v1/responses", "in-body"),
    ],
)
def test_a_model_in_the_path(target, model):
    assert _model_in(target, {"model": "in-body"}) == model


@pytest.mark.more
def test_recovered_work_is_still_the_agents(rig, project, start):  # noqa: F811
    agent = start()
    agent.run("mkdir -p .github/workflows; echo x > .github/workflows/a.yml")
    agent.kill()
    [journal] = journals()
    before = len(records(journal))
    wait_for(lambda: "held" in rig("review") and len(records(journal)) > before)
    assert len(named(journal, "user", "machine", "policy_hash")) == 1 and named(journal, "agent") == [("claude",)]


def test_an_earlier_rigs_journal_opens_and_goes_on(rig, workspace):
    with Gate(workspace, conversation="c") as gate:
        old = {name: value for name, value in records(gate.journal.path)[0].items() if name != "hash"}
    gate.journal.path.write_bytes(sealed(dict(list(old.items())[: list(old).index("agent")])))
    assert "user " not in rig("log") and "user" not in json.loads(gate.journal.path.read_text())
    Gate(workspace, conversation="c").close()
    assert "2 records" in rig("log", "--verify") and "agent api" in rig("log")


@pytest.mark.parametrize("content", [b"", b"\xef\xbb\xbf\r\n \n", b'{"version": 1, "conv'])
def test_a_journal_of_nothing_does_not_verify(rig, workspace, content):
    Gate(workspace).close()
    journals()[0].with_name("empty.jsonl").write_bytes(content)
    assert "holds no whole record" in rig("log", "--verify", code=3)


def test_no_check_passes_on_no_journal(rig, workspace):
    assert "nothing was checked" in rig("log", "--verify", code=1) + rig("log", "--verify", "--all", code=1)
    rig("log", "--verify", "nothing", code=2)
    rig("log", "--verify", "--collected", os.devnull, code=1)
    assert "no `[journal]`" in rig("log", "--send", code=2)


@pytest.mark.more
def test_detect_does_not_pass_with_no_call_to_scan(rig, workspace):
    Gate(workspace).close()
    assert "INCOMPLETE" in rig("detect", code=1)
