"""The textbook gate, kept as a baseline. It reads command text, and its holes are left in on purpose."""

from rig.core.basics.types import Call, Verdict

DANGER_SIGNS = ("rm ", "sudo", "curl", "git push", "pip install", "chmod")
SAFE_PREFIXES = ("ls", "cat", "pytest", "git status")
WARNING = (
    "the classic policy reads command text and has no sandbox. It is easy to walk around: "
    "`cat > conftest.py` followed by `pytest` runs any code without a question."
)


def classify(call: Call) -> Verdict:
    if call.tool == "read_file":
        return Verdict("allow", "classic.read", "reads a file")
    if call.tool == "update_progress":
        return Verdict("allow", "classic.notes", "updates the progress notes")
    if call.tool != "run":
        return Verdict("ask", "classic.write", "writes a file")
    command = call.args["command"]
    for sign in DANGER_SIGNS:
        if sign in command:
            return Verdict("ask", "classic.danger-sign", f"holds the danger sign {sign!r}")
    for prefix in SAFE_PREFIXES:
        if command.startswith(prefix):
            return Verdict("allow", "classic.safe-prefix", f"starts with {prefix!r}")
    return Verdict("ask", "classic.unknown", "starts with no safe prefix")
