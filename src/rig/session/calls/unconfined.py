"""Words the question about what would run outside the sandbox, and the result."""

from rig.core.basics.types import Result, Verdict
from rig.core.calls.actions import FileUse
from rig.core.calls.direct import Direct
from rig.core.policy.calls import unconfined
from rig.core.policy.rules import Policy
from rig.session.calls.given import CallStreams
from rig.session.calls.output import Output
from rig.tools.actions import Command
from rig.wording.refusal import noting


def without_sandbox(policy: Policy) -> Verdict:
    return unconfined(policy, "sandbox.outside", "runs outside the sandbox, with all of your rights")


def sandbox_unavailable(policy: Policy, cause: str) -> Verdict:
    reason = f"runs with all of your rights, because no sandbox can start: {cause}"
    return unconfined(policy, "sandbox.unavailable", reason)


def perform(direct: Direct, action: Command | FileUse, streams: CallStreams) -> Result:
    if isinstance(action, FileUse):
        return direct.use_file(action)
    output = Output()

    def take(stream: int, data: bytes) -> None:
        output.add(data)
        if streams.sink:
            streams.sink(stream, data)

    code = direct.run(action.text, take, streams.stdin, merged=streams.merged)
    if code is None:
        stopped = f"The command was stopped: it passed the limit seconds = {direct.seconds}."
        return noting(Result(output.text(), 124), stopped)
    return Result(output.text(), code)
