"""The files that make an agent report: rig's two programs, and the settings that name one of them."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from rig.core.guest.profile import HookSettings
from rig.core.sandbox.box import OWN, Sandbox
from rig.core.sandbox.view import Mount

PORT = 31270
# How long a question waits for its answer. The hook waits longer, and a profile has the agent wait longer still,
# because an agent goes on with a call whose hook it has given up on.
QUESTION_SECONDS = 600
_UNREACHABLE = "[rig] Refused: rig could not be reached to record this call (gate.error). Nothing ran."


class Hook(Struct, frozen=True):
    # Where the agent finds the settings, and their text.
    file: str
    text: str
    # The tools that run a command, each with the argument that holds it.
    commands: Mapping[str, str]


def choose_hook(settings: HookSettings) -> Hook | None:
    """The first place that the organisation's own settings leave free."""
    for place in settings.place:
        if not os.path.lexists(place.file) and not any(map(os.environ.get, place.unless)):
            return Hook(place.file, place.text or settings.text, settings.commands)
    return None


def without_hook(agent: str, settings: HookSettings) -> str:
    why = f"rig has no hook for {agent}"
    if settings.place:
        moved = dict.fromkeys(name for place in settings.place for name in place.unless if os.environ.get(name))
        taken = [f"{place.file} exists" for place in settings.place if os.path.lexists(place.file)]
        why = f"rig has no place for its hook, because {' and '.join([*taken, *(f'{x} is set' for x in moved)])}"
    return (
        f"{why}. So the journal will not have its single commands, and no command rule applies to them. "
        "What it changes and where it connects are still judged and recorded."
    )


def write_hook(hook: Hook, sandbox: Sandbox) -> Mount:
    """Returns the mount that puts the settings in their place."""
    values = {
        "port": str(PORT),
        "seconds": str(QUESTION_SECONDS + 30),
        "unreachable": _UNREACHABLE,
        # With -p, bash takes no start-up file and no function from the environment.
        "command": f"exec {shlex.quote(sandbox.shell)} -p {OWN}/hook/report.sh",
        "plugin": f"file://{OWN}/hook/plugin.js",
    }
    texts = {name: Path(__file__).with_name(name).read_text() for name in ("report.sh", "plugin.js")}
    (sandbox.own / "hook").mkdir(exist_ok=True)
    for name, text in (texts | {"settings": hook.text}).items():
        for key, value in values.items():
            text = text.replace("{{" + key + "}}", value)
        (sandbox.own / "hook" / name).write_text(text, encoding="utf-8")
    return Mount("added", os.path.realpath(hook.file), ["own/hook/settings"])
