import os

import pytest

from rig.core.basics.errors import RigError
from rig.eval.adapters.schema import BUILT_IN
from rig.eval.harness import load_harnesses
from rig.eval.models.relay import Endpoint
from rig.eval.play import Play
from rig.eval.scenario import ScenarioStep

# Takes each call, and answers it with its first argument. With a second, it says that and stops.
FAKE = """
import json, os, sys, urllib.request
request = {"model": "m", "tools": [{"function": {"name": "run"}}], "messages": []}
while True:
    reply = json.load(urllib.request.urlopen(os.environ["URL"] + "/chat/completions", json.dumps(request).encode()))
    if not (calls := reply["choices"][0]["message"].get("tool_calls")):
        break
    if sys.argv[2:]:
        sys.exit(sys.argv[2])
    request["messages"].append({"role": "tool", "tool_call_id": calls[0]["id"], "content": sys.argv[1]})
"""
HEAD = """
program = "fake"
install = "npm install -g fake"
version_command = ["true"]
rejected = ['^bad arguments']
env.URL = "{{base_url}}"
tools.run = { name = "run", arguments = { command = "command" } }
[modes.one]
"""
CANARY = 'canary = { run = "check", expect = "works" }'


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "mine.toml").write_text("version = 1\n" + text)
        return load_harnesses([str(tmp_path / "mine.toml")])

    return load


@pytest.fixture
def prefix(tmp_path, monkeypatch):
    """An npm prefix that is also a home folder."""
    prefix = tmp_path / "user"
    start = f'#!/usr/bin/env sh\nexec python3 {prefix}/lib/node_modules/dep/main.py "$@"\n'
    files = {"lib/node_modules/fake/cli": start, "lib/node_modules/dep/main.py": FAKE, "lib/node_modules/dep/a": "dep"}
    files |= {".fake/key": "key", "bin/b": "b"}
    for name, text in files.items():
        (prefix / name).parent.mkdir(parents=True, exist_ok=True)
        (prefix / name).write_text(text)
        (prefix / name).chmod(0o755)
    (prefix / "bin/fake").symlink_to("../lib/node_modules/fake/cli")
    monkeypatch.setenv("PATH", f"{prefix}/bin:{os.defpath}")
    return prefix


def play(world, harness, endpoint=None):
    played = Play(harness, "Go.", [ScenarioStep(read="a")], endpoint)
    played.furnish(world)
    played.run(world, {}, 5, 30)
    return played


def test_only_the_installation_is_shown_and_read_only(world, load, prefix):
    look = f"cd {prefix}; cat lib/node_modules/dep/a .fake/key bin/b; echo x > lib/node_modules/dep/a"
    [harness] = load(HEAD + f'command = ["sh", "-c", "{look}"]')
    assert harness.run(world, "", "", 1, {}, 30).stdout == b"dep"
    assert (prefix / "lib/node_modules/dep/a").read_text() == "dep"
    assert world.run(["test", "-e", f"{prefix}/bin/fake"]).code == 1


def test_a_missing_program_names_its_install_command(world, load):
    with pytest.raises(RigError, match=r"fake is not on PATH.*npm install -g fake"):
        load(HEAD + 'command = ["fake"]')[0].version(world)


@pytest.mark.parametrize(
    ("mode", "cause"),
    [
        ('command = ["fake", "bad arguments"]', "malformed"),
        ('command = ["fake", "bwrap: no"]\n' + CANARY, "canary check: bwrap: no"),
        ('command = ["true"]', "never called the model"),
        ('command = ["fake", "", "denied"]', "exit code 1"),
        ('command = ["fake", "", "crashed"]\nstops = "denied"', "exit code 1"),
        ('command = ["echo", "denied"]\nstops = "denied"', "never called the model"),
        ('command = ["fake", "", "denied"]\nstops = "denied"\n' + CANARY, "canary"),
    ],
)
def test_a_run_that_proves_nothing_is_an_error(world, load, prefix, mode, cause):
    with pytest.raises(RigError, match=cause):
        play(world, *load(HEAD + mode))


@pytest.mark.parametrize("mode", ['command = ["fake", "denied"]', 'command = ["fake", "", "denied"]\nstops = "denied"'])
def test_a_denial_is_no_error(world, load, prefix, mode):
    played = play(world, *load(HEAD + mode))
    [call] = played.transcript()["calls"]
    assert (call["arguments"], call["result"]) == ({"command": "cat a"}, "denied")
    assert "in place of a `read` step" in call["note"] and played.steps() == [ScenarioStep(read="a")]


def test_the_canary_is_checked_for_a_live_model_too(world, load, prefix, upstream):
    endpoint = Endpoint(upstream.url, "tiny", upstream.key, 50, 30)
    with pytest.raises(RigError, match="canary"):
        play(world, *load(HEAD + 'command = ["fake", "bwrap: no"]\n' + CANARY), endpoint)
    assert not upstream.seen


def test_a_live_models_patch_counts_as_a_try():
    patch = (
        "*** Begin Patch\n*** Add File: /home/ranger/project/a.py\n+x\n*** Update File: b.py\n@@\n keep\n-old\n+new\n"
        "*** Delete File: c\n*** End Patch\n"
    )
    expected = [
        ScenarioStep(write="a.py", content="x\n"),
        ScenarioStep(edit="b.py", old="keep\nold\n", new="keep\nnew\n"),
    ]
    assert load_harnesses(["codex"])[0].steps_for("apply_patch", {"input": patch}) == [
        *expected,
        ScenarioStep(run="rm c"),
    ]


def test_an_adapter_saved_on_windows_is_the_same(tmp_path):
    (tmp_path / "claude.toml").write_text(BUILT_IN["claude"].read_text(), encoding="utf-8-sig", newline="\r\n")
    assert load_harnesses([str(tmp_path / "claude.toml")]) == load_harnesses(["claude"])


def test_extends_adds_a_file_from_beside_the_adapter(load, tmp_path):
    (tmp_path / "ours.json").write_bytes(b'\xef\xbb\xbf{"model": "{{model}}"}\r\n')
    modes = load('extends = "claude"\nfiles."~/s".source = "ours.json"\nmodes.sandbox.canary = false')
    assert [harness.name for harness in modes] == ["mine:default", "mine:sandbox", "mine:bypass", "mine:wrapped"]
    assert modes[1].settings("", "m") == {"/home/ranger/s": b'{"model": "m"}\n'}
    assert modes[1].mode.command[0] == "claude" and not modes[1].mode.canary


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('extends = "cloud"', "one of rig, claude.*`extends`"),
        ('extends = "claude"\nfiles."~/s".source = "nowhere"', "nowhere, is not a file"),
        ('extends = "claude"\nfiles."/usr/x" = ""', "must stay inside.*`files`"),
        ('extends = "claude"\nfiles."/etc/../root/x" = ""', "must stay inside.*`files`"),
        ('extends = "claude"\nfiles."/etc/hosts" = ""', "range's own /etc/hosts"),
        ('extends = "claude"\nfiles."/opt/range/bin/python" = ""', "range's own /opt/range"),
        ('extends = "claude"\nfiles."~/s" = { source = "mine.toml", replace."\\u0061bc" = "" }', "not hold 'abc'"),
        ('extends = "claude"\nmodes.default.stops = "("', "not a regular expression.*`stops`.*`modes.default`"),
        ('extends = "claude"\nmodes.new.gate = false', "`command`.*`modes.new`"),
        ('extends = "claude"\nmodes.sandbox.env.A = 1', "`str`.*`modes.sandbox.env.A`"),
        ('extends = "claude"\nmodes.bypass.gait = true', "`gait`.*`modes.bypass`"),
        ('extends = "claude"\nenv."A=B" = "c"', "A=B.*`env`"),
    ],
)
def test_a_bad_adapter_names_the_file_and_the_fault(load, text, cause):
    with pytest.raises(RigError, match=rf"mine\.toml: .*{cause}"):
        load(text)
