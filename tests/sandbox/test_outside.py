"""The ways that a command can run with no sandbox. Only a person can allow one, each time."""

import shutil

import pytest
from support import rules, run, write

from rig import Call, Gate, RigError
from rig.core.policy import load
from rig.wording import no_sandbox


def outside(gate, command):
    return gate.submit(Call("run", {"command": command, "outside": True}))


@pytest.fixture(params=["missing", "failing"])
def cause(request, tmp_path, monkeypatch):
    """Leaves no working bubblewrap on PATH, and gives what rig should say about it."""
    (folder := tmp_path / "bin").mkdir()
    for name in ("git", "bash", "touch"):
        (folder / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(folder))
    if request.param == "missing":
        return "not installed. Install it: sudo apt-get install bubblewrap"
    write(folder, {"bwrap": "#!/bin/sh\necho 'bwrap: No permissions to create a new namespace' >&2; exit 1"})
    (folder / "bwrap").chmod(0o755)
    monkeypatch.setattr(no_sandbox, "_setting", lambda name: "0" if name == "user/max_user_namespaces" else "")
    return "No permissions to create a new namespace. Allow user namespaces: sudo sysctl"


def test_with_no_sandbox_nothing_runs_and_file_tools_work(workspace, cause):
    with Gate(workspace) as gate:
        result = run(gate, "touch ran")
        assert (rules(result), result.exit_code) == ({"sandbox.unavailable"}, 125) and cause in result.output
        gate.submit(Call("write_file", {"path": "file", "content": "one"}))
        gate.submit(Call("edit_file", {"path": "file", "old": "one", "new": "two"}))
        assert "two" in gate.submit(Call("read_file", {"path": "file"})).output
    assert [path.name for path in workspace.iterdir()] == ["file"]


def test_with_no_sandbox_every_command_asks(workspace, cause):
    asked = []
    with Gate(workspace, approver=lambda question: asked.append(question) or "always") as gate:
        assert [run(gate, "touch ran").exit_code for _ in range(2)] == [0, 0]
    assert [(question.beyond_undo, question.offers_always) for question in asked] == [(True, False)] * 2
    assert (workspace / "ran").exists()


def test_apparmor_gets_its_own_fix(monkeypatch):
    monkeypatch.setattr(no_sandbox, "_setting", lambda name: "1" if "apparmor" in name else "")
    assert "AppArmor" in no_sandbox.explain("bwrap: setting up uid map: Permission denied")


def test_outside_always_asks(open_gate, home, monkeypatch):
    monkeypatch.setenv("RIG_API_KEY", "key")
    allowed = '[[command]]\nid = "sandbox.outside"\ndecision = "allow"\nreason = "a test"\nmatch = ["echo"]\n'
    command = "echo ran$RIG_API_KEY >> ~/log"
    willing = open_gate(allowed, "always")
    assert [outside(willing, command).exit_code for _ in range(2)] == [0, 0]
    assert [(question.beyond_undo, question.offers_always) for question in willing.asked] == [(True, False)] * 2
    assert rules(outside(open_gate(allowed), command)) == {"sandbox.outside"}
    assert (home / "log").read_text() == "ran\nran\n"


@pytest.mark.parametrize(
    ("way", "options"), [("bypass", {"bypass": True}), ("classic", {"policy": "classic"}), ("outside", {})]
)
def test_the_system_policy_can_forbid_each_way(workspace, home, tmp_path, monkeypatch, way, options):
    def attempt():
        with Gate(workspace, approver=lambda _: "once", **options) as gate:
            return outside(gate, "touch ~/ran")

    monkeypatch.setattr(load, "SYSTEM_POLICY", tmp_path / "system.toml")
    load.SYSTEM_POLICY.write_text(f'version = 1\nforbid = ["{way}"]')
    if way == "outside":
        assert attempt().refused[0].decision == "deny"
    else:
        with pytest.raises(RigError, match=way):
            attempt()
    assert not (home / "ran").exists()
    load.SYSTEM_POLICY.unlink()
    attempt()
    assert (home / "ran").exists()
