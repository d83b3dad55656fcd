"""What a terminal draws of a running rig, and a model's reply that comes at the test's pace."""

import contextlib
import termios
import threading
import time

import pexpect
import pyte
from fake_model import Raw, chunk, sse

QUESTION = "Allow? [y/a/d/N]"
PATIENCE = 180  # Seconds. Only a failing test waits so long.


class Terminal:
    def __init__(self, child, columns):
        self.child, self.raw = child, ""
        self.screen = pyte.Screen(columns, 200)
        self._stream = pyte.Stream(self.screen)

    @property
    def rows(self):
        lines = (self.screen.buffer[y] for y in range(self.screen.cursor.y + 1))
        return ["".join(line[x].data for x in range(self.screen.columns)).rstrip() for line in lines]

    @property
    def text(self):
        return "\n".join(self.rows)

    def _read(self):
        with contextlib.suppress(pexpect.TIMEOUT):
            data = self.child.read_nonblocking(1 << 16, 0.05)
            self.raw += data
            self._stream.feed(data)

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, self.text
            self._read()

    def shows(self, text):
        self.until(lambda: text in self.text)

    def prompts(self, keys="", prompt=">"):
        """Type `keys`, and wait for a new prompt. Returns what came between."""
        start = self.screen.cursor.y if keys else -1
        self.child.send(keys)
        self.until(lambda: self.screen.cursor.y > start and self.rows[-1] == prompt)
        return "\n".join(self.rows[start + 1 : -1])

    def ends(self):
        with contextlib.suppress(pexpect.EOF):
            self.until(lambda: False)
        modes = termios.tcgetattr(self.child.child_fd)[3]
        assert modes & termios.ECHO and modes & termios.ICANON and modes & termios.ISIG
        assert self.raw.rfind("\x1b[?2004h") <= self.raw.rfind("\x1b[?2004l")
        assert not self.screen.cursor.hidden
        assert "Traceback" not in self.raw
        return self.child.wait()

    def cell(self, text):
        y, row = next((y, row) for y, row in enumerate(self.rows) if text in row)
        return self.screen.buffer[y][row.index(text)]


def streamed(*parts):
    """Each part is a chunk to send, or an event to wait for."""

    def body():
        for part in parts:
            if isinstance(part, threading.Event):
                part.wait(PATIENCE)
            else:
                yield sse(part)
        yield sse(chunk("stop"), "[DONE]")

    return Raw(body(), 200, {"Content-Type": "text/event-stream"})


def said(model):
    return [message["content"] for message in model.requests[-1]["messages"] if message["role"] == "user"]
