"""Makes a stand-in that has the shape of a login, since agents go by a key's prefix and read a token's claims."""

import base64
import contextlib
import json
import re
from typing import Any

# The year 2100, in seconds since 1970. An agent does not try to renew a login that lasts until then.
DISTANT = 4102444800
_KIND = re.compile(r"\Ask-ant-[a-z]{3}\d\d-")
_SIGNED = re.compile(r"eyJ[\w-]+\.(eyJ[\w-]+)\.[\w-]+", re.ASCII)


def claims_in(token: str) -> dict[str, Any]:
    """Those of a JSON Web Token. Any other text has none."""
    with contextlib.suppress(ValueError, RecursionError):
        if found := _SIGNED.fullmatch(token):
            return dict(json.loads(base64.urlsafe_b64decode(found[1] + "==")))
    return {}


def stand_in_for(login: str, label: str) -> str:
    """It is the same at each start, so that what the agent has saved about it stays right."""
    name = f"rig-stand-in-for-{label}"
    if not (claims := claims_in(login)):
        return "".join(_KIND.findall(login)) + name
    # These say whose account it is, and on which plan.
    kept = {key: value for key, value in claims.items() if key == "email" or key.startswith(("https://", "chatgpt_"))}
    parts = (json.dumps({"alg": "none", "typ": "JWT"}), json.dumps(kept | {"exp": DISTANT}), name)
    return ".".join(base64.urlsafe_b64encode(part.encode()).decode().rstrip("=") for part in parts)
