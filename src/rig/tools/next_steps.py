"""Tells a model what it can do after a refusal. The gate's own note says only what the user can do."""

from fnmatch import fnmatchcase

from rig.core.basics.types import Result, Verdict
from rig.wording.refusal import COMMENTED, noting

NEXT = "Your next step: "
_GO_ON = "Do the rest of the task without it, and say in your answer what is left for the user."
_LEAVE_FILES = "Leave those files as they are. If the call also made other changes that you need, make only those."
_STAY_INSIDE = (
    "Send the command again without `outside`: tests, builds and git work in the sandbox. "
    "If it cannot work there, do the rest of the task, and name the command in your answer."
)
# The first pattern that fits a verdict's rule counts. None of these may point to a way round the refusal.
_BY_RULE = {
    "sandbox.outside": _STAY_INSIDE,
    "draft.outside": _STAY_INSIDE,
    "sandbox.unavailable": "No command can run here. Use the file tools, and say in your answer what is untested.",
    "gate.error": f"Try the call once more. If it fails again, do not repeat it. {_GO_ON}",
    "clash.changed": "Read the file again, then make your change on top of what is there now.",
    "clash.open": _LEAVE_FILES,
    "host.*": "Do not try another route to that host. Use what is already here, or say in your answer what you need.",
    "command.install": "Use what is already installed, or name the package in your answer for the user to install.",
    "command.root": "Do it without root, inside the workspace, or name the command in your answer.",
    "command.push": "Leave your commits unpushed, and say in your answer that they are ready.",
    "path.outside": "Use a path inside the workspace, or say in your answer what you need from outside it.",
    "path.secret": "Leave that file alone. Use its settings by name, and say in your answer what the user must set.",
    "path.protected": "Leave that file as it is, and describe the change in your answer. Make any other changes apart.",
    "secret.*": "Leave the secret file out: name the other files one by one.",
    "remove.*": _LEAVE_FILES,
    "wipe.*": _LEAVE_FILES,
    "git.*": "Leave git's history and settings as they are. You can still edit files and add new commits.",
    "undo.no-room": f"Leave the large files as they are. {_GO_ON}",
}


def with_next_step(result: Result) -> Result:
    lines = result.note.split("\n")
    if any(line.startswith(COMMENTED) for line in lines):
        steps = ["Do not repeat the call. Go by what the user added."]
    elif result.refused:
        steps = list(dict.fromkeys(map(_step, result.refused)))
    elif any(line.startswith("Job ") and ": Refused: " in line for line in lines):
        steps = [_GO_ON]  # A job's refusal comes as a note on another call.
    else:
        return result
    return noting(result, NEXT + " ".join(steps))


def _step(verdict: Verdict) -> str:
    fitting = (step for pattern, step in _BY_RULE.items() if fnmatchcase(verdict.rule, pattern))
    return next(fitting, f"Do not repeat the call. {_GO_ON}")
