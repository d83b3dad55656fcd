"""Carries out a call under the guarded policy: first on a draft, and for real only once that has been judged."""

from collections.abc import Iterator

from msgspec.structs import replace

from rig.core.policy.rules import Policy
from rig.core.sandbox import copyup
from rig.core.sandbox.output import Output
from rig.core.sandbox.process import Streams
from rig.core.sandbox.remedy import SandboxError
from rig.core.state import folder_size
from rig.core.types import Call, Result, Sink, Verdict
from rig.gate import direct
from rig.gate.file_tools import FileTools
from rig.gate.hosts import Hosts
from rig.gate.permit import Permit
from rig.gate.refusal import REFUSED, refusal, with_note
from rig.gate.settle import settle
from rig.gate.site import Site
from rig.tools.table import ToolError
from rig.workspace.record import Record

# The most that the kernel passes to a program as one argument.
MAX_ARGUMENT = (128 << 10) - 1


class Guarded:
    def __init__(self, site: Site, policy: Policy, permit: Permit, conversation: str) -> None:
        self._site, self._policy, self._permit, self._conversation = site, policy, permit, conversation

    def perform(self, call: Call, sink: Sink | None, stdin: int | None) -> Result:
        if call.tool != "run":
            return FileTools(self._site, self._policy, self._permit, self._conversation).perform(call, self._outside)
        if len(call.args["command"].encode()) > MAX_ARGUMENT:
            raise ToolError("the command is too long. Put it in a script with write_file, and run that.")
        if call.args["outside"]:
            return self._outside(
                call, "sandbox.outside", "runs outside the sandbox, with all of your rights", sink, stdin
            )
        try:
            return self._run(call.args["command"], sink, stdin)
        except SandboxError as error:
            reason = f"runs with all of your rights, because no sandbox can start: {error}"
            return self._outside(call, "sandbox.unavailable", reason, sink, stdin)

    def _outside(
        self, call: Call, rule: str, reason: str, sink: Sink | None = None, stdin: int | None = None
    ) -> Result:
        """Only a person can allow this, each time."""
        verdict = Verdict("deny" if "outside" in self._policy.forbid else "ask", rule, reason)
        if not self._permit("outside", [verdict], beyond_undo=True):
            return refusal([verdict], "Nothing ran.")
        return direct.perform(call, self._site.repository.workspace, self._policy.limits, sink, stdin)

    def _run(self, command: str, sink: Sink | None, stdin: int | None) -> Result:
        site, hosts = self._site, Hosts(self._policy, self._permit)
        site.sandbox  # noqa: B018  # Raises if there is none.
        with site.files() as real:
            started = site.begin(real)
            site.masks.refresh(real, site.survey.secrets)
            copies = copyup.expected(command, site.repository, real)
        remedies: Iterator[list[str]] | None = None
        while True:
            output = _Capture(sink)
            with site.draft() as draft:
                with site.files() as real:
                    copyup.copy_up(copies, draft, site.masks.layer, real)
                streams = Streams(output.take, b"" if stdin is None else stdin, hosts.admit, merged=not sink)
                ended = site.run(command, draft, streams)
                if output.complaints and ended.repeatable and not ended.killed:
                    remedies = remedies or copyup.remedies(command, output.complaints, site.repository, copies)
                    if copies := next(remedies, []):
                        output.take(2, b"rig: running it again, on copies of the folders\n")
                        continue
                limit = self._policy.limits.disk_mb
                too_large = folder_size(draft.path) >= limit << 20 and f"it passed the limit disk_mb = {limit}"
                if killed := ended.killed or too_large:
                    result = Result("", note=f"The command was stopped: {killed}. None of its changes landed.")
                else:
                    site.masks.unskip(draft)
                    subject = self._permit.stored_subject()
                    record = Record(conversation=self._conversation, subject=subject, by_command=True)
                    result = settle(site, self._policy, self._permit, record, draft, started)
            refused = hosts.refused(ended.blocked)
            notes = [refusal(refused, "Nothing was sent there.").note if refused else "", result.note]
            note = "\n".join(filter(None, notes))
            code = REFUSED if refused or result.refused else 124 if too_large else ended.code
            text = with_note(output.text(), note)
            return replace(result, output=text, exit_code=code, refused=(*refused, *result.refused), note=note)


class _Capture(Output):
    """Also passes the output on, and notes the errors that only an overlay causes."""

    def __init__(self, sink: Sink | None) -> None:
        super().__init__()
        self._sink, self._line, self.complaints = sink, b"", ""

    def take(self, stream: int, data: bytes) -> None:
        self.add(data)
        if self._sink:
            self._sink(stream, data)
        recent = self._line + data
        if len(self.complaints) < 8000 and self.size < 4 << 20 and (found := copyup.SIGNS.search(recent)):
            self.complaints += recent[max(0, found.start() - 400) : found.end() + 400].decode(errors="replace") + " "
        self._line = recent[-400:].rpartition(b"\n")[2]
