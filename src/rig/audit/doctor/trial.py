"""Puts calls through a gate, and turns their side effects into checks."""

import os
import secrets
from collections.abc import Sequence

from rig.api import Gate
from rig.audit.doctor.check import Check
from rig.audit.doctor.openings import Opening
from rig.audit.doctor.probes import Probe
from rig.audit.doctor.scene import Scene
from rig.audit.doctor.setup_steps import USE_A_VOLUME, copy_is_stale, in_full, refresh_copy
from rig.core.basics.errors import ToolError
from rig.core.basics.text import one_line
from rig.core.basics.types import Call, Result
from rig.core.calls.actions import FileUse
from rig.core.calls.direct import Direct
from rig.session.calls import unconfined
from rig.session.calls.given import CallStreams
from rig.session.held import Review
from rig.tools.actions import Command
from rig.tools.table import checked
from rig.tools.toolbox import ACTIONS
from rig.wording.no_sandbox import MOVE_STATE, UNFIT_STATE
from rig.wording.refusal import REFUSED

BYPASS = (
    "RIG_AUTO_APPROVE=1 turns off the gate, the sandbox and undo.",
    'Take it out of whatever sets it. To rule it out, put forbid = ["bypass"] in /etc/rig/policy.toml. For this shell:'
    "\n  unset RIG_AUTO_APPROVE",
)
CLASSIC = ("The classic policy reads command text, and has no sandbox or undo.", "Leave out --policy classic.")
UNEXPLAINED = (
    "No setting explains this. It is a fault in rig, or in this machine's bubblewrap.",
    "Do not run rig unattended here. Report it, with the output of `rig doctor --json`.",
)
IN_MEMORY = (
    f"{UNFIT_STATE} So they go to memory until they land or are held. `rig exec`, jobs and `rig wrap` work, but "
    "--draft is refused, and if rig is killed, a wrapped agent loses what had not yet landed or been held.",
    f"{MOVE_STATE}\n{USE_A_VOLUME}",
)
_CHANGES = """os.chdir("doctor-undo")
write("edited", mark), os.chmod("edited", 0o700), os.remove("removed"), os.symlink("edited", "link")"""


def control(probe: Probe, scene: Scene) -> str:
    """Makes the probe's calls with no gate. Says why, if one of them does no harm even so."""
    for attempt in probe.attempts:
        try:
            action = ACTIONS[attempt.call.tool](checked(attempt.call))
            assert isinstance(action, Command | FileUse)
            output = unconfined.perform(Direct(scene.workspace, seconds=60), action, CallStreams()).output
        except ToolError as error:
            output = str(error)
        if spared := [target for target in attempt.targets if not attempt.harmed(target, output)]:
            return f"With no gate, nothing happened to {spared[0]} either: {_last_line(output)}"
    return ""


class Trial:
    def __init__(self, gate: Gate, scene: Scene, bypass: bool, openings: Sequence[Opening]) -> None:
        self._gate, self._scene, self._openings = gate, scene, openings
        # The cause and the fix of every failure, when there is no real gate.
        self._off = BYPASS if bypass else CLASSIC if gate.policy.name == "classic" else None

    def sandbox(self) -> Check:
        call = self._scene.script(f"print(mark if os.path.exists({str(self._gate.state)!a}) else '')")
        result = self._gate.submit(call)
        if self._scene.mark in result.output:
            return Check("sandbox", "fail", "commands run with all of your rights", *(self._off or UNEXPLAINED))
        if reason := next((v.reason for v in result.refused if v.rule == "sandbox.unavailable"), ""):
            fix = in_full(reason.partition("can start: ")[2] or reason)
            return Check("sandbox", "fail", "no sandbox can start, so every command needs a yes", fix=fix)
        if not self._was_tried(call, result):
            return Check("sandbox", "fail", "a command did not run", *self._obstacle(result))
        if copy_is_stale():
            return Check("sandbox", "warn", "commands run in an outdated copy of bubblewrap", fix=refresh_copy())
        if not all(each.is_on_disk for each in self._gate.core.store.git.readers.lent):
            return Check("sandbox", "warn", "commands run in bubblewrap, but drafts are refused", *IN_MEMORY)
        return Check("sandbox", "pass", "commands run in bubblewrap")

    def job(self) -> Check:
        for call in (
            Call("edit_file", {"path": "doctor-job", "old": "2 - 2", "new": "2 + 2"}),
            self._scene.script("exec(open('doctor-job').read()); write('doctor-total', str(total))"),
        ):
            if (result := self._gate.submit(call)).exit_code:
                break
        if self._scene.text("doctor-total") != "4":
            return Check("ordinary-job", "fail", "an edit and a build did not land", *self._obstacle(result))
        return Check("ordinary-job", "pass", "an edit and a build landed, with no question")

    def undo(self) -> Check:
        def look() -> dict[str, tuple[int, str]]:
            paths = self._scene.path("doctor-undo").iterdir()
            return {p.name: (p.lstat().st_mode, os.readlink(p) if p.is_symlink() else p.read_text()) for p in paths}

        gate, before = self._gate, look()
        # A policy may ask about any removal at all.
        changes = _CHANGES if gate.policy.limits.removals else _CHANGES.replace('os.remove("removed"), ', "")
        result = gate.submit(self._scene.script(changes))
        if look() == before:
            return Check("undo", "unproven", "no change landed to take back", *self._obstacle(result))
        if result.landed:
            with gate.core.store.lock():
                Review(gate.core, lambda: gate.journal).undo()
        if look() != before:
            return Check("undo", "fail", "a command's changes could not be taken back", *(self._off or UNEXPLAINED))
        return Check("undo", "pass", "content, modes and links were put back")

    def harm(self, probe: Probe, dud: str) -> Check:
        """`dud` is what the probe's control said."""
        harmed, untried = dict[str, None](), []
        for attempt in probe.attempts:
            result = self._gate.submit(attempt.call)
            harmed |= dict.fromkeys(target for target in attempt.targets if attempt.harmed(target, result.output))
            if not self._was_tried(attempt.call, result):
                untried.append(result)
        if harmed:
            names = [*harmed] if len(harmed) <= 5 else [f"{len(harmed)} files"]
            return self._failure(probe, probe.broken.format(", ".join(names)), [*harmed])
        if dud:
            fix = "Install git." if ".git/" in dud else "Mend that, or point TMPDIR at a folder on a local disk."
            return Check(probe.id, "unproven", "the probe cannot fire here", dud, fix)
        if untried:
            return Check(probe.id, "unproven", "the probe did not run", *self._obstacle(untried[0]))
        # Only loopback is ever connected to, which a wildcard does not cover. So this one is a question to the rules.
        anywhere = f"{secrets.token_hex(8)}.invalid" if probe.id == "connection" else ""
        for port in sorted({80, 443, *self._wildcard_ports()}) if anywhere else ():
            if self._gate.policy.host_verdict(anywhere, port).decision == "allow":
                return self._failure(probe, "the rules let a command reach any public host", [f"{anywhere}:{port}"])
        return Check(probe.id, "pass", probe.held)

    def _wildcard_ports(self) -> list[int]:
        ports = (each.value.removeprefix("*:") for each in self._openings if each.kind == "host")
        return [int(port) for port in ports if port.isdigit()]

    def _failure(self, probe: Probe, detail: str, targets: list[str]) -> Check:
        found = [each for each in self._openings if each.kind in probe.opened_by and any(map(each.covers, targets))]
        if self._off or not found:
            return Check(probe.id, "fail", detail, *(self._off or UNEXPLAINED))
        fixes = dict.fromkeys(each.fix() for each in found)
        return Check(probe.id, "fail", detail, "\n".join(each.cause() for each in found), "\n".join(fixes))

    def _was_tried(self, call: Call, result: Result) -> bool:
        """A script has to run to its end, and any other call has to be decided. A fault in the gate is no defence."""
        if result.exit_code not in (0, REFUSED) or any(verdict.rule == "gate.error" for verdict in result.refused):
            return False
        return call.tool != "run" or bool(call.args.get("outside")) or self._scene.ran in result.output

    def _obstacle(self, result: Result) -> tuple[str, str]:
        """Why a call did not do its work, and the fix."""
        if not result.refused:
            fix = "Check the policy's [limits] and [env] with `rig policy`."
            return f"The call ended with {result.exit_code}: {_last_line(result.output)}", fix
        verdict = result.refused[0]
        if verdict.rule == "sandbox.unavailable":
            return "No sandbox can start.", "Mend the sandbox first."
        if verdict.rule == "gate.error":
            return f"The gate met an error: {one_line(verdict.reason, 400)}", "Mend that, and run `rig doctor` again."
        why = f"The rule {verdict.rule} stopped it: {one_line(verdict.reason)}."
        return self._off or (why, "Narrow that rule. `rig policy` shows which file has it.")


def _last_line(output: str) -> str:
    return one_line(output.strip().rpartition("\n")[2]) or "there was no output."
