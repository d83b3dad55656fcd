"""Words the result of what runs outside the sandbox."""

from rig.core.basics.types import Result
from rig.core.calls.actions import FileUse
from rig.core.calls.direct import Direct
from rig.session.calls.given import CallStreams
from rig.session.calls.output import Output
from rig.tools.actions import Command
from rig.wording.refusal import noting


def perform(direct: Direct, action: Command | FileUse, streams: CallStreams) -> Result:
    if isinstance(action, FileUse):
        return direct.use_file(action)
    output = Output()
    code = direct.run(action.text, output.sink(streams.sink), streams.stdin, merged=streams.merged)
    if code is None:
        stopped = f"The command was stopped: it passed the limit seconds = {direct.seconds}."
        return noting(Result(output.text(), 124), stopped)
    return Result(output.text(), code)
