"""Reads a model request's body, and refuses one that another reader could take for something else."""

import json
import re
import sys
import zlib
from collections.abc import Mapping
from typing import Any

from rig.core.door.wire import TurnedDown

MAX_BODY = 64 << 20
# By their names in lower case.
Headers = Mapping[str, str]
_JSON = re.compile(r'application/json *(; *charset="?utf-?8"?)?')
_GZIP = zlib.MAX_WBITS | 16


class NotSent(TurnedDown):
    """The request stays here. Agents take a 403 for a lost login, and try a 5xx again."""

    def __init__(self, message: str) -> None:
        super().__init__(400, message)


def unreadable(why: object) -> NotSent:
    return NotSent(f"rig cannot read this request, so it was not sent: {why}")


def read_body(headers: Headers, body: bytes) -> dict[str, Any]:
    """Python's own reader is the one that can tell of a repeated key."""
    # Given another type, a server could find a form inside one of the strings.
    if not _JSON.fullmatch(headers.get("content-type", "application/json").lower()):
        raise NotSent("rig passes on only JSON in UTF-8. Send it with `Content-Type: application/json`")
    try:
        text = _unpacked(_encoding(headers), body).decode()
        request = json.loads(text, object_pairs_hook=_object, parse_constant=_no_number)
    except ValueError as error:
        raise unreadable(error) from None
    if not isinstance(request, dict):
        raise unreadable("it is not a JSON object")
    return request


def write_body(headers: Headers, request: dict[str, Any]) -> bytes:
    """In the encoding that the headers name."""
    try:
        # Half a surrogate pair has no UTF-8, and becomes the escape that it came as.
        text = json.dumps(request, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        body = text.encode(errors="backslashreplace")
    except ValueError as error:
        raise NotSent(f"rig cannot write this request again, so it was not sent: {error}") from None
    if _encoding(headers) == "zstd":
        return bytes(_zstd().compress(body))
    return zlib.compress(body, 1, _GZIP) if _encoding(headers) == "gzip" else body


def _encoding(headers: Headers) -> str:
    return headers.get("content-encoding", "").lower() or "identity"


def _unpacked(encoding: str, body: bytes) -> bytes:
    if encoding == "identity":
        return body
    if encoding == "gzip":
        reader, damaged = zlib.decompressobj(_GZIP), zlib.error
    elif encoding == "zstd":
        reader, damaged = _zstd().ZstdDecompressor(), _zstd().ZstdError
    else:
        raise ValueError("its encoding is neither gzip nor zstd")
    try:
        plain = reader.decompress(body, MAX_BODY + 1)
    except damaged:
        raise ValueError(f"it is not valid {encoding}") from None
    if len(plain) > MAX_BODY:
        raise ValueError(f"it unpacks to over {MAX_BODY >> 20} MB")
    if not reader.eof or reader.unused_data:
        raise ValueError(f"it is not one whole {encoding} stream")
    return plain


def _zstd() -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise ValueError("an object has the same key twice")
    return found


def _no_number(word: str) -> None:
    raise ValueError(f"{word} is not JSON")
