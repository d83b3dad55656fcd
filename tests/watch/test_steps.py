"""`rig watch` shows what lands, and asks about what is held."""

import os
import sys

import pytest
from cli.launch import rig_in
from support import run, sh, wait_for, write
from watch.scene import CHANGE_PROMPT, records
from wrap.scene import RIG

from rig import Gate

more = pytest.mark.more
PROTECTED = ".github/workflows/ci.yml"


@pytest.fixture
def gate(project):
    with Gate(project) as opened:
        yield opened


def hold(gate, text="one"):
    held = run(gate, f"mkdir -p .github/workflows; echo {text} > {PROTECTED}").held
    assert held
    return held


def waiting(gate):
    return gate.core.store.catalogue.ids("held")


@pytest.mark.more
def test_steps_undos_and_commits_are_shown_and_mere_looking_is_not(watch, gate, project):
    run(gate, "echo old > before.txt")
    watcher = watch()
    run(gate, "touch app.py; git status")
    run(gate, "echo 2 > $'b\\e[2J.txt'")
    watcher.shows("landed   b\\x1b[2J.txt")
    rig_in(project, "undo")
    watcher.shows("undone   b\\x1b[2J.txt")
    rig_in(project, "redo")
    watcher.shows("redone   b\\x1b[2J.txt")
    run(gate, "git commit -q --allow-empty -m 'Say hello'")
    watcher.until(lambda: "git: new commit" in watcher.text and "Say hello" in watcher.text)
    assert "git status" not in watcher.text and "before.txt" not in watcher.text and "\x1b[2J" not in watcher.raw


def test_a_yes_lands_a_held_change_after_its_diff(watch, gate, project):
    watcher, held = watch(), hold(gate)
    watcher.answers(CHANGE_PROMPT, "d", about="path.protected")
    watcher.answers("Enter goes back to the question:", "", about="+one")
    assert not (project / PROTECTED).exists()
    watcher.answers(CHANGE_PROMPT, "y")
    watcher.shows(f"landed   {PROTECTED}")
    assert (project / PROTECTED).read_text() == "one\n"
    assert records(event="land", by="person", change_set=held)


@more
def test_a_new_folder_is_not_listed_beside_its_files(watch, gate):
    watcher = watch()
    run(gate, "mkdir -p new/inner; echo 1 > new/inner/file")
    watcher.shows("landed   new/inner/file\n")


@more
def test_no_leaves_it_waiting_and_drop_drops_it(watch, gate, project):
    older = hold(gate, "older")
    watcher = watch(until="lists 1 held change set")
    kept = hold(gate, "kept")
    watcher.answers(CHANGE_PROMPT, "n", about="echo kept")
    hold(gate, "dropped")
    watcher.answers(CHANGE_PROMPT, "drop", about="echo dropped")
    watcher.shows("dropped  ")
    assert waiting(gate) == [older, kept] and not (project / PROTECTED).exists()


@more
def test_what_a_running_agent_held_earlier_is_asked_about(watch, gate, project):
    with gate.present("somebody"):
        hold(gate)
        watch().answers(CHANGE_PROMPT, "y")
        wait_for((project / PROTECTED).exists)


@more
def test_keys_typed_before_the_question_are_no_answer(watch, gate, project):
    watcher = watch()
    watcher.child.send("y\ny")
    held = hold(gate)
    watcher.answers(CHANGE_PROMPT, "")
    watcher.shows("To land it later")
    assert waiting(gate) == [held] and not (project / PROTECTED).exists()


@more
def test_a_yes_meant_for_a_withdrawn_question_lands_nothing(watch, gate, project):
    # The keys below have to come within the pause, however busy the machine is.
    slower = "from rig import cli; from rig.cli.commands import watch; watch._PAUSE_SECONDS *= 6; cli.main()"
    watcher, first = watch([sys.executable, "-c", slower, "watch"]), hold(gate, "shown")
    watcher.asks(CHANGE_PROMPT, "echo shown")
    second = hold(gate, "unseen")
    watcher.child.send("y")
    with gate.core.store.lock():
        gate.core.store.retention.drop(first)
    watcher.shows("withdrawn")
    watcher.child.send("\ny\n")
    watcher.asks(CHANGE_PROMPT, "echo unseen")
    assert waiting(gate) == [second] and not (project / PROTECTED).exists()


@more
def test_steps_go_on_above_an_open_question_and_what_is_typed_stays(watch, gate, project):
    watcher = watch()
    hold(gate)
    watcher.asks(CHANGE_PROMPT)
    watcher.child.send("nx\x7f\x7fy")
    run(gate, "echo 1 > later.txt")
    watcher.shows("landed   later.txt")
    watcher.until(lambda: watcher.rows[-1] == f"{CHANGE_PROMPT} y")
    assert watcher.text.count("rig asks about:") == 1
    watcher.child.send("\r")
    wait_for((project / PROTECTED).exists)


@more
def test_a_conflict_or_a_newer_rule_stops_the_landing_and_not_the_watcher(watch, gate, project, home):
    watcher, first = watch(), hold(gate)
    watcher.asks(CHANGE_PROMPT)
    write(project, {PROTECTED: "mine\n"})
    watcher.answers(CHANGE_PROMPT, "y")
    watcher.shows("--keep-both")
    second = run(gate, "echo x > .envrc").held
    watcher.asks(CHANGE_PROMPT, ".envrc")
    denial = '[[path]]\nid = "never"\ndecision = "deny"\nreason = "a test"\nmatch = [".envrc"]\n'
    write(home, {".config/rig/policy.toml": f"version = 1\n{denial}"})
    watcher.answers(CHANGE_PROMPT, "y")
    watcher.shows("cannot land")
    assert waiting(gate) == [first, second] and (project / PROTECTED).read_text() == "mine\n"
    assert not (project / ".envrc").exists()


@more
def test_a_watcher_in_the_background_asks_only_once_it_is_in_the_foreground(watch, gate, project):
    shell = watch(["bash", "--norc", "-i"], until="bash")
    shell.child.sendline(f"{' '.join(RIG)} watch &")
    shell.shows("only shows")
    hold(gate)
    shell.shows(f"held     {PROTECTED}")
    assert "Allow?" not in shell.text
    shell.child.sendline("fg")
    shell.answers(CHANGE_PROMPT, "y")
    wait_for((project / PROTECTED).exists)


@more
def test_a_killed_agent_has_ended(watch, agent):
    watcher, claude = watch(), agent("--draft", "night")
    watcher.shows("started  claude, in the draft night")
    claude.process.kill()
    watcher.shows("ended    claude, in the draft night")


def test_a_notification_is_only_text_and_never_the_projects_program(watch, gate, project, notices, monkeypatch):
    write(project, {"tools/notify-send": f"#!/bin/sh\ntouch {project}/ran\n"})
    (project / "tools/notify-send").chmod(0o755)
    monkeypatch.setenv("PATH", f"{project / 'tools'}:tools:{os.environ['PATH']}")
    watch()
    assert run(gate, "mkdir -p .github/workflows; echo x > .github/workflows/$'<b>&\\\\074\\e.yml'").held
    wait_for(notices)
    [[_, end_of_options, _, body]] = notices()
    assert end_of_options == "--" and "&lt;b&gt;&amp;\\\\074\\\\x1b.yml" in body
    assert not (project / "ran").exists()
    sh(project, "notify-send")  # The control: by PATH alone, it is the project's that runs.
    assert (project / "ran").exists()
