"""What the user is told when an agent's calls are not on the record."""

import os

from rig.core.guest.profile import HookSettings

SILENT_HOOK = (
    "The agent changed files but reported no call, so the journal has none, and no command rule was applied. "
    "Check that its settings and arguments leave hooks on."
)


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
