import contextlib
import functools
import os
import socket
import ssl
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from click.testing import CliRunner
from support import sh

from rig import Gate
from rig.cli import rig as command_line
from rig.core.basics.errors import RigError
from rig.core.policy import load


@pytest.fixture(autouse=True)
def plain_machine(workspace, monkeypatch):
    """None of the developer's own indexes or proxies is in force."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.upper().startswith(
            ("PIP_", "UV_", "NPM_", "CARGO_", "REQUESTS_", "CURL_")
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.chdir(workspace)


@pytest.fixture
def rig():
    """Run rig's command line in this process, with no terminal. Gives its output, or its error."""

    def run(*args, fails=False):
        done = CliRunner().invoke(command_line, args)
        assert isinstance(done.exception, RigError) if fails else done.exit_code == 0, (done.output, done.exception)
        return " ".join(str(done.exception if fails else done.output).split())

    return run


@pytest.fixture
def open_gate(workspace):
    """A person gives `gate.answer`, and `gate.asked` has their questions."""
    with contextlib.ExitStack() as stack:

        def open_gate(answer="no", folder=workspace):
            gate = Gate(folder, approver=lambda question: gate.asked.append(question) or gate.answer)
            gate.asked, gate.answer = [], answer
            return stack.enter_context(gate)

        yield open_gate


@pytest.fixture
def system_policy(tmp_path, monkeypatch):
    monkeypatch.setattr(load, "SYSTEM_POLICY", tmp_path / "system.toml")
    return load.SYSTEM_POLICY.write_text


@pytest.fixture
def names(monkeypatch):
    """For this process, and so for the proxy, each name under .test is the loopback. No other name has an address."""
    resolve = socket.getaddrinfo

    def fake(host, *args, **options):
        if not host.endswith(".test") and host != "127.0.0.1":
            raise socket.gaierror(socket.EAI_NONAME, "no such name")
        return resolve("127.0.0.1", *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", fake)


@pytest.fixture
def authority(home):
    """A certificate for the test's hosts, in one file with its key."""
    sh(
        home,
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test -days 2 "
        "-addext subjectAltName=DNS:index.test,DNS:files.test -keyout key -out cert && cat key cert > company.pem",
    )
    return home / "company.pem"


@pytest.fixture
def serve(tmp_path, names):
    """Starts a web server for `.folder`. `.seen` has each request's method, path and headers."""
    with contextlib.ExitStack() as stack:

        def serve(name, certificate=None):
            class Handler(SimpleHTTPRequestHandler):
                def log_message(self, *_):
                    server.seen.append(f"{self.command} {self.path} {self.headers}")

            (folder := tmp_path / name).mkdir()
            (folder / "page").write_text("the page")
            server = ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder))
            stack.enter_context(server)
            if certificate:
                tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                tls.load_cert_chain(certificate)
                server.socket = tls.wrap_socket(server.socket, server_side=True)
            server.folder, server.seen, server.host = folder, [], f"{name}:{server.server_port}"
            server.url = f"{'https' if certificate else 'http'}://{server.host}"
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
            return server

        yield serve
