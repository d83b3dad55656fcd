"""Tells a plain setting from what may be a secret. A value is plain only if it has one of the shapes listed here."""

import re

# Parts of a name that suggest a secret. The short ones count only as whole words, or `MAPPING` would hold a PIN.
_SECRET_PART = re.compile(
    r"secret|token|pass|pwd|psw|key|auth(?!or$)|cred|salt|pepper|priv|cert|cookie|session|licen[sc]e|phrase|mnemonic"
    r"|webhook|bearer|crypt|cipher|signing|signature|hash|nonce|account|answer|invite|recovery|unlock|access|master"
    r"|code$|pw$|pin$|^(otp|totp|mfa|pat|psk|sk|sig|sid|seed|dsn|jwt|hmac|cvv|cvc|ssn|iban|card|login|word)$"
)
# A name that ends in one of these is about a secret, and is none itself, as in TOKEN_TTL or SESSION_DRIVER.
_MEASURE = re.compile(
    r"(pg)?port|size|length|limit|count|timeout|ttl|age|lifetime|interval|delay|expiry|expires|rounds|retries|workers"
    r"|threads|bytes|kb|mb|gb|ms|secs?|seconds|minutes|hours|days|version"
)
_CHOICE = re.compile(r"driver|backend|engine|provider|algorithm|mode|type|level|host|hosts|domain|url|uri")

_SWITCH = re.compile(r"(?i)|true|false|yes|no|on|off|none|null|0|1")
_SMALL_NUMBER = re.compile(r"-?\d{1,4}(\.\d{1,4})?(ms|[smhd%]|[kKmMgG]i?[bB]?)?")
_QUANTITY = re.compile(r"v?\d{1,12}(\.\d{1,4}){0,3}(ms|[smhd%]|[kKmMgG]i?[bB]?)?")
# Standard names that have digits or an odd case: time zones, locales, encodings, cloud regions and the like.
_STANDARD = re.compile(
    r"(Africa|America|Antarctica|Asia|Atlantic|Australia|Europe|Indian|Pacific|US|Canada)(/[A-Z][A-Za-z_-]{1,19}){1,2}"
    r"|(Etc/)?(UTC|GMT)([+-]\d\d?)?|([a-z]{2}[_-][A-Z]{2}|C)(\.(UTF-8|utf8))?|[a-z]{2}-[a-z]{4,9}-\d|[HRE]S(256|384|512)"
)
_WORD = re.compile(r"[A-Za-z][a-z]{0,11}|[A-Z]{1,12}|v\d|s3|sqlite3|python[23]|psycopg2|oauth2|utf8(mb4)?|\d")
_UNPRONOUNCEABLE = re.compile(r"(?i)[b-df-hj-np-tv-xz]{6}")
_MAX_WORDS, _MAX_HOST_WORDS, _MAX_COMMENT_WORDS, _MAX_LENGTH = 3, 5, 8, 500
_ADDRESS = re.compile(r"\*|\d{1,3}(\.\d{1,3}){3}(/\d\d?)?|::1?|\[::1?\]")
_LOOPBACK = re.compile(r"localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\]|")
_URL = re.compile(
    r"(jdbc:)?(?P<scheme>[a-z][a-z0-9+]{1,24})://((?P<user>[^/@:]*)@)?(?P<host>\[::1\]|[^/@:?]*)(:\d{1,5})?"
    r"(?P<path>/[^?]*)?(\?(?P<query>.*))?"
)
_DATABASE_FILE = re.compile(r"(?:sqlite3?(?:\+[a-z]{1,12})?|file):/*(?::memory:|(?P<path>[^?]*))(?:\?(?P<query>.*))?")
# Another variable's value. If that is a secret, it is hidden where it is set.
_REFERENCE = re.compile(r"\$\{[A-Z_]{1,40}\}|\$(PWD|HOME|PATH)\b")


def is_secret_name(name: str) -> bool:
    parts = _parts(name)
    if not parts or _MEASURE.fullmatch(parts[-1]) or _CHOICE.fullmatch(parts[-1]) or parts[0] in ("max", "min"):
        return False
    return any(map(_SECRET_PART.search, parts)) and parts != ["language", "code"]


def is_plain(name: str, value: str) -> bool:
    if _SWITCH.fullmatch(value):
        return True
    parts = _parts(name)
    # A name of one or two letters does not say what its value is.
    is_meaningless = len("".join(parts)) < 3 and name != "TZ"
    if is_meaningless or is_secret_name(name) or len(value) > _MAX_LENGTH:
        return False
    if _QUANTITY.fullmatch(value) and (_MEASURE.fullmatch(parts[-1]) or parts[0] in ("max", "min")):
        return True
    if _SMALL_NUMBER.fullmatch(value) or _STANDARD.fullmatch(value):
        return True
    value = _REFERENCE.sub("1", value)
    if _are_words(value, _MAX_WORDS) or _is_path(value):
        return True
    items = re.split(r"[,\s]+", re.sub(r"""^\[(?!:)|(?<!1)\]$|["']""", "", value).strip())
    return all(_is_host(item, name) or _is_url(item) for item in items)


def is_plain_remark(text: str) -> bool:
    """Whether a comment is a few ordinary words, none of which announces a secret."""
    words = re.findall(r"[^\s#=*.,()-]+", text)
    is_ordinary = all(_are_words(word, 1) and not is_secret_name(word) for word in words)
    return is_ordinary and len(words) <= _MAX_COMMENT_WORDS


def is_wordy(text: str) -> bool:
    """Whether it has only words and small numbers, however many."""
    runs = re.findall(r"[A-Za-z0-9]+", re.sub(r"(?<=[a-z]{3})(?=[A-Z][a-z]{2})", " ", text))
    return all(_are_words(run, 1) or (run.isdigit() and len(run) <= 5) for run in runs)


def _parts(name: str) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())


def _are_words(text: str, most: int) -> bool:
    words = re.findall(r"[^ ,._-]+", text)
    return len(words) <= most and all(_WORD.fullmatch(word) and not _UNPRONOUNCEABLE.search(word) for word in words)


def _is_path(text: str) -> bool:
    """Also a list of paths, as PATH is."""
    steps = re.split(r"/|:(?=[1./])", text.removeprefix("~"))
    return "://" not in text and all(_are_words(step, _MAX_WORDS) for step in steps)


def _is_host(text: str, name: str) -> bool:
    host = re.sub(r"(?<!:):\d{1,5}$", "", text)
    if _ADDRESS.fullmatch(host) or host == "localhost":
        return True
    # Without this, a passphrase would pass for a list of hosts.
    is_meant_as_one = host != text or re.search(r"(?i)host|domain|origin|server", name)
    return bool(is_meant_as_one) and _are_words(host.removeprefix("*"), _MAX_HOST_WORDS)


def _is_url(text: str) -> bool:
    if found := _DATABASE_FILE.fullmatch(text):
        return _is_path(found["path"] or "") and _is_plain_query(found["query"])
    if not (found := _URL.fullmatch(text)) or not _is_plain_query(found["query"]):
        return False
    path = found["path"] or ""
    if _LOOPBACK.fullmatch(found["host"]):
        return _are_words(found["user"] or "", 2) and _is_path(path)
    # On another machine, knowing a user's name or a path may be all that it takes to get in.
    is_bare = found["user"] is None and re.fullmatch(r"(/api)?(/v?\d)?/?", path)
    return bool(is_bare) and _are_words(found["host"], _MAX_HOST_WORDS)


def _is_plain_query(query: str | None) -> bool:
    pairs = [pair.partition("=") for pair in query.split("&")] if query else []
    return all(equals and name.isidentifier() and is_plain(name, value) for name, equals, value in pairs)
