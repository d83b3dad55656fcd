"""A folder's rename works the first time, and the helper that sees to it can do no more than the command."""

import os
import shutil
import sys

import pytest
from gate.scenes import passes
from support import repository, run, sh, snapshot, wait_for, write

FILES = {"src/a.txt": "a", "src/deep/b.txt": "b", "docs/c.txt": "c"}
RENAMEAT2 = "import ctypes; c = ctypes.CDLL(None, use_errno=True); print(c.renameat2(-100, {}), ctypes.get_errno() {})"
PROGRAMS = {
    "slashes": "os.rename('src//', './lib/')",
    "absolute": "os.rename(os.path.abspath('src/deep'), os.path.abspath('docs/deep'))",
    "descriptors": "os.rename('deep', 'x', src_dir_fd=os.open('src', 0), dst_dir_fd=os.open('docs', os.O_PATH))",
    "through proc": "os.rename(f'/proc/self/fd/{os.open(\"src\", 0)}/deep', 'lib')",
    "through a link": "os.symlink('src', 'link'); os.rename('link/deep', 'lib'); os.rename('link', 'other')",
    "from within": "os.chdir('src/deep'); os.rename('../../src', '../../lib')",
    "over an empty one": "os.remove('docs/c.txt'); os.rename('src', 'docs')",
    "there and back": "os.rename('src', 'lib'); os.rename('lib', 'src'); os.rename('src/deep', 'deep')",
    "odd names": "os.rename('src', b'\\xff \\n')",
    "threads": "import threading as t\nfor n in ('src', 'docs'): t.Thread(target=os.rename, args=(n, n * 2)).start()",
    "exchange": RENAMEAT2.format("b'src', -100, b'docs', 2", "* 0"),
    "exchange with a file": RENAMEAT2.format("b'docs/c.txt', -100, b'src', 2", "* 0"),
    "no replace": RENAMEAT2.format("b'src', -100, b'lib', 1", "* 0"),
    "no replace, refused": RENAMEAT2.format("b'src', -100, b'docs', 1", ""),
    "bad address": RENAMEAT2.format("None, -100, b'lib', 0", ""),
    "errors": """
for pair in [('src', 'docs'), ('src', 'src/deep/x'), ('src', 'docs/c.txt'), ('none', 'x'), ('src/.', 'x'), ('', 'x')]:
    try: os.rename(*pair)
    except OSError as error: print(error.errno)
""",
}


def same(gate, workspace, command):
    shutil.copytree(workspace, control := workspace.with_name("control"), symlinks=True)
    output, result = sh(control, command), run(gate, command)
    assert (result.exit_code, result.output, gate.asked) == (0, output, [])
    assert snapshot(workspace, [".git"]) == snapshot(control, [".git"])


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_rename_does_what_it_does_outside(gate, workspace, name):
    repository(workspace, {**FILES, "program.py": f"import os\n{PROGRAMS[name]}"})
    same(gate, workspace, "python3 -S program.py")


@pytest.mark.parametrize(
    "command",
    [
        "d=src; git mv $d lib 2> /dev/null; git status --short",
        "node -e \"require('fs').promises.rename('src', 'lib').catch(() => {})\"",
        "git clone -q . copy && git -C copy fsck && git -C copy log --format=%s",
        "mkdir src/new; cd src/new; mv ../../src ../../lib; touch here",
    ],
    ids=["git mv", "node", "git clone", "a new folder stays itself"],
)
def test_it_works_with_the_error_hidden_and_runs_once(gate, workspace, command):
    if "node" in command and not shutil.which("node"):
        pytest.skip("node is not installed")
    repository(workspace, FILES)
    same(gate, workspace, f'[ "${{PWD##*/}}" = control ] || echo ran >> /tmp/runs; {command}')
    assert run(gate, "cat /tmp/runs").output == "ran\n"


def test_modes_times_and_links_stay(gate, workspace):
    repository(workspace, {**FILES, "src/locked/in/d.txt": "d"})
    sh(workspace, "cd src; ln -s nowhere link; mkfifo pipe; mkdir empty; chmod 400 a.txt; chmod 2750 deep")
    sh(workspace, "chmod 555 src/locked/in src/locked; find src -exec touch -hd 2020-01-02 {} +")
    listing = "find {} -printf '%P %y %m %T@ %l\\n' | sort"
    before = sh(workspace, listing.format("src"))
    assert run(gate, f"perl -e 'rename q(src), q(lib) or die' && {listing.format('lib')}").output == before
    assert sh(workspace, listing.format("lib")) == before and not list(workspace.glob(".rig-*"))


def test_a_folder_that_cannot_be_moved_is_left_as_it_was(gate, workspace):
    if os.getuid() != 0:
        pytest.skip("this user cannot make a device")
    repository(workspace, FILES)
    sh(workspace, "mknod src/device c 1 3")
    before = snapshot(workspace, [".git"])
    result = run(
        gate, "perl -e 'rename q(src), q(lib) or print $!'; echo; find . -name '.rig*' -o -name '?.txt' | sort"
    )
    assert result.output == "Invalid cross-device link\n./docs/c.txt\n./src/a.txt\n./src/deep/b.txt\n"
    assert snapshot(workspace, [".git"]) == before


def test_a_rename_to_another_file_system_copies_nothing(gate, workspace):
    repository(workspace, FILES)
    result = run(gate, "cd src; perl -e 'rename q(../src), q(/tmp/lib) or print $!'; cat a.txt")
    assert (result.output, result.changed) == ("Invalid cross-device linka", ())


def test_a_job_renames_after_its_call_has_returned(gate, workspace):
    repository(workspace, FILES)
    passes(gate, "(until [ -e /tmp/go ]; do sleep 0.02; done; git mv src lib; touch /tmp/done) > /dev/null 2>&1 &")
    passes(gate, "touch /tmp/go; until [ -e /tmp/done ]; do sleep 0.02; done")
    wait_for(lambda: run(gate, "true") and (workspace / "lib/deep/b.txt").exists(), 10)


def test_a_command_that_has_renamed_is_no_job(gate, workspace):
    repository(workspace, FILES)
    assert run(gate, "git mv src lib").note == ""


def test_the_helper_has_the_view_of_the_command_and_one_right(gate, workspace, home):
    write(home, {"folder/private": "mine"})
    repository(workspace, FILES)
    marker = f"{os.getpid()}.25"
    passes(
        gate, f"git mv src lib; perl -e 'rename q({home}/folder), q({home}/moved)'; sleep {marker} > /dev/null 2>&1 &"
    )
    assert (home / "folder/private").exists()

    def read(pid, name):
        try:
            return os.readlink(f"/proc/{pid}/{name}") if "/" in name else open(f"/proc/{pid}/{name}").read()
        except OSError:
            return ""

    pids = list(filter(str.isdigit, os.listdir("/proc")))
    [command] = [pid for pid in pids if read(pid, "cmdline") == f"sleep\0{marker}\0"]
    beside = [pid for pid in pids if read(pid, "ns/mnt") == read(command, "ns/mnt")]
    [helper] = [pid for pid in beside if os.path.realpath(sys.executable) in read(pid, "cmdline")]
    assert read(helper, "ns/user") == read(command, "ns/user") and read(helper, "ns/net") == read(command, "ns/net")
    assert "CapPrm:\t0000000000080000" in read(helper, "status")
    assert os.path.samefile(f"/proc/{helper}/root", f"/proc/{command}/root")
    assert sorted(os.listdir(f"/proc/{helper}/fd")) == ["0", "1"]
    proc = f"/proc/{helper}/fd/1"
    assert os.statvfs(proc).f_flag & os.ST_RDONLY and os.path.samefile(proc, f"{proc}/..")
