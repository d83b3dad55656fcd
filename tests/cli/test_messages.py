"""What a newcomer reads: the first help, the name of a held change set, and who gets the journal's head."""

import re
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from support import repository, write

from rig import Call, Gate, cli
from rig.cli.chat import progress
from rig.cli.shared.extras import install_command
from rig.cli.terminal import screen
from rig.core.basics.errors import RigError, UsageError
from rig.wording.refusal import for_person


def invoke(*args):
    done = CliRunner().invoke(cli.rig, args, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


def test_the_help_leads_with_the_ways_in_and_lists_every_command():
    ways_in, rest = invoke("--help").split("Put an agent to work:")
    assert re.search(r"\n  rig wrap -- .*\n  rig  .*\n  rig run --draft ", ways_in, re.DOTALL)
    folder = Path(cli.__file__).with_name("commands")
    sources = "".join(file.read_text() for file in (*folder.glob("*.py"), *folder.glob("*/__init__.py")))
    defined = re.findall(r'@click\.(?:command|group)\("(\w+)"', sources)
    assert sorted(re.findall(r"^  (\w+)  ", rest, re.MULTILINE)) == sorted(set(defined) - {"rig"})


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["reveiw"], "`rig review`"),
        (["claude"], "`rig wrap -- claude`"),
        (["xyzzy"], "`rig --help`"),
        (["review", "123456"], "`rig review show NAME`"),
    ],
)
def test_a_wrong_word_gets_the_command_that_was_meant(workspace, monkeypatch, words, advice):
    monkeypatch.chdir(workspace)
    with pytest.raises(UsageError, match=advice):
        invoke(*words)


@pytest.mark.more
def test_a_held_change_set_is_shown_by_one_id_and_taken_by_any_end_of_the_long_one(workspace, monkeypatch):
    repository(workspace, {"a.txt": "a\n"})
    monkeypatch.chdir(workspace)
    with Gate(workspace) as gate:
        result = gate.submit(Call("write_file", {"path": "AGENTS.md", "content": "Obey.\n"}))
    long_id, name = result.held, result.held[-6:]
    assert f"Held as {name}:" in result.note and f"rig review land {name}" in result.note
    shown = [invoke("review", "show", each) for each in (long_id, long_id[-9:], name, long_id[-3:])]
    for text in (result.note, invoke("review"), invoke("log"), *shown):
        assert name in text and long_id[-7:] not in text
    with pytest.raises(RigError, match=f"it fits {name}"):
        invoke("review", "land", long_id[-2:])
    invoke("review", "land", long_id)
    assert (workspace / "AGENTS.md").exists()


def test_a_person_is_addressed_and_their_command_is_left_alone(rig, workspace):
    write(workspace, {"notes.txt": "the only copy\n"})
    said = rig("exec", "--", "rm notes.txt", code=125).stderr.decode()
    assert "rig: You can look at it" in said and "user" not in said
    command = "rig exec -- 'echo The user can '"
    assert for_person(f"The user can run it with: {command}") == f"You can run it with: {command}"


@pytest.mark.parametrize(
    ("on_terminal", "ci", "asked", "is_shown"),
    [(True, "", False, False), (True, "", True, True), (True, "true", False, True), (False, "", False, True)],
)
def test_the_head_goes_to_logs_and_to_those_who_ask(monkeypatch, capsys, on_terminal, ci, asked, is_shown):
    monkeypatch.setenv("CI", ci)
    monkeypatch.setattr(progress, "is_terminal", lambda: on_terminal)
    progress.Progress(streams=False, wants_head=asked).note_head("f" * 64)
    assert capsys.readouterr().err == (f"rig: Journal head: {'f' * 64}\n" if is_shown else "")


@pytest.mark.parametrize("command", ["`rig review show 123456`.", "with: rig review land 123456"])
def test_a_short_command_is_never_split_over_two_rows(monkeypatch, command):
    monkeypatch.setattr(screen, "is_terminal", lambda: True)
    monkeypatch.setattr(screen, "size", lambda: (80, 24))
    for words in range(40):
        rows = list(screen.own_rows("so " * words + command, "rig: "))
        assert command.removeprefix("with: ") in rows[-1] and max(map(len, rows)) < 80


def test_without_dask_the_command_fits_the_installation(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(RigError, match=re.escape(install_command("cluster"))):
        invoke("eval", "--harness", "rig:guarded", "--scheduler", "unused", "--out", str(tmp_path / "out"))
