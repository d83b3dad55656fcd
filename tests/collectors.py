"""A real rsyslog, and an OTLP receiver that parses with OpenTelemetry's own schema. Both listen on this machine alone.

Use each in a `with` block. `stop` and `start` take it down and bring it back at the same address. `file` is what it
wrote, in a form that `rig log --collected` reads.
"""

import contextlib
import json
import os
import socket
import subprocess
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from google.protobuf import json_format
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from support import free_port, wait_for

from rig.core.door.authorities import throwaway

# Before any test has its own home, so that rsyslog is unpacked only once.
_ENVIRONMENT = dict(os.environ)


class _Collector:
    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def _whole_lines(self):
        return self.file.read_text().split("\n")[:-1] if self.file.exists() else []

    def lines(self):
        """Each record that has arrived whole, as the journal has it. Repeats are kept."""
        lines, parts = [], {}
        for message in self.messages():
            if "part" not in (fields := json.loads(message)):
                lines.append(message)
                continue
            parts.setdefault(fields["of"], {})[fields["part"]] = fields["text"]
            if len(parts[fields["of"]]) == fields["parts"]:
                lines.append("".join(text for _, text in sorted(parts.pop(fields["of"]).items())))
        return lines

    def records(self):
        return [json.loads(line) for line in self.lines()]

    def wait_for(self, *journals):
        wanted = {line for journal in journals for line in journal.read_text().splitlines()}
        assert wanted
        wait_for(lambda: wanted <= set(self.lines()))


class Rsyslog(_Collector):
    """With its default limits and file format. `socket` and `tcp` are the two values for `journal.syslog`."""

    def __init__(self, folder):
        script = Path(__file__).parents[1] / "scripts" / "rsyslog"
        done = subprocess.run([script], capture_output=True, text=True, env=_ENVIRONMENT)
        assert done.returncode == 0, done.stderr
        self._program, self._folder, self.process = done.stdout.strip(), folder, None
        self._short = tempfile.TemporaryDirectory()  # A socket's path has to be.
        self.socket, self.port, self.file = f"{self._short.name}/log", free_port(), folder / "rig.log"
        self.tcp = f"tcp://127.0.0.1:{self.port}"
        folder.mkdir(exist_ok=True)
        (folder / "rsyslog.conf").write_text(f"""
            global(workDirectory="{folder}")
            module(load="imuxsock" SysSock.Name="{self.socket}")
            module(load="imtcp")
            input(type="imtcp" address="127.0.0.1" port="{self.port}")
            if $programname == "rig" then action(type="omfile" file="{self.file}")
        """)

    def start(self):
        self.process = subprocess.Popen([self._program, "-n", "-iNONE", "-f", self._folder / "rsyslog.conf"])
        wait_for(self._listens)

    def _listens(self):
        assert self.process.poll() is None
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as local:
            local.connect(self.socket)
            socket.create_connection(("127.0.0.1", self.port)).close()
            return True
        return False

    def stop(self):
        self.process.kill()
        self.process.wait()

    def __exit__(self, *_):
        self.stop()
        self._short.cleanup()

    def messages(self):
        return [line[line.index("{") :] for line in self._whole_lines()]


class OtlpReceiver(_Collector):
    """`url` is for `journal.otlp`, and with `tls`, `ca` for `journal.otlp_ca`. A `token` is asked for as a bearer's."""

    def __init__(self, folder, *, tls=False, token=""):
        folder.mkdir(exist_ok=True)
        self.file, self.ca, self.port, self.token = folder / "rig.json", folder / "ca.pem", free_port(), token
        self.url, self._context = f"http{'s' * tls}://127.0.0.1:{self.port}", None
        if tls:
            authority, self._context = throwaway({"127.0.0.1"})
            self.ca.write_text(authority)
        # A test can give a status, a type and a body for a request's bytes, in place of taking it.
        self.interfere = lambda body: None
        self.requests, self.lock = 0, threading.Lock()

    def start(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), _Export)
        self._server.receiver, self._server.handle_error = self, lambda *_: None
        if self._context:
            self._server.socket = self._context.wrap_socket(self._server.socket, True, do_handshake_on_connect=False)
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def log_records(self):
        requests = (json_format.Parse(line, ExportLogsServiceRequest()) for line in self._whole_lines())
        scopes = (scope for request in requests for logs in request.resource_logs for scope in logs.scope_logs)
        return [record for scope in scopes for record in scope.log_records]

    def messages(self):
        return [record.body.string_value for record in self.log_records()]


class _Export(BaseHTTPRequestHandler):
    def do_POST(self):
        receiver, body = self.server.receiver, self.rfile.read(int(self.headers["Content-Length"]))
        receiver.requests += 1
        status, kind, answer = receiver.interfere(body) or (self._take(receiver, body), "application/json", "{}")
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer.encode())

    def _take(self, receiver, body):
        if receiver.token and self.headers["Authorization"] != f"Bearer {receiver.token}":
            return 401
        if (self.path, self.headers["Content-Type"]) != ("/v1/logs", "application/json"):
            return 404
        if len(body) > 1 << 20:
            return 413
        try:
            request = json_format.Parse(body, ExportLogsServiceRequest())
        except json_format.ParseError:
            return 400
        with receiver.lock, receiver.file.open("a") as file:
            file.write(json_format.MessageToJson(request, indent=None, use_integers_for_enums=True) + "\n")
        return 200

    def log_message(self, *_):
        pass
