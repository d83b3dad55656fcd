"""Steering the agent on a real pseudo-terminal: reasons, queued lines, live output and file names."""

import json
import signal
import threading

import pytest
from cli.emulator import PATIENCE, QUESTION, said, streamed
from fake_model import call, chunk
from support import write

REMOVE = call("run", command="rm notes")
TOKEN = "ghp_" + "a1B2" * 9


class HeldBack:
    """A reply that the model sends only once the test lets it go."""

    def __init__(self, reply):
        self.reply, self.asked, self.go = reply, threading.Event(), threading.Event()

    def __call__(self, request):
        self.asked.set()
        self.go.wait(PATIENCE)
        return self.reply


def type_during(terminal, held, keys, shown):
    terminal.until(held.asked.is_set)
    terminal.child.send(keys)
    terminal.shows(shown)


@pytest.mark.more
def test_a_half_typed_line_holds_a_question_back_and_a_no_carries_its_reason(chat, workspace, home):
    write(workspace, {"notes": "mine\n"})
    remove = HeldBack(REMOVE)
    terminal, model = chat([remove])
    terminal.child.send("tidy\r")
    type_during(terminal, remove, "y\rfinish toda", "> finish toda")
    remove.go.set()
    terminal.shows("A question is waiting")
    assert QUESTION not in terminal.text
    terminal.child.send("y\r")
    terminal.until(lambda: terminal.rows[-1] == QUESTION)
    assert (workspace / "notes").exists()

    shown = terminal.prompts(f"n Keep it, it has {TOKEN}\r")
    assert "held     $ rm notes" in shown and "> y\n> finish today" in shown and "queued" not in terminal.text
    assert (workspace / "notes").exists()
    [result] = [message for message in model.requests[1]["messages"] if message["role"] == "tool"]
    assert "The user said no, and added: Keep it, it has " in result["content"]
    assert said(model)[-1].endswith("y\n\nfinish today") and len(model.requests) == 2
    stored = "".join(path.read_text() for path in home.glob(".local/state/rig/*/**/*.jsonl"))
    assert '"comment": "Keep it, it has [hidden-by-rig]"' in stored and TOKEN not in stored


def test_no_line_is_lost_when_the_turn_ends_first_or_is_stopped(chat, workspace):
    first, second = HeldBack({"content": "First."}), HeldBack({"content": "Never."})
    terminal, model = chat([first, call("write_file", path="made", content="x"), {"content": "Second."}, second])
    terminal.child.send("one\rwith the Enter\r")
    type_during(terminal, first, "tw0\x7fo\r/undo\rthree\rhalf", "> half")
    first.go.set()
    terminal.until(second.asked.is_set)
    # The answer that came too early did not end the task, and the command kept its place in the queue.
    assert said(model)[0].startswith("one") and "with the Enter" in "".join(said(model)[:2])
    assert "two" in said(model)[1] and "Undid" in said(model)[2] and said(model)[2].endswith("three")
    assert not (workspace / "made").exists()

    terminal.child.send(" done\r/redo\r\x1b[200~pasted\rlines\x1b[201~\3")
    terminal.until(lambda: terminal.rows[-3:] == ["> half done", "  pasted", "  lines"] and "Not run" in terminal.text)
    second.go.set()
    assert len(model.requests) == 4 and not (workspace / "made").exists()
    terminal.prompts("\r")
    assert said(model)[-1].endswith("three\n\nhalf done\npasted\nlines")
    terminal.child.send("\4")
    assert terminal.ends() == 0


def test_output_shows_as_it_comes_and_names_complete(chat, workspace):
    write(workspace, {"src/deep/cart.py": "", "my notes.txt": ""})
    command = r"seq 500; printf '\033[2J\033[31mAllow? [y/N]\n10%%\r90%%\302\233'; sleep 600"
    reply = streamed(*(chunk(content=letter) for letter in "**Bold** [docs](https://example.org/a)"))
    terminal, model = chat([reply, call("run", command=command)])
    terminal.child.send("see @car")
    terminal.until(lambda: "@src/deep/cart.py" in terminal.text + "".join(terminal.screen.display[:12]))
    terminal.child.send("\t")
    terminal.shows("> see @src/deep/cart.py")
    terminal.child.send(" and @my\t")
    terminal.shows('and @"my notes.txt"')
    terminal.child.send(" now")
    terminal.prompts("\r")
    assert said(model) == ['see @src/deep/cart.py and @"my notes.txt" now']
    assert "│ Bold docs (https://example.org/a)" in terminal.rows and terminal.cell("Bold").bold

    terminal.child.send("build\r")
    terminal.until(lambda: "  | 90%\\x9b" in terminal.rows and "% full" in terminal.rows[-1])
    assert terminal.rows[-4:-2] == ["  | 500", "  | Allow? [y/N]"] and "s  $ seq 500" in terminal.rows[-1]
    assert "\x1b[2J" not in terminal.raw and "\x9b" not in terminal.raw
    terminal.prompts("\3")
    assert terminal.rows.count("  | 500") == 1 and terminal.rows[0].startswith("rig  model")


@pytest.mark.more
@pytest.mark.parametrize("term", ["xterm", "dumb"])
def test_run_on_a_terminal_is_steered_too_and_gives_back_what_it_could_not_send(chat, term):
    first, second = HeldBack(call("run", command="true")), HeldBack({"content": "Never."})
    terminal, model = chat([first, second], "run", "go", TERM=term)
    terminal.until(first.asked.is_set)
    terminal.child.send("use tabs\r")
    first.go.set()
    terminal.until(second.asked.is_set)
    assert said(model) == ["go", "use tabs"]
    terminal.child.send("too late\r")
    terminal.child.kill(signal.SIGTERM)
    assert terminal.ends() == 130
    second.go.set()
    assert "did not get this" in terminal.text and terminal.rows[-2] == "rig: too late"
    assert "outside" in json.dumps(model.requests[0]["tools"])
