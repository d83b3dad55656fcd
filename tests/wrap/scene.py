import subprocess
import sys
from http.server import BaseHTTPRequestHandler
from pathlib import Path

AGENTS = ("claude", "codex", "opencode", "qwen", "mini")
KEY = "made-up-key-5f1c0a77e3b9"
RIG = [sys.executable, "-m", "rig"]


class Upstream(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path, str(self.headers), body))
        self.send_response(307 if b"redirect" in body else 200)
        self.send_header("Location", "/elsewhere")
        self.send_header("X-Echo", self.headers.get("x-api-key", ""))
        self.end_headers()
        self.wfile.write(f"served {self.path}\n{self.headers}".encode())

    do_GET = do_POST

    def log_message(self, *_):
        pass


def wrap(folder, script, *options, agent="claude", code=0, given=b"", more=()):
    argv = [*RIG, "wrap", *options, "--", agent, script, *more]
    done = subprocess.run(argv, cwd=folder, input=given, capture_output=True, timeout=120)
    done.out, done.err = done.stdout.decode(errors="replace"), done.stderr.decode()
    assert done.returncode == code and "Traceback" not in done.err, done.out + done.err
    return done


def started(folder, script):
    """A wrapped agent that has printed its first line."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    process = subprocess.Popen([*RIG, "wrap", "--", "claude", script], cwd=folder, text=True, **pipes)
    assert process.stdout.readline(), process.stderr.read()
    return process


def drafts():
    return [path.parent.name for path in Path.home().glob(".local/state/rig/*/drafts/*/draft.json")]


def journals():
    return "".join(path.read_text() for path in Path.home().glob(".local/state/rig/*/journal/*"))
