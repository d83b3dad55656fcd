import pexpect
import pytest
from support import write

PROMPT = r"\nAllow\? \[[a-zN/]+\] "


def ends(child):
    child.expect(pexpect.EOF)
    child.close()
    return child.exitstatus


@pytest.mark.parametrize(("typed", "code"), [("y\n", 0), ("\n", 125), ("yy\n", 125), ("\4", 125), ("y\4\4", 125)])
def test_only_a_yes_lands(terminal, workspace, typed, code):
    write(workspace, {"notes": "mine\n"})
    child = terminal("exec", "rm", "notes")
    child.expect(PROMPT)
    assert "removes notes, which git cannot restore" in child.before
    assert "\x1b" not in child.before
    child.send(typed)
    assert ends(child) == code
    assert (workspace / "notes").exists() == bool(code)


def test_the_diff_is_shown_on_request(terminal, workspace):
    write(workspace, {"notes": "mine\x1b[2J\n"})
    child = terminal("exec", "rm", "notes")
    child.expect(PROMPT)
    child.sendline("d")
    child.expect("back to the question: ")
    assert "| -mine\\x1b[2J" in child.before
    child.sendline("y")  # Not an answer: the question is not on the screen.
    child.expect(PROMPT)
    child.sendintr()
    assert ends(child) == 130
    assert "change set is held" in child.before
    assert (workspace / "notes").exists()


@pytest.mark.parametrize("ahead", ["y\n", "y"])
def test_typing_ahead_does_not_answer(terminal, workspace, ahead):
    write(workspace, {"notes": "mine\n"})
    child = terminal("exec", "sleep 0.3; rm notes")
    child.send(ahead)
    child.expect(PROMPT)
    child.sendline("")
    assert ends(child) == 125
    assert (workspace / "notes").exists()


@pytest.mark.parametrize("shell", ["echo y | rig exec rm notes", "set -m; rig exec rm notes & wait $!"])
def test_a_pipe_or_a_background_job_is_no_person(terminal, workspace, shell):
    write(workspace, {"notes": "mine\n"})
    child = terminal(shell=shell)
    child.sendline("y")
    assert ends(child) == 125
    assert "Allow?" not in child.before
    assert (workspace / "notes").exists()


def test_a_command_cannot_disguise_its_question(terminal, workspace):
    text = "touch made # \x1b[2K\r\t\u202e\u200b" + "\n" * 5000 + "Allow? [y/N] \n#" + "界" * 100
    child = terminal("exec", "--outside", text)
    child.expect(PROMPT)
    rows = child.before.split("\r\n")
    assert "  | touch made # \\x1b[2K\\r\\t\\u202e\\u200b" in rows
    assert "  | Allow? [y/N] " in rows
    assert len(rows) < 24 and all(len(row) + row.count("界") < 80 for row in rows)
    assert "BEYOND UNDO" in child.before
    child.sendline("a")  # Not on offer.
    assert ends(child) == 125
    assert not (workspace / "made").exists()


@pytest.mark.parametrize("reads_it", [True, False])
def test_a_long_command_has_to_be_seen_whole(terminal, workspace, reads_it):
    child = terminal("exec", "--outside", "touch made\n" + "".join(f"# line {n}.\n" for n in range(70)))
    seen = ""
    while child.expect([PROMPT, "n refuses: "]) and reads_it:
        assert child.before.count("\n") < 24
        seen += child.before
        child.sendline("")
    seen += child.before
    child.sendline("y")
    assert ends(child) == (0 if reads_it else 125)
    assert (workspace / "made").exists() == reads_it == all(f"line {n}." in seen for n in range(70))


@pytest.mark.more
def test_always_is_remembered_listed_and_forgotten(terminal, rig, workspace, monkeypatch):
    rule = '[[command]]\nid = "t"\ndecision = "ask"\nreason = "touches"\nmatch = ["touch"]\n'
    write(workspace, {"rig.toml": rule})
    child = terminal("exec", "touch", "a")
    child.expect(PROMPT)
    assert "this exact command" in child.before
    child.sendline("a")
    assert ends(child) == 0
    rig("exec", "touch", "a")
    rig("exec", "touch", "b", code=125)
    assert b'"always"' in rig("check", "--", "touch", "a").stdout
    assert b"for: touch a" in rig("policy").stdout
    rig("policy", "--forget")
    rig("check", "touch a", code=3)
    rig("exec", "touch", "a", code=125)
    monkeypatch.setenv("RIG_AUTO_APPROVE", "1")
    assert b"BYPASS" in rig("check", "touch a").stdout
    write(workspace, {"rig.toml": 'forbid = ["bypass"]'})
    assert b"forbids bypass" in rig("check", "ls", code=3).stdout


def test_output_cannot_act_on_a_terminal(terminal):
    child = terminal("exec", r"printf 'a\033[2J\377\rb\r\n'")
    assert ends(child) == 0
    assert child.before == "a\\x1b[2J\\xff\\rb\r\n"


@pytest.mark.more
def test_always_covers_the_folder_that_it_names(terminal, rig, workspace):
    write(workspace, dict.fromkeys(["out/a", "out/b", "out/c", "own/a", "own/b", "own/c"], "x"))
    child = terminal("exec", "rm -r out")
    child.expect(PROMPT)
    assert "removes all the files under out/" in " ".join(child.before.split())
    child.sendline("a")
    assert ends(child) == 0
    write(workspace, dict.fromkeys(["out/d", "out/e", "out/f"], "x"))
    rig("exec", "rm -r out")
    rig("exec", "rm -r own", code=125)
    assert [path.parent.name for path in workspace.glob("*/*")] == ["own"] * 3


@pytest.mark.more
def test_always_for_a_protected_path_names_the_action(terminal, rig, workspace):
    write(workspace, {"rig.toml": ""})
    child = terminal("exec", "echo >> rig.toml")
    child.expect(PROMPT)
    assert "any call that changes rig.toml" in child.before
    child.sendline("a")
    assert ends(child) == 0
    rig("exec", "echo >> rig.toml")
    rig("exec", "rm rig.toml", code=125)
    assert (workspace / "rig.toml").read_text() == "\n\n"


@pytest.mark.parametrize("no_colour", ["", "1"])
def test_a_diff_is_coloured_unless_that_is_unwanted(terminal, rig, monkeypatch, no_colour):
    monkeypatch.setenv("NO_COLOR", no_colour)
    monkeypatch.setenv("TERM", "xterm")
    rig("exec", "echo new > a")
    child = terminal("diff")
    assert ends(child) == 0
    assert ("\x1b[32m+new" in child.before) == (not no_colour)
