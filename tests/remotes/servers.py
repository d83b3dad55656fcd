"""Remotes that need a login: `git http-backend` behind a password, and sshd. Both listen on the loopback."""

import base64
import contextlib
import getpass
import os
import socket
import socketserver
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support import free_port, sh, wait_for

USER, PASSWORD = "owner", "made-up-Pw4c81e07d55aa"


class Backend(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append(self.path)
        if self.headers.get("Authorization") != "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode():
            self.wfile.write(b'HTTP/1.0 401 No\r\nWWW-Authenticate: Basic realm="git"\r\nContent-Length: 0\r\n\r\n')
            return
        path, _, query = self.path.partition("?")
        variables = {f"HTTP_{name.upper().replace('-', '_')}": value for name, value in self.headers.items()}
        variables |= {"PATH": os.environ["PATH"], "GIT_PROJECT_ROOT": str(self.server.root), "GIT_HTTP_EXPORT_ALL": "1"}
        variables |= {"PATH_INFO": path, "QUERY_STRING": query, "REQUEST_METHOD": self.command, "REMOTE_USER": USER}
        variables["CONTENT_TYPE"] = self.headers.get("Content-Type", "")
        done = subprocess.run(["git", "http-backend"], input=self.body(), env=variables, capture_output=True)
        length = len(done.stdout.partition(b"\r\n\r\n")[2])
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n%b" % (length, done.stdout))

    do_POST = do_GET

    def body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        return body

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(server):
    with server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextlib.contextmanager
def over_https(root, home):
    """Serves the repositories in `root`. The user's settings in `home` get the login and the certificate."""
    sh(
        home,
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test -days 2 "
        "-addext subjectAltName=IP:127.0.0.1 -keyout server-key -out certificate",
    )
    server, tls = ThreadingHTTPServer(("127.0.0.1", 0), Backend), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(home / "certificate", home / "server-key")
    server.socket, server.root, server.seen = tls.wrap_socket(server.socket, server_side=True), root, []
    server.url = f"https://127.0.0.1:{server.server_port}"
    (home / ".git-credentials").write_text(server.url.replace("//", f"//{USER}:{PASSWORD}@") + "\n")
    sh(home, f"git config --global credential.helper store; git config --global http.sslCAInfo {home}/certificate")
    with serving(server):
        yield server


@contextlib.contextmanager
def over_ssh(root, home, tools):
    """Gives the start of an address. The user's key is in `home`, and their git is set up to use it."""
    port, keys = free_port(), home / ".ssh"
    keys.mkdir()
    sh(keys, f"for name in host id_ed25519; do {tools}/ssh-keygen -q -t ed25519 -N '' -f $name; done")
    settings = f"ListenAddress 127.0.0.1:{port}\nHostKey {keys}/host\nAuthorizedKeysFile {keys}/id_ed25519.pub\n"
    (keys / "sshd_config").write_text(f"{settings}StrictModes no\nPidFile none\nAcceptEnv GIT_PROTOCOL\n")
    (keys / "known_hosts").write_text(f"[127.0.0.1]:{port} {(keys / 'host.pub').read_text()}")
    client = f"HostName 127.0.0.1\nPort {port}\nIdentityFile {keys}/id_ed25519\nUserKnownHostsFile {keys}/known_hosts\n"
    (keys / "config").write_text(f"Host forge.test\n{client}IdentitiesOnly yes\nIdentityAgent none\n")
    sh(home, f"git config --global core.sshCommand '{tools}/ssh -F {keys}/config'")
    # Root's sshd wants an account and a folder of the system's. In a namespace, it takes itself for an ordinary user.
    ordinary = []
    if os.getuid() == 0:
        (keys / "passwd").write_text(f"root:*:1000:1000::{home}:/bin/sh\n")
        ordinary = ["bwrap", "--dev-bind", "/", "/", "--unshare-user", "--uid", "1000", "--gid", "1000"]
        ordinary += ["--die-with-parent", "--ro-bind", str(keys / "passwd"), "/etc/passwd"]

    def listens():
        assert server.poll() is None, (keys / "log").read_text()
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with subprocess.Popen([*ordinary, f"{tools}/sshd", "-D", "-f", keys / "sshd_config", "-E", keys / "log"]) as server:
        try:
            wait_for(listens)
            yield f"{getpass.getuser()}@forge.test:{root}"
        finally:
            server.terminate()


class OnUnixSocket(socketserver.ThreadingMixIn, socketserver.UnixStreamServer):
    daemon_threads = True
