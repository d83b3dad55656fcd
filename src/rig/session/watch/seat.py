"""The watcher's end of the socket on which agents ask about hosts and commands. One watcher at a time has it."""

import contextlib
import json
import os
import select
import socket
import subprocess
import time
from pathlib import Path

import msgspec

from rig.core.basics.state import locked
from rig.core.basics.types import Answer, Question, Verdict
from rig.core.door.port_claims import is_this_machine
from rig.core.notifications import notify
from rig.core.watching import socket_path

# A burst of questions makes one notification.
_QUIET_SECONDS = 2


class _Sent(msgspec.Struct):
    subject: str
    verdicts: tuple[Verdict, ...]
    offers_always: bool
    remedies: tuple[str, ...]


class HostQuestion:
    def __init__(self, line: socket.socket, message: bytes) -> None:
        sent, self.line = msgspec.convert(json.loads(message), _Sent), line
        # Otherwise it is about a command, which is then its subject.
        self.is_about_host = all(verdict.reason.startswith("connects to ") for verdict in sent.verdicts)
        hosts = (verdict.scope.rpartition(":")[0].strip("[]") for verdict in sent.verdicts)
        if self.is_about_host and any(map(is_this_machine, hosts)):
            sent.remedies = ("That is a port of your own machine.", *sent.remedies)
        self.question = Question(sent.subject, sent.verdicts, offers_always=sent.offers_always, remedies=sent.remedies)

    def is_open(self) -> bool:
        """The agent sends nothing after the question, so there is something to read only once it has withdrawn."""
        return self.line.fileno() >= 0 and not select.select([self.line], [], [], 0)[0]

    def answer(self, answer: Answer) -> None:
        with contextlib.suppress(OSError), self.line:
            self.line.send(answer.encode())


class Seat:
    """While it is taken, somebody counts as watching. Leaving it answers no to all that is open."""

    def __init__(self, state: Path) -> None:
        self._state, self._cleanup = state, contextlib.ExitStack()
        self._listener: socket.socket | None = None
        self.questions: list[HostQuestion] = []
        self._notices: list[subprocess.Popen[bytes]] = []
        self._next_notice = 0.0

    @property
    def is_taken(self) -> bool:
        return self._listener is not None

    def take(self) -> None:
        """It does nothing if another watcher has it."""
        if self._listener:
            return
        with contextlib.suppress(BlockingIOError), contextlib.ExitStack() as stack:
            stack.enter_context(locked(self._state / "watch.lock", wait=False))
            path = stack.enter_context(socket_path(self._state))
            Path(path).unlink(missing_ok=True)
            listener = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK))
            listener.bind(path)
            stack.callback(Path(path).unlink, missing_ok=True)
            os.chmod(path, 0o600)
            listener.listen(128)
            self._listener, self._cleanup = listener, stack.pop_all()

    def new_questions(self) -> list[HostQuestion]:
        """It also forgets those that are no longer open."""
        for closed in [each for each in self.questions if not each.is_open()]:
            closed.line.close()
            self.questions.remove(closed)
        new = []
        with contextlib.suppress(BlockingIOError):
            while self._listener:
                line = self._listener.accept()[0]
                try:
                    line.settimeout(1)
                    new.append(HostQuestion(line, line.recv(1 << 16)))
                except (OSError, ValueError):
                    line.close()
        self.questions += new
        return new

    def notify(self, heading: str, text: str, trees: list[Path]) -> None:
        """Tell the desktop, unless another watcher has the seat."""
        self._notices = [each for each in self._notices if each.poll() is None]
        if self.is_taken and time.monotonic() >= self._next_notice and len(self._notices) < 3:
            self._next_notice = time.monotonic() + _QUIET_SECONDS
            with contextlib.suppress(OSError, ValueError):
                self._notices += filter(None, [notify(heading, text, trees)])

    def leave(self) -> None:
        self._listener = None
        self._cleanup.close()
        while self.questions:
            self.questions.pop().line.close()
