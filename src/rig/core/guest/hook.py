"""Gives an agent the settings that make it report its tool calls, and the program that reports. Both are read-only."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from rig.core.guest.documents import Document
from rig.core.guest.places import AgentSetup, SettingPlace
from rig.core.sandbox.box import OWN, Sandbox
from rig.core.sandbox.view import Mount

PORT = 31270
_PROGRAMS = Path(__file__).parents[2] / "inside"


class Hook(Struct, frozen=True):
    # Where the agent finds the settings, and their text.
    file: str
    text: str
    # The tools that run a command, each with the argument that holds it.
    commands: Mapping[str, str]

    def write(self, sandbox: Sandbox) -> Mount:
        """Returns the mount that puts the settings in their place."""
        for name in ("hook.sh", "hook.js"):
            text = (_PROGRAMS / name).read_text("utf-8").replace("{{port}}", str(PORT))
            (sandbox.own / name).write_text(text.replace("{{bash}}", sandbox.shell), "utf-8")
            (sandbox.own / name).chmod(0o700)
        (sandbox.own / "hook-settings").write_text(self.text, "utf-8")
        return Mount("added", os.path.realpath(self.file), ["own/hook-settings"])


def add_hook(setup: AgentSetup) -> Hook | None:
    """It takes the first place that the organisation's own settings leave free."""
    settings = setup.profile.hook
    free = (each for each in settings.place if not os.path.lexists(each.file))
    if not (place := next((each for each in free if not any(map(os.environ.get, each.unless))), None)):
        return None
    text = (place.text or settings.text).replace("{{command}}", f"{OWN}/hook.sh")
    text = text.replace("{{plugin}}", f"file://{OWN}/hook.js")
    if settings.also_at:
        _add_to_users_list(setup, SettingPlace.parse(settings.also_at), text)
    return Hook(place.file, text, settings.commands)


def _add_to_users_list(setup: AgentSetup, place: SettingPlace, text: str) -> None:
    files, documents = setup.profile.settings[place.holder], setup.documents[place.holder]
    for file in files.files[:1]:
        if not (users := next((each for each in documents if each.source == file), None)):
            documents.append(users := Document(file, files.format, {}))
        theirs, entries = users.get(place.keys), Document("", "json", json.loads(text)).get(place.keys)
        users.put(place.keys, [*(theirs if isinstance(theirs, list) else ()), *entries])
