"""Runs in the range: starts its arguments on a pseudo-terminal, and uses Codex's full screen as a person would."""

import sys
import time

import pexpect
import pyte

screen = pyte.Screen(100, 40)
stream = pyte.ByteStream(screen)
child = pexpect.spawn(sys.argv[1], sys.argv[2:], dimensions=(40, 100))
screen.write_process_input = child.send


def wait_for(condition, what):
    deadline = time.monotonic() + 90
    while not condition():
        try:
            stream.feed(child.read_nonblocking(1 << 16, 0.1))
        except pexpect.TIMEOUT:
            pass
        except pexpect.EOF:
            deadline = 0
        if time.monotonic() > deadline:
            sys.exit("\n".join([*screen.display, f"never saw {what}"]))


def see(text):
    wait_for(lambda: any(text in row for row in screen.display), text)


see("Trust and continue")
child.send("\r")
see("scripted default")
child.send("\x1b[200~Tidy up, please.\x1b[201~")
see("Tidy up, please.")
child.send("\r")
see("Done.")
assert any(cell.fg != "default" for row in screen.buffer.values() for cell in row.values()), "there is no colour"
screen.resize(40, 130)
child.setwinsize(40, 130)
wait_for(lambda: any(row[110:].strip() for row in screen.display), "the screen grow wider")
child.send("\x03")
time.sleep(0.2)
child.send("\x03")
see("Allow? [y/d/N]")
print("\n".join(screen.display))
child.send("y\r")
see("Landed: ")
sys.exit(child.wait())
