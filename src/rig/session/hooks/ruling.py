"""Gives each reported call its verdict, by the rules that rig's own agent meets, and journals it first."""

import contextlib
import select
import socket
import threading
import time
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from rig.core import watching
from rig.core.basics.errors import RigError
from rig.core.basics.text import one_line
from rig.core.basics.types import Answer, Call, Verdict
from rig.core.calls.hosts import MAX_ASKED, wait_for_watcher
from rig.core.policy import calls
from rig.core.workspace import Workspace
from rig.session.calls.approvals import CallApprovals
from rig.session.hooks.channel import MAX_REPORT
from rig.session.hooks.reports import ReportedCall, read_report
from rig.tools.commands import in_sandbox
from rig.wording.refusal import noting, refusal

_UNREAD = ReportedCall("unknown", {}, text="a call that was not read")
# Reports may add this many bytes to the journal at once, and this many a second in the long run.
_BURST, _RATE, _BYTES_OF_RECORD = 4 << 20, 2048, 500
# A person has to see all that they say yes to, and a message to `rig watch` has a limit.
_MAX_IN_QUESTION, _MAX_LISTED = 4000, 10


class Ruling:
    """`approvals` are the whole run's, with nobody at its terminal."""

    def __init__(self, workspace: Workspace, approvals: CallApprovals, commands: Mapping[str, str]) -> None:
        self._state, self._policy = workspace.state, workspace.policy
        self.approvals, self._commands = approvals, commands
        # The first ends the step before a call. The others hear of its fate, and get it with no secret in it.
        self.before_call: Callable[[], None] = lambda: None
        self.on_allowed: Callable[[Call], None] = lambda call: None
        self.on_refused: Callable[[Call, Verdict], None] = lambda call, verdict: None
        self._lock, self._room, self._room_at, self._flooded_at = threading.Lock(), float(_BURST), time.monotonic(), 0.0
        self._declined: set[str] = set()
        self._listed: dict[str, list[str]] = {}
        self.count = self._refusals = 0

    def answer(self, report: bytes | None, hook: socket.socket) -> str:
        """The word "allow", or what the model is told. Any error is a refusal."""
        try:
            return self._answer(report, hook)
        except Exception as error:
            reason = str(error) if isinstance(error, RigError | OSError) else repr(error)
            return refusal([calls.error(reason)], "Nothing ran.").output

    def _answer(self, report: bytes | None, hook: socket.socket) -> str:
        call, fault = self._read(report)
        if not self._has_room(call):
            return self._refuse_flood()
        self.before_call()
        with self._lock:
            self.count += 1
            call = replace(call, id=f"reported-{self.count}")
        verdict, approvals = fault or self._verdict(call), self.approvals.for_call(call)
        facts: dict[str, object] = {"paths": list(call.paths)} if call.paths else {}
        deciding = approvals
        if not fault and approvals.lacks_a_person(verdict) and (answer := self._ask_watcher(approvals, verdict, hook)):
            deciding, facts["through"] = approvals.with_answer(answer), "rig watch"
        approval = deciding.ask("hook", [verdict], diff=None, beyond_undo=False, unapprovable=bool(fault), **facts)
        stored = replace(call, text=approvals.stored_subject())
        if approval.allowed:
            self.on_allowed(stored)
            return "allow"
        remedies = [] if fault else approvals.for_refusal([verdict])
        self._note_refusal(stored, verdict, remedies if stored.text == call.text else [])
        return noting(refusal([verdict], "Nothing ran."), "\n".join(remedies)).output

    def _read(self, report: bytes | None) -> tuple[ReportedCall, Verdict | None]:
        if report is None:
            return _UNREAD, calls.error(f"the report of this call is over {MAX_REPORT >> 20} MB. Do it in parts")
        try:
            return read_report(report, self._commands), None
        except ValueError as error:
            return _UNREAD, calls.error(f"the report of this call {error}")

    def _verdict(self, call: Call) -> Verdict:
        """Any other tool is judged by what it changes and where it connects."""
        if call.tool != "run":
            return calls.NO_RULE
        verdict = self._policy.classify(call)
        if verdict.decision == "ask":  # `rig allow` may have been run a moment ago.
            with contextlib.suppress(RigError, OSError):
                self._policy.catch_up()
            return in_sandbox(self._policy, call, self._policy.classify(call))
        return verdict

    def _has_room(self, call: Call) -> bool:
        cost = _BYTES_OF_RECORD + 2 * len(ascii(call.subject))
        with self._lock:
            now = time.monotonic()
            self._room, self._room_at = min(_BURST, self._room + (now - self._room_at) * _RATE), now
            if cost > self._room:
                return False
            self._room -= cost
            return True

    def _refuse_flood(self) -> str:
        """It is journalled once a minute."""
        verdict = calls.error("calls are reported faster than rig will record them. Wait, and try again")
        with self._lock:
            is_news = not self._flooded_at or time.monotonic() > self._flooded_at + 60
            if is_news:
                self._flooded_at = time.monotonic()
        if is_news:
            self.approvals.for_call(_UNREAD).ask("hook", [verdict], unapprovable=True)
            self._note_refusal(_UNREAD, verdict, [])
        return refusal([verdict], "Nothing ran.").output

    def _ask_watcher(self, approvals: CallApprovals, verdict: Verdict, hook: socket.socket) -> Answer | None:
        """The question is withdrawn if the agent gives up on the call. Nobody is asked twice after a no."""
        command = approvals.call.subject
        if len(command) > _MAX_IN_QUESTION or command in self._declined or len(self._declined) >= MAX_ASKED:
            return None
        answer = wait_for_watcher(watching.put(self._state, approvals.whole_question(verdict)), hook, select.POLLIN)
        if answer == "no":
            self._declined.add(command)
        return answer

    def _note_refusal(self, call: Call, verdict: Verdict, remedies: list[str]) -> None:
        line = f"  {one_line(call.subject, 100)}: {one_line(verdict.reason)} ({verdict.rule})"
        with self._lock:
            self._refusals += 1
            if len(self._listed) < _MAX_LISTED:
                self._listed[line] = remedies
        self.on_refused(call, verdict)

    def summary(self) -> str:
        """What was refused, and what mends it."""
        if not self._refusals:
            return ""
        lines = [f"Refused {self._refusals} of the agent's calls. `rig log --verdict refused` has them all."]
        lines += self._listed
        lines += dict.fromkeys(remedy for remedies in self._listed.values() for remedy in remedies)
        return "\n".join(lines)
