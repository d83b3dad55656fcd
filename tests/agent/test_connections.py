"""Proxies, certificates and kept connections. Every server and proxy here is on loopback."""

import base64
import contextlib
import os
import select
import signal
import socket
import socketserver
import ssl
import subprocess
import threading
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from asking import Asker
from fake_model import FakeModel, Raw, chunk, sse

from rig.agent.model import transport
from rig.agent.model.route import proxy_for

# Only the proxy ever sees this name, and it connects to the scripted server whatever it is asked.
REMOTE = "model.example.org"
REPLY = sse(chunk("stop", content="Hi."), "[DONE]")


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("SSL_CERT_"):
            monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    file = tmp_path_factory.mktemp("tls") / "server.pem"
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", file.with_suffix(".key")]
    names = ["-subj", "/CN=test", "-addext", f"subjectAltName=DNS:{REMOTE},IP:127.0.0.1"]
    subprocess.run(["openssl", "req", "-x509", *key, *names, "-out", file], check=True, capture_output=True)
    return file


@pytest.fixture
def secure(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, certificate.with_suffix(".key"))

    class Secure(FakeModel):
        def get_request(self):
            connection, address = super().get_request()
            return context.wrap_socket(connection, server_side=True), address

    with Secure([]) as server:
        server.url = server.url.replace("http:", "https:")
        yield server


@contextlib.contextmanager
def listening(handle):
    """Yields its address. `handle` gets each connection as a request handler."""
    handler = type("Handler", (socketserver.StreamRequestHandler,), {"handle": handle})
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_address[1]}"
        server.shutdown()


def head(handler):
    return b"".join(iter(lambda: handler.rfile.readline().strip(b"\r\n"), b"")).decode()


def test_https_goes_through_the_proxy_which_never_sees_the_key(secure, certificate, monkeypatch):
    asked = []

    def tunnel(handler):
        asked.append(head(handler))
        handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        with socket.create_connection(secure.server_address) as far, contextlib.suppress(OSError):
            other = {far: handler.connection, handler.connection: far}
            while data := (ready := select.select(other, [], [])[0][0]).recv(65536):
                other[ready].sendall(data)

    with listening(tunnel) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:fake-password@{proxy}")
        monkeypatch.setenv("ALL_PROXY", "socks5://127.0.0.1:1")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert Asker(SimpleNamespace(url=f"https://{REMOTE}/v1"), api_key="sk-fake").ask().text == "Done."
    assert asked[0].startswith(f"CONNECT {REMOTE}:443 ")
    assert base64.b64encode(b"me:fake-password").decode() in asked[0]
    assert ("sk-fake" in asked[0], secure.headers[0]["Authorization"]) == (False, "Bearer sk-fake")


def test_http_goes_through_the_proxy_unless_it_is_for_loopback(monkeypatch):
    with FakeModel([]) as proxy, FakeModel([]) as local:
        monkeypatch.setenv("http_proxy", f"127.0.0.1:{proxy.server_port}")
        Asker(SimpleNamespace(url=f"http://{REMOTE}/v1")).ask()
        Asker(local).ask()
    assert ([headers["Host"] for headers in proxy.headers], len(local.requests)) == ([REMOTE], 1)


@pytest.mark.parametrize(
    ("host", "no_proxy", "is_direct"),
    [
        ("localhost", "", True),
        ("127.0.0.2", "", True),
        ("[::1]", "", True),
        ("0.0.0.0", "", True),
        (REMOTE, "*", True),
        (REMOTE, "localhost, .Example.org", True),
        (f"{REMOTE}:8000", f"{REMOTE}:8000", True),
        ("192.0.2.7:11434", "192.0.2.0/24", True),
        ("[2001:db8::1]", "2001:db8::/32", True),
        (REMOTE, "ample.org,192.0.2.0/24,", False),
        (REMOTE, f"{REMOTE}:8000", False),
        ("localhost.example.org", "", False),
    ],
)
def test_which_hosts_skip_the_proxy(monkeypatch, host, no_proxy, is_direct):
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert (proxy_for(urlsplit(f"https://{host}/v1")) is None) == is_direct


@pytest.mark.parametrize(
    "form", ["http://me:fake-password@{}", "ftp://me:fake-password@{}", "http://me:fake-password@"]
)
def test_a_proxy_that_fails_is_named_without_its_password(monkeypatch, form):
    def refuse(handler):
        head(handler)
        handler.wfile.write(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")

    with listening(refuse) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", form.format(proxy))
        message = Asker(SimpleNamespace(url=f"https://{REMOTE}/v1")).fails()
    assert "HTTPS_PROXY" in message
    assert "fake-password" not in message


def test_a_private_certificate_is_trusted_only_once_it_is_named(secure, certificate, monkeypatch, tmp_path):
    assert "set SSL_CERT_FILE" in Asker(secure).fails()
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
    assert "SSL_CERT_FILE does not name a readable file" in Asker(secure).fails()
    assert secure.requests == []
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert Asker(secure).ask().text == "Done."


def test_a_trickle_over_tls_ends_too(secure, certificate, monkeypatch):
    def drip():
        while not threading.Event().wait(0.01):
            yield b": keep-alive\n\n"

    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    secure.replies.append(Raw(drip()))
    secure.handle_error = lambda *_: None
    assert "timed out" in Asker(secure, request_timeout=0.5).fails()


@pytest.mark.parametrize(
    ("end", "per_connection", "connections"),
    [(b"0\r\n\r\n", 9, 1), (b"0\r\n\r\n", 1, 3), (b"", 9, 3)],
    ids=["kept", "closed as it is used again", "the body never ends"],
)
def test_a_connection_is_used_again_where_it_can_be(monkeypatch, end, per_connection, connections):
    if end:  # A busy machine must not make the end seem late.
        monkeypatch.setattr(transport, "_LINGER_SECONDS", 60)
    opened = []

    def serve(handler):
        opened.append(handler)
        for served in range(per_connection + 1):
            lines = list(iter(lambda: handler.rfile.readline().strip().lower(), b""))
            handler.rfile.read(sum(int(line[15:]) for line in lines if line.startswith(b"content-length:")))
            if lines and served < per_connection:
                start = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
                handler.wfile.write(b"%s%x\r\n%s\r\n%s" % (start, len(REPLY), REPLY, end))

    with listening(serve) as address:
        asker = Asker(SimpleNamespace(url=f"http://{address}/v1"))
        assert [asker.ask().text for _ in range(3)] == ["Hi."] * 3
        asker.client.close()
    assert (len(opened), asker.notices) == (connections, [])


@pytest.mark.parametrize("start", [b"", b"HTTP/1.1 200 OK\r\n\r\n"], ids=["before the reply", "in the reply"])
def test_ctrl_c_stops_a_request_and_hangs_up(start):
    hung_up, pressed = threading.Event(), threading.Event()

    def stall(handler):
        head(handler)
        handler.wfile.write(start)
        while not pressed.wait(0.05):  # One that comes just before the client starts to wait does not wake it.
            os.kill(os.getpid(), signal.SIGUSR1)
        handler.rfile.read()
        hung_up.set()

    def press_once(*_):
        if not pressed.is_set():
            pressed.set()
            raise KeyboardInterrupt

    before = signal.signal(signal.SIGUSR1, press_once)
    try:
        with listening(stall) as address, pytest.raises(KeyboardInterrupt):
            (asker := Asker(SimpleNamespace(url=f"http://{address}/v1"))).ask()
        assert hung_up.wait(30)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert asker.notices == []
