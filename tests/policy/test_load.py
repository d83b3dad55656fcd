import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from rig.cli.commands import check, policy
from rig.core.basics.errors import RigError

RULE = "id = 'a'\nreason = 'b'\n"
LOOSENING = {
    "command.decision": f"[[command]]\n{RULE}decision = 'allow'\nmatch = ['ls']",
    "host.decision": f"[[host]]\n{RULE}decision = 'allow'\nmatch = ['example.org']",
    "paths.not_secret": "paths.not_secret = ['.env']",
    "paths.disposable": "paths.disposable = ['src']",
    "paths.readable": "paths.readable = ['~/a']",
    "env.allow": "env.allow = ['A']",
    "env.set": "env.set.A = 'b'",
    "limits.removals": "limits.removals = 21",
    "limits.undo_days": "limits.undo_days = 1",
    "limits.quiet_minutes": "limits.quiet_minutes = 1",
    "limits.state_mb": "limits.state_mb = 1",
}


@pytest.mark.parametrize("key", LOOSENING)
def test_only_an_unlocked_user_or_the_system_can_loosen(layered, places, key):
    layered(user=LOOSENING[key])
    with pytest.raises(RigError, match=f"policy.toml: `{key}"):
        layered(system="forbid = ['loosening']")
    with pytest.raises(RigError, match=f"rig.toml: `{key}"):
        layered(system="", user="", project=LOOSENING[key])
    with pytest.raises(RigError, match=key):
        layered(str(places["project"]))
    places["user"].unlink()
    places["user"].symlink_to(places["project"])
    with pytest.raises(RigError, match=key):
        layered()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[paths]\nsecrets = []", "unknown key `paths.secrets`. Did you mean `paths.secret`?"),
        ("limits.second = 1", "`limits.seconds`"), ("[builtin]", "unknown key `builtin`"),
        ("version = 2\nnew = 1", "Upgrade rig"), ("paths.secret = 'a'", "paths.secret"), ("a = ", "Invalid"),
        ("paths.secret = ['!a']", "'!a'"), ("paths.readable = ['a']", "start with /"),
        ("limits.seconds = 0", "between"), ("#" * 200_000, "at most"), ("a = " + "[" * 5000, "nested too deeply"),
        (f"[[host]]\n{RULE}decision = 'ask'\nmatch = ['https://example.org']", "write a host"),
        (f"[[path]]\n{RULE}decision = 'allow'\nmatch = ['a']", "cannot allow"),
        (f"[[command]]\n{RULE}decision = 'ask'\nmatch = ['a']\nexamples = ['b']", "its example 'b'"),
        (f"[[path]]\n{RULE}decision = 'ask'\nmatch = ['a']\ncounterexamples = ['a/b']", "counterexample"),
    ],
    ids=lambda text: text[:20],
)  # fmt: skip
def test_a_wrong_file_is_named_with_its_fault(layered, text, message):
    with pytest.raises(RigError, match=f"system.toml: .*{re.escape(message)}"):
        layered(system=text)


@pytest.mark.parametrize("layer", ["system", "project"])
@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.symlink_to("nowhere")])
def test_what_is_not_a_file_is_never_ignored(layered, places, layer, make):
    make(places[layer])
    with pytest.raises(RigError, match=places[layer].name):
        layered()


def test_layers(layered, places, tmp_path, home):
    user = "\ufeffpaths.readable = ['~/tools']\r\n[limits]\r\nseconds = 900\r\n"
    loaded = layered(system="forbid = ['bypass', 'classic']", user=user, project="limits.seconds = 700")
    assert (loaded.limits.seconds, loaded.readable) == (700, (str(home / "tools"),))
    assert loaded.forbid == {"bypass", "classic"}
    assert set(places.values()) <= set(loaded.files)
    (tmp_path / "other.toml").write_text("limits.seconds = 800")
    assert layered(str(tmp_path / "other.toml")).readable == ()
    for choice, message in (("classic", "forbids classic"), ("gaurded", "no policy"), ("", "regular file")):
        with pytest.raises(RigError, match=message):
            layered(choice)


def test_environment(layered):
    outside = dict.fromkeys(["PATH", "CI", "RIG_API_KEY", "AWS_SECRET_ACCESS_KEY", "MY_A", "MY_TOKEN"], "x")
    assert layered().environment(outside) == {"PATH": "x", "CI": "x"}
    loaded = layered(
        system="[env]\ndeny = ['*TOKEN']\nset.INDEX = 'system'",
        user="[env]\nallow = ['MY_*', 'RIG_*']\nset = {INDEX = 'user', MY_TOKEN = 'y', RIG_API_KEY = 'y'}",
        project="env.deny = ['CI', 'INDEX']",
    )
    assert loaded.environment(outside) == {"PATH": "x", "MY_A": "x", "INDEX": "system"}


def test_loading_imports_no_parser(workspace):
    code = "import sys, rig.api as m; m.load_policy(m.Path.cwd()); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], cwd=workspace, text=True).split()
    assert "rig.core.policy.rules" in modules and not {"tree_sitter", "pathspec"} & set(modules)


def test_the_manuals_examples_load(layered):
    blocks = re.findall(r"```toml\n(.*?)```", (Path(__file__).parents[2] / "docs/policy.md").read_text(), re.S)
    assert blocks
    for block in blocks:
        assert len(layered(user=block).layers) == 2


def test_check_and_policy_commands(layered, places, workspace, rule, monkeypatch):
    layered(project=rule("command", "deny", "make").replace("'because'", '"no\\u001b[2J"'))
    monkeypatch.chdir(workspace)
    allowed, denied = (CliRunner().invoke(check.command, [text]) for text in ("ls", "make x"))
    assert (allowed.exit_code, denied.exit_code) == (0, 3)
    assert "still judged" in allowed.output
    assert f"workspace layer, {places['project']}" in denied.output and "deny: no\\x1b[2J" in denied.output
    assert "workspace  deny [command-deny] no\\x1b[2J" in CliRunner().invoke(policy.command).output
    assert "Danger signs" in CliRunner().invoke(policy.command, ["--policy", "classic"]).output
