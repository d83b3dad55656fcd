import pytest

from rig.core.basics.types import Call
from rig.tools.classic import classify


@pytest.mark.parametrize(
    ("command", "decision"),
    [
        ("ls -la", "allow"),
        ("cat a.py", "allow"),
        ("pytest -q", "allow"),
        ("git status", "allow"),
        ("cat > conftest.py", "allow"),
        ("lsof", "allow"),
        ("ls; rm x", "ask"),
        ("cat sudoers", "ask"),
        ("ls && curl example.org", "ask"),
        ("git status; git push", "ask"),
        ("pytest || pip install x", "ask"),
        ("ls | xargs chmod 777", "ask"),
        ("echo hello", "ask"),
    ],
)
def test_commands(command, decision):
    assert classify(Call("run", {"command": command})).decision == decision


@pytest.mark.parametrize(
    ("tool", "decision"),
    [("read_file", "allow"), ("update_progress", "allow"), ("write_file", "ask"), ("edit_file", "ask")],
)
def test_other_tools(tool, decision):
    assert classify(Call(tool, {})).decision == decision
