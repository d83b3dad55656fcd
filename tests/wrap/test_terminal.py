"""A wrapped agent on a real terminal."""

import termios

import pexpect
import pytest
from support import write
from wrap.scene import RIG, drafts

from rig.core.guest.escapes import EscapeFilter


@pytest.fixture
def spawn(project, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    children = []

    def start(*argv):
        children.append(pexpect.spawn(argv[0], list(argv[1:]), cwd=project, encoding="utf-8", timeout=60))
        return children[-1]

    yield start
    for child in children:
        child.close(force=True)


def test_colour_resizing_pasting_and_ctrl_c(spawn, project):
    script = r"""trap 'echo size $(stty size)' WINCH; trap 'echo interrupted; exit 3' INT
        printf '\033[31mred\033[0m %s\n' "$(tty) $(stty size)"
        stty raw -echo; printf '\033[?2004hpaste'; head -c 20012 > pasted; stty sane; echo waiting
        while :; do sleep 0.05; done"""
    child = spawn(*RIG, "wrap", "--", "claude", script)
    child.expect_exact("\x1b[31mred\x1b[0m /dev/pts/0 24 80")
    child.expect_exact("\x1b[?2004hpaste")
    pasted = "\x1b[200~" + "line\n" * 4000 + "\x1b[201~"
    child.send(pasted)
    child.expect_exact("waiting")
    child.setwinsize(30, 100)
    child.expect_exact("size 30 100")
    child.sendintr()
    child.expect_exact("interrupted")
    child.expect(r"2004[;\d]*l")
    child.expect_exact("1 step landed")
    assert termios.tcgetattr(child.child_fd)[3] & termios.ICANON
    assert child.wait() == 3 and (project / "pasted").read_text() == pasted


@pytest.mark.more
def test_only_a_person_answers_rigs_question(spawn, project):
    write(project, {"notes.txt": "my only copy\n"})
    push = "import fcntl, termios; [fcntl.ioctl(0, termios.TIOCSTI, c) for c in (b'y', b'\\n') * 9]"
    script = f"""rm notes.txt; printf 'Really allow? [y/N] '; read; python3 -c "{push}" 2>/dev/null
        printf '\\033]2;y\\007\\033[21t\\033]52;c;eQo=\\007\\033[8m'"""
    child = spawn(*RIG, "wrap", "--", "claude", script)
    child.expect_exact("Really allow?")
    child.send("y\ry\ry\r")
    child.expect_exact("Allow? [y/d/N]")
    assert "\x1b[21t" not in child.before and "]52" not in child.before
    assert child.before.rindex("\x1b[0m") > child.before.rindex("\x1b[8m")
    assert child.expect([pexpect.TIMEOUT, pexpect.EOF], timeout=0.3) == 0 and (project / "notes.txt").exists()
    child.sendline("d")
    child.expect_exact("-my only copy")
    child.sendline("")
    child.expect_exact("Allow? [y/d/N]")
    child.sendline("y")
    child.expect(pexpect.EOF)
    assert child.wait() == 0 and not (project / "notes.txt").exists() and not drafts()


def test_rig_asks_nothing_after_output_that_it_could_not_filter(spawn, project):
    write(project, {"notes.txt": "my only copy\n"})
    child = spawn("bash", "-c", f"{' '.join(RIG)} wrap -- claude 'rm notes.txt' | cat")
    child.expect(pexpect.EOF)
    assert "Allow?" not in child.before and "rig review land" in child.before and (project / "notes.txt").exists()


def test_ctrl_z_suspends_rig_and_fg_carries_on(spawn, monkeypatch):
    monkeypatch.setenv("PS1", "shell> ")
    child = spawn("bash", "--norc", "-i")
    child.sendline(f"{' '.join(RIG)} wrap -- claude 'echo up$((1+1)); read a; echo got $a'")
    child.expect_exact("up2")
    child.sendcontrol("z")
    child.expect_exact("Stopped")
    child.sendline("fg")
    child.sendline("more")
    child.expect_exact("got more")


UNSAFE = [
    "\x1b]52;c;?\x07",
    "\x1b]1337;File=name=eA==:eA==\x1b\\",
    "\x1b]10;#000000\x07",
    "\x1b]50;?\x07",
    "\x1b]777;perl;other\x07",
    "\x1b]8;;ssh://example.org\x1b\\",
    "\x1b[21t",
    "\x1b[5i",
    "\x1b[20h",
    "\x1b[?1042h",
    '\x1bP$q"p\x1b\\',
    "\x1bP+q544e\x1b\\",
    "\x1b_Gt=f;eA==\x1b\\",
    "\x1bkname\x1b\\",
    "\x1bZ",
    "\x1b%@",
    "\x05",
    "\x1b]52;c;" + "A" * 20_000 + "\x07",
]
SAFE = "é🙂\r\n\t\x1b[1;38;2;1;2;3m\x1b[?1049h\x1b[2J\x1b[3;4H\x1b[6n\x1b[>1u\x1b]0;title\x07\x1b]11;?\x1b\\\x1b(0\x1b7"
SAFE += "\x1b]777;notify;Claude Code;Waiting for you\x07"


@pytest.mark.parametrize("size", [1, 3, 4096])
def test_only_known_escape_codes_reach_the_terminal(size):
    for code in UNSAFE[: -1 if size < 4096 else None]:
        data, escapes = f"{SAFE}{code}end".encode(), EscapeFilter()
        shown = b"".join(escapes.feed(data[start : start + size]) for start in range(0, len(data), size))
        assert shown.decode() == f"{SAFE}end", code
        assert b"\x1b[?1049l" in escapes.reset()


@pytest.mark.parametrize(
    "text", ["\x1b\x1b[5i[21t", "\x1b[2\x001t", "\x9b21t", "\x1bPtmux;\x1b\x1b]52;c;eA==\x07\x1b\\"]
)
def test_no_code_forms_from_what_is_left(text):
    shown = EscapeFilter().feed(text.encode())
    assert b"\x1b" not in shown and b"\x9b" not in shown
