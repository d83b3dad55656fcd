import contextlib
import os
import subprocess
from pathlib import Path

import pytest
from allow.conftest import open_gate, rig, system_policy  # noqa: F401
from git.conftest import new_git  # noqa: F401
from remotes import servers
from support import repository, sh, write
from watch.conftest import agent, notices, watch  # noqa: F401
from wrap.conftest import project  # noqa: F401

SECRET = "canary7Qx41d9e0b77aa53f2"


@pytest.fixture(scope="session")
def tools():
    """The folder of ssh, sshd and gh. Without them, the tests fail."""
    done = subprocess.run([Path(__file__).parents[2] / "scripts" / "remote-tools"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


class Forge:
    """The remote's repository, and a colleague's clone of it."""

    def __init__(self, folder):
        self.folder = folder

    def refs(self):
        rows = sh(self.folder / "app.git", "git for-each-ref --format='%(refname:short) %(subject)'").splitlines()
        return dict(row.split(" ", 1) for row in rows)

    def colleague(self, command):
        sh(self.folder, f"[ -d other ] || git clone -q app.git other; cd other && git pull -q && {command}")


@pytest.fixture
def forge(request, new_git, tools, project, tmp_path, home, monkeypatch):  # noqa: F811
    """The project's origin. It is a folder that no command can see, unless the test asks for "https" or "ssh"."""
    monkeypatch.chdir(project)
    for name in [name for name in os.environ if name.lower().endswith("_proxy") or name.startswith(("GH_", "GITHUB_"))]:
        monkeypatch.delenv(name)
    forge, kinds = Forge(tmp_path / "forge"), getattr(request, "param", "").split()
    if "new-git" in kinds:
        monkeypatch.setenv("PATH", f"{new_git}:{os.environ['PATH']}")
    sh(project, "rm -rf .git")
    repository(project, {"app.py": "one\n", ".gitignore": ".env\n", ".github/workflows/ci.yml": "on: push\n"})
    write(project, {".env": f"API_TOKEN={SECRET}\n"})
    sh(tmp_path, "git init -q --bare forge/app.git")
    with contextlib.ExitStack() as stack:
        start = forge.folder
        if "https" in kinds:
            forge.server = stack.enter_context(servers.over_https(forge.folder, home))
            start = forge.server.url
        elif "ssh" in kinds:
            start = stack.enter_context(servers.over_ssh(forge.folder, home, tools))
        forge.url = f"{start}/app.git"
        sh(project, f"git remote add origin {forge.url} && git push -qu origin main")
        yield forge
