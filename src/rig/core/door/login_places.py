"""Says where one of the user's logins is kept, and where it may go. It is read at each use, and never stored."""

import base64
import os
import re
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal
from urllib.parse import unquote

from msgspec import Struct

from rig.core.door.logins import Route, is_real_key


class LoginPlace(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    # A file outside the project, or `$NAME` for one of rig's own variables.
    source: str
    form: Literal["text", "url", "netrc", "npmrc", "toml", "yaml"] = "text"
    # What to look up there: an address, a machine, a setting, or the way down through tables.
    key: tuple[str, ...] = ()

    def read(self) -> str:
        """Empty if it is not there. No error gets out, since it could quote the login."""
        try:
            if self.form == "netrc":
                import netrc

                user, _, password = netrc.netrc(self.source).hosts[self.key[0]]
                return f"{user}:{password}"
            is_variable = self.source.startswith("$")
            text = os.environ[self.source[1:]] if is_variable else Path(self.source).read_text("utf-8-sig")
            return self._look_up(text).strip()
        except Exception:
            return ""

    def _look_up(self, text: str) -> str:
        if self.form == "text":
            return text
        if self.form == "url":
            scheme, _, rest = self.key[0].partition("://")
            text = with_variables(re.sub(r"(?m)^\s*[#;].*", "", text))
            logins = re.findall(rf"\b{re.escape(scheme)}://([^/\s\"]*)@{re.escape(rest)}(?![\w.:-])", text)
            user, _, password = logins[-1].partition(":")
            return f"{unquote(user)}:{unquote(password)}"
        if self.form == "npmrc":
            value = npmrc_settings(text)[self.key[0]]
            return base64.b64decode(value).decode() if self.key[0].endswith("_password") else value
        found: Any
        if self.form == "toml":
            found = tomllib.loads(text)
        else:
            import yaml

            found = yaml.load(text, yaml.BaseLoader)
        for name in self.key:
            found = found[name]
        return with_variables(found)


class Login(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """With no `places`, these paths are read with no login, on a host where others have one."""

    # SCHEME://HOST[:PORT], and patterns of the paths that may be read there.
    origin: str
    paths: tuple[str, ...]
    # The login, or a user and a password.
    places: tuple[LoginPlace, ...] = ()
    # How it is written in `Authorization`. Without this, it only takes the place of its stand-in.
    sent_as: Literal["", "Basic", "Bearer", "plain"] = ""
    # A login that is kept under a name, and not an address, counts only while this place still gives that address.
    named_by: tuple[LoginPlace, str] | None = None

    @property
    def variable(self) -> str:
        """The one in which commands get a stand-in, if any."""
        return self.places[0].source[1:] if self.places and not self.sent_as else ""

    @property
    def stand_in(self) -> str:
        return f"rig-stand-in-for-{self.variable}"

    @property
    def address(self) -> str:
        """Of one from `rig allow login`, as that command takes it."""
        return self.origin + self.paths[0].removesuffix("/*")

    def is_at(self, host: str, port: int) -> bool:
        return Route(self.origin).is_at(host, port)

    def read(self) -> str:
        values = [place.read() for place in self.places]
        has_moved = self.named_by and self.named_by[1] not in self.named_by[0].read()
        return ":".join(values) if any(values) and not has_moved else ""


def npmrc_settings(text: str) -> dict[str, str]:
    found = re.findall(r"""(?m)^[ \t]*([^\s#;=]+)[ \t]*=[ \t]*(?:"(.*)"|'(.*)'|([^\s#;]*))""", text)
    return {with_variables(key): with_variables("".join(value)) for key, *value in found}


def with_variables(text: str) -> str:
    """npm and Yarn fill in `${NAME}`, which may have a default."""
    return re.sub(r"\$\{(\w+)(?:\?|:?-([^}]*))?\}", lambda found: os.environ.get(found[1]) or found[2] or "", text)


def forms_of(logins: Iterable[str]) -> list[str]:
    """Longest first. Hiding a short, plain password everywhere would garble packages."""
    forms = {form for login in logins for form in (login, decoded(login))}
    # The secret part is the password, or else a token in the user's place.
    for user, _, password in [form.partition(":") for form in forms]:
        is_token = not password or (len(user) >= 20 and re.search(r"\d", user) and "@" not in user)
        forms |= {password, user} if is_token else {password}
    forms = {form for form in forms if is_real_key(form) or len(form) >= 12}
    return sorted(forms.union(map(encoded, forms)), key=len, reverse=True)


def encoded(text: str) -> str:
    return base64.b64encode(text.encode(errors="surrogateescape")).decode()


def decoded(text: str) -> str:
    with suppress(ValueError):
        return base64.b64decode(text, validate=True).decode()
    return ""
