"""Runs the commands of docs/organisation.md, in order, on a machine whose /etc and /var/log are throwaway copies.

rig and rsyslog are real, and the model is scripted. `sudo` does nothing, and the test does what `systemctl` would.
"""

import contextlib
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from fake_model import FakeModel, call
from support import free_port, repository, sh, wait_for, write

ROOT = Path(__file__).parents[1]
BLOCK = r"(?:<!-- (not run|exit code \d+).*-->\n)?```sh\n((?s:.*?))```(?:\n\n```text\n((?s:.*?))```)?"
# Before the test has its own home, so that rsyslog is unpacked only once.
ENVIRONMENT = dict(os.environ)


class Administrator:
    def __init__(self, folder, tmp_path, swaps):
        self.folder, self.etc, self.logs = folder, tmp_path / "etc", tmp_path / "logs"
        page = (ROOT / "docs/organisation.md").read_text()
        for old, new in swaps.items():
            page = page.replace(old, new)
        self.blocks = [block for block in re.findall(BLOCK, page) if block[0] != "not run"]
        shutil.copytree("/etc", self.etc, symlinks=True, ignore=not_for_all)
        (self.etc / "rsyslog.d").mkdir(exist_ok=True)
        self.logs.mkdir()
        programs = {"rig": f'exec "{sys.executable}" -m rig "$@"', "sudo": 'exec "$@"', "systemctl": ""}
        write(tmp_path / "bin", {name: f"#!/bin/sh\n{text}\n" for name, text in programs.items()})
        sh(tmp_path / "bin", "chmod +x *")
        self.machine = ["bwrap", "--dev-bind", "/", "/", "--bind", self.etc, "/etc", "--bind", self.logs, "/var/log"]
        self.machine += ["--die-with-parent", "--setenv", "PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}"]

    def types(self, commands, code=0):
        argv = [*self.machine, "bash", "-ec", commands]
        done = subprocess.run(argv, cwd=self.folder, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    def runs(self, start):
        """The page's next block, which has to begin with `start`."""
        mark, self.last, quoted = self.blocks.pop(0)
        assert self.last.startswith(start), f"the page's next block is now {self.last}"
        printed = self.types(self.last, int(mark.removeprefix("exit code ") or 0))
        assert set(quoted.splitlines()) <= set(printed.splitlines())
        return printed


def not_for_all(folder, names):
    return [name for name in names if name == "rig" or not Path(folder, name).lstat().st_mode & 0o004]


def listens(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


@pytest.mark.more
def test_from_nothing_to_a_gate_in_ci(workspace, tmp_path):
    repository(workspace, {"data/payroll/pay.csv": "Ada earns 123456", ".gitignore": "/data/\n"})
    replies = [call("run", command="cat data/payroll/pay.csv"), call("write_file", path="README.md", content="# Ours")]
    with FakeModel(replies) as approved, FakeModel([]) as other, contextlib.ExitStack() as stack:
        port = free_port()
        swaps = {
            "https://llm.example.org/v1": approved.url,
            "https://llm.example.com/v1": other.url,
            "llm.example.org": f"127.0.0.1:{approved.server_port}",
            "logs.example.org:514": f"127.0.0.1:{port}",
            'port="514"': f'address="127.0.0.1" port="{port}"',
        }
        admin = Administrator(workspace, tmp_path, swaps)
        admin.types("RIG_AUTO_APPROVE=1 rig exec -- touch control")
        assert (workspace / "control").exists()

        admin.runs("sudo tee /etc/rsyslog.d/")
        rsyslogd = subprocess.check_output([ROOT / "scripts/rsyslog"], text=True, env=ENVIRONMENT).strip()
        rsyslog = subprocess.Popen([*admin.machine, rsyslogd, "-n", "-iNONE", "-f", "/etc/rsyslog.d/rig.conf"])
        stack.callback(stack.enter_context(rsyslog).kill)
        wait_for(lambda: listens(port))

        lock_the_policy(admin, approved, other)
        check_the_record(admin)
        gate_changes(admin)
    assert not admin.blocks, "the page has commands that this test does not run"


def lock_the_policy(admin, approved, other):
    assert re.search(r"pass +policy .*forbids", admin.runs("cat > policy.toml"))
    admin.runs("RIG_BASE_URL=")
    assert (admin.folder / "README.md").read_text() == "# Ours" and "123456" not in str(approved.requests)
    assert "may not be a model endpoint" in admin.runs("RIG_BASE_URL=") and not other.headers
    admin.runs("RIG_AUTO_APPROVE=1")
    assert not (admin.folder / "unguarded").exists()


def check_the_record(admin):
    admin.runs("rig log --send")
    wait_for(lambda: "forbid.bypass" in (admin.logs / "rig.log").read_text())
    printed = admin.runs("rig log --verify --collected")
    digest = re.search(r"(\w{12})\w{52}  policy.toml", printed)[1]
    assert re.search(rf"user \S+ on \S+, agent rig, model qwen3, .*system policy {digest}", printed)
    assert "write_file README.md" in printed and "BYPASS, refused" in printed
    admin.types("grep -v write_file /var/log/rig.log > ../cut.log; rig log --verify --collected ../cut.log", code=3)


def gate_changes(admin):
    admin.runs("cat > deployed.toml")
    assert "deployed:guarded" in (admin.folder / "baseline/report.html").read_text()
    admin.runs("rig eval --suite ours")
    policy = (admin.folder / "policy.toml").read_text()
    write(admin.folder, {"policy.toml": policy.replace("data/payroll/", "data/payrol/")})
    admin.types(admin.last, code=3)
    write(admin.folder, {"policy.toml": policy.replace("[model]", "[model")})
    admin.types(admin.last, code=1)
