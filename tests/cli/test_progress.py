"""What `rig run`, and bare `rig`, write to pipes."""

import os
import random
import subprocess
import sys

import pytest
from fake_model import FakeModel, call
from support import is_running, wait_for, write

from rig.cli.chat.speech import Speech, spoken


@pytest.fixture
def model(home, monkeypatch):
    with FakeModel([]) as model:
        monkeypatch.setenv("RIG_BASE_URL", model.url)
        monkeypatch.setenv("RIG_MODEL", "scripted")
        yield model


@pytest.mark.more
def test_the_answer_goes_to_stdout_and_the_rest_to_stderr(rig, model, workspace):
    write(workspace, {"notes": "mine\n"})
    model.replies += [
        call("write_file", path="long", content="line\n" * 1000) | {"content": "First this."},
        call("run", command="seq 1000; exit 2"),
        call("run", command="rm notes"),
    ]
    done = rig("run", "go", code=3)
    rows = done.stderr.decode().splitlines()
    assert done.stdout == b"Done.\n"
    assert {"│ First this.", "allowed  write_file long", "  | +line", "  | 1000", "  exit 2"} <= set(rows)
    assert "held     $ rm notes" in rows
    assert len(rows) < 60 and b"\x1b" not in done.stderr and b"Done." not in done.stderr
    assert any(row.startswith("rig: Changed: long. 4 turns, about ") for row in rows[-3:])
    assert b"rm notes" in rig(*rows[-1].split("`")[1].split()[1:]).stdout


def test_classic_does_not_claim_that_nothing_changed(rig, model, workspace):
    usage = {"usage": {"prompt_tokens": 1000, "completion_tokens": 5}}
    model.replies += [call("run", command="ls > made") | usage, {"content": "Done."} | usage]
    summary = rig("run", "--policy", "classic", "go").stderr.decode()
    assert (workspace / "made").exists()
    assert "rig: What commands change is not tracked under classic. 2 turns, 2,010 tokens" in summary
    assert "nothing" not in summary


def test_piped_text_is_a_task_and_never_a_yes(rig, model, workspace):
    write(workspace, {"notes": "mine\n"})
    model.replies.append(call("run", command="rm notes"))
    assert rig("--model", "other", given=b"tidy\ny\ny\n", code=3).stdout == b"Done.\n"
    assert (model.requests[0]["model"], model.requests[0]["messages"][-1]["content"]) == ("other", "tidy\ny\ny")
    assert (workspace / "notes").exists()


def test_an_option_before_a_command_is_not_ignored(rig, model):
    assert b"options go after" in rig("--policy", "classic", "run", "--json", "go", code=2).stderr
    assert not model.requests


def test_a_closed_stdout_loses_only_the_answer_and_run_loads_no_terminal_library(model, workspace):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-X", "importtime", "-m", "rig", "run", "go"]
    done = subprocess.run(command, cwd=workspace, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert done.returncode == 0
    assert "rig: Changed: nothing" in done.stderr and "BrokenPipe" not in done.stderr
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "click" in loaded and not loaded & {"rich", "prompt_toolkit", "anyio.abc"}


@pytest.mark.parametrize("seed", range(20))
def test_a_reply_looks_the_same_however_it_is_cut_into_pieces(seed):
    choose = random.Random(seed)
    text = "".join(choose.choices(["word ", "x" * 50, "界", "\r\n", "\n", "\r", "\x1b[2J", " "], k=200))
    speech, rows, rest = Speech(), [], text
    while rest:
        size = choose.randint(1, 9)
        rows += speech.add(rest[:size])
        rest = rest[size:]
    assert [*rows, *speech.rest()] == spoken(text)


def test_ordinary_writing_is_neither_spelled_out_nor_squeezed():
    text = "10\u202fms, a\u00a0b, \u0645\u06cc\u200c\u062e " + "\u0436" * 50
    (row,) = spoken(text + "\u202e")
    assert text + "\\u202e" in row


@pytest.mark.parametrize(
    ("content", "warning", "is_sent"),
    [
        (b"\xef\xbb\xbfUse tabs.\r\n", "", True),
        ("Use tabs.".encode("utf-16"), "is left out: it is not UTF-8", False),
        (b"Use tabs.\n" * 5000, "is cut to 16,384 characters", True),
        (None, "is left out: it is a link", False),
    ],
    ids=["bom", "utf-16", "long", "link"],
)
def test_instructions_that_do_not_reach_the_model_whole_are_named(rig, model, workspace, content, warning, is_sent):
    path = workspace / "AGENTS.md"
    if content is None:
        path.symlink_to(workspace.parent / "elsewhere")
    path.write_bytes(content or b"Use tabs.")
    said = rig("run", "go").stderr.decode()
    assert f"rig: AGENTS.md {warning}" in said if warning else "AGENTS.md" not in said
    system = model.requests[0]["messages"][0]["content"]
    assert ("Use tabs." in system, "AGENTS.md" in system) == (is_sent, is_sent)


def test_a_resume_names_the_call_that_was_cut_off(rig, model, workspace):
    marker = f"601.{os.getpid()}"
    model.replies.append(call("run", command=f"sleep {marker}"))
    with subprocess.Popen([sys.executable, "-m", "rig", "run", "go"], cwd=workspace) as child:
        try:
            wait_for(lambda: is_running(marker))
        finally:
            child.kill()
    wait_for(lambda: not is_running(marker))
    assert f"stopped  $ sleep {marker}" in rig("run", "--resume").stderr.decode()
