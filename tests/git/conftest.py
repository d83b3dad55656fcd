import os
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def new_git():
    """The folder of a current git, git-lfs and jj. Without them, the tests fail."""
    done = subprocess.run([Path(__file__).parents[2] / "scripts" / "new-git"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.fixture
def git(request, new_git, home, monkeypatch):
    """Chooses the git on PATH, "system" or "new". Either has git-lfs and jj beside it."""
    folders = {"system": [os.environ["PATH"], new_git], "new": [new_git, os.environ["PATH"]]}
    monkeypatch.setenv("PATH", os.pathsep.join(folders[request.param]))
