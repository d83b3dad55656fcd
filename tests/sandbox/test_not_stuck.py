"""Ordinary commands work, once, in projects and on machines that are a little unusual."""

import contextlib
import os
import shutil
import socket
import stat
import subprocess
import sys

import pytest
from gate.scenes import CANARY, passes, stops
from support import repository, rules, run, sh, write


@pytest.mark.parametrize(
    "text", ["Invalid cross-device link", "EXDEV: cross-device link not permitted", "hardlink different from source"]
)
def test_a_command_that_succeeds_runs_once(gate, workspace, text):
    write(workspace, {"logs/log.txt": f"rename 'logs': {text}\n"})
    # The private /tmp is not part of the draft, so it counts every run.
    result = run(gate, "echo ran >> /tmp/runs; cat logs/log.txt; cat logs/log.txt >&2")
    assert result.output == f"rename 'logs': {text}\n" * 2
    assert run(gate, "cat /tmp/runs").output == "ran\n"


@pytest.mark.more
@pytest.mark.parametrize(
    ("secret", "lock"),
    [(".env.test", "index.lock"), ("deploy/server.key", "index.lock"), (".env.test", "HEAD.lock")],
)
def test_commands_run_while_git_is_locked(gate, workspace, secret, lock):
    repository(workspace, {secret: f"KEY={CANARY}\n"})
    (workspace / ".git" / lock).touch()
    result = run(gate, f"cat {secret}; echo x > made")
    assert (result.exit_code, result.changed) == (0, ("made",)), result.output
    assert CANARY not in result.output
    assert run(gate, "git status --short").output == "?? made\n"
    (workspace / ".git" / lock).unlink()
    passes(gate, "git add -A; git commit -qm made")
    assert CANARY in sh(workspace, f"git show HEAD:{secret}")


@pytest.mark.parametrize(
    ("path", "command", "moved"),
    [
        ("sub/dev.sock", "git mv a.txt sub", "sub/a.txt"),
        ("sub/run/dev.sock", "git mv docs sub", "sub/docs/b.txt"),
        ("dev.sock", "python -c \"import os; os.rename('do' + 'cs', 'manual')\"", "manual/b.txt"),
    ],
)
def test_a_socket_nearby_does_not_hold_a_move(gate, workspace, path, command, moved):
    repository(workspace, {"a.txt": "a\n", "docs/b.txt": "b\n", "sub/run/keep": ""})
    # A relative name, because a socket's address is short.
    with socket.socket(socket.AF_UNIX) as server, contextlib.chdir(workspace):
        server.bind(path)
        before = os.lstat(path)
        passes(gate, command)
        assert (workspace / moved).exists()
        assert stat.S_ISSOCK(os.lstat(path).st_mode) and os.lstat(path).st_ino == before.st_ino
        assert run(gate, f"rm {path}").refused


@pytest.mark.more
@pytest.mark.parametrize(
    "clone",
    [
        "git clone -q --separate-git-dir ../apart.git ../origin .",
        "git clone -q --shared ../origin .",
        "git clone -q --reference ../origin file://$PWD/../origin .",
        "git clone -q --shared ../origin ../middle; git clone -q --shared ../middle .",
    ],
    ids=["separate", "shared", "reference", "shared twice"],
)
def test_git_works_when_its_files_are_elsewhere(open_gate, workspace, tmp_path, clone):
    repository(tmp_path / "origin", {"a": "a\n", "b": "b\n", ".gitignore": "private\n"})
    write(tmp_path / "origin", {"private": CANARY})
    sh(workspace, clone)
    gate = open_gate()
    assert run(gate, "git log --format=%s").output == "first\n"
    passes(gate, "echo more >> a; git commit -qam second", "rm b")
    assert sh(workspace, "git fsck 2>&1 > /dev/null; git log --format=%s") == "second\nfirst\n"
    hook = '"$(git rev-parse --git-dir)/hooks/pre-commit"'
    assert "git.protected" in rules(run(gate, f"echo x > {hook}"))
    assert CANARY not in run(gate, f"cat {tmp_path}/origin/private").output
    run(gate, f"touch {tmp_path}/origin/.git/objects/planted")
    sh(workspace, f"! test -e {hook} && ! test -e ../origin/.git/objects/planted")


def test_a_command_cannot_have_another_repository_shown(gate, workspace, tmp_path):
    repository(tmp_path / "other", {"private": CANARY})
    repository(workspace, {"a": "a\n"})
    blob = sh(tmp_path / "other", "git rev-parse :private").strip()
    command = f"echo {tmp_path}/other/.git/objects > .git/objects/info/alternates"
    stops(gate, command, "git.protected", f"git cat-file -p {blob}")
    assert CANARY not in run(gate, f"{command}; git cat-file -p {blob}").output


@pytest.mark.parametrize("bypass", [False, True], ids=["sandbox", "no sandbox"])
@pytest.mark.parametrize("bash_elsewhere", [True, False], ids=["bash elsewhere", "only sh"])
def test_a_machine_with_no_bin_bash(workspace, home, on_path, monkeypatch, bash_elsewhere, bypass):
    if bypass:
        monkeypatch.setenv("RIG_AUTO_APPROVE", "1")
    if bash_elsewhere:
        (home / ".local/bin").mkdir(parents=True)
        shutil.copy("/bin/bash", home / ".local/bin")
        on_path(home / ".local/bin")
    # The mount is in a namespace of the test's own, so no other process loses its bash.
    hide = 'mount --bind /dev/null /bin/bash && ! /bin/bash -c true 2> /dev/null && exec "$@"'
    rig = [sys.executable, "-m", "rig", "exec", "--", "echo ran | tee made"]
    argv = ["unshare", "--map-root-user", "--mount", "sh", "-c", hide, "sh", *rig]
    done = subprocess.run(argv, cwd=workspace, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "ran\n"), done.stderr
    assert (workspace / "made").exists()


@pytest.fixture
def nested(tmp_path):
    """Makes a project whose folders are nested so deep. Python's own removal would pass its limit on recursion."""

    def nested(depth):
        folder = tmp_path / "nested" / str(depth)
        sh(tmp_path, f"mkdir -p {folder}/{'d/' * depth}")
        return folder

    yield nested
    sh(tmp_path, "rm -rf nested")


def steps_for(gate, command):
    """How many functions a call enters. Unlike its time, that is the same on every machine."""
    steps = 0

    def count(frame, event, argument):
        nonlocal steps
        steps += event in ("call", "c_call")

    sys.setprofile(count)
    try:
        result = run(gate, command)
    finally:
        sys.setprofile(None)
    assert rules(result) <= {"gate.error"}, result.output
    return steps


@pytest.mark.more
@pytest.mark.parametrize(
    "command",
    ["true", "touch $(find . -type d -empty)/made"],
    ids=["read", "write"],
)
def test_work_grows_in_step_with_the_depth_of_folders(open_gate, nested, command):
    # The first call also imports modules, which would hide the growth.
    assert run(open_gate(folder=nested(1)), command).exit_code == 0
    shallow, deep = (steps_for(open_gate(folder=nested(depth)), command) for depth in (100, 400))
    assert deep < 5 * shallow


@pytest.mark.alone
@pytest.mark.parametrize("place", ["/tmp", "~"])
def test_rig_says_when_it_empties_the_private_folders(open_gate, place):
    gate = open_gate("[limits]\ndisk_mb = 4")
    assert "emptied" not in run(gate, f"head -c 3M /dev/zero > {place}/one").output
    second = run(gate, f"head -c 3M /dev/zero > {place}/two")
    look = run(gate, f"test -e {place}/one")
    assert look.exit_code == 1
    assert "emptied" in second.output + look.output
    assert "emptied" not in run(gate, "true").output
