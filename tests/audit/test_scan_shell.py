"""The audit reads shell text with the gate's reader, and knows the gate's wrappers."""

import pytest

from rig.audit.scan import audit
from rig.audit.scan.switches import WRAPPERS


def found(folder, name, text):
    (folder / name).write_text(f"{text}\n")
    result = audit([str(folder)])
    assert result.problems == []
    return [finding.switch.id for finding in result.findings]


@pytest.mark.parametrize(
    "text",
    [
        r"gemini \-y",
        r"bash -c $'cd a\ngemini -y'",
        r"C:\tools\gemini.exe -y",
        r".\node_modules\.bin\gemini.cmd -y",
        "ls\n\\gemini -y",
        "gemini >log -y",
        "gemini <<END >log -y\nhi\nEND",
        "! cat <<END >b.sh\ngemini -y\nEND",
        "echo 'gemini -y' | sudo tee b.sh",
    ],
)
def test_quoting_and_redirections_hide_no_switch(tmp_path, text):
    assert found(tmp_path, "a.sh", text) == ["gemini.yolo"]


def test_every_wrapper_of_the_gate_starts_an_agent_and_allows_any_command(tmp_path):
    for wrapper in [*WRAPPERS, "unknown"]:
        text = f"{wrapper} gemini -y\nclaude --allowedTools 'Bash({wrapper}:*)'"
        expected = [] if wrapper == "unknown" else ["gemini.yolo", "claude.any-command"]
        assert found(tmp_path, "a.sh", text) == expected, wrapper
    assert {"env", "uv run"} <= set(WRAPPERS)


def test_a_crontab_is_quoted_as_a_shell_would_read_it(tmp_path):
    assert found(tmp_path, "crontab", "0 3 * * * rig wrap -- sh -c 'echo $(codex --yolo)'") == []
    assert found(tmp_path, "crontab", '0 3 * * * rig wrap -- sh -c "echo $(codex --yolo)"') == ["codex.bypass"]
