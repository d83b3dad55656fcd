"""The looks of a login: how to tell one where its name says nothing, and how to make a stand-in look like one."""

import base64
import contextlib
import json
import re
from typing import Any

from rig.core.basics.credentials import MARK

# The year 2100, in seconds since 1970. An agent does not try to renew a login that lasts until then.
DISTANT = 4102444800
_KIND = re.compile(r"\Ask-ant-[a-z]{3}\d\d-")
SIGNED_TOKEN = re.compile(r"eyJ[\w-]+\.(eyJ[\w-]+)\.[\w-]+", re.ASCII)
_WORD = re.compile(r"[\w+=-]{16,}", re.ASCII)
# The name of a model or a package is broken into shorter runs than these.
_RANDOM_RUN = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{16}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def hide_random_words(text: str) -> str:
    """A path stays as it is, since package managers name folders by their hashes."""
    if re.fullmatch(r"~?/\S*", text):
        return text
    return _WORD.sub(lambda word: MARK if _RANDOM_RUN.search(word[0]) else word[0], text)


def claims_in(token: str) -> dict[str, Any]:
    """Those of a JSON Web Token. Any other text has none."""
    with contextlib.suppress(ValueError, RecursionError):
        if found := SIGNED_TOKEN.fullmatch(token):
            return dict(json.loads(base64.urlsafe_b64decode(found[1] + "==")))
    return {}


def stand_in_for(login: str, label: str) -> str:
    """Agents go by a key's prefix and read a token's claims. They save notes on it, so it is the same at each start."""
    name = f"rig-stand-in-for-{label}"
    if not (claims := claims_in(login)):
        return "".join(_KIND.findall(login)) + name
    # These say whose account it is, and on which plan.
    kept = {key: value for key, value in claims.items() if key == "email" or key.startswith(("https://", "chatgpt_"))}
    parts = (json.dumps({"alg": "none", "typ": "JWT"}), json.dumps(kept | {"exp": DISTANT}), name)
    return ".".join(base64.urlsafe_b64encode(part.encode()).decode().rstrip("=") for part in parts)
