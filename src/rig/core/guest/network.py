"""Takes the user's proxy and authorities out of an agent's set-up. The door uses them, and the agent uses the door."""

import os

from rig.core.door.authority_files import AUTHORITY_VARIABLES
from rig.core.door.onward import PROXY_VARIABLES
from rig.core.guest.places import AgentSetup, SettingPlace


def take_network(setup: AgentSetup) -> dict[str, str]:
    """As variables. What the agent's own settings name wins over the environment."""
    names = (*PROXY_VARIABLES, *AUTHORITY_VARIABLES, "SSL_CERT_DIR")
    found, own = {name: os.environ[name] for name in names if name in os.environ}, {}
    for name in names:
        place = SettingPlace("$", (name,))
        values = [*setup.values(place), setup.from_files.get(name, "")]
        if value := next((each for each in values if each not in ("", found.get(name))), None):
            own[name.lower() if name in PROXY_VARIABLES else name] = value
        setup.remove(place)
    for place in map(SettingPlace.parse, reversed(setup.profile.proxy)):
        for value in setup.values(place)[:1]:
            own["http_proxy"] = own["https_proxy"] = value
        setup.remove(place)
    return found | own
