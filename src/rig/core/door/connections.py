"""One command's connections: those that it makes, and those that the user makes to its ports."""

import contextlib
import queue
import socket
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple

from rig.core.door.loopback import Address, Loopback

if TYPE_CHECKING:
    from rig.core.door.models import ModelDoor
    from rig.core.door.proxy import Proxy

Access = Literal["no", "public", "any"]  # "any": the host is named exactly, so it may be private.
# The rest of the proxy's room is kept for connections that need no answer.
_MAX_WAITING = 128


class Undecided(NamedTuple):
    """A person has been asked in another terminal. The connection waits, and the command goes on."""

    withdraw: Callable[[], None]


Admit = Callable[[str, int], Access | Undecided]
# Has the thread that attends the command put a question. The answer is no once the command has ended.
InTurn = Callable[[Callable[[], bool]], bool]
ServeRemotes = Callable[[InTurn, socket.socket], None]


class _HostQuestion(NamedTuple):
    host: str
    port: int
    answer: queue.SimpleQueue[Access]
    # What answers it, if it is about something other than a host.
    admit: Admit | None = None


class Connections:
    """Runs the proxy, and brings its questions to the thread that attends the command, where the terminal is."""

    def __init__(
        self,
        proxy_listener: socket.socket,
        loopback: Loopback,
        models: "ModelDoor | None",
        remotes: ServeRemotes | None = None,
    ) -> None:
        self._remotes = partial(remotes, self._in_turn) if remotes else None
        self._proxy_listener, self._loopback, self._models = proxy_listener, loopback, models
        self._proxy: Proxy | None = None
        self._questions: queue.SimpleQueue[_HostQuestion] = queue.SimpleQueue()
        self._waiting: list[tuple[_HostQuestion, Undecided]] = []
        self.bell, self._ringer = socket.socketpair()

    @property
    def were_made(self) -> bool:
        return self._proxy is not None and self._proxy.used

    @property
    def blocked(self) -> list[tuple[str, int, str]]:
        """The hosts that were admitted, but whose address was refused, each with its port and the reason."""
        return self._proxy.blocked if self._proxy else []

    def listeners(
        self, *, with_mirrors: bool, with_published: bool
    ) -> dict[socket.socket, Callable[[socket.socket], None]]:
        """Each listener, with what serves a connection to it."""
        mirrors, published = self._loopback.listeners()
        found: dict[socket.socket, Callable[[socket.socket], None]] = {self._proxy_listener: self._outward}
        if with_published:
            found |= {listener: partial(self._inward, address) for listener, address in published.items()}
        if with_mirrors:
            found |= {listener: partial(self._outward, target=address) for listener, address in mirrors.items()}
        return found

    def _started_proxy(self) -> "Proxy":
        from rig.core.door.proxy import Proxy  # Late, because most commands never connect.

        self._proxy = self._proxy or Proxy(self._decide, self._models, self._remotes)
        return self._proxy

    def _outward(self, connection: socket.socket, target: Address | None = None) -> None:
        self._started_proxy().serve(connection, target)

    def _inward(self, address: Address, connection: socket.socket) -> None:
        turned_away = partial(self._loopback.record, address.port, "not web")
        self._started_proxy().join(connection, partial(self._loopback.connect_inside, address), turned_away)

    def _in_turn(self, ask: Callable[[], bool]) -> bool:
        is_yes = self._decide("", 0, lambda host, port: "any" if ask() else "no") == "any"
        self._started_proxy().used |= is_yes
        return is_yes

    def _decide(self, host: str, port: int, admit: Admit | None = None) -> Access:
        question = _HostQuestion(host, port, queue.SimpleQueue(), admit)
        self._questions.put(question)
        self._ringer.send(b"?")
        return question.answer.get()

    def answer(self, admit: Admit) -> None:
        """Call it when the bell has rung."""
        self.bell.recv(1)
        self._put(self._questions.get(), admit)

    def ask_again(self, admit: Admit) -> None:
        for _ in range(len(self._waiting)):
            self._put(self._waiting.pop(0)[0], admit)

    def _put(self, question: _HostQuestion, admit: Admit) -> None:
        access: Access | Undecided = "no"
        try:
            access = (question.admit or admit)(question.host, question.port)
        finally:
            if not isinstance(access, Undecided):
                question.answer.put(access)
            elif len(self._waiting) < _MAX_WAITING:
                self._waiting.append((question, access))
            else:
                question.answer.put("no")
                if all(question[:2] != other[:2] for other, _ in self._waiting):
                    access.withdraw()

    def stop_waiting(self) -> None:
        while self._waiting:
            question, undecided = self._waiting.pop(0)
            question.answer.put("no")
            undecided.withdraw()

    def close(self, *, with_mirrors: bool) -> None:
        if self._proxy:
            self._proxy.close()
        self._ringer.close()
        self.bell.close()
        while not self._questions.empty():
            self._questions.get().answer.put("no")
        # A connection left waiting must not be served on the next command's permissions.
        waiting = [self._proxy_listener]
        if with_mirrors:
            waiting += self._loopback.listeners()[0]
        for listener in waiting:
            with contextlib.suppress(OSError):
                while True:
                    listener.accept()[0].close()
        self.stop_waiting()
