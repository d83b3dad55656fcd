"""The watcher's end of the socket on which agents ask about hosts and commands. One watcher at a time has it."""

import contextlib
import json
import os
import select
import socket
from pathlib import Path

import msgspec

from rig.core.basics.state import locked
from rig.core.basics.types import Answer, Question, Verdict
from rig.core.watching import socket_path


class _Sent(msgspec.Struct):
    subject: str
    verdicts: tuple[Verdict, ...]
    offers_always: bool
    remedies: tuple[str, ...]


class HostQuestion:
    def __init__(self, line: socket.socket, message: bytes) -> None:
        sent = msgspec.convert(json.loads(message), _Sent)
        self.question = Question(sent.subject, sent.verdicts, offers_always=sent.offers_always, remedies=sent.remedies)
        self.line = line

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

    def leave(self) -> None:
        self._listener = None
        self._cleanup.close()
        while self.questions:
            self.questions.pop().line.close()
