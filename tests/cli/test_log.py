import json
import re

import pytest
from fake_model import FakeModel, call
from support import run, write

from rig import Call, Gate


@pytest.fixture
def past(workspace):
    """Two conversations. Returns the second's journal."""
    write(workspace, {"build/out": "x", "rig.toml": "[[command]]\nid='no'\ndecision='deny'\nreason='no'\nmatch=['dd']"})
    with Gate(workspace) as gate:
        gate.submit(Call("write_file", {"path": "./src/a.py", "content": "1"}))
        run(gate, "rm -r b*d")
        run(gate, "dd --version")
    with Gate(workspace) as gate:
        run(gate, "echo 2 | tee src/*.py")
        run(gate, "h=example.org; curl -s $h")
        run(gate, "true '\x1b[2J\n  00:00:00  allowed   $ forged'")
    return gate.journal


def calls(rig, *arguments):
    return re.findall(r"(?m)^  \d\d:\d\d:\d\d  (\w+) +(?:\$ )?(\S+)", rig("log", *arguments).stdout.decode())


@pytest.mark.more
def test_the_timeline_and_its_filters(rig, past, workspace):
    shown = rig("log").stdout.decode()
    assert "\x1b" not in shown and "removes" in shown and "no, nobody there" in shown
    everything = calls(rig)
    assert [fate for fate, _ in everything] == [
        *("started", "allowed", "held", "refused"),
        *("started", "allowed", "refused", "allowed"),
    ]
    _, wrote, removed, denied, _, edited, fetched, _ = everything
    assert calls(rig, "--path", "src/") == calls(rig, "--path", f"{workspace}/src/a.py") == [wrote, edited]
    assert calls(rig, "--path", "build", "--path", "sr") == calls(rig, "--verdict", "held") == [removed]
    assert calls(rig, "--host", "Example.org") == [fetched]
    assert calls(rig, "--host", "ample.org") == []
    assert calls(rig, "--verdict", "DENY") == [denied]
    assert calls(rig, "--verdict", "ask") == [removed, fetched]
    assert calls(rig, past.path.stem[-6:], "--path", "*.py", "--verdict", "allow") == [edited]
    assert rig("log", past.path, "--json").stdout == past.path.read_bytes()
    rig("undo")
    assert calls(rig, "--path", "src/a.py")[-1] == ("undone", "echo")


@pytest.mark.more
def test_verify(rig, past):
    whole = past.path.read_bytes()
    lines = whole.splitlines(keepends=True)
    assert past.head.encode() in rig("log", "--verify", "--head", past.head[:16].upper()).stdout
    past.path.write_bytes(whole.replace(b"echo 2", b"echo 3", 1))
    assert b"line 2 was edited" in rig("log", "--verify", code=3).stdout
    assert b"cannot be trusted" in rig("log", code=3).stderr
    past.path.write_bytes(b"".join(lines[:-1]))
    assert b"--head" in rig("log", "--verify").stderr
    assert b"cut short" in rig("log", "--verify", "--head", past.head, code=3).stdout
    past.path.unlink()
    rig("log", "--verify", past.head, code=3)
    assert b"first 16" in rig("log", "--head", "abc", code=2).stderr
    assert b"neither a file" in rig("log", "nope", code=2).stderr


@pytest.mark.more
def test_a_run_prints_its_head_and_stores_no_key(rig, home, monkeypatch):
    key = "the-endpoints-own"
    with FakeModel([call("run", command=f"echo {key}")]) as model:
        for name, value in {"RIG_BASE_URL": model.url, "RIG_MODEL": "scripted", "RIG_API_KEY": key}.items():
            monkeypatch.setenv(name, value)
        [head] = re.findall(r"Journal head: (\w{64})", rig("run", f"say {key}").stderr.decode())
        assert b"whole up to the given head\n" in rig("log", "--verify", "--head", head).stdout
        end = json.loads(rig("run", "--resume", "--json", f"say {key}").stdout.splitlines()[-1])
        assert len(model.requests) == 2, "the resume took the same task for a new one"
    assert b"with 1 record after it" in rig("log", "--head", head).stdout
    assert b"after it" not in rig("log", "--head", end["journal"]).stdout
    files = [path for path in home.glob(".local/state/rig/**/*") if path.is_file()]
    assert files and not [path for path in files if key.encode() in path.read_bytes()]


def test_a_path_is_found_however_it_was_spelled(rig, workspace, home):
    with Gate(workspace) as gate:
        for path in ("~/.ssh/id_rsa", "../home/.ssh/a.pem", "missing.py"):
            gate.submit(Call("read_file", {"path": path}))
        run(gate, "cat $HOME/.ssh/config")
    assert [fate for fate, _ in calls(rig, "--path", f"{home}/.ssh")] == ["refused", "refused", "allowed"]
    assert calls(rig, "--path", "*.pem") == [("refused", "read_file")]
    assert calls(rig, "--path", "m*.py") == calls(rig, "--verdict", "failed") == [("failed", "read_file")]
