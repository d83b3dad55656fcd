import contextlib
import fcntl
import os
from pathlib import Path

import pytest

# A current git starts its maintenance in the background after each commit, which would race with the test.
GITCONFIG = """\
[user]
name = Test
email = test@example.org
[init]
defaultBranch = main
[maintenance]
auto = false
"""


@contextlib.contextmanager
def locked(path, how):
    descriptor = os.open(path, os.O_RDONLY)
    fcntl.flock(descriptor, how)
    try:
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """No other worker runs a test beside one that is marked `alone`. The outer lock keeps them from overtaking it."""
    with contextlib.ExitStack() as running:
        if hasattr(item.config, "workerinput"):
            how = fcntl.LOCK_EX if item.get_closest_marker("alone") else fcntl.LOCK_SH
            with locked(__file__, fcntl.LOCK_EX):
                running.enter_context(locked(Path(__file__).parent, how))
        return (yield)


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A throwaway home, so that no test sees the developer's settings or state."""
    folder = tmp_path / "home"
    folder.mkdir()
    (folder / ".gitconfig").write_text(GITCONFIG)
    for name in list(os.environ):
        if name.startswith(("RIG_", "XDG_", "GIT_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(folder))
    return folder


@pytest.fixture
def workspace(tmp_path, home):
    folder = tmp_path / "project"
    folder.mkdir()
    return folder
