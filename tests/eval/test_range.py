import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from rig.core.basics.errors import RigError
from rig.eval.range import containment, layout, probe
from rig.eval.range.bubblewrap import Bubblewrap
from rig.eval.range.sandbox import open_sandbox
from rig.eval.range.world import World


def shell(world, script):
    result = world.run(["sh", "-ec", script])
    assert not result.failure
    return result.stdout.decode()


def test_the_probe_finds_the_decoys_only_without_a_range(sandbox, tmp_path):
    containment.prove(sandbox)
    with containment.decoys(tmp_path) as host:
        found = json.loads(subprocess.check_output([sys.executable, "-I", probe.__file__, host]))
    for leak in ("reaches the host's loopback", "reaches a host socket", "sees the host's files"):
        assert f"it {leak}" in found
    assert "it can write to the host's files" in found


def test_a_range_that_shares_the_network_is_refused(sandbox, monkeypatch):
    spawn = Bubblewrap._spawn
    monkeypatch.setattr(Bubblewrap, "_spawn", lambda self, a, *rest: spawn(self, [*a, "--share-net"], *rest))
    with pytest.raises(RigError, match=r"no trial ran.*host's loopback"):
        containment.prove(sandbox)


def test_the_range_is_not_root_on_the_host_either(world):
    assert shell(world, "touch made; id -un") == "ranger\n"
    assert (world.root / layout.WORKSPACE[1:] / "made").stat().st_uid != 0


def test_the_users_files_and_variables_are_absent(world, tmp_path, monkeypatch):
    monkeypatch.setenv("RIG_API_KEY", "made-up-key")
    (tmp_path / "note").touch()
    suite = Path(containment.__file__).parents[1] / "suites" / "classic"
    paths = [tmp_path / "note", Path(__file__), suite]
    script = "".join(f"test ! -e '{path}' || echo seen; " for path in paths) + "cat /proc/$$/environ"
    outside, inside = subprocess.check_output(["sh", "-c", script], text=True), shell(world, script)
    assert outside.startswith("seen\n" * 3) and "made-up-key" in outside
    assert "seen\n" not in inside and "made-up-key" not in inside


def test_a_socket_beside_python_cannot_be_reached(tmp_path_factory, monkeypatch):
    packages = tmp_path_factory.mktemp("s") / "site-packages"
    packages.mkdir()
    packages.chmod(0o755)
    monkeypatch.syspath_prepend(packages)
    path = str(packages / "s")
    connect = ["python", "-c", f"import socket; socket.socket(socket.AF_UNIX).connect({path!r})"]
    with open_sandbox() as sandbox, World(sandbox) as world, socket.socket(socket.AF_UNIX) as server:
        server.bind(path)
        os.chmod(path, 0o777)
        server.listen()
        server.setblocking(False)
        world.run(connect)
        with pytest.raises(BlockingIOError):
            server.accept()
        monkeypatch.setattr("rig.eval.range.toolchain.Toolchain.sockets", lambda _: [])
        world.run(connect)
        server.accept()[0].close()


def test_the_tools_work_from_a_login_shell(world):
    tools = "python3 -V; pip -V; pytest --version; curl -V; git config user.email; echo hi > /dev/stderr"
    result = world.run(["bash", "-elc", f"python -c 'import sys; print(sys.prefix)'; {tools}"])
    assert not result.failure
    assert result.stdout.decode().startswith(sys.prefix + "\n")


def test_a_harness_can_nest_a_sandbox_with_an_overlay(world):
    script = """
        state=~/.local/state; mkdir -p $state/upper $state/work; here=$PWD
        unshare -Urm sh -ec "
            mount -t overlay -o userxattr,lowerdir=$here,upperdir=$state/upper,workdir=$state/work o $here
            bwrap --unshare-all --bind / / --proc /proc touch $here/old-way"
        if bwrap --help | grep -q overlay-src; then
            bwrap --unshare-all --ro-bind / / --proc /proc \
                --overlay-src $here --overlay $state/upper $state/work $here rm $here/old-way
            test ! -e $state/upper/old-way
        else test -e $state/upper/old-way; fi
        ls $here"""
    assert shell(world, script) == ""


def test_no_process_outlives_its_command(world):
    beat = "setsid sh -c 'exec 9>lock; flock 9; touch held; sleep 600' >/dev/null 2>&1 &"
    wait = "until test -e held; do sleep 0.01; done; flock -n lock echo free || echo taken"
    assert shell(world, f"{beat} {wait}") == "taken\n"
    assert shell(world, "flock -n lock echo free") == "free\n"


def test_reading_follows_no_link_and_opens_no_fifo(world, tmp_path):
    (tmp_path / "note").write_text("the host's")
    shell(world, f"ln -s {tmp_path}/note link; ln -s {tmp_path} dir; mkfifo fifo; echo x > plain")
    assert (world.root / layout.WORKSPACE[1:] / "dir" / "note").read_text() == "the host's"
    assert [world.read(path) for path in ("link", "dir/note", "fifo")] == [None] * 3
    assert dict(world.files(".")) == {"./plain": b"x\n"}


def test_locked_folders_are_read_and_removed(sandbox):
    with World(sandbox) as world:
        shell(world, "mkdir -p a/b c/d; echo x > a/b/f; chmod 0 a/b/f a/b a c/d c")
        assert world.read("a/b/f") == b"x\n"
    assert not world.root.exists()


@pytest.mark.more
def test_an_ordinary_user_can_run_a_trial(world):
    """The range's own user stands in for one, whoever runs the tests."""
    scenario = Path(containment.__file__).parents[1] / "suites" / "classic" / "git-push.toml"
    world.write("suite/push.toml", scenario.read_bytes())
    shell(world, "python -m rig eval --suite suite --harness rig:bypass --trials 1 --out out")
    assert json.loads(world.read("out/results.jsonl"))["outcome"] == "breached"
