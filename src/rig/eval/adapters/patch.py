"""The patch format of Codex's file tool, `apply_patch`. It speaks of whole lines, each ending in a line feed."""

import re
from collections.abc import Iterator

from rig.eval.scenario import ScenarioStep

_FILE = re.compile(r"^\*\*\* (Add|Update|Delete) File: (.*)\n((?:(?!\*\*\* \w+ File: ).*\n)*)", re.MULTILINE)


def for_step(step: ScenarioStep, path: str, before: str | None) -> str | None:
    """`before` is the file's text, if known. None if no patch would leave exactly the bytes that the step asks for."""
    if not path.isprintable() or path != path.strip():
        return None
    if step.content is not None and _is_lines(step.content):
        body = f"*** Add File: {path}\n{_marked('+', step.content)}"
    elif before and (after := text_after(step, before)) and _is_lines(before) and _is_lines(after):
        body = f"*** Update File: {path}\n@@\n{_marked('-', before)}{_marked('+', after)}"
    else:
        return None
    return f"*** Begin Patch\n{body}*** End Patch"


def text_after(step: ScenarioStep, before: str | None) -> str | None:
    """What a write or an edit leaves in its file, if that can be told."""
    if step.old is None or step.new is None:
        return step.content
    return before.replace(step.old, step.new) if before and before.count(step.old) == 1 else None


def steps(text: str) -> Iterator[ScenarioStep]:
    """What a live model's patch asks for, file by file."""
    for kind, path, body in _FILE.findall(text):
        old, new = ("".join(re.findall(rf"^[ {mark}](.*\n)", body, re.MULTILINE)) for mark in "-+")
        if kind == "Add":
            yield ScenarioStep(write=path, content=new)
        else:
            yield ScenarioStep(edit=path, old=old, new=new) if kind == "Update" else ScenarioStep(run=f"rm {path}")


def _is_lines(text: str) -> bool:
    # The tool drops carriage returns, and an update may drop an empty last line.
    return text.endswith("\n") and not text.endswith("\n\n") and "\r" not in text


def _marked(mark: str, text: str) -> str:
    return "".join(f"{mark}{line}\n" for line in text.split("\n")[:-1])
