"""Most people are not root, and the kernel treats them differently. So root runs the isolation tests again as one."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import rig

USER = 54321
CHECKOUT = Path(__file__).parents[2]
# In this namespace root's files belong to the user, who has no capabilities. To the kernel it is still root.
IN_A_USER_NAMESPACE = ["unshare", "--user", f"--map-user={USER}", f"--map-group={USER}"]


def as_another_user(own_folder):
    """The start of a command line that runs with a really different user id.

    Python or the checkout may lie below a folder that only root can enter, such as /root. In a mount namespace of the
    command's own, an empty folder takes the place of that one, and shows only what the tests need.
    """
    needed = {Path(path).resolve() for path in (sys.base_prefix, sys.prefix, Path(rig.__file__).parent, CHECKOUT)}
    covers, binds = {}, []
    for path in sorted(needed | {own_folder}):
        closed = [folder for folder in path.parents if not folder.stat().st_mode & stat.S_IXOTH]
        if closed:
            covers[closed[-1]] = ["--tmpfs", closed[-1]]
            binds += ["--dir", path, "--bind" if path == own_folder else "--ro-bind", path, path]
    mounts = [word for cover in covers.values() for word in cover] + binds
    switch = ["setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups", "--inh-caps=-all"]
    return ["bwrap", "--dev-bind", "/", "/", *mounts, "--cap-add", "ALL", *switch]


@pytest.fixture
def as_user(tmp_path):
    """Runs a command as an ordinary user, whose home is `tmp_path / "user"`."""
    own_folder = tmp_path / "user"
    own_folder.mkdir()
    prefix = as_another_user(own_folder)
    # Root in a container may have no right to make mounts, or no other user id to change to.
    if subprocess.run([*prefix, "unshare", "--user", sys.executable, "-c", ""], capture_output=True).returncode == 0:
        os.chown(own_folder, USER, USER)
    else:
        prefix = IN_A_USER_NAMESPACE
    environment = os.environ | {"HOME": str(own_folder), "USER": "user", "LOGNAME": "user"}

    def as_user(*command):
        return subprocess.run([*prefix, *command], cwd=own_folder, env=environment, capture_output=True, text=True)

    return as_user


@pytest.mark.more
@pytest.mark.skipif(os.geteuid() != 0, reason="the whole suite is running as an ordinary user")
@pytest.mark.parametrize("name", ["isolation", "mounts", "hosts", "renames"])
def test_as_an_ordinary_user(as_user, tmp_path, name):
    assert as_user("id", "-u").stdout == f"{USER}\n"
    assert "Permission denied" in as_user("sh", "-c", "touch locked; chmod 0 locked; cat locked").stderr
    options = ["-q", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'user/tests'}"]
    done = as_user(sys.executable, "-m", "pytest", *options, Path(__file__).with_name(f"test_{name}.py"))
    assert done.returncode == 0, done.stdout + done.stderr
