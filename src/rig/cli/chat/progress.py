"""What a person sees on stderr while the agent works, and when it stops. `rig run` and a conversation share it."""

import contextlib
import os
import time
from collections.abc import Iterator

from rig.agent.events import Called, Ended, Event, Heard, Notice, Piece, Printed, Replied, Returned, Started
from rig.agent.session import Session
from rig.cli.chat.calls import call_rows, change_rows, label, result_rows
from rig.cli.chat.speech import Speech, spoken
from rig.cli.chat.tail import Tail
from rig.cli.terminal import ask
from rig.cli.terminal.keyboard import typed_rows
from rig.cli.terminal.live import live
from rig.cli.terminal.screen import counted, is_terminal, own_rows, paint, some
from rig.core.basics.types import Answer, Call, Question

_STOPS = {
    "turns": "Stopped at the limit of turns (--max-turns).",
    "time": "Stopped at the limit of time (--max-seconds).",
    "tokens": "Stopped at the limit of tokens (--max-tokens).",
    "repeats": "Stopped, because the model kept repeating itself.",
    "interrupted": "Interrupted.",
}
WAITING = "waiting for the model"


def name_the_wait(event: Event) -> None:
    """Say what rig is waiting for from this event on."""
    match event:
        case Piece():
            live.wait(f"{WAITING}, which is {'thinking' if event.reasoning else 'replying'}", is_new=False)
        case Called():
            live.wait(_label(event))
        case Replied() | Returned() | Notice():
            live.wait(WAITING)


class Progress:
    def __init__(self, *, streams: bool, in_chat: bool = False, wants_head: bool = False) -> None:
        """Unless it `streams`, it leaves out the reasoning and the final answer."""
        self._streams, self._in_chat, self._wants_head = streams, in_chat, wants_head
        self._session: Session | None = None
        self._bypass, self._untracked = False, ""
        self._reset()

    def _reset(self) -> None:
        self._speech: Speech | None = None
        self._call: Called | None = None
        self._tail = Tail()
        # Whether the latest reply's text is on the screen.
        self.has_spoken = False
        self._unspoken = self._block = ""
        self._answer: Answer | None = None
        self._went_outside, self._began = False, time.monotonic()

    @contextlib.contextmanager
    def turn(self, session: Session) -> Iterator[None]:
        if not self._session:
            self._forewarn(session)
        self._session = session
        self._reset()
        with live.running(), ask.watched(self._answered):
            live.gauge = self._gauge()
            live.wait(WAITING)
            try:
                yield
            finally:
                self._end_speech()

    def __call__(self, event: Event) -> None:
        if isinstance(event, Printed):
            self._tail.add(event.data)
            return
        if not isinstance(event, Piece):
            self._end_speech()
            live.show()
        live.gauge = self._gauge()
        name_the_wait(event)
        match event:
            case Started():
                self._bypass = event.bypass
                self._untracked = "bypass" if event.bypass else "classic" if event.policy == "classic" else ""
            case Piece() if self._streams:
                self._stream(event)
            case Replied():
                self._replied(event)
            case Called():
                self._write("speech", spoken(self._unspoken))
                self._call, self._answer, self._unspoken, self.has_spoken = event, None, "", False
                self._tail = Tail()
                live.show(self._tail.rows, self._tail.new_rows)
            case Returned():
                self._returned(event)
            case Heard():
                self._write("heard", typed_rows(event.text))
                self._unspoken, self.has_spoken = "", False
            case Notice():
                self.note(event.text, "yellow")
                self.has_spoken = False
            case Ended():
                self._ended(event)

    def note(self, text: str, colour: str | None = None) -> None:
        """rig's own words. They may quote a name or a server's message."""
        self._write("note", [paint(row, colour, dim=not colour) for row in own_rows(text, "rig: ")])

    def note_head(self, head: str) -> None:
        """A log keeps the journal's head, for a later audit. A person at a terminal sees it only if they asked."""
        is_logged = not is_terminal() or bool(os.environ.get("CI"))
        if head and (self._wants_head or is_logged):
            self.note(f"Journal head: {head}")

    def _forewarn(self, session: Session) -> None:
        agent = session.agent
        if agent.memory.began:
            cut_off = agent.memory.waiting[0]
            self._write("call", call_rows("stopped", label(cut_off.tool, cut_off.subject)))
            self.note("That call was cut off last time. The model is told so, and rig does not run it again.")

    def _stream(self, piece: Piece) -> None:
        if self._speech and self._speech.reasoning != piece.reasoning and piece.text.strip():
            self._end_speech()
        speech = self._speech = self._speech or Speech(piece.reasoning)
        had_begun, rows = speech.has_begun, speech.add(piece.text)
        if speech.has_begun and not had_begun:
            rows = [*self._gap("speech"), *rows]
            self.has_spoken = self.has_spoken or not speech.reasoning
            live.show(speech.rest)
        if rows:
            live.say(*rows)

    def _end_speech(self) -> None:
        speech, self._speech = self._speech, None
        if speech and speech.has_begun:
            live.show()
            live.say(*speech.rest())

    def _gauge(self) -> str:
        if not self._session:
            return ""
        context = self._session.agent.context
        return f"window {min(context.tokens / context.window, 1):.0%} full"

    def _replied(self, reply: Replied) -> None:
        if not self._streams:
            self._unspoken = reply.text  # Only a call shows that this was not the answer.
        elif not self.has_spoken:
            self._write("speech", spoken(reply.text))
            self.has_spoken = True

    def _answered(self, question: Question, answer: Answer) -> None:
        self._answer, self._block = answer, "question"
        # Such a yes lets a call run where rig cannot see what it changes.
        leaves_sandbox = any(verdict.rule.startswith("sandbox.") for verdict in question.verdicts)
        self._went_outside |= answer != "no" and leaves_sandbox

    def _returned(self, result: Returned) -> None:
        if result.refused:
            verdict = "held" if result.held else "refused"
        elif result.exit_code and result.tool != "run":
            verdict = "failed"
        else:
            verdict = "bypassed" if self._bypass else "approved" if self._answer in ("once", "always") else "allowed"
        rows = [*call_rows(verdict, label(result.tool, result.subject)), *result_rows(result)]
        if result.changed and self._session:
            rows += change_rows(result, self._session)
        self._call = None
        self._write("call", rows)

    def _ended(self, ended: Ended) -> None:
        if self._call:
            self._write("call", call_rows("refused" if self._answer == "no" else "stopped", _label(self._call)))
            live.say(*self._tail.rows())
        resume, review = ("/continue", "/review") if self._in_chat else ("rig run --resume", "rig review")
        if ended.turns or not (self._in_chat or ended.error):
            tokens = f"{'about ' * ended.estimated}{ended.prompt_tokens + ended.completion_tokens:,} tokens"
            seconds = time.monotonic() - self._began
            figures = [counted(ended.turns, "turn"), tokens, f"{seconds:.0f} s", self._gauge()]
            self.note(f"{self._changes(ended)} {', '.join(filter(None, figures))}.")
            if not self._in_chat:
                self.note_head(ended.journal)
        if ended.held:
            self.note(self._about_held(ended.held_names, review), "yellow")
        elif ended.refused:
            self.note(f"Refused: {counted(ended.refused, 'call')}. `rig log --verdict refused` says why.", "yellow")
        if ended.reason in _STOPS:
            self.note(f"{_STOPS[ended.reason]} `{resume}` carries on.", "yellow")
        elif ended.error:
            self.note(ended.error + f"\n`{resume}` tries again." * self._in_chat, "red")

    def _about_held(self, held: list[str], review: str) -> str:
        if len(held) == 1:
            how = f"See it with `{review} show {held[0]}`, and land it with `{review} land {held[0]}`."
        else:
            how = f"`{review}` lists them, to land or to drop."
        text = f"Held: {counted(len(held), 'change set')}, not yet in your files. {how}"
        if not self._in_chat and not ask.terminal_approver():
            text += " Next time, `--draft NAME` lets the agent work on, and you review it all at once."
        return text

    def _changes(self, ended: Ended) -> str:
        if draft := self._session and self._session.agent.gate.draft:
            review = "/review" if self._in_chat else "rig review"
            return f"The work is in the draft {draft.name}: see `{review} show {draft.name}`."
        changed = f"Changed: {some(ended.changed)}. " if ended.changed else ""
        if self._untracked:
            return f"{changed}What commands change is not tracked under {self._untracked}."
        if self._went_outside:
            return f"{changed}What ran outside the sandbox is not tracked."
        return changed.strip() or "Changed: nothing, apart from any packages, build output or caches."

    def _write(self, block: str, rows: list[str]) -> None:
        if rows:
            live.say(*self._gap(block), *rows)

    def _gap(self, block: str) -> list[str]:
        """A blank row between things of different kinds."""
        last, self._block = self._block, block
        return [""] * (last != block and (bool(last) or self._in_chat))


def _label(call: Called) -> str:
    return label(call.tool, Call(call.tool, call.args).subject)
