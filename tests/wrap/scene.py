import contextlib
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from rig.api import open_workspace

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


class LiveAgent:
    """A wrapped shell, which the test gives one command after another."""

    def __init__(self, folder):
        script = 'echo ready; while IFS= read -r -d "" line; do eval "$line" < /dev/null 2>&1; echo "@@$?"; done'
        self.process = started(folder, script)

    def send(self, command):
        self.process.stdin.write(f"{command}\0")
        self.process.stdin.flush()

    def answer(self):
        output = ""
        while "@@" not in output:
            output += (line := self.process.stdout.readline())
            assert line, self.process.stderr.read()
        output, _, code = output.partition("@@")
        return output, int(code)

    def run(self, command):
        self.send(command)
        output, code = self.answer()
        assert code == 0, output
        return output

    def sees(self, command, wanted):
        def look():
            self.send(command)
            return self.answer()[0]

        deadline = time.monotonic() + 60
        while (seen := look()) != wanted and time.monotonic() < deadline:
            time.sleep(0.05)
        assert seen == wanted, seen

    def end(self, code=0):
        said = self.process.communicate("")[1]
        assert self.process.returncode == code and "Traceback" not in said, said
        return said

    def kill(self):
        self.process.kill()
        self.process.communicate()


def held(folder):
    """The change sets that wait, each as its name and the paths that it edits."""
    with contextlib.closing(open_workspace(folder)) as workspace, workspace.store.lock():
        catalogue = workspace.store.catalogue
        return {
            catalogue.short_id(each.id): sorted(change.path for change in each.own_work() if change.edits)
            for each in catalogue.each(catalogue.ids("held"))
        }
