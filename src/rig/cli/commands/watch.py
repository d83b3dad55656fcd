"""`rig watch`: show each step as it lands, and put the running agents' questions."""

import contextlib
import os
import signal
import subprocess
import termios
import time
from collections.abc import Callable
from functools import partial

import click
from msgspec.structs import replace

from rig.cli.shared.common import policy_option
from rig.cli.shared.history import open_review, title
from rig.cli.terminal.ask import converse, terminal_approver
from rig.cli.terminal.screen import counted
from rig.cli.waiting import review_held, watch_lines
from rig.cli.waiting.watch_lines import entry
from rig.cli.waiting.watch_screen import TICK_SECONDS, EndOfInput, WatchScreen
from rig.core.basics.errors import RigError
from rig.core.basics.state import short_id
from rig.core.basics.text import one_line
from rig.core.basics.types import Answer, Declined, Question
from rig.core.door.port_claims import is_this_machine
from rig.core.notifications import notify
from rig.core.store.records import ChangeSet
from rig.core.workspace import Workspace
from rig.session.diff import Diff
from rig.session.watch.following import ChangeSetFeed, Happening, JournalFeed
from rig.session.watch.presence import RunningAgent, running_agents
from rig.session.watch.seat import HostQuestion, Seat

# After a question is withdrawn, keys that were meant for it must not answer the next.
_PAUSE_SECONDS = 1.5
# A burst of questions makes one notification.
_QUIET_SECONDS = 2
_FOR_A_HOST = {"y": "allow until that agent or command ends"}
_FOR_A_COMMAND = {"y": "run it in the agent's sandbox, this once"}
_FOR_A_CHANGE = {"y": "land it", "n": "leave it waiting, for `rig review`", "drop": "throw it away for good"}
_ROLES = {
    "answers": "The agents' questions come here. Ctrl-C ends it.",
    "second": "Another `rig watch` has the questions, so this one only shows until that ends.",
    "no terminal": "It only shows: to answer, stdin and stderr have to be a terminal, with rig in the foreground.",
}


class _Withdrawn(Exception):
    """The open question no longer needs an answer, or can no longer get one here."""


@click.command("watch")
@policy_option
def command(policy: str | None) -> None:
    """Follow this project's agents from a second terminal.

    It shows each step as it lands in your files, and asks you what a running agent cannot: whether a held change may
    land, whether a wrapped agent may run a command, and whether it may reach a host or a port of your machine. While
    you watch, such a command or connection waits for your answer. Otherwise it is refused at once.

    Without a terminal it only shows, and does not count as watching.
    """
    with open_review(policy) as review, contextlib.closing(_Watch(review.workspace, policy)) as watch:
        for number in (signal.SIGTSTP, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda number, _: watch.signals.append(number))
        with contextlib.suppress(KeyboardInterrupt, EndOfInput, BrokenPipeError, termios.error):
            watch.run()


def _is_about_host(question: Question) -> bool:
    """Otherwise it is about a command, which is then its subject."""
    return all(verdict.reason.startswith("connects to ") for verdict in question.verdicts)


def _explained(question: Question) -> Question:
    if not _is_about_host(question):
        return question
    if any(is_this_machine(verdict.scope.rpartition(":")[0].strip("[]")) for verdict in question.verdicts):
        return replace(question, remedies=("That is a port of your own machine.", *question.remedies))
    return question


class _Watch:
    def __init__(self, workspace: Workspace, policy: str | None) -> None:
        self._workspace, self._policy = workspace, policy
        self._screen, self._seat, self._role = WatchScreen(self._while_asking), Seat(workspace.state), ""
        self._agents = running_agents(workspace.state)
        self._change_sets, self._journals = ChangeSetFeed(workspace), JournalFeed(workspace.state, self._running())
        # The held change sets that are still to be asked about, oldest first.
        self._held: dict[str, ChangeSet] = {}
        self._is_open: Callable[[], bool] = lambda: True
        self._next_question = self._next_notice = 0.0
        self._notices: list[subprocess.Popen[bytes]] = []
        self.signals: list[int] = []

    def _running(self) -> set[str]:
        return {agent.conversation for agent in self._agents}

    def run(self) -> None:
        self._begin()
        while self._heed_signals():
            self._find_role()
            self._show_news()
            try:
                if not self._ask_next():
                    time.sleep(TICK_SECONDS)
            except _Withdrawn:
                self._next_question = time.monotonic() + _PAUSE_SECONDS
                if not self.signals:
                    self._screen.show(entry("", "That question is withdrawn, and needs no answer."))

    def _begin(self) -> None:
        self._screen.show(entry("watching", one_line(str(self._workspace.repository.top), 400)))
        self._find_role()
        for agent in self._agents:
            self._screen.show(entry("running", watch_lines.name_of(agent)))
        ports = {each.port: each for each in self._journals.news(self._running()) if each.event == "port"}
        for record in list(ports.values())[-10:]:
            self._screen.show(entry("earlier", one_line(record.reason, 400)))
        held = self._change_sets.held()
        for change_set in (each for each in held if each.conversation in self._running()):
            self._show_change_set(Happening("held", change_set))
        if older := sum(each.conversation not in self._running() for each in held):
            self._screen.show(entry("earlier", f"`rig review` lists {counted(older, 'held change set')}."))

    def _heed_signals(self) -> bool:
        """Returns whether to go on. A suspended watcher must not keep connections waiting."""
        while self.signals:
            if self.signals.pop() != signal.SIGTSTP:
                return False
            self._seat.leave()
            os.kill(os.getpid(), signal.SIGSTOP)
        return True

    def _find_role(self) -> None:
        if terminal_approver():
            self._seat.take()
            role = "answers" if self._seat.is_taken else "second"
        else:
            self._seat.leave()
            role = "no terminal"
        if role != self._role:
            self._role = role
            self._screen.show(entry("", _ROLES[role]))

    def _show_news(self) -> None:
        earlier, self._agents = self._agents, running_agents(self._workspace.state)
        for agent in (each for each in self._agents if each not in earlier):
            self._screen.show(entry("started", watch_lines.name_of(agent)))
        for happening in self._change_sets.news():
            self._show_change_set(happening)
        for record in self._journals.news(self._running()):
            self._screen.show(watch_lines.of_record(self._workspace, record))
            if record.event == "verdict" and record.by == "person":  # They have answered at that rig's own terminal.
                self._held.pop(record.change_set, None)
            if record.event == "port" and not record.allowed:
                self._notify("rig: a port is not published", record.reason)
        for asked in self._seat.new_questions():
            reason = "; ".join(verdict.reason for verdict in asked.question.verdicts)
            self._screen.show(entry("asks", one_line(reason)))
            self._notify(
                f"rig: a {'connection' if _is_about_host(asked.question) else 'command'} waits for you", reason
            )
        for agent in (each for each in earlier if each not in self._agents):
            self._show_end(agent)
        self._held = {set_id: each for set_id, each in self._held.items() if self._change_sets.is_held(set_id)}

    def _show_change_set(self, happening: Happening) -> None:
        change_set = happening.change_set
        self._screen.show(watch_lines.of_change_set(self._workspace, happening))
        if happening.what == "held" and change_set.barred:
            advice = f"No yes can land it. See it with: rig review show {short_id(change_set.id)}"
            self._screen.show(entry("", advice))
        elif happening.what == "held":
            self._held[change_set.id] = change_set
            reasons = "; ".join(verdict.reason for verdict in change_set.verdicts)
            self._notify("rig: a change waits for you", reasons or change_set.subject)

    def _show_end(self, agent: RunningAgent) -> None:
        self._screen.show(entry("ended", watch_lines.name_of(agent)))
        self._notify("rig: an agent has ended", watch_lines.name_of(agent))

    def _notify(self, heading: str, text: str) -> None:
        self._notices = [each for each in self._notices if each.poll() is None]
        if self._seat.is_taken and time.monotonic() >= self._next_notice and len(self._notices) < 3:
            self._next_notice = time.monotonic() + _QUIET_SECONDS
            with contextlib.suppress(OSError, ValueError):
                self._notices += filter(None, [notify(heading, text, self._workspace.repository.trees)])

    def _ask_next(self) -> bool:
        """Returns whether there was a question. A connection comes first, because it may give up."""
        if not self._seat.is_taken or time.monotonic() < self._next_question:
            return False
        if asked := next(filter(HostQuestion.is_open, self._seat.questions), None):
            meanings = _FOR_A_HOST if _is_about_host(asked.question) else _FOR_A_COMMAND
            answer = self._put(_explained(asked.question), meanings, asked.is_open)
            asked.answer("no" if isinstance(answer, Declined) else answer)
        elif self._held:
            self._ask_about_change(next(iter(self._held.values())))
        else:
            return False
        return True

    def _put(self, question: Question, meanings: dict[str, str], is_open: Callable[[], bool]) -> Answer | Declined:
        self._is_open = is_open
        return converse(question, self._screen.prompt, meanings)

    def _while_asking(self) -> None:
        if self.signals or not terminal_approver():
            raise _Withdrawn
        self._show_news()
        if not self._is_open():
            raise _Withdrawn

    def _ask_about_change(self, shown: ChangeSet) -> None:
        name = short_id(shown.id)
        if shown.verdicts:
            question = Question(shown.subject, tuple(shown.verdicts), partial(self._diff, shown), shown.lacks_room)
        else:
            question = Question(f"{shown.subject}\n(Its landing was cut off.)", (), partial(self._diff, shown))
        answer = self._put(question, _FOR_A_CHANGE, lambda: shown.id in self._held)
        del self._held[shown.id]
        drops = isinstance(answer, Declined) and answer.comment.lower() == "drop"
        if answer != "once" and not drops:
            self._screen.show(entry("waits", f"To land it later: rig review land {name}"))
            return
        try:
            self._screen.show(self._settle(shown, drops=drops))
        except RigError as error:
            self._screen.show(entry("failed", str(error)))

    def _diff(self, shown: ChangeSet) -> str:
        with self._workspace.store.lock():
            if not self._change_sets.is_held(shown.id):
                raise _Withdrawn
            try:
                return Diff(self._workspace, [shown]).unified()
            except RigError as error:
                return f"There is no diff: {error}\n"

    def _settle(self, shown: ChangeSet, *, drops: bool) -> list[str]:
        """The project is opened afresh, so that the policy is today's."""
        with open_review(self._policy) as review, review.workspace.store.lock():
            if review.workspace.store.catalogue.state_of(shown.id) != "held":
                raise _Withdrawn
            if drops:
                review.drop(shown)
                return entry("dropped", f"{short_id(shown.id)}: {title(shown, 50)}")
            said = review_held.land(review, shown, allowed=False, keep_both=False)
        return entry("allowed", short_id(shown.id), [line.strip() for line in said[1 + len(shown.verdicts) :]])

    def close(self) -> None:
        self._seat.leave()
