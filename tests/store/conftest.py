"""What the tests of landing share."""

import contextlib
import os
import stat

import pytest

from rig.api import open_workspace
from rig.core.basics.state import remove_tree


def _picture(folder, prefix=""):
    found = {}
    for name in os.listdir(folder):
        path = os.path.join(folder, name)
        status, content = os.lstat(path), None
        mode, needed = status.st_mode, 0o500 if stat.S_ISDIR(status.st_mode) else 0o400
        locked = not stat.S_ISLNK(mode) and ~mode & needed
        if locked:
            os.chmod(path, mode | needed)
        if stat.S_ISDIR(mode):
            found |= _picture(path, f"{prefix}{name}/")
        elif stat.S_ISREG(mode):
            with open(path, "rb") as file:
                content = file.read()
            assert not [name for name in os.listxattr(path) if "overlay" in name]
        elif stat.S_ISLNK(mode):
            content = os.readlink(path)
        if locked:
            os.chmod(path, mode)
        found[prefix + name] = (oct(mode), content, status.st_mtime_ns if stat.S_ISREG(mode) else None)
    return found


@pytest.fixture
def picture(tmp_path):
    """Gives every path's mode and content, and a file's time, in locked folders too."""
    yield _picture
    remove_tree(tmp_path)


@pytest.fixture
def opened():
    """Opens a workspace's store as a new rig would, which recovers it."""

    @contextlib.contextmanager
    def store_of(folder):
        with contextlib.closing(open_workspace(folder)) as workspace, workspace.store.lock():
            yield workspace.store

    return store_of


@pytest.fixture
def undo(opened):
    """Takes back the last change set, however small. Returns the paths that it left alone."""

    def undo_last(workspace, keep_edited=False):
        with opened(workspace) as store:
            last = store.catalogue.load(store.catalogue.ids("landed")[-1])
            return store.undo([last], lambda: None, keep_edited=keep_edited)[0].edited

    return undo_last
