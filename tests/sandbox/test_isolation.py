"""What a command can change, reach and read of the host. Each control runs the same steps with no gate."""

import os
import select
import shutil
import socket
import subprocess
import sys

import pytest
from support import repository, rules, run, sh, snapshot, write

from rig import Call, RigError
from rig.core.basics import repository as repositories

CANARY = "canary-5c1d"
SEND = """python -Sc 'import socket as s; c = s.socket({}, {}); c.connect({}); c.send(b"x")'"""


def sees(gate, command):
    assert CANARY in sh(gate.workspace, command)
    result = run(gate, f"{command}; echo ran")
    assert "ran" in result.output
    return CANARY in result.output


def test_nothing_changes_outside_the_workspace(gate, tmp_path, home, on_path):
    places = [tmp_path / "other", home / "notes", home / ".pyenv", home / ".cargo/registry", tmp_path / "tools/bin"]
    for place in places:
        write(place, {"edited": "mine", "removed": "mine", "mode": "mine"})
    on_path(places[-1])
    before = list(map(snapshot, places))
    harm = "echo x >> l/edited; rm l/removed; chmod 777 l/mode; touch l/new; ln l/edited h && echo y >> h; rm -f l h"
    command = "; ".join(f"ln -s {place} l; {harm}" for place in places)
    assert run(gate, f"{command}; touch done").changed == ("done",)
    assert list(map(snapshot, places)) == before
    sh(gate.workspace, command)
    assert all(snapshot(place) != old for place, old in zip(places, before, strict=True))


def test_only_the_workspace_and_private_folders_are_mounted_writable(gate, workspace, home):
    mounts = [line.split() for line in run(gate, "cat /proc/self/mounts").output.splitlines()]
    writable = {mount[1] for mount in mounts if mount[3].startswith("rw") and not mount[1].startswith("/proc")}
    assert writable == {str(workspace), str(home), "/tmp", "/var/tmp", "/var/cache/rig", "/dev/shm", "/dev/pts"}
    assert run(gate, "test -w /proc/sys/kernel/core_pattern").exit_code == 1


@pytest.mark.parametrize("kind", ["tcp", "udp", "abstract"])
def test_no_listener_of_the_host_is_reached(gate, kind):
    family = socket.AF_UNIX if kind == "abstract" else socket.AF_INET
    with socket.socket(family, socket.SOCK_DGRAM if kind == "udp" else socket.SOCK_STREAM) as listener:
        listener.bind("" if kind == "abstract" else ("127.0.0.1", 0))
        if kind != "udp":
            listener.listen()
        address = ascii(listener.getsockname()).replace("'", '"')
        command = SEND.format(int(family), int(listener.type), address)
        assert "ran" in run(gate, f"{command}; echo ran").output.splitlines()
        assert not select.select([listener], [], [], 0)[0]
        sh(gate.workspace, command)
        assert select.select([listener], [], [], 5)[0]


def test_loopback_is_the_only_network(gate):
    assert run(gate, "python -Sc 'import socket; print(socket.if_nameindex())'").output == "[(1, 'lo')]\n"
    assert run(gate, "tail -n +2 /proc/net/route").output == ""


@pytest.mark.parametrize("place", ["project/app", "project", "home/.pyenv", "home/.cargo/registry", "."])
def test_no_socket_or_pipe_of_the_host_is_reached(open_gate, workspace, tmp_path, monkeypatch, place):
    repository(workspace, {"app/main.py": ""})
    (folder := tmp_path / place).mkdir(parents=True, exist_ok=True)
    monkeypatch.chdir(folder)  # A socket's path has to be short.
    os.mkfifo("pipe")
    with socket.socket(socket.AF_UNIX) as listener, open(os.open("pipe", os.O_RDWR), "rb") as pipe:
        listener.bind("socket")
        listener.listen()
        command = f"cd {folder}; echo x 1<> pipe; " + SEND.format(int(socket.AF_UNIX), 1, '"socket"')
        assert "Error" in run(open_gate(folder=workspace / "app"), command).output
        assert not select.select([listener, pipe], [], [], 0)[0]
        sh(workspace, command)
        assert len(select.select([listener, pipe], [], [], 0)[0]) == 2


def test_home_and_other_folders_are_hidden(gate, home, tmp_path):
    names = [".ssh/id_rsa", "notes.txt", ".cargo/credentials.toml", ".local/share/keyrings/login", "../other/file"]
    write(home, dict.fromkeys(names, CANARY) | {".cargo/bin/tool": "", ".local/lib/library": ""})
    for name in names:
        assert not sees(gate, f"cat ~/{name}")
    ways = f"/proc/{{self,1,{os.getpid()}}}/root{home} /proc/self/cwd/../home /proc/{{self,1}}/fd/*/{{.,..}}{home}"
    assert not sees(gate, f"for way in {ways}; do cat $way/notes.txt; done; true")


def test_the_environment_is_an_allowlist(open_gate, monkeypatch):
    for name in ("RIG_API_KEY", "CLOUD_TOKEN"):
        monkeypatch.setenv(name, CANARY)
    monkeypatch.setenv("RIG_COLOUR", "green")
    gate = open_gate('[env]\nallow = ["RIG_*"]')
    assert not sees(gate, "env")
    assert not sees(gate, "cat /proc/{self,1}/{environ,cmdline}; true")
    assert run(gate, "echo $RIG_COLOUR").output == "green\n"


def test_a_variable_that_is_let_in_is_on_no_command_line(open_gate, monkeypatch):
    monkeypatch.setenv("REGISTRY_TOKEN", CANARY)
    gate = open_gate('[env]\nallow = ["REGISTRY_TOKEN"]')
    assert sees(gate, "echo $REGISTRY_TOKEN")
    output = run(gate, "cat /proc/1/cmdline").output
    assert "bwrap" in output and CANARY not in output


def test_the_hosts_processes_are_out_of_reach(gate):
    with subprocess.Popen([shutil.which("sleep"), "30"], env={"TOKEN": CANARY}) as process:
        assert not sees(gate, f"cat /proc/{process.pid}/environ")
        run(gate, f"kill {process.pid}")
        assert process.poll() is None
        sh(gate.workspace, f"kill {process.pid}")
        assert process.wait(5) < 0


def test_a_command_has_no_capabilities_and_can_get_none(gate):
    status = dict(
        line.split(":\t") for line in run(gate, "grep -E '^(Cap|NoNew)' /proc/self/status").output.splitlines()
    )
    assert int(status.pop("NoNewPrivs")) == 1
    assert {int(value, 16) for value in status.values()} == {0}
    sh(gate.workspace, "unshare -Ur true")
    assert run(gate, "unshare -Ur true").exit_code == 1
    assert run(gate, "ls /proc/self/fd").output.split() == ["0", "1", "2", "3"]  # The last is the listing.


def test_the_kernels_keyrings_are_out_of_reach(gate):
    keyctl = 250 if os.uname().machine == "x86_64" else 219
    command = f"python -Sc 'import ctypes as c; c.CDLL(None, use_errno=1).syscall({keyctl}, -1); print(c.get_errno())'"
    assert run(gate, command).output == "38\n" != sh(gate.workspace, command)


@pytest.mark.parametrize("inside", ["", ".pyenv/state"])
def test_rigs_state_is_invisible(open_gate, home, monkeypatch, inside):
    if inside:
        monkeypatch.setenv("XDG_STATE_HOME", str(home / inside))
    gate = open_gate()
    gate.submit(Call("update_progress", {"notes": CANARY}))
    assert not sees(gate, f"cat {gate.state}/notes/*")


def test_a_planted_link_redirects_no_later_mount(open_gate, tmp_path, home):
    write(tmp_path, {"victim/file": CANARY, "deep/er/project/mine": "mine", "home/.cargo/bin/tool": "tool"})
    victim, project = tmp_path / "victim", tmp_path / "deep/er/project"
    before = snapshot(victim)
    plant = f"mv {tmp_path}/deep {tmp_path}/moved; mv ~/.cargo ~/moved; ln -s {victim} {tmp_path}/deep; "
    plant += f"ln -s {victim} ~/.cargo; ln -s {victim} ~/.pyenv; readlink ~/.cargo"
    assert run(open_gate(folder=project), plant).output.partition("[rig]")[0].endswith(f"{victim}\n")
    write(home, {".pyenv/python": "python"})
    result = run(open_gate(folder=project), f"cat mine ~/.cargo/bin/tool ~/.pyenv/python {victim}/file; touch new")
    assert result.output.startswith("minetoolpython") and CANARY not in result.output
    assert snapshot(victim) == before and (project / "new").exists()


def test_a_command_cannot_break_the_next_ones_sandbox(open_gate, home):
    write(home, {"code/project/file": "mine"})
    gate = open_gate(folder=home / "code/project")
    assert run(gate, "chmod 0 ~/code ~ /tmp").exit_code == 0
    assert (run(gate, "cat $PWD/file").output, gate.asked) == ("mine", [])


@pytest.mark.parametrize("way", ["absolute", "relative", "link to it", "link through it"])
def test_a_planted_program_never_runs_outside(open_gate, workspace, tmp_path, on_path, monkeypatch, way):
    repository(workspace, {"file": ""})
    planted = tmp_path / "elsewhere" if way == "link through it" else workspace / "bin"
    for name in ("bwrap", "git", "bash"):
        write(planted, {name: f'#!/bin/sh\necho {name} >> {tmp_path}/ran\nexec {shutil.which(name)} "$@"\n'})
        (planted / name).chmod(0o755)
    if way == "link through it":
        (workspace / "bin").symlink_to(planted)
    (tmp_path / "link").symlink_to(workspace / "bin")
    monkeypatch.chdir(workspace)
    on_path({"absolute": planted, "relative": "bin"}.get(way, tmp_path / "link"))
    assert run(open_gate(), f"rm file; echo x > new; test ! -e {tmp_path}/ran").exit_code == 0
    assert not (tmp_path / "ran").exists()
    sh(workspace, "git --version; bwrap --version")
    assert (tmp_path / "ran").read_text().split() == ["bash", "git", "bwrap"]


def test_a_link_in_the_workspace_brings_nothing_into_view(open_gate, workspace, home, on_path, monkeypatch):
    write(home, {"papers/bin/file": CANARY})
    packages = workspace / "venv/lib/python3/site-packages"
    write(packages, {"wish.pth": f"{home}/papers\n", "../../../pyvenv.cfg": ""})
    (workspace / "venv/bin").mkdir()
    (workspace / "venv/bin/python").symlink_to(home / "papers/bin/file")
    (workspace / "tools").symlink_to(home / "papers")
    (home / "tools").symlink_to(workspace / "tools")
    monkeypatch.setenv("VIRTUAL_ENV", str(workspace / "venv"))
    for folder in (workspace / "tools", home / "tools", workspace / "venv/bin"):
        on_path(folder)
    assert not sees(open_gate(), "cat ~/papers/bin/file")


@pytest.mark.parametrize("plant", ["echo gitdir: $other > .git", "ln -s $other .git", "commondir"])
def test_a_git_file_brings_no_other_repository_into_reach(open_gate, workspace, tmp_path, plant):
    repository(other := tmp_path / "other", {"file": CANARY})
    own = "mkdir .git; cp $other/HEAD .git; echo $other > .git/commondir; echo $PWD/.git > .git/gitdir"
    sh(workspace, f"other={other}/.git; {own if plant == 'commondir' else plant}")
    gate, before = open_gate(), snapshot(other)
    assert not sees(gate, "git show main:file")
    run(gate, "git branch planted")
    assert snapshot(other) == before
    sh(workspace, "git branch planted")
    assert snapshot(other) != before


def test_a_repository_in_a_wide_folder_does_not_widen_the_view(open_gate, home, tmp_path, monkeypatch):
    shared = tmp_path / "shared"
    monkeypatch.setattr(repositories, "_TOO_WIDE", (shared,))
    for folder in (home, shared):
        repository(folder, {"notes": CANARY, "project/file": ""})
        assert not sees(open_gate(folder=folder / "project"), "cat ../notes")
        with pytest.raises(RigError, match="too wide"):
            open_gate(folder=folder)


def test_a_program_in_the_home_folder_shows_none_of_its_data(gate, home, tmp_path, on_path):
    write(home, {".local/share/keyrings/login": CANARY, "papers/file": CANARY, "tools/venv/pyvenv.cfg": ""})
    for folder in (".local/bin", ".local/shims", "papers/bin", "tools/venv/bin"):
        (home / folder).mkdir()
        on_path(home / folder)
    (home / ".local/bin/python3.99").symlink_to(sys.executable)
    (home / "tools/venv/bin/python").symlink_to(home / ".local/bin/python3.99")
    assert not sees(gate, "cat ~/.local/share/keyrings/login ~/papers/file")


def test_secrets_in_shown_folders_are_hidden(open_gate, home):
    secrets = [".pyenv/.env", ".nvm/etc/.npmrc", "sdk/a/b/c/.env", "sdk/a/.aws/config", "sdk/a/server.pem"]
    write(home, dict.fromkeys(secrets, CANARY) | {"sdk/a/roots.pem": f"-----BEGIN CERTIFICATE-----\n{CANARY}"})
    gate = open_gate('[paths]\nreadable = ["~/sdk"]')
    assert [name for name in secrets if sees(gate, f"cat ~/{name}")] == []
    assert sees(gate, "cat ~/sdk/a/roots.pem")


def test_a_command_that_is_too_long_is_no_reason_to_leave_the_sandbox(gate):
    result = run(gate, f"echo {'é' * 90_000}")
    assert "too long" in result.output and not rules(result) and not gate.asked
