"""Fuzzes the proxy's reading of requests. One host and port are admitted, and all others are refused.

No name is resolved and no connection is made: the proxy's sockets are replaced by ends of socket pairs.
FUZZ_EXAMPLES and FUZZ_SEED give a longer or another run.
"""

import os
import re
import select
import socket
import threading
import time
from contextlib import suppress
from types import SimpleNamespace
from unittest.mock import patch

import h11
import pytest
from hypothesis import HealthCheck, example, given, seed, settings
from hypothesis import strategies as st

from rig.core.door import proxy as module
from rig.core.door.wire import MAX_HEAD, READ_SIZE

ADMITTED = ("good.example.org", 80)
ADDRESS = ("192.0.2.1", 80)
GET = b"GET http://good.example.org/ HTTP/1.1\r\nHost: x\r\n\r\n"
SMUGGLED = b"GET http://evil.example.org/ HTTP/1.1\r\nHost: evil.example.org\r\n\r\n"


def fuzz(test):
    count = int(os.environ.get("FUZZ_EXAMPLES", 30))
    limits = settings(database=None, deadline=None, max_examples=count, suppress_health_check=list(HealthCheck))
    return seed(int(os.environ.get("FUZZ_SEED", 0)))(limits(test))


def read_all(sock):
    data = b""
    with suppress(ConnectionResetError):
        while part := sock.recv(1 << 16):  # A time-out here is a hang.
            data += part
    return data


def exchange(parts, door=None, patience=0):
    """Send the parts through a new proxy. Returns all that was seen on every side of it."""
    seen = SimpleNamespace(asked=[], resolved=[], connected=[], upstream=b"", crashes=[])
    earlier = set(threading.enumerate())

    def serve(sock):
        with sock, suppress(OSError):
            # It answers only when all has come, so that nothing which the proxy would pass on is missed.
            reader = h11.Connection(h11.SERVER, MAX_HEAD + 2 * READ_SIZE)  # A long head can come in several reads.
            while data := sock.recv(1 << 16):
                seen.upstream += data
                with suppress(h11.RemoteProtocolError):
                    reader.receive_data(data)
                    while (event := reader.next_event()) not in (h11.NEED_DATA, h11.PAUSED):
                        if isinstance(event, h11.EndOfMessage):
                            sock.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")

    class Paired(socket.socket):
        def __init__(self, family):
            ours, self.far = socket.socketpair()
            super().__init__(fileno=ours.detach())

        def connect_ex(self, address):
            seen.connected.append(address)
            threading.Thread(target=serve, args=(self.far,), daemon=True).start()

    def getaddrinfo(host, port, **_):
        seen.resolved.append((host, port))
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (ADDRESS[0], port))]

    def decide(host, port):
        seen.asked.append((host, port))
        return "any" if (host, port) == ADMITTED else "no"

    # Any other way to the network would be an AttributeError, and so a crash.
    constants = {name: value for name, value in vars(socket).items() if name.isupper()}
    network = SimpleNamespace(**constants, socket=Paired, getaddrinfo=getaddrinfo)
    direct = patch.dict(os.environ, no_proxy="*")
    with direct, patch.object(module, "socket", network), patch.object(threading, "excepthook", seen.crashes.append):
        client, theirs = socket.socketpair()
        with client:
            client.settimeout(60)
            module.Proxy(decide, door).serve(theirs)
            with suppress(BrokenPipeError, ConnectionResetError):
                for part in parts:
                    client.sendall(part)
                    time.sleep(0.0005 * (len(parts) > 1))  # So that the parts mostly come in reads of their own.
                select.select([client], [], [], patience)  # A door takes the end of input for a client that gave up.
                client.shutdown(socket.SHUT_WR)
            seen.answer = read_all(client)
        for thread in set(threading.enumerate()) - earlier:
            thread.join(60)
            assert not thread.is_alive(), "a thread outlived its connection"
    assert not seen.crashes, seen.crashes[0].exc_value
    return seen


def check(parts):
    seen, sent = exchange(parts), b"".join(parts)
    assert len(seen.asked) <= 1
    assert all(re.fullmatch(r"[a-z0-9.:-]{1,253}", host) and 0 < port < 65536 for host, port in seen.asked)
    assert re.match(rb"HTTP/1\.1 \d{3} ", seen.answer) or not sent, "no answer"
    if seen.asked != [ADMITTED]:
        assert not seen.resolved and not seen.connected and not re.match(rb"HTTP/1\.1 [123]", seen.answer)
        return seen
    assert (seen.resolved, seen.connected) == ([ADMITTED], [ADDRESS])
    # Read apart from the proxy's own parser: no other spelling of the first line may count as that host.
    assert re.match(rb"(?i)\S+ (http://)?good\.example\.org\.?(:0*80)?[/? ]", sent)
    if sent.startswith(b"CONNECT "):
        assert sent.endswith(seen.upstream)
    elif seen.upstream:
        check_one_request(seen.upstream)
    return seen


def check_one_request(data):
    """Even a lax server finds one request, for the host that was decided, and only one way to tell its end."""
    head, _, body = data.partition(b"\r\n\r\n")
    first, *lines = head.split(b"\r\n")
    assert re.fullmatch(rb"[!-~]+ /[!-~]* HTTP/1\.1", first)
    assert all(re.fullmatch(rb"[!-9;-~]+: [^\0\r\n]*", line) for line in lines), lines
    headers = [(name.lower(), value) for name, _, value in (line.partition(b": ") for line in lines)]
    assert [value for name, value in headers if name == b"host"] == [b"good.example.org"]
    framing = [value for name, value in headers if name in (b"content-length", b"transfer-encoding")]
    assert len(framing) <= 1 and not any(name.startswith(b"proxy-") for name, _ in headers)
    if framing != [b"chunked"]:
        assert len(body) <= (int(framing[0]) if framing else 0)
        return
    while body:
        size, _, body = body.partition(b"\r\n")
        assert re.fullmatch(rb"[0-9a-f]+", size) and (int(size, 16) or body == b"\r\n")
        body = body[int(size, 16) + 2 :]


def joined(pieces, most):
    return st.lists(st.sampled_from(pieces), max_size=most).map(b"".join)


def concatenated(*parts):
    return st.tuples(*(st.just(part) if isinstance(part, bytes) else part for part in parts)).map(b"".join)


ODD = [bytes([byte]) for byte in b".:/\\@[]%#? \t\r\n\0\x7f\xff-_0"]
ODD += [b"evil.example.org", b":80", b":080", b":81", b":65616", b"%2e", b"::1", b"0x7f", "。".encode(), b"a" * 64]
HOSTS = concatenated(joined(ODD, 2), st.sampled_from([b"good.example.org", b"GOOD.example.org.", b""]), joined(ODD, 3))
HEADERS = [
    *(b"Content-Length: %b\r\n" % size for size in (b"0", b"5", b"5, 5", b"+5", b"-1", b"9" * 30, b"9" * 5000)),
    *(b"Transfer-Encoding:%b\r\n" % how for how in (b" chunked", b"\tChunked", b" gzip, chunked", b"\r\n chunked")),
    *(b"Connection: %b\r\n" % name for name in (b"keep-alive", b"content-length", b"transfer-encoding, host")),
    *(b"X: a%bHost: evil.example.org\r\n" % end for end in (b"\r", b"\n", b"\0", b"\x0b", b"\x85", b"\r\n ")),
    *(b"Transfer-Encoding : chunked\r\n", b"Proxy-Authorization: x\r\n", b"Expect: 100-continue\r\n"),
    *(b"Upgrade: h2c\r\nConnection: upgrade\r\n", b"Trailer: Host\r\n"),
]
BODIES = [b"hello", b"5\r\nhello\r\n", b"5;a=\nb\r\nhello\r\n", b"0\r\n\r\n", b"0\r\nHost: evil\r\n\r\n", b"f" * 20]
BODIES += [b"5\nhello\n", b"\r\n", SMUGGLED]
STARTS = [b"POST http://good.example.org/a?b", b"HEAD http://good.example.org", b"CONNECT good.example.org:80"]
VERSIONS = st.sampled_from([b" HTTP/1.1\r\nHost: evil.example.org\r\n", b" HTTP/1.0\r\n", b" HTTP/2.0\n"])
REQUESTS = concatenated(st.sampled_from(STARTS), VERSIONS, joined(HEADERS, 3), b"\r\n", joined(BODIES, 4))


def test_a_request_passes_and_a_second_would_be_seen():
    seen = check([GET + SMUGGLED])
    assert seen.answer.startswith(b"HTTP/1.1 204") and seen.upstream.startswith(b"GET / HTTP/1.1\r\n")
    with pytest.raises(AssertionError):
        check_one_request(seen.upstream + SMUGGLED)


@fuzz
@given(st.sampled_from([b"GET http://", b"CONNECT ", b"GET HTTP://", b"GET https://", b"GET //"]), HOSTS)
def test_odd_hosts(start, host):
    check([start + host + b" HTTP/1.0\r\n\r\n"])


@fuzz
@given(REQUESTS)
def test_smuggling(data):
    check([data])


@fuzz
@given(REQUESTS, st.lists(st.tuples(st.integers(0, 150), st.integers(0, 3), st.binary(max_size=8)), max_size=3))
@example(b"", [(0, 0, b"\x16\x03\x01\x02\x00")])  # TLS, sent to the proxy itself
def test_junk(data, edits):
    for at, removed, added in edits:
        data = data[:at] + added + data[at + removed :]
    check([data])


@fuzz
@given(REQUESTS, st.sets(st.integers(1, 200), min_size=1, max_size=6))
def test_split_writes_change_no_decision(data, cuts):
    ends = sorted(cuts)
    parts = [data[start:end] for start, end in zip([0, *ends], [*ends, None], strict=True)]
    assert check(parts).asked == check([data]).asked


@fuzz
@given(st.integers(0, len(GET) - 4), st.sampled_from([b"a", b"a.", b"0", b" ", b"\r\nX: y"]), st.integers(1, 200_000))
def test_oversize(at, filler, size):
    seen = check([GET[:at] + filler * (size // len(filler)) + GET[at:]])
    assert size < MAX_HEAD + READ_SIZE + 10 or not seen.asked
