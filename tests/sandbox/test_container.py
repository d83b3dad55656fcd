"""The home folder and the project lie in an overlay's lower layer, as they do in a container's image."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import repository, sh, snapshot, wait_for, write

RIG = [sys.executable, "-m", "rig"]
# Before that, tmpfs has no `user.*` attributes. `make test-kernel` runs this file on both sides of the line.
MEMORY_WILL_DO = tuple(map(int, os.uname().release.replace("-", ".").split(".")[:2])) >= (6, 6)
in_memory = pytest.mark.skipif(not MEMORY_WILL_DO, reason="before Linux 6.6 the state needs a volume")
FILES = {"old": "old\n", "src/deep/file": "text\n", ".gitignore": "node_modules/\n", "package.json": "{}"}


class Container:
    """`project` and `home` are the ways to those folders from outside it."""

    def __init__(self, pid, top):
        self.top, self._pid = top, pid
        self.project, self.home = (Path(f"/proc/{pid}/root{top}/{name}") for name in ("project", "home"))

    def start(self, *argv, **variables):
        enter = ["nsenter", "-U", "-m", "--preserve-credentials", f"-t{self._pid}", "env", "-C", self.top / "project"]
        as_user = ["unshare", "--map-user=1000", "--map-group=1000"]
        environment = os.environ | {"HOME": str(self.top / "home"), "TMPDIR": str(self.top / "tmp")} | variables
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        return subprocess.Popen([*enter, *as_user, *argv], env=environment, text=True, **pipes)

    def run(self, *argv, code=0, **variables):
        return finish(self.start(*argv, **variables), code)

    def rig(self, *words, **options):
        return self.run(*RIG, *words, **options)

    def doctor(self, code=0, **variables):
        """The checks that did not pass."""
        report = json.loads(self.rig("doctor", "--no-endpoint", "--json", code=code, **variables))
        return {check["id"]: check for check in report["checks"] if check["status"] != "pass"}


def finish(process, code):
    said = "".join(process.communicate("", timeout=300))
    assert process.returncode == code and "Traceback" not in said, said
    return said


@pytest.fixture
def container(tmp_path, home):
    image = tmp_path / "image"
    repository(image / "project", FILES)
    write(image / "project", {"node_modules/left/index.js": "1\n", "node_modules/.package-lock.json": "{}"})
    sh(tmp_path, "mkdir upper work top volume image/tmp; cp -r home image")
    mount = "mount -t overlay overlay -o userxattr,lowerdir=image,upperdir=upper,workdir=work top; echo; exec cat"
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    with subprocess.Popen(["unshare", "-Urm", "sh", "-ec", mount], cwd=tmp_path, **pipes) as holder:
        assert holder.stdout.readline()
        yield Container(holder.pid, tmp_path / "top")
    (tmp_path / "work/work").chmod(0o700)


@pytest.mark.more
@in_memory
def test_a_command_lands_is_judged_and_is_undone(container):
    project, before = container.project, snapshot(container.project, skip=[".git"])
    work = "git mv src lib; rm -r old node_modules; mkdir node_modules; echo kept > /tmp/file; git commit -qam moved"
    container.rig("exec", "--", "sh", "-ec", work)
    assert set(snapshot(project, skip=[".git", "lib"])) == {".gitignore", "package.json", "node_modules"}
    assert container.run("sh", "-c", "git status -s; git log -1 --format=%s; cat lib/deep/file") == "moved\ntext\n"
    container.rig("undo")
    assert snapshot(project, skip=[".git"]) == before
    plant = ["sh", "-c", "cp /tmp/file .git/hooks/pre-commit"]
    container.rig("exec", "--", *plant, code=125)
    assert not (project / ".git/hooks/pre-commit").exists()
    container.rig("review", "land", container.rig("review").split()[0])
    assert (project / ".git/hooks/pre-commit").read_text() == "kept\n"


@in_memory
def test_a_job_writes_after_its_call_and_that_lands(container):
    program = """from rig import Call, Gate
with Gate(".") as gate:
    job = "(until [ -e /tmp/go ]; do sleep 0.02; done; mv src lib; touch /tmp/done; sleep 600) &"
    for command in (job, "touch /tmp/go; until [ -e /tmp/done ]; do sleep 0.02; done"):
        assert not (result := gate.submit(Call("run", {"command": command}))).exit_code, result"""
    container.run(sys.executable, "-c", program)
    assert (container.project / "lib/deep/file").read_text() == "text\n" and not (container.project / "src").exists()


@pytest.mark.more
@in_memory
def test_a_wrapped_agent_works_beside_the_user(container):
    script = """echo first > new; until grep -q mine old; do sleep 0.05; done
        git mv src lib; git commit -qam moved; echo planted > .git/hooks/pre-commit"""
    agent = container.start(*RIG, "wrap", "--", "sh", "-ec", script)
    wait_for(lambda: (container.project / "new").exists() or agent.poll() is not None, 300)
    write(container.project, {"old": "mine\n"})
    assert "This waits as" in finish(agent, 125)
    assert container.run("git", "show", "HEAD:old", "HEAD:lib/deep/file") == "mine\ntext\n"
    assert not (container.project / ".git/hooks/pre-commit").exists()
    assert ".git/hooks/pre-commit" in container.rig("review")


def stuck_agent(container):
    """It has written `late`, which a broken policy keeps from landing."""
    agent = container.start(*RIG, "wrap", "--", "sh", "-c", "echo; read go; echo work > late; echo; read end")
    assert agent.stdout.readline(), agent.stderr.read()
    write(container.home, {".config/rig/policy.toml": "[limits"})
    print(file=agent.stdin, flush=True)
    assert agent.stdout.readline()
    return agent


@in_memory
def test_work_that_can_neither_land_nor_be_held_is_written_out(container):
    said = finish(stuck_agent(container), 125)
    [kept] = container.home.glob(".local/state/rig/*/kept/*/late")
    assert kept.read_text() == "work\n" and f"kept/{kept.parent.name}" in said
    assert not (container.project / "late").exists() and not list(container.home.glob(".local/state/rig/*/runs/*"))


@pytest.mark.more
@in_memory
def test_after_a_kill_the_next_rig_says_once_what_is_lost(container):
    (agent := stuck_agent(container)).kill()
    agent.communicate()
    (container.home / ".config/rig/policy.toml").unlink()
    assert ["is lost" in container.rig("review") for _ in range(2)] == [True, False]
    assert not (container.project / "late").exists()


@pytest.mark.more
def test_what_cannot_work_is_refused_with_the_fix_and_the_fix_works(container, tmp_path):
    draft, volume = ["--draft", "night", "--", "touch", "new"], {"XDG_STATE_HOME": str(tmp_path / "volume")}
    refused = {("exec", *draft): 1, ("wrap", *draft): 1}
    if not MEMORY_WILL_DO:
        refused |= {("exec", *draft[2:]): 125, ("wrap", *draft[2:]): 125}
    for words, code in refused.items():
        assert "Point XDG_STATE_HOME" in container.rig(*words, code=code)
    container.rig("exec", *draft, **volume)
    assert not (container.project / "new").exists()
    container.rig("review", "land", "night", **volume)
    assert (container.project / "new").exists()


@pytest.mark.more
def test_doctor_tries_the_file_system_of_the_real_state_wherever_tmpdir_is(container, tmp_path):
    before, volume = snapshot(container.home), str(tmp_path / "volume")
    sandbox = container.doctor(code=0 if MEMORY_WILL_DO else 3, TMPDIR=volume)["sandbox"]
    status, said = ("warn", "--draft is refused") if MEMORY_WILL_DO else ("fail", "only from Linux 6.6")
    assert sandbox["status"] == status and said in sandbox["cause"] + sandbox["fix"]
    assert "--env XDG_STATE_HOME=" in sandbox["fix"] and "security-opt" not in sandbox["fix"]
    assert container.doctor(XDG_STATE_HOME=volume) == {}
    assert snapshot(container.home) == before and not os.listdir(volume)
