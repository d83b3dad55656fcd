"""Git rewrites its index when it only looks at the files. That is no edit."""

import subprocess

import pytest
from cli.launch import command_line, rig_in
from gate.scenes import passes
from support import repository, sh, write

from rig import Gate

FORMATS = {
    "version 2": "true",
    "version 4": "git update-index --index-version 4",
    "untracked cache": "git config feature.manyFiles true; git update-index --index-version 4 --untracked-cache",
    "split": "git config core.splitIndex true; git update-index --split-index",
}


def edited_project(folder, users_start="true"):
    repository(folder, {"README": "hello\n", "other": "other\n", "sub/a": "a\n", "sub/ab": "ab\n"})
    sh(folder, users_start)
    write(folder, {"README": "hello\nedited\n"})


def refresh(folder, command="git status", day=1):
    before = (folder / ".git/index").read_bytes()
    sh(folder, f"touch -d 2020-01-0{day} other sub/*; {command}")
    assert (folder / ".git/index").read_bytes() != before


def add_readme(folder, meanwhile):
    """Run `git add` through the gate. The command lasts until `meanwhile` has returned."""
    argv = command_line("exec", "git add README; echo added; read line")
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(argv, cwd=folder, text=True, **pipes) as rig:
        assert rig.stdout.readline() == "added\n"
        meanwhile()
        message = rig.communicate("go on\n", timeout=60)[1]
    return rig.returncode, message


def staged(folder):
    return sh(folder, "git diff --cached --name-only").split()


@pytest.mark.parametrize(
    ("form", "look"),
    [
        ("version 2", "git status"),
        ("version 4", "git diff"),
        ("split", "git status"),
        pytest.param("untracked cache", "git status", marks=pytest.mark.more),
    ],
)
def test_a_look_during_a_command_does_not_hold_it(workspace, form, look):
    edited_project(workspace, FORMATS[form])
    code, message = add_readme(workspace, lambda: refresh(workspace, look))
    assert (code, staged(workspace)) == (0, ["README"]), message


def test_what_the_user_stages_during_a_command_stays(workspace):
    edited_project(workspace)
    code, message = add_readme(workspace, lambda: sh(workspace, "echo mine >> other; git add other"))
    assert (code, staged(workspace)) == (0, ["README", "other"]), message


def test_another_version_that_the_user_stages_during_a_command_holds_it(workspace):
    edited_project(workspace)
    code, message = add_readme(workspace, lambda: sh(workspace, "echo mine >> README; git add README"))
    assert code == 125 and "clash.changed" in message
    assert "mine" in sh(workspace, "git show :README")


@pytest.mark.more
@pytest.mark.parametrize(
    "form",
    [
        "version 4",
        "split",
        "version 2",
        "untracked cache",
    ],
)
def test_a_look_does_not_stop_an_undo_or_a_redo(workspace, form):
    edited_project(workspace, FORMATS[form])
    with Gate(workspace) as gate:
        passes(gate, "git commit -qam edited")
    refresh(workspace)
    rig_in(workspace, "undo")
    assert sh(workspace, "git log --format=%s; git status --short") == "first\n M README\n"
    refresh(workspace, day=2)
    rig_in(workspace, "redo")
    assert sh(workspace, "git log --format=%s; git status --short") == "edited\nfirst\n"


@pytest.mark.more
def test_what_the_user_staged_since_stays_through_an_undo(workspace):
    edited_project(workspace, FORMATS["version 4"])
    with Gate(workspace) as gate:
        passes(gate, "git add README")
    sh(workspace, "echo mine >> other; git add other")
    rig_in(workspace, "undo")
    assert staged(workspace) == ["other"]
    rig_in(workspace, "redo")
    sh(workspace, "echo mine >> README; git add README")
    rig_in(workspace, "undo", code=1)
    assert staged(workspace) == ["README", "other"] and "mine" in sh(workspace, "git show :README")
