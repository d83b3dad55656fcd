"""Sends records to syslog or by OTLP. Each function returns only once the other side has taken all of them.

A syslog message, with the tag `rig`, or the body of an OTLP log record, is the journal's line unchanged. OTLP also gets
each of `_ATTRIBUTES` as `rig.NAME`. A long line goes in parts. Each is a JSON object with `part` (from 1), `parts`,
`conversation`, `seq`, `of` (the record's hash) and `text`, and the texts joined are the line. A record that arrives
twice has the same `conversation`, `seq` and `hash`.
"""

import contextlib
import fcntl
import functools
import json
import os
import socket
import sys
import termios
import time
from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

if TYPE_CHECKING:
    import ssl

# rsyslog cuts a message at 8,096 bytes by default, and nginx refuses a request of over 1 MB.
_SYSLOG_BYTES, _OTLP_BYTES, _REQUEST_BYTES = 7000, 60_000, 400_000
_PRIORITY = "<14>"  # The facility `user`, at the severity `info`.
_CONNECT_SECONDS = 5
_ATTRIBUTES = ("conversation", "seq", "hash", "event", "user", "machine", "agent", "model", "decision", "rule")


class Rejected(Exception):
    """The collector is there, but will not take these records."""


def _messages(line: str, most: int) -> list[str]:
    """The record itself if it fits, or else numbered parts. Quoting can double a part's length."""
    if len(line) <= most:
        return [line]
    starts, fields = range(0, len(line), most // 2), _fields(line)
    whose = {"conversation": fields.get("conversation"), "seq": fields.get("seq"), "of": fields.get("hash")}
    return [
        json.dumps({"part": number, "parts": len(starts), **whose, "text": line[start : start + most // 2]})
        for number, start in enumerate(starts, start=1)
    ]


def _fields(line: str) -> dict[str, Any]:
    """A damaged line is sent too, so that the collector sees the damage."""
    try:
        return dict(json.loads(line))
    except (ValueError, TypeError, RecursionError):
        return {}


def _to_syslog(table: dict[str, Any], lines: list[str]) -> None:
    messages = [message for line in lines for message in _messages(line, _SYSLOG_BYTES)]
    (_to_socket if table["syslog"].startswith("/") else _over_tcp)(table["syslog"], messages)


def _to_socket(path: str, messages: list[str]) -> None:
    """In the form of libc's `syslog`, which is the only one that journald reads."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as peer:
        peer.connect(path)
        for message in messages:
            peer.send(f"{_PRIORITY}{time.strftime('%b %e %H:%M:%S')} rig: {message}".encode())
        while _untaken(peer):
            time.sleep(0.002)
        peer.send(b"")  # A daemon's death empties its queue too. Then this fails, and a live one ignores it.


def _over_tcp(address: str, messages: list[str]) -> None:
    """RFC 5424, a message to a line. It has no receipts, but a daemon closes its side once it has read to the end."""
    url, now = urlsplit(address), datetime.now().astimezone().isoformat(timespec="milliseconds")
    machine = "".join(char for char in os.uname().nodename if "!" <= char <= "~") or "-"
    with socket.create_connection((url.hostname, url.port or 514), _CONNECT_SECONDS) as peer:
        peer.settimeout(None)
        peer.sendall("".join(f"{_PRIORITY}1 {now} {machine} rig - - - {message}\n" for message in messages).encode())
        peer.shutdown(socket.SHUT_WR)
        if peer.recv(1):
            raise ConnectionError("it answered, which plain syslog never does")
        if _untaken(peer) > 1 or peer.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):  # The shutdown counts as one.
            raise ConnectionError("it closed the connection before it had read all")


def _untaken(peer: socket.socket) -> int:
    if sys.platform != "linux":
        return 0
    return int.from_bytes(fcntl.ioctl(peer, termios.TIOCOUTQ, bytes(4)), sys.byteorder)


def _to_otlp(table: dict[str, Any], lines: list[str]) -> None:
    batch, size = [], 0
    for record in (record for line in lines for record in _log_records(line)):
        batch.append(record)
        if (size := size + len(json.dumps(record))) > _REQUEST_BYTES:
            _post(table, batch)
            batch, size = [], 0
    if batch:
        _post(table, batch)


def _log_records(line: str) -> Iterator[dict[str, object]]:
    fields = _fields(line)
    named = {f"rig.{name}": fields[name] for name in _ATTRIBUTES if name in fields}
    record = {
        "observedTimeUnixNano": str(time.time_ns()),
        "severityNumber": 9,
        "severityText": "INFO",
        "attributes": _attributes(named),
    }
    with contextlib.suppress(LookupError, ValueError, TypeError):
        record["timeUnixNano"] = str(round(datetime.fromisoformat(fields["time"]).timestamp() * 1000) * 10**6)
    for message in _messages(line, _OTLP_BYTES):
        yield record | {"body": {"stringValue": message}}


def _attributes(values: dict[str, object]) -> list[dict[str, object]]:
    def typed(value: object) -> dict[str, str]:
        if type(value) is int:
            return {"intValue": str(value)}
        return {"stringValue": str(value).encode(errors="replace").decode()}

    return [{"key": key, "value": typed(value)} for key, value in values.items()]


def _post(table: dict[str, Any], records: list[dict[str, object]]) -> None:
    """No redirect is followed, and no word of the answer is kept, since it may repeat the token."""
    from http.client import HTTPConnection, HTTPException, HTTPSConnection  # Late, because syslog needs none of it.

    url = urlsplit(table["otlp"])
    path = url.path if url.path.endswith("/v1/logs") else url.path.rstrip("/") + "/v1/logs"
    resource = {"attributes": _attributes({"service.name": "rig", "host.name": os.uname().nodename})}
    logs = {"resource": resource, "scopeLogs": [{"scope": {"name": "rig.journal"}, "logRecords": records}]}
    headers = table.get("otlp_headers", {}) | {"Content-Type": "application/json", "User-Agent": "rig"}
    if url.scheme == "https":
        peer: HTTPConnection = HTTPSConnection(url.netloc, context=_trusting(table.get("otlp_ca", "")))
    else:
        peer = HTTPConnection(url.netloc)
    with contextlib.closing(peer):
        peer.timeout = _CONNECT_SECONDS
        peer.connect()
        peer.sock.settimeout(None)
        try:
            peer.request("POST", path, json.dumps({"resourceLogs": [logs]}).encode(), headers)
            response = peer.getresponse()
            answer = response.read(1 << 16)
        except HTTPException:
            raise ConnectionError("it gave no answer in HTTP. OTLP over HTTP is usually on port 4318") from None
    if not 200 <= response.status < 300:
        raise (Rejected if response.status in (400, 413) else ConnectionError)(f"it answered {response.status}")
    if "html" in response.getheader("Content-Type", ""):
        raise ConnectionError("it answered with a web page, so it is no collector")
    partly = _fields(answer.decode(errors="replace")).get("partialSuccess") or {}
    if rejected := int(partly.get("rejectedLogRecords") or 0):
        raise Rejected(f"it rejected {rejected} of {len(records)} records")


@functools.cache
def _trusting(file: str) -> "ssl.SSLContext":
    from rig.core.door.authorities import client_context, system_certificates
    from rig.core.door.authority_files import certificates_in

    own = certificates_in([file])
    if file and not own:
        raise ValueError(f"{file} cannot be read, or holds no PEM certificate")
    return client_context(own or system_certificates(), None)


SENDERS = {"syslog": _to_syslog, "otlp": _to_otlp}
