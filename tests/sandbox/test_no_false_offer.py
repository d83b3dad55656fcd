"""No command, and no state of the workspace, makes rig offer to run without a sandbox."""

import stat

import pytest
from support import repository, rules, run, sh


def asked_rules(gate):
    return {verdict.rule for question in gate.asked for verdict in question.verdicts}


def mode(folder):
    return stat.S_IMODE(folder.stat().st_mode)


@pytest.fixture(autouse=True)
def project(workspace):
    repository(workspace, {"sub/deep/a": "a\n"})
    yield
    sh(workspace.parent, f"chmod -R u+rwx {workspace.name}")


@pytest.mark.parametrize(
    ("start_in", "command", "locked"),
    [
        (".", "chmod 000 .", "."),
        (".", "chmod u-x .", "."),
        (".", "chmod u-r .", "."),
        ("sub/deep", "chmod 000 ..", "sub"),
    ],
)
def test_locking_the_workspace_asks(open_gate, workspace, start_in, command, locked):
    gate = open_gate(folder=workspace / start_in)
    result = run(gate, command)
    assert mode(workspace / locked) & 0o500 == 0o500
    assert "path.locked" in rules(result)
    assert run(gate, "echo next").output == "next\n"
    sh(workspace / start_in, command)
    assert mode(workspace / locked) & 0o500 != 0o500


def test_other_changes_to_its_mode_are_free(gate, workspace):
    assert run(gate, "chmod 700 .").refused == ()
    assert mode(workspace) == 0o700


@pytest.mark.parametrize(
    ("start_in", "users_step"),
    [("sub/deep", "chmod 000 sub"), ("sub/deep", "rm -r sub/deep")],
)
def test_a_workspace_that_cannot_be_entered_is_an_error(open_gate, workspace, tmp_path, start_in, users_step):
    gate = open_gate(answer="once", folder=workspace / start_in)
    assert run(gate, "true").exit_code == 0
    sh(workspace, users_step)
    result = run(gate, f"touch {tmp_path}/escaped")
    assert not (tmp_path / "escaped").exists()
    assert (rules(result), asked_rules(gate)) == ({"gate.error"}, set())


@pytest.mark.parametrize(
    "command",
    [
        "chmod 000 ~",
        "chmod 000 /tmp",
        "chmod 000 /tmp/*",
        "echo 'bwrap: No permissions to create new namespace' >&2; exit 1",
    ],
)
def test_what_a_command_does_in_its_sandbox_brings_no_offer(open_gate, tmp_path, command):
    first, second = open_gate(), open_gate(answer="once")
    # Only the host has this file, so the command can never reach the host's own /tmp.
    (tmp_path / "host").touch()
    assert "inside" in run(first, f"test -e {tmp_path}/host && exit; echo inside; {command}").output
    run(first, "true")
    run(second, f"touch {tmp_path}/escaped")
    assert not (tmp_path / "escaped").exists()
    assert "sandbox.unavailable" not in asked_rules(first) | asked_rules(second)
