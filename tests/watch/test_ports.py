"""The sandbox's ports and the machine's: neither passes for the other, and rig says what it does with each."""

import contextlib
import socket
import ssl
import subprocess
import urllib.request

import pytest
from cli.launch import rig_in
from support import free_port, rules, run, sh, wait_for, write
from watch.scene import HOST_PROMPT, records
from wrap.scene import RIG

from rig import Call, Gate
from rig.core.facts.secret_ports import ports_in

more = pytest.mark.more
PASSWORD = "made-up-3f9a"
# It notes the start of what each client sends, and answers as a web server would.
LISTENER = """
import socket, sys
host, port, log = sys.argv[1:]
listener = socket.create_server((host, int(port)), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
with open(log, "ab", 0) as heard:
    while True:
        with listener.accept()[0] as client:
            heard.write(b"<" + client.recv(9999) + b">")
            client.sendall(b"HTTP/1.0 200 OK\\r\\n\\r\\nthe agent's")
"""


@pytest.fixture
def port(project):
    write(project, {"listener.py": LISTENER})
    return free_port()


def serve(port, host="127.0.0.1"):
    """A command that returns once the server listens."""
    log = f"/tmp/heard-{port}"
    return f"python3 listener.py {host} {port} {log} > /dev/null 2>&1 & until [ -e {log} ]; do sleep 0.02; done"


def heard(port):
    return f"cat -v /tmp/heard-{port}"


def is_open(port, host="127.0.0.1"):
    with contextlib.suppress(OSError), socket.create_connection((host, port)):
        return True
    return False


def send(port, *parts):
    with socket.create_connection(("127.0.0.1", port), timeout=20) as client, contextlib.suppress(ConnectionError):
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for part in parts:
            client.sendall(part)
        return client.recv(100)
    return b""


def tls_greeting(*protocols):
    context, sent = ssl.create_default_context(), ssl.MemoryBIO()
    if protocols:
        context.set_alpn_protocols(protocols)
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname="localhost").do_handshake()
    return sent.read()


def test_in_a_draft_the_users_service_is_a_refusal_with_its_remedy(project, server):
    with Gate(project, draft="night") as gate:
        result = run(gate, f"curl -s {server.url}/page")
        assert rules(result) == {"host.unknown"} and "rig's policy does not admit" in result.output
        assert f"rig allow host 127.0.0.1:{server.server_port}" in result.note
        assert server.requests == [] and records(stage="host", port=server.server_port, allowed=False)
        rig_in(project, "allow", "host", f"127.0.0.1:{server.server_port}")
        assert "served" in run(gate, f"curl -s {server.url}/page").output


@more
def test_a_wrapped_agent_is_refused_the_users_service_until_a_watcher_says_yes(agent, watch, server):
    claude, other = agent(), agent()
    for each in (claude, other):
        assert "does not admit" in each.run(f"curl -s {server.url}/1")
    assert f"rig allow host 127.0.0.1:{server.server_port}" in other.end() and server.requests == []
    watcher = watch()
    claude.begin(f"curl -s {server.url}/2")
    watcher.answers(HOST_PROMPT, "y", about="a port of your own machine")
    assert "served /2" in claude.output()


@more
def test_a_refused_client_that_waits_for_a_greeting_is_not_left_hanging(agent, server):
    assert agent().run(f"timeout 60 cat < /dev/tcp/127.0.0.1/{server.server_port}; echo $?") == "0\n"


@more
@pytest.mark.parametrize("host", ["127.0.0.1", "0.0.0.0", "::"])
def test_the_users_port_is_in_use_for_the_agent(agent, port, host):
    with socket.create_server(("::", port), family=socket.AF_INET6, dualstack_ipv6=True):
        assert "Address already in use" in agent().run(f"python3 listener.py {host} {port} /tmp/log")


@more
def test_a_server_at_localhosts_other_address_does_not_take_the_users_browser(agent, watch, port, notices):
    watcher = watch()
    with socket.create_server(("127.0.0.1", port)):
        claude = agent()
        claude.run(serve(port, "::1"))
        watcher.shows(f"port {port} is not published")
        assert not is_open(port, "::1")
    wait_for(lambda: is_open(port, "::1"))  # The control: it is published once the user's has gone.
    said = claude.end()
    assert 0 < said.index(f"port {port} is not published") < said.index(f"published at localhost:{port}")
    wait_for(notices)
    assert notices()[0][2] == "rig: a port is not published"


@more
def test_the_users_server_that_starts_later_fails_or_gets_the_port(agent, port):
    claude = agent()
    claude.run(serve(port))
    wait_for(lambda: is_open(port))
    with pytest.raises(OSError, match="already in use"):
        socket.create_server(("127.0.0.1", port))
    with socket.create_server(("::1", port), family=socket.AF_INET6):
        wait_for(lambda: not is_open(port))
        assert f"port {port} is not published" in claude.end()


@more
def test_of_two_drafts_on_one_port_the_second_is_told(project, port):
    with Gate(project, draft="one") as one, Gate(project, draft="two") as two:
        assert f"published at localhost:{port}" in run(one, serve(port)).note
        assert f"port {port} is not published" in run(two, serve(port)).note
        assert run(two, f"curl -s localhost:{port}/inside").output == "the agent's"
        send(port, b"GET /outside HTTP/1.1\r\n\r\n")
        assert "/outside" in run(one, heard(port)).output and "/outside" not in run(two, heard(port)).output
        one.submit(Call("job", {"number": 1, "stop": True}))
        wait_for(lambda: f"published at localhost:{port}" in run(two, "true").note)


@pytest.mark.more
def test_only_web_clients_reach_a_published_port(project, port, tmp_path):
    login = f"*2\r\n$4\r\nAUTH\r\n$12\r\n{PASSWORD}\r\n".encode()
    others = [login, f"AUTH {PASSWORD}\r\n".encode(), b"GET key\r\n", b"\0\0\0\x08\x04\xd2\x16\x2f"]
    others += [tls_greeting(), tls_greeting("postgresql")]
    web = [b"GET /?a=1 HTTP/1.1\r\n", b"PRI * HTTP/2.0\r\n\r\n", tls_greeting("h2"), tls_greeting("http/1.1")]
    with Gate(project) as gate:
        assert f"published at localhost:{port}" in run(gate, serve(port)).note
        assert [send(port, start) for start in others] == [b""] * len(others) and is_open(port)
        result = run(gate, heard(port))
        assert "<" not in result.output and f"turned away from the sandbox's port {port}" in result.note
        for start in web:
            assert send(port, *(bytes([byte]) for byte in start)).startswith(b"HTTP/1.0 200")
    assert [record["allowed"] for record in records(event="port", port=port)] == [True, False]
    assert f"port      The sandbox's port {port} is published" in rig_in(project, "log").stdout
    # The control: with no gate, the same listener gets the password.
    log = tmp_path / "heard"
    with subprocess.Popen(["python3", "listener.py", "127.0.0.1", str(port), log], cwd=project) as listener:
        try:
            wait_for(log.exists)
            send(port, login)
        finally:
            listener.kill()
    assert PASSWORD in log.read_text()


@more
@pytest.mark.parametrize("line", ["SEARCH_URL=http://me:{1}@localhost:{0}/", "DB_PORT={0}\nDB_PASSWORD={1}"])
def test_a_port_that_a_secret_file_names_is_never_published(agent, project, port, line):
    later = next(each for each in iter(free_port, None) if each != port)
    write(project, {".env": line.format(port, PASSWORD)})
    claude = agent()
    claude.run(serve(port))
    claude.run(serve(later))
    wait_for(lambda: is_open(later))  # The control.
    assert urllib.request.urlopen(f"http://127.0.0.1:{later}").read() == b"the agent's"
    assert not is_open(port)
    write(project, {"lib/.env.local": line.format(later, PASSWORD)})
    wait_for(lambda: not is_open(later))
    said = claude.end()
    assert all(f"port {each} is not published, because a secret file" in said for each in (port, later))


@more
def test_an_edit_to_a_secret_file_takes_the_port_back(project, port):
    write(project, {".env": f"KEY={PASSWORD}\n"})
    with Gate(project) as gate:
        run(gate, serve(port))
        assert is_open(port)
        sh(project, f"echo API_PORT={port} >> .env")
        wait_for(lambda: not is_open(port))


@pytest.mark.parametrize(
    ("text", "ports"),
    [
        ("REDIS_URL=redis://:pw@localhost/0", {6379}),
        ("URL=rediss://:pw@[::1]:6380", {6379, 6380}),
        ("DATABASE_URL=postgresql+asyncpg://me:1234@db/shop", {5432}),
        ("REDIS_HOST=localhost", {6379}),
        ('export DB_PORT="5433"\nPGPORT = 5434', {5433, 5434}),
        ("DB_PORT=${DB_PORT:-5435}\nURL=http://${HOST}:9001", {5435, 9001}),
        ('{"port": 7000, "adminPort":7001}', {7000, 7001}),
        ("BROKERS=a:9001,b:9002", {9001, 9002}),
        ("localhost:5433:shop:me:pw", {5433}),
        ("PORT=3000\nexport PORT=3001\nKEY=12345\nURL=https://example.org", set()),
    ],
)
def test_the_ports_that_a_text_names(text, ports):
    assert ports_in(text) == ports


@more
def test_rig_exec_names_a_port_while_the_server_runs(project, port):
    argv = [*RIG, "exec", "--", f"python3 listener.py 127.0.0.1 {port} /tmp/log"]
    with subprocess.Popen(argv, cwd=project, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert f"published at localhost:{port}" in server.stderr.readline()
        finally:
            server.terminate()
