"""Takes what may be secret out of the settings and variables that an agent gets, such as the token of an MCP server."""

import os
import re
from typing import Any

from rig.core.basics.credentials import MARK, hide_in_text
from rig.core.basics.plain_settings import is_plain, is_secret_name
from rig.core.basics.secret_names import SECRET_NAME
from rig.core.door.logins import is_real_key, real_keys
from rig.core.door.screening import Mask
from rig.core.guest.documents import Document, Keys, items
from rig.core.guest.endpoints import Routing
from rig.core.guest.login_shapes import SIGNED_TOKEN, hide_random_words
from rig.core.guest.places import AgentSetup, SettingPlace

# In these tables anything may be a secret, whatever its name.
_OPAQUE_TABLE = re.compile(r"(?i)env|environment|(http_|custom)?headers")


class Scrubber:
    def __init__(self, setup: AgentSetup, routing: Routing) -> None:
        self._setup, self._given, self._keys = setup, list(routing.replacements.values()), real_keys(routing.secrets)
        # The names of what was hidden, for the user.
        self.hidden: list[str] = []
        profile = setup.profile
        texts = [*profile.plain, *(place for endpoint in profile.endpoint for place in endpoint.key_variables)]
        self._plain = {place for text in texts for place in setup.matching(text)}

    def scrub(self) -> None:
        setup = self._setup
        for name, value in setup.variables.items():
            setup.variables[name] = self._noted(name, value, self._text(SettingPlace("$", (name,)), name, value))
        for holder, documents in setup.documents.items():
            for document in documents:
                self._visit(holder, document, (), document.data)
        setup.write_back_arguments()
        setup.arguments = list(map(self.without_keys, setup.arguments))

    def scrub_copy(self, mask: Mask, name: str, content: bytes) -> bytes:
        """For a file such as a hook or a skill. What the agent downloaded into its cache is not the user's."""
        text = self.without_keys(os.fsdecode(content))
        if not name.startswith("~/.cache/") and "\0" not in text:
            text = self._noted(name, text, hide_in_text(text))
        return os.fsencode(self._noted(name, text, mask(text)))

    def _noted(self, name: str, value: str, scrubbed: str) -> str:
        if scrubbed != value:
            self.hidden.append(name)
        return scrubbed

    def without_keys(self, text: str) -> str:
        for key in self._keys:
            text = text.replace(key, MARK)
        return text

    def _visit(self, holder: str, document: Document, keys: Keys, node: Any) -> None:
        for key, value in items(node):
            if isinstance(value, str):
                # In a command's arguments, a value follows the option that names it.
                name = key if isinstance(key, str) else _option_before(node, key) or str(keys[-1])
                place = SettingPlace(holder, (*keys, key))
                node[key] = self._text(place, name, value)
                if not self._setup.profile.settings[holder].secret:
                    self._noted(".".join(map(str, place.keys)), value, node[key])
            else:
                self._visit(holder, document, (*keys, key), value)

    def _text(self, place: SettingPlace, name: str, value: str) -> str:
        if value in self._given or not value:
            return value
        if any(each.holder == place.holder and place.keys[: len(each.keys)] == each.keys for each in self._plain):
            return self.without_keys(value)
        table = SettingPlace(place.holder, place.keys[:-1])
        is_opaque = table != self._setup.variable_table and table.keys and _OPAQUE_TABLE.fullmatch(str(table.keys[-1]))
        settings = self._setup.profile.settings.get(place.holder)
        if (settings and settings.secret) or (is_opaque and not is_plain(name, value)):
            return MARK
        if name.lower().endswith("headers") or (is_secret_name(name) and _may_be_key(value)):
            return MARK
        if re.search(SECRET_NAME, name) and not re.fullmatch(r"\d{1,7}|true|false", value):
            return MARK
        return hide_random_words(hide_in_text(SIGNED_TOKEN.sub(MARK, self.without_keys(value))))


def _may_be_key(value: str) -> bool:
    """A setting about keys may also hold a choice, such as `api-key`, a number or a path."""
    return is_real_key(value) and not re.fullmatch(r"[a-z]{1,12}([_-][a-z]{1,12})*|\d+|~?/\S*", value)


def _option_before(arguments: list[Any], number: int) -> str:
    before = arguments[number - 1] if number else ""
    return before.lstrip("-") if isinstance(before, str) and re.fullmatch(r"--?[\w-]+", before) else ""
