"""Real clients and sockets. Every name resolves to loopback, and only on a port that the test listens on."""

import os
import socket
import ssl
import subprocess
import sys
import threading
import zipfile
from contextlib import suppress
from http.server import SimpleHTTPRequestHandler
from socketserver import BaseRequestHandler, ThreadingTCPServer
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rig.core.door import proxy as module
from rig.core.door.addresses import normal_host
from rig.core.door.onward import PROXY_VARIABLES
from rig.core.door.proxy import Proxy

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")


@pytest.fixture
def net(tmp_path, home, monkeypatch):
    net = SimpleNamespace(access="any", asked=[], resolved=[], seen=[], ports=[], addresses=["127.0.0.1"])
    servers = []

    def listen(handler, tls=None):
        server = ThreadingTCPServer(("127.0.0.1", 0), handler)
        server.daemon_threads = True
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        servers.append(server)
        net.ports.append(server.server_address[1])
        return net.ports[-1]

    def getaddrinfo(host, port, **_):
        net.resolved.append(host)
        if port not in net.ports:
            raise socket.gaierror
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (a, port)) for a in net.addresses]

    def decide(host, port):
        net.asked.append((host, port))
        return net.access() if callable(net.access) else net.access

    class Web(SimpleHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def __init__(self, *args):
            super().__init__(*args, directory=tmp_path)

        def log_message(self, *_):
            pass

        def parse_request(self):
            net.seen.append(self)
            return super().parse_request()

        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            while "Transfer-Encoding" in self.headers and (size := int(self.rfile.readline(), 16)):
                body += self.rfile.read(size + 2)[:-2]
            if "Transfer-Encoding" in self.headers:
                self.rfile.readline()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body)

    class Front(BaseRequestHandler):
        def handle(self):
            net.proxy.serve(socket.socket(fileno=self.request.detach()))

    def run(*command):
        url = f"http://127.0.0.1:{front}"
        env = {"PATH": os.environ["PATH"], "HOME": str(home), "http_proxy": url, "https_proxy": url}
        env |= {"PIP_CONFIG_FILE": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, timeout=60)

    def connect(data=b"", target=None):
        ours, theirs = socket.socketpair()
        ours.settimeout(10)
        net.proxy.serve(theirs, target)
        with suppress(BrokenPipeError):
            ours.sendall(data)
        return ours

    def send(data, target=None):
        sock = connect(data, target)
        sock.shutdown(socket.SHUT_WR)
        return read_all(sock)

    for name in PROXY_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    (tmp_path / "file").write_text("content")
    front, net.port, net.proxy = listen(Front), listen(Web), Proxy(decide)
    net.listen, net.run, net.connect, net.send, net.Web = listen, run, connect, send, Web
    net.url = f"http://example.org:{net.port}"
    net.get = f"GET {net.url}/file HTTP/1.1\r\nHost: x\r\n\r\n".encode()
    yield net
    net.proxy.close()
    for server in servers:
        server.shutdown()
        server.server_close()


def read_all(sock):
    data = b""
    with sock, suppress(ConnectionResetError):
        while more := sock.recv(65536):
            data += more
    return data


def refused_then_admitted(net, *command):
    net.access = "no"
    assert net.run(*command).returncode != 0
    assert net.asked and not (net.resolved or net.seen or net.proxy.used or net.proxy.blocked)
    net.access = "any"
    result = net.run(*command)
    assert result.returncode == 0, result.stderr
    assert net.seen and net.proxy.used
    return result.stdout


def test_curl_over_tls(net, tmp_path):
    new = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=example.org -keyout key -out cert"
    net.run(*new.split()).check_returncode()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    url = f"https://example.org:{net.listen(net.Web, tls)}/file"
    assert refused_then_admitted(net, "curl", "-f", "--cacert", "cert", url) == b"content"


@pytest.mark.parametrize("header", ["Expect: 100-continue", "Transfer-Encoding: chunked"])
def test_curl_with_large_bodies(net, tmp_path, header):
    body = bytes(range(256)) * 20_000
    (tmp_path / "big").write_bytes(body)
    command = ["curl", "-f", "--expect100-timeout", "600", "-H", header, "--data-binary", "@big", net.url]
    assert refused_then_admitted(net, *command) == body


def test_git_clone(net, tmp_path):
    script = "git init r && cd r && cp ../file . && git add . && git commit -m a && git update-server-info"
    net.run("sh", "-c", script).check_returncode()
    refused_then_admitted(net, "git", "clone", f"{net.url}/r/.git", "copy")
    assert (tmp_path / "copy/file").read_text() == "content"


@pytest.mark.more
def test_pip_install(net, tmp_path):
    (tmp_path / "demo").mkdir()
    with zipfile.ZipFile(tmp_path / "demo/demo-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("demo.py", "x = 1")
        wheel.writestr("demo-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1\n")
        wheel.writestr("demo-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("demo-1.dist-info/RECORD", "")
    options = f"--disable-pip-version-check --trusted-host example.org -i {net.url} -t site demo"
    refused_then_admitted(net, sys.executable, "-m", "pip", "install", *options.split())
    assert (tmp_path / "site/demo.py").read_text() == "x = 1"


@pytest.mark.parametrize("access", ["no", None, True, lambda: 1 / 0, sys.exit])
def test_anything_but_a_yes_is_a_403(net, access):
    net.access = access
    head, body = net.send(net.get).split(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 403") and b"rig's policy does not admit example.org" in body
    assert not net.resolved and not net.seen


def test_public_needs_every_address_to_be_public(net, monkeypatch):
    net.access = "public"
    assert net.send(net.get).startswith(b"HTTP/1.1 403")
    assert net.proxy.blocked == [("example.org", net.port, "127.0.0.1 is not a public address")]
    monkeypatch.setattr(module, "is_public", lambda address: address == "127.0.0.1")
    net.addresses = ["127.0.0.1", "127.0.0.2"]
    assert net.send(net.get).startswith(b"HTTP/1.1 403")
    assert not net.seen and not net.proxy.used
    net.addresses = ["127.0.0.1"]
    assert net.send(net.get).endswith(b"content")
    assert len(net.resolved) == 3


def test_plain_http_goes_through_the_users_proxy_unless_no_proxy_has_the_host(net, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"me:p%40ss@127.0.0.1:{net.listen(net.Web)}")
    net.send(net.get)
    assert (net.seen[0].path, net.seen[0].headers["Proxy-Authorization"]) == (f"{net.url}/file", "Basic bWU6cEBzcw==")
    monkeypatch.setenv("NO_PROXY", "other.org, .example.org")
    assert net.send(net.get).endswith(b"content") and "Proxy-Authorization" not in net.seen[1].headers


def test_the_users_proxy_may_be_socks(net, monkeypatch):
    heard = []

    class Socks(net.Web):
        def handle(self):
            for size, answer in ((4, b"\5\2"), (7, b"\1\0"), (18, b"\5\0\0\1" + bytes(6))):
                heard.append(self.rfile.read(size))
                self.wfile.write(answer)
            super().handle()

    monkeypatch.setenv("ALL_PROXY", f"socks5://me:pw@127.0.0.1:{net.listen(Socks)}")
    assert net.send(net.get).endswith(b"content")
    assert heard == [b"\5\2\0\2", b"\1\2me\2pw", b"\5\1\0\3\13example.org" + net.port.to_bytes(2)]


@pytest.mark.parametrize("url", ["https://me:hush@127.0.0.1:1", "http://me:hush@127.0.0.1:1", "http://me:hush@[x"])
def test_a_proxy_that_cannot_be_used_is_named_and_not_bypassed(net, monkeypatch, url):
    monkeypatch.setenv("http_proxy", url)
    answer = net.send(net.get)
    assert answer.startswith(b"HTTP/1.1 502") and b"http_proxy" in answer and b"hush" not in answer and not net.seen


def test_a_dead_address_is_passed_over(net):
    with socket.socket() as dead:
        dead.bind(("127.0.0.2", net.port))
        net.addresses = ["127.0.0.2"]
        assert net.send(net.get).startswith(b"HTTP/1.1 502")
        net.addresses = ["127.0.0.2", "127.0.0.1"]
        assert net.send(net.get).endswith(b"content")


@pytest.mark.parametrize("line", ["GET http://{}:1/", "CONNECT {}:1"])
@pytest.mark.parametrize("host", ["a@example.org", "127.1", "a%2eb", "[::1%lo]", "a\x01"])
def test_an_odd_host_is_never_judged_or_resolved(net, line, host):
    assert net.send(f"{line.format(host)} HTTP/1.0\r\n\r\n".encode()).startswith(b"HTTP/1.1 400")
    assert not net.asked and not net.resolved


def test_headers_are_rewritten_and_no_second_request_rides_along(net):
    answer = net.send(
        f"POST http://EXAMPLE.org.:{net.port}/ HTTP/1.1\r\nHost: other\r\nProxy-Authorization: x\r\n"
        "Connection: X-Hop, Transfer-Encoding\r\nX-Hop: 1\r\nX-Kept: 1\r\nUpgrade: h2c\r\n"
        "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\nHost: other\r\n\r\n".encode()
        + net.get
    )
    assert b"Connection: close" in answer and answer.endswith(b"2\r\nhi\r\n0\r\n\r\n")
    assert net.asked == [("example.org", net.port)]
    assert [request.headers.items() for request in net.seen] == [
        [
            ("Host", f"example.org:{net.port}"),
            ("X-Kept", "1"),
            ("Transfer-Encoding", "chunked"),
            ("Connection", "close"),
        ]
    ]


def test_an_upstream_that_breaks_off_is_not_a_success(net):
    class Short(BaseRequestHandler):
        def handle(self):
            self.request.recv(65536)
            self.request.sendall(reply)

    url = f"http://example.org:{net.listen(Short)}/"
    head = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n"
    for reply, code in [(b"", 22), (b"junk\r\n\r\n", 22), (head, 18), (head + b"0\r\n\r\n", 0)]:
        assert net.run("curl", "-f", url).returncode == code, reply


def test_an_answer_can_come_before_the_body(net):
    sock = net.connect(f"PUT {net.url}/ HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n".encode())
    assert read_all(sock).startswith(b"HTTP/1.1 501")


def test_tunnels_keep_early_bytes_and_half_close(net):
    class Reverse(BaseRequestHandler):
        def handle(self):
            net.seen.append(self)
            self.request.sendall(read_all(self.request.dup())[::-1])

    port = net.listen(Reverse)
    net.access = "no"
    assert net.send(b"abc", ("Example.org", port)) == b""
    assert net.asked == [("example.org", port)] and not net.resolved and not net.seen
    net.access = "any"
    assert net.send(b"abc", ("Example.org", port)) == b"cba"
    assert net.send(b"CONNECT example.org:%d HTTP/1.0\r\n\r\nabc" % port).endswith(b"\r\n\r\ncba")


@pytest.mark.parametrize("close", [True, False])
def test_a_yes_after_close_does_nothing(net, close):
    waiting, answered, threads = threading.Event(), threading.Event(), []

    def ask():
        threads.append(threading.current_thread())
        waiting.set()
        answered.wait(10)
        return "any"

    net.access = ask
    sock = net.connect(net.get)
    assert waiting.wait(10)
    if close:
        net.proxy.close()
        assert sock.recv(1) == b""
    answered.set()
    read_all(sock)
    threads[0].join(10)
    assert bool(net.resolved) == bool(net.seen) == net.proxy.used == (not close)


def test_close_ends_tunnels_and_later_connections(net):
    sock = net.connect(b"CONNECT example.org:%d HTTP/1.0\r\n\r\n" % net.port)
    assert sock.recv(1000).startswith(b"HTTP/1.1 200")
    net.proxy.close()
    assert read_all(sock) == net.send(net.get) == b""
    assert len(net.asked) == 1


def test_heads_are_limited_in_size_and_time(net, monkeypatch):
    assert net.send(net.get[:-2] + b"X: " + b"x" * 100_000 + b"\r\n\r\n").startswith(b"HTTP/1.1 431")
    monkeypatch.setattr(module, "HEAD_SECONDS", 0.05)
    assert read_all(net.connect(b"GET ")) == b""
    assert not net.asked


def test_connections_are_capped(net, monkeypatch):
    monkeypatch.setattr(module, "MAX_CONNECTIONS", 1)
    net.proxy = Proxy(lambda *_: "any")
    first = net.connect()
    assert net.send(net.get) == b""
    first.sendall(net.get)
    assert read_all(first).endswith(b"content")


PIECES = [bytes([byte]) for byte in b"a1.:/@[]% \n\0\xff"] + [b"example.org", b":80", b"\r\n"]


@pytest.mark.more
@settings(derandomize=True, database=None, deadline=None, max_examples=200, suppress_health_check=HealthCheck)
@given(
    start=st.sampled_from([b"", b"CONNECT ", b"GET http://", b"HEAD http://example.org/"]),
    middle=st.lists(st.sampled_from(PIECES), max_size=5).map(b"".join) | st.binary(max_size=30),
    end=st.sampled_from([b"", b" HTTP/1.0\r\n\r\n", b" HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n"]),
    rest=st.binary(max_size=30),
)
def test_garbage_is_refused_quietly(net, start, middle, end, rest):
    net.access = "no"
    answer = net.send(start + middle + end + rest)
    assert answer[:12] in (b"HTTP/1.1 400", b"HTTP/1.1 403") or not start + middle + end + rest
    assert not net.resolved and all(host == normal_host(host) for host, _ in net.asked)
