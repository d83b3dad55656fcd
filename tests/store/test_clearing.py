import os
import subprocess
import sys

from support import sh

REMOVE = "import pathlib, rig.core.basics.state as state; state.remove_tree(pathlib.Path('scratch').resolve())"


def test_clearing_a_locked_folder_away_leaves_the_users_linked_file_as_it_is(tmp_path):
    sh(tmp_path, "echo x > mine; chmod 444 mine; mkdir -p scratch/a/b; ln mine scratch/a/b; chmod 0 scratch/a{/b,}")
    # Root would need no rights to the folders.
    ordinary = f"bwrap --dev-bind / / --unshare-user --uid {os.getuid() or 1000} --cap-drop ALL".split()
    subprocess.run([*ordinary, sys.executable, "-c", REMOVE], cwd=tmp_path, check=True)
    assert not (tmp_path / "scratch").exists()
    assert (tmp_path / "mine").stat().st_mode & 0o777 == 0o444
