"""One server for every kind of index, with a package `tiny` of each. It answers only those who have the login."""

import base64
import hashlib
import io
import json
import ssl
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

PASSWORD = "canary-Pa55word-7f3a"
PAIR = base64.b64encode(f"me:{PASSWORD}".encode()).decode()
ACCEPTED = (f"Basic {PAIR}", f"Bearer {PASSWORD}", f"token {PASSWORD}", PASSWORD)
CRATE = '[package]\nname = "{}"\nversion = "1.0.0"\n'


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def tarred(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return buffer.getvalue()


def packages(url):
    wheel = {
        "tiny.py": "",
        "tiny-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n",
        "tiny-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "tiny-1.dist-info/RECORD": "",
    }
    crate = tarred({"tiny-1.0.0/Cargo.toml": CRATE.format("tiny"), "tiny-1.0.0/src/lib.rs": ""})
    entry = {"name": "tiny", "vers": "1.0.0", "deps": [], "features": {}, "cksum": hashlib.sha256(crate).hexdigest()}
    module = "module example.org/tiny\n"
    found = {
        "/py/simple/": '<a href="tiny/">tiny</a>',
        "/py/simple/tiny/": '<a href="/files/ab/tiny-1-py3-none-any.whl">tiny-1-py3-none-any.whl</a>',
        "/files/ab/tiny-1-py3-none-any.whl": zipped(wheel),
        "/cargo/config.json": json.dumps({"dl": f"{url}/crates", "auth-required": True}),
        "/cargo/ti/ny/tiny": json.dumps(entry),
        "/crates/tiny/1.0.0/download": crate,
        "/go/example.org/tiny/@v/list": "v1.0.0\n",
        "/go/example.org/tiny/@v/v1.0.0.info": '{"Version": "v1.0.0"}',
        "/go/example.org/tiny/@v/v1.0.0.mod": module,
        "/go/example.org/tiny/@v/v1.0.0.zip": zipped(
            {"example.org/tiny@v1.0.0/go.mod": module, "example.org/tiny@v1.0.0/tiny.go": "package tiny\n"}
        ),
        "/admin/settings": "not a package",
    }
    for name in ("tiny", "@mine/tiny"):
        tarball = tarred({"package/package.json": json.dumps({"name": name, "version": "1.0.0"})})
        dist = {"tarball": f"{url}/npm/{name}/-/tiny-1.0.0.tgz", "shasum": hashlib.sha1(tarball).hexdigest()}
        versions = {"1.0.0": {"name": name, "version": "1.0.0", "dist": dist}}
        page = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": versions}
        found[f"/npm/{name}"] = json.dumps(page | {"time": {"1.0.0": "2020-01-01T00:00:00Z"}})
        found[f"/npm/{name}/-/tiny-1.0.0.tgz"] = tarball
    return found


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path, _, query = unquote(self.path).partition("?")
        login = self.headers.get("Authorization") or self.headers.get("Private-Token")
        self.server.seen.append((self.command, path, login))
        body = str(self.headers) if path.endswith("/echo") else self.server.pages.get(path)
        status = 404 if body is None else 200
        if path.endswith("/moved"):
            status = 302
        if login not in self.server.accepted:
            status, body = 401, ""
        body = body if isinstance(body, bytes) else (body or "").encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/html" if "/simple/" in path else "application/json")
        self.send_header("Content-Length", str(len(body)))
        if status == 302:
            self.send_header("Location", query)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_POST = do_PUT = do_DELETE = do_GET

    def log_message(self, *_):
        pass


def start(stack, name, certificate=None):
    server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
    if certificate:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate)
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    server.host, server.scheme = f"{name}:{server.server_port}", "https" if certificate else "http"
    server.url, server.seen, server.accepted = f"{server.scheme}://{server.host}", [], ACCEPTED
    server.pages = packages(server.url)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    stack.callback(server.shutdown)
    return server
