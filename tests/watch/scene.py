import json

from cli.emulator import Terminal
from wrap.scene import journals

HOST_PROMPT, CHANGE_PROMPT = "Allow? [y/a/N]", "Allow? [y/d/drop/N]"
# Goes to the proxy even for loopback.
FETCH = "curl -fsS --noproxy ''"


class Watcher(Terminal):
    def asks(self, prompt, about=""):
        self.until(lambda: self.rows[-1].startswith(prompt) and about in self.text.rpartition("rig asks about:")[2])

    def answers(self, prompt, reply, about=""):
        self.asks(prompt, about)
        row = self.screen.cursor.y
        self.child.sendline(reply)
        self.until(lambda: self.screen.cursor.y > row and f"{prompt} {reply}".strip() in self.rows[row:])


class Agent:
    def __init__(self, process):
        self.process = process

    def begin(self, command):
        self.process.stdin.write(f"{command}\n")

    def output(self):
        text = ""
        while not text.endswith("<done>\n"):
            line = self.process.stdout.readline()
            assert line, text + self.process.stderr.read()
            text += line
        return text.removesuffix("<done>\n")

    def run(self, command):
        self.begin(command)
        return self.output()

    def end(self):
        """What rig said."""
        said = self.process.communicate(timeout=60)[1]
        assert "Traceback" not in said
        return said


def records(**wanted):
    found = map(json.loads, journals().splitlines())
    return [record for record in found if wanted.items() <= record.items()]


def host_answers():
    return [(record["allowed"], record["by"]) for record in records(stage="host", decision="ask")]
