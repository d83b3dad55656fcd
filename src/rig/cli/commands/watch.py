"""`rig watch`: show each step as it lands, and put the running agents' questions."""

import contextlib
import os
import signal
import termios
import time
from collections.abc import Callable

import click

from rig.cli.shared.common import policy_option
from rig.cli.shared.history import merge_lines, open_review, title
from rig.cli.terminal.ask import converse, terminal_approver
from rig.cli.terminal.screen import counted
from rig.cli.waiting.review_lines import land
from rig.cli.waiting.watch_lines import entry, name_of, of_change_set, of_record
from rig.cli.waiting.watch_screen import TICK_SECONDS, EndOfInput, WatchScreen
from rig.core.basics.errors import RigError
from rig.core.basics.text import one_line
from rig.core.basics.types import Answer, Declined, Question
from rig.session.held import HeldReview, Review
from rig.session.watch.following import ChangeSetFeed, Happening, JournalFeed
from rig.session.watch.presence import running_agents
from rig.session.watch.seat import HostQuestion, Seat

# After a question is withdrawn, keys that were meant for it must not answer the next.
_PAUSE_SECONDS = 1.5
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
    with open_review(policy) as review, contextlib.closing(_Watch(review, policy)) as watch:
        for number in (signal.SIGTSTP, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda number, _: watch.signals.append(number))
        with contextlib.suppress(KeyboardInterrupt, EndOfInput, BrokenPipeError, termios.error):
            watch.run()


class _Watch:
    def __init__(self, review: Review, policy: str | None) -> None:
        self._review, self._workspace, self._policy, state = review, review.workspace, policy, review.workspace.state
        self._screen, self._seat, self._role = WatchScreen(self._while_asking), Seat(state), ""
        self._agents = running_agents(state)
        self._change_sets, self._journals = ChangeSetFeed(review.workspace), JournalFeed(state, self._running())
        # The held change sets that are still to be asked about, by id and oldest first.
        self._held: dict[str, HeldReview] = {}
        self._is_open: Callable[[], bool] = lambda: True
        self._next_question = 0.0
        self.signals: list[int] = []

    def _say(self, word: str, text: str) -> None:
        self._screen.show(entry(word, text))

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
                    self._say("", "That question is withdrawn, and needs no answer.")

    def _begin(self) -> None:
        self._say("watching", one_line(str(self._workspace.repository.top), 400))
        self._find_role()
        for agent in self._agents:
            self._say("running", name_of(agent))
        ports = {each.port: each for each in self._journals.news(self._running()) if each.event == "port"}
        for record in list(ports.values())[-10:]:
            self._say("earlier", one_line(record.reason, 400))
        held = self._change_sets.held()
        for change_set in (each for each in held if each.conversation in self._running()):
            self._show_change_set(Happening("held", change_set))
        if older := sum(each.conversation not in self._running() for each in held):
            self._say("earlier", f"`rig review` lists {counted(older, 'held change set')}.")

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
            self._say("", _ROLES[role])

    def _show_news(self) -> None:
        earlier, self._agents = self._agents, running_agents(self._workspace.state)
        for agent in (each for each in self._agents if each not in earlier):
            self._say("started", name_of(agent))
        for happening in self._change_sets.news():
            self._show_change_set(happening)
        for record in self._journals.news(self._running()):
            self._screen.show(of_record(self._review, record))
            if record.event == "verdict" and record.by == "person":  # They have answered at that rig's own terminal.
                self._held.pop(record.change_set, None)
            if record.event == "port" and not record.allowed:
                self._notify("rig: a port is not published", record.reason)
        for asked in self._seat.new_questions():
            reason = "; ".join(verdict.reason for verdict in asked.question.verdicts)
            self._say("asks", one_line(reason))
            self._notify(f"rig: a {'connection' if asked.is_about_host else 'command'} waits for you", reason)
        for agent in (each for each in earlier if each not in self._agents):
            self._say("ended", name_of(agent))
            self._notify("rig: an agent has ended", name_of(agent))
        self._held = {set_id: each for set_id, each in self._held.items() if each.is_held()}

    def _show_change_set(self, happening: Happening) -> None:
        self._screen.show(of_change_set(self._review, happening))
        if happening.what != "held":
            return
        change_set, held = happening.change_set, HeldReview(self._review, happening.change_set)
        if change_set.barred:
            self._say("", f"No yes can land it. See it with: rig review show {held.name}")
        else:
            self._held[change_set.id] = held
            reasons = "; ".join(verdict.reason for verdict in change_set.verdicts)
            self._notify("rig: a change waits for you", reasons or held.subject)

    def _notify(self, heading: str, text: str) -> None:
        self._seat.notify(heading, text, self._workspace.repository.trees)

    def _ask_next(self) -> bool:
        """Returns whether there was a question. A connection comes first, because it may give up."""
        if not self._seat.is_taken or time.monotonic() < self._next_question:
            return False
        if asked := next(filter(HostQuestion.is_open, self._seat.questions), None):
            meanings = _FOR_A_HOST if asked.is_about_host else _FOR_A_COMMAND
            answer = self._put(asked.question, meanings, asked.is_open)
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

    def _ask_about_change(self, held: HeldReview) -> None:
        shown = held.change_set
        question = held.question(shown.subject if shown.verdicts else f"{shown.subject}\n(Its landing was cut off.)")
        answer = self._put(question, _FOR_A_CHANGE, lambda: shown.id in self._held)
        del self._held[shown.id]
        drops = isinstance(answer, Declined) and answer.comment.lower() == "drop"
        if answer != "once" and not drops:
            self._say("waits", f"To land it later: rig review land {held.name}")
            return
        try:
            # The project is opened afresh, so that the policy is today's.
            with open_review(self._policy) as review, review.lock():
                if not (held := HeldReview(review, shown)).is_held():
                    raise _Withdrawn
                if drops:
                    held.drop()
                    lines = entry("dropped", f"{held.name}: {title(held.subject, 50)}")
                else:
                    lines = entry("allowed", held.name, merge_lines(review, land(review, held)))
        except RigError as error:
            lines = entry("failed", str(error))
        self._screen.show(lines)

    def close(self) -> None:
        self._seat.leave()
