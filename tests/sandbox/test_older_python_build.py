"""A Python that was built for old systems, as conda-forge's is, has no os.memfd_create and no os.pidfd_open."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import repository, write

REMOVAL = """
import posix
for name in ("memfd_create", "pidfd_open"):
    vars(posix).pop(name, None)
"""


@pytest.fixture
def python(tmp_path):
    """A copy of this Python, in which both functions are gone before any script starts.

    The keeper is started with -IS, which ignores PYTHONPATH and sitecustomize. So the copy has a standard library of
    its own, in which `encodings`, the first package that every Python imports, takes them away.
    """
    prefix, library = tmp_path / "python", Path(os.__file__).parent
    own_library = prefix / library.relative_to(sys.base_prefix)
    own_library.mkdir(parents=True)
    for path in library.iterdir():
        if path.name != "encodings":
            (own_library / path.name).symlink_to(path)
    # Some builds find libpython by a path that is relative to the program.
    for path in library.parent.glob("libpython*"):
        (own_library.parent / path.name).symlink_to(path)
    shutil.copytree(library / "encodings", own_library / "encodings", ignore=shutil.ignore_patterns("__pycache__"))
    with (own_library / "encodings/__init__.py").open("a") as file:
        file.write(REMOVAL)
    (prefix / "bin").mkdir()
    return shutil.copy(os.path.realpath(sys.executable), prefix / "bin/python")


def test_rig_works_without_them(python, workspace, home):
    probe = "import os; print(hasattr(os, 'memfd_create'), hasattr(os, 'pidfd_open'))"
    assert subprocess.check_output([python, "-ISc", probe], text=True) == "False False\n"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}

    def rig(*args, given=""):
        argv = [python, "-m", "rig", *args]
        return subprocess.run(argv, cwd=workspace, env=environment, input=given, capture_output=True, text=True)

    repository(workspace, {"a": "a\n"})
    done = rig("exec", "tee made; git add made; git commit -qm made; exit 3", given="piped\n")
    assert (done.returncode, done.stdout) == (3, "piped\n"), done.stderr
    assert (workspace / "made").read_text() == "piped\n"
    assert rig("undo").returncode == 0
    assert not (workspace / "made").exists()
    # The keeper measures a command while it waits for it, so a limit shows that the waiting still works.
    write(home, {".config/rig/policy.toml": "[limits]\nprocesses = 20\n"})
    done = rig("exec", "touch early; for n in {1..30}; do sleep 20 & done; wait")
    assert done.returncode == 124 and "processes = 20" in done.stderr
    assert not (workspace / "early").exists()
