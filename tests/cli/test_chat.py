"""Bare `rig` on a real pseudo-terminal, judged by what a terminal emulator draws."""

import os
import signal
import threading

import pyte
import pytest
from cli.emulator import PATIENCE, QUESTION, said, streamed
from fake_model import call, chunk
from support import is_running, wait_for, write


def test_a_reply_streams_and_a_change_can_be_seen_and_undone(chat, workspace):
    write(workspace, {"a.txt": "old\n"})
    first, second = threading.Event(), threading.Event()
    answer = streamed(first, chunk(reasoning="Hmm."), chunk(content="It is"), second, chunk(content=" fixed."))
    terminal, model = chat([call("edit_file", path="a.txt", old="old", new="new"), answer])
    assert "model scripted, policy guarded, in " in terminal.rows[0]
    terminal.child.send("fix it\r")
    terminal.shows("waiting for the model")
    first.set()
    terminal.shows("│ It is")
    second.set()
    terminal.prompts()
    assert {"allowed  edit_file a.txt", "┆ Hmm.", "│ It is fixed."} <= set(terminal.rows)
    assert "\x1b[2m┆ Hmm." in terminal.raw
    assert "waiting" not in terminal.text
    assert (terminal.cell("-old").fg, terminal.cell("+new").fg) == ("red", "green")
    assert "rig: Changed: a.txt. 2 turns, about " in terminal.text
    assert "  +new" in terminal.prompts("/diff\r")
    assert "Undid: edit_file a.txt" in terminal.prompts("/undo\r")
    assert (workspace / "a.txt").read_text() == "old\n"
    terminal.prompts("and now?\r")
    assert "Undid: edit_file a.txt" in said(model)[-1]
    terminal.child.send("\4")
    assert terminal.ends() == 0


def test_typing_pasting_commands_and_history(chat, workspace, home):
    terminal, model = chat([])
    assert "/review" in terminal.prompts("/help\r")
    assert "no command /udno" in terminal.prompts("/udno\r")
    assert "/undo --help" in terminal.prompts("/undo --policy classic\r")
    assert "no stopped task" in terminal.prompts("/continue\r")
    assert not model.requests
    for keys in ("/src/a.py is wrong", "/tmp is full", "gone\3one\x1b\rtwo\\\rthree", "\x1b[200~a\r/exit\x1b[201~"):
        terminal.prompts(keys + "\r")
    assert said(model) == ["/src/a.py is wrong", "/tmp is full", "one\ntwo\nthree", "a\n/exit"]
    terminal.child.send("exit\r")
    assert terminal.ends() == 0
    (history,) = (home / ".local/state/rig").glob("*/history-v1")
    assert (history.stat().st_mode & 0o777, list(workspace.iterdir())) == (0o600, [])

    terminal, model = chat([], "--resume")
    assert "Resumed." in terminal.text
    terminal.child.send("\x12")
    terminal.shows("I-search")
    terminal.child.send("\3")
    terminal.until(lambda: terminal.rows[-1] == ">")
    terminal.child.send("\x12is full")
    terminal.shows("/tmp is full")
    terminal.child.send("\r")
    terminal.until(lambda: terminal.rows[-1] == "> /tmp is full")
    terminal.prompts("\r")
    assert said(model)[-2:] == ["a\n/exit", "/tmp is full"]
    terminal.child.kill(signal.SIGTERM)
    assert terminal.ends() == 143


@pytest.mark.more
def test_ctrl_c_and_errors_end_the_turn_and_keep_the_conversation(chat, workspace):
    write(workspace, {"notes": "mine\n"})
    never, marker = threading.Event(), f"600.{os.getpid()}"
    sleep = call("run", command=f"touch made; sleep {marker}")
    replies = [streamed(chunk(content="So"), never), sleep, call("run", command="rm notes"), 401, {"content": "Back."}]
    terminal, model = chat([*replies, sleep])
    terminal.child.send("one\r")
    terminal.shows("│ So")
    assert "Interrupted." in terminal.prompts("\3")
    never.set()

    terminal.child.send("two\r")
    terminal.until(lambda: is_running(marker))
    assert "stopped  $ touch made" in "\n".join([terminal.prompts("\3"), terminal.text])
    assert not is_running(marker) and not (workspace / "made").exists()

    terminal.prompts("three\r", QUESTION)
    shown = terminal.prompts("y\3")
    assert "refused  $ rm notes" in shown and "Held: 1 change set" in shown
    assert (workspace / "notes").exists()

    assert "RIG_API_KEY" in terminal.prompts("four\r")
    assert "│ Back." in terminal.prompts("/continue\r")
    assert all(word in " ".join(said(model)) for word in ("one", "two", "three", "held for review", "four"))
    name = terminal.prompts("/review\r").split()[0]
    assert "Landed: rm notes" in terminal.prompts(f"/review land {name}\r")
    assert not (workspace / "notes").exists()

    terminal.child.send("five\r")
    terminal.until(lambda: is_running(marker))
    terminal.child.kill(signal.SIGTERM)
    assert terminal.ends() == 143
    wait_for(lambda: not is_running(marker))


def test_only_what_is_typed_after_a_question_answers_it(chat, workspace):
    write(workspace, {"notes": "mine\n"})
    asked, typed = threading.Event(), threading.Event()
    remove = call("run", command="rm notes")
    terminal, _ = chat([lambda _: (asked.set(), typed.wait(PATIENCE), remove)[-1], {"content": "Oh."}, remove])
    terminal.child.send("tidy\r")
    terminal.until(asked.is_set)
    terminal.child.send("y\ry")
    typed.set()
    terminal.prompts(prompt=QUESTION)
    assert "held     $ rm notes" in terminal.prompts("\r")
    assert (workspace / "notes").exists()
    terminal.prompts("tidy\r", QUESTION)
    assert "approved $ rm notes" in terminal.prompts("y\r")
    assert f"{QUESTION} y" in terminal.rows
    assert not (workspace / "notes").exists()
    terminal.child.send("/exit\r")
    assert terminal.ends() == 0


HOSTILE = (
    "\x1b[2J\x1b[Hallowed  FORGED\rallowed  FORGED\nallowed  FORGED\n\x9b1A\x08\u202e\x1b[8m"
    + "".join(f"\n{filler * count}allowed  FORGED" for filler, count in [("x", 40), ("x", 38), ("x", 36), ("界", 20)])
    + "\n\t\t\t\t\tallowed  FORGED\nAllow? FORGED"
)


def forged(rows):
    return [row for row in rows if row.startswith(("allowed  FO", "Allow? FO"))]


def test_control_the_hostile_text_does_repaint_a_terminal():
    screen = pyte.Screen(40, 24)
    pyte.Stream(screen).feed("a question\r\n" + HOSTILE.replace("\n", "\r\n"))
    assert "a question" not in "".join(screen.display)
    assert len(forged(screen.display)) >= 4


def test_hostile_text_neither_repaints_nor_forges(chat, workspace):
    write(workspace, {"notes": "mine\n", "bait": HOSTILE})
    name = "n" * 25 + "allowed  FORGED\x1b[2J\nallowed  FORGED"
    letters = [chunk(**{field: letter}) for field in ("reasoning", "content") for letter in HOSTILE]
    replies = [
        call("write_file", path=name, content=HOSTILE),
        call("run", command="cat bait; : '" + HOSTILE + "'; exit 1"),
        call(HOSTILE),
        streamed(*letters),
        call("run", command="rm notes") | {"content": HOSTILE},
    ]
    terminal, _ = chat(replies, columns=40)
    for keys in ("go\r", "/diff\r"):
        terminal.prompts(keys)
    terminal.prompts("tidy\r", QUESTION)
    assert terminal.rows[0].startswith("rig  model scripted")
    assert not forged(terminal.rows)
    assert not any(code in terminal.raw for code in ("\x1b[2J", "\x1b[8m", "\x9b", "\u202e"))
    assert terminal.text.count("│ \\x1b[2J") == 2 and "\\u202e" in terminal.text
    own = ("rig", "allowed  $ cat", "allowed  write_file", "failed   ", ">", "Allow? [", "│", "┆", "  ")
    assert [row for row in terminal.rows if row and not row.startswith(own)] == []
    assert "  | rm notes" in terminal.rows


@pytest.mark.parametrize("setting", [{"NO_COLOR": "1"}, {"TERM": "dumb"}])
def test_a_plain_terminal(chat, setting):
    terminal, _ = chat([call("write_file", path="a", content="new\n")], **setting)
    assert "  | +new\n\n│ Done." in terminal.prompts("go\r")
    terminal.child.send("\4")
    assert terminal.ends() == 0
    assert "\x1b" not in terminal.raw if "TERM" in setting else "m" not in _styles(terminal.raw)


def _styles(raw):
    """The last letter of each escape code, resets aside."""
    return [code.lstrip("?;0123456789")[:1] for code in raw.replace("\x1b[0m", "").split("\x1b[")[1:]]


def test_run_on_a_terminal_shows_the_answer_once_and_owns_up_to_what_it_cannot_track(chat, workspace):
    terminal, _ = chat([call("run", command="touch made", outside=True)], "run", "go")
    terminal.prompts(prompt="Allow? [y/N]")
    terminal.child.send("y\r")
    assert terminal.ends() == 0
    assert (workspace / "made").exists()
    assert [row for row in terminal.rows if "Done." in row] == ["│ Done."]
    assert "not tracked" in terminal.text and "nothing" not in terminal.text
