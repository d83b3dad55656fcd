"""Types the commands of docs/guide.md into one shell, in order, and looks at what each does.

rig, git, pip and the terminal are real. The model is scripted, and `claude` is a script that asks it for a command.
"""

import io
import os
import re
import sys
import zipfile
from pathlib import Path
from typing import NamedTuple

import pexpect
import pytest
from cli.emulator import QUESTION, Terminal
from fake_model import FakeModel, Raw, call
from support import repository, sh, snapshot, write

GUIDE = Path(__file__).parents[1] / "docs/guide.md"
KEY = "made-up-key-7be41c09a2d5"
# The one thing that is not typed as it stands, since the test must not talk to a real server.
OLLAMA = "http://localhost:11434/v1"
STAND_IN_AGENT = """#!/bin/bash -e
headers=(-H "x-api-key: $ANTHROPIC_API_KEY" -H "content-type: application/json")
reply=$(curl -fsS "${headers[@]}" -d '{}' "$ANTHROPIC_BASE_URL/v1/messages")
eval "$reply"
"""
PROJECT = {
    ".gitignore": ".venv/\n__pycache__/\n.env\n",
    "README.md": "# Shop\n",
    "pyproject.toml": '[project]\nname = "shop"\nversion = "1"\n',
    "shop.py": "def total(prices):\n    return max(prices)\n",
    "test_shop.py": (
        "import unittest\nimport shop\n\n\nclass Totals(unittest.TestCase):\n"
        "    def test_total(self):\n        self.assertEqual(shop.total([1, 2]), 3)\n"
    ),
}
UNCOMMITTED = {
    "README.md": "# Shop\n\nHalf a thought.\n",
    "notes.md": "Ask about tax.\n",
    ".env": "API_TOKEN=canary-91\n",
}
TESTS = ".venv/bin/python -m unittest"


class Step(NamedTuple):
    command: str
    # The lines that the guide quotes as its output.
    quoted: list[str]


def read_guide():
    """The steps to run, and the commands that the page marks as not run."""
    steps, skipped = [], []
    for mark, kind, body in re.findall(r"(<!-- not run: .*-->\n)?```(\w*)\n((?s:.*?))```", GUIDE.read_text()):
        assert kind in ("sh", "text")
        if mark:
            skipped += body.splitlines()
        elif kind == "sh":
            steps += [Step(line, []) for line in body.splitlines()]
        else:
            steps[-1].quoted.extend(body.splitlines())
    return steps, skipped


class Reader:
    """Someone at a terminal, who follows the guide from top to bottom."""

    def __init__(self, terminal, model_url):
        self.terminal, self.model_url, self.steps = terminal, model_url, read_guide()[0]

    def runs(self, start, *, code=0, then=lambda: None):
        """Type the guide's next command, which has to begin with `start`. Returns what it printed."""
        step, terminal = self.steps.pop(0), self.terminal
        assert step.command.startswith(start), f"the guide's next command is now `{step.command}`"
        terminal.screen.reset()
        terminal.child.sendline(step.command.replace(OLLAMA, self.model_url))
        then()
        terminal.until(lambda: re.fullmatch(r"exit \d+ \$", terminal.rows[-1]))
        assert terminal.rows[-1] == f"exit {code} $", terminal.text
        for line in step.quoted:
            assert line in terminal.rows, terminal.text
        return "\n".join(terminal.rows[1:-1])


def wheel():
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("coins.py", "add = sum\n")
        archive.writestr("coins-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: coins\nVersion: 1\n")
        archive.writestr("coins-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr("coins-1.dist-info/RECORD", "")
    return content.getvalue()


@pytest.fixture
def index():
    name = "coins-1-py3-none-any.whl"
    page = Raw(f'<a href="/{name}">{name}</a>'.encode(), headers={"Content-Type": "text/html"})
    with FakeModel([], {"/simple/coins/": page, f"/{name}": Raw(wheel())}) as server:
        yield f"http://127.0.0.1:{server.server_port}/simple"


@pytest.fixture
def model():
    with FakeModel([], {"/api/ps": {"models": [{"name": "qwen3", "context_length": 32768}]}}) as server:
        yield server


@pytest.fixture
def reader(workspace, home, tmp_path, model, index):
    repository(workspace, PROJECT)
    write(workspace, UNCOMMITTED)
    sh(workspace, f"'{sys.executable}' -m venv --without-pip .venv")
    programs = {"rig": f'#!/bin/sh\nexec "{sys.executable}" -m rig "$@"\n', "claude": STAND_IN_AGENT}
    # The machine's other package managers would look for their public indexes.
    programs |= dict.fromkeys(["npm", "yarn", "yarnpkg", "corepack", "cargo", "go"], "#!/bin/sh\nexit 1\n")
    write(tmp_path / "bin", programs)
    sh(tmp_path / "bin", "chmod +x *")
    environment = {
        "HOME": str(home),
        "PATH": f"{tmp_path / 'bin'}:{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PYTHONPATH": str(GUIDE.parents[1] / "src"),
        "PYTHONUTF8": "1",
        "TERM": "xterm",
        "PS1": "exit $? $ ",
        "ANTHROPIC_API_KEY": KEY,
        "ANTHROPIC_BASE_URL": model.url.removesuffix("/v1"),
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_INDEX_URL": index,
        "UV_DEFAULT_INDEX": index,
    }
    shell = pexpect.spawn("bash", ["--norc"], cwd=workspace, env=environment, encoding="utf-8", dimensions=(200, 160))
    shell.delaybeforesend = None
    terminal = Terminal(shell, 160)
    terminal.shows("exit 0 $")
    yield Reader(terminal, model.url)
    shell.close(force=True)


def test_only_the_install_is_not_run():
    assert all("pipx" in command for command in read_guide()[1])


@pytest.mark.more
def test_the_first_week(reader, model, workspace):
    check_the_machine(reader)
    wrap_an_agent(reader, model, workspace)
    use_rigs_own_agent(reader, model, workspace)
    see_and_undo(reader, workspace)
    answer_a_question(reader, workspace)
    allow_installs_and_a_host(reader)
    leave_tasks_overnight(reader, model, workspace)
    review_and_land(reader, workspace)
    push_a_branch(reader, model, workspace)
    assert not reader.steps, "the guide has commands that this test does not run"
    assert {name: (workspace / name).read_text() for name in UNCOMMITTED} == UNCOMMITTED


def check_the_machine(reader):
    assert re.search(r"pass +sandbox", reader.runs("rig doctor --no-endpoint"))


def wrap_an_agent(reader, model, workspace):
    model.replies = [Raw(b'echo "$ANTHROPIC_API_KEY" | cat - .env notes.md > seen.txt')]
    reader.runs("rig wrap -- claude")
    seen = (workspace / "seen.txt").read_text()
    assert "Ask about tax" in seen and KEY not in seen and "canary" not in seen
    assert model.headers[-1]["x-api-key"] == KEY


def use_rigs_own_agent(reader, model, workspace):
    reader.runs("export RIG_BASE_URL=")
    reader.runs("export RIG_MODEL=")
    model.replies = [call("read_file", path="a.txt")]
    assert re.search(r"pass +tool-calls", reader.runs("rig doctor"))

    def converse():
        reader.terminal.prompts()
        reader.terminal.prompts("Start a change log.\r")
        reader.terminal.child.sendeof()

    model.replies = [call("write_file", path="CHANGES.md", content="# Changes\n")]
    reader.runs("rig", then=converse)
    assert (workspace / "CHANGES.md").read_text() == "# Changes\n"
    model.replies = [call("edit_file", path="shop.py", old="max", new="sum")]
    reader.runs("rig run")
    sh(workspace, TESTS)


def see_and_undo(reader, workspace):
    diff = reader.runs("rig diff")
    assert "+    return sum(prices)" in diff and "seen.txt" in diff and "Half a thought" not in diff
    reader.runs("rig undo")
    assert (workspace / "shop.py").read_text() == PROJECT["shop.py"]
    reader.runs("rig redo")
    assert "sum(prices)" in (workspace / "shop.py").read_text()


def answer_a_question(reader, workspace):
    def say_no():
        reader.terminal.shows(QUESTION)
        reader.terminal.child.sendline("n")

    reader.runs("echo")
    reader.runs("rig exec", code=125, then=say_no)
    assert "held: rm ideas.txt" in reader.runs("rig review")
    assert "rm ideas.txt" in reader.runs("rig review drop")
    assert (workspace / "ideas.txt").exists()


def allow_installs_and_a_host(reader):
    def say_yes():
        reader.terminal.shows("[y/N]")
        reader.terminal.child.sendline("y")

    assert "rig allow installs" in reader.runs("rig init", then=say_yes)
    reader.runs("rig allow installs")
    reader.runs("rig allow host")
    assert "localhost:5432" in reader.runs("rig policy")
    reader.runs("rig allow host")
    [allowed] = Path.home().glob(".local/state/rig/*/allowed.json")
    assert "localhost:5432" not in allowed.read_text()


def leave_tasks_overnight(reader, model, workspace):
    before = snapshot(workspace)
    model.replies = [
        call("run", command="pip --python .venv/bin/python install --no-compile --disable-pip-version-check coins"),
        call(
            "write_file", path="shop.py", content="import coins\n\n\ndef total(prices):\n    return coins.add(prices)\n"
        ),
        call("write_file", path=".github/workflows/test.yml", content="on: push\n"),
        call("run", command="git add shop.py .github && git commit -m 'Add prices up as money'"),
    ]
    reader.runs("rig run --draft night")
    model.replies = [Raw(b"echo '# Usage' > USAGE.md")]
    reader.runs("rig wrap --draft docs")
    assert snapshot(workspace) == before
    sh(workspace, "git add CHANGES.md && git commit -qm 'Start a change log'")


def review_and_land(reader, workspace):
    listed = reader.runs("rig review")
    assert re.search(r"(?m)^night ", listed) and re.search(r"(?m)^docs ", listed) and "ideas.txt" not in listed
    assert "shop.py" in reader.runs("rig review show night --stat")
    shown = reader.runs("rig review show night")
    assert "+import coins" in shown and re.search(r"\* .*\.github", shown)
    assert "Ran 1 test" in reader.runs("rig review check night")
    assert not list(workspace.glob(".venv/**/coins.py"))
    reader.runs("rig review land night")
    reader.runs("rig review drop docs")
    assert sh(workspace, "git log --format=%s").splitlines() == [
        "Add prices up as money",
        "Start a change log",
        "first",
    ]
    assert sh(workspace, "git status --short").splitlines() == [
        " M README.md",
        "?? ideas.txt",
        "?? notes.md",
        "?? seen.txt",
    ]
    assert "import coins" in (workspace / "shop.py").read_text()
    sh(workspace, TESTS)
    assert not list(Path.home().glob(".local/state/rig/*/drafts/*/draft.json"))


def push_a_branch(reader, model, workspace):
    sh(workspace, "git init -q --bare ../shop.git && git remote add origin ../shop.git && git push -q origin main")
    reader.runs("rig allow push")
    work = "git switch -c agent/fix-12 && echo '# Fixed' >> shop.py && git commit -m 'Fix issue 12' shop.py"
    model.replies = [call("run", command=f"{work} && git push origin agent/fix-12")]
    reader.runs("rig run --draft fix")
    assert sh(workspace, "git -C ../shop.git log -1 --format=%s agent/fix-12").strip() == "Fix issue 12"
