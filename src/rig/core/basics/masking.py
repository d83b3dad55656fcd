"""Hides known secret values in what a model is sent. It leaves alone a value that ordinary text could hold too."""

import json
import re
from urllib.parse import quote

from rig.core.basics.secret_patterns import PLACEHOLDER

HIDDEN = "[hidden-by-rig]"
_SHORTEST, _MAX_REMEMBERED = 8, 100_000
# A few words, a number, a development default, or what an example file has in a secret's place.
ORDINARY = (
    r"(?=.{,19}\Z)(?:[A-Z]?[a-z_ .-]+|[A-Z_ .-]+)|\d{,11}"
    rf"|(?i:(?:{PLACEHOLDER.removeprefix('(?i)')}|admin|test|root|dev)[_-]?\d{{,6}})"
    r"|(?i:(?=[a-z_ <>.-]+\Z).*(?:your|example|change|replace|placeholder|dummy|insecure|xxxx).*)"
)
# A value with no telling name has to look random, unlike that of a model, a region or a bucket.
RANDOM_RUN = r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{16}"


class SecretMask:
    """Any thread may use it."""

    def __init__(self) -> None:
        self._forms: set[str] = set()
        # Each request repeats the whole conversation. These are the hashes of texts that have no secret, each
        # with the number of forms that were known then.
        self._clean: set[tuple[int, int]] = set()

    def add(self, value: str, *, is_guess: bool) -> None:
        if len(value) < _SHORTEST or re.fullmatch(ORDINARY, value) or (is_guess and not re.search(RANDOM_RUN, value)):
            return
        once = _in_json(value)
        twice = {form for each in once for form in _in_json(each)}  # A tool's output may be JSON inside JSON.
        self._forms.update({value, quote(value, safe="", errors="replace"), *once, *twice})

    def hide(self, text: str) -> str:
        if len(text) < _SHORTEST or (stamp := (hash(text), len(self._forms))) in self._clean:
            return text
        found = [form for form in tuple(self._forms) if form in text]
        if not found:
            if len(self._clean) >= _MAX_REMEMBERED:
                self._clean.clear()
            self._clean.add(stamp)
            return text
        return re.sub("|".join(map(re.escape, sorted(found, key=len, reverse=True))), HIDDEN, text)


def _in_json(value: str) -> set[str]:
    """As Python, JavaScript, PHP and Go write it in a string."""
    escaped, plain = json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1]
    for_html = re.sub("[<>&]", lambda found: f"\\u{ord(found[0]):04x}", plain)
    return {escaped, plain, escaped.replace("/", "\\/"), for_html}
