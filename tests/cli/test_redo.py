"""An undo can be undone."""

import pytest
from cli.launch import rig_in
from gate.scenes import passes, project, stops
from support import sh, snapshot, write

from rig import Gate


def land(folder, *commands):
    with Gate(folder) as gate:
        passes(gate, *commands)


def test_redo_puts_back_every_kind_of_change(workspace):
    project(workspace)
    before = snapshot(workspace, [".git"])
    land(workspace, "echo new > notes; chmod +x src/f2; rm docs/d1; mkdir d; ln -s ../notes d/link; seq 300000 > big")
    after = snapshot(workspace, [".git"])
    assert rig_in(workspace, "redo").stdout == "Nothing to redo.\n"
    rig_in(workspace, "undo")
    assert snapshot(workspace, [".git"]) == before
    assert rig_in(workspace, "redo").stdout.startswith("Redid: ")
    assert snapshot(workspace, [".git"]) == after
    assert rig_in(workspace, "redo").stdout == "Nothing to redo.\n"
    assert "M notes\n" in rig_in(workspace, "diff", "--names").stdout
    rig_in(workspace, "undo")
    assert snapshot(workspace, [".git"]) == before


def test_redo_goes_on_through_earlier_undos(workspace):
    land(workspace, "echo 1 > a", "echo 2 > a", "echo 3 > a")
    seen = []
    for command in ("undo", "undo", "redo", "redo"):
        rig_in(workspace, command)
        seen.append((workspace / "a").read_text())
    assert seen == ["2\n", "1\n", "2\n", "3\n"]


def test_one_redo_puts_back_all_that_undo_all_took(workspace):
    project(workspace)
    land(workspace, "echo x > made; git add made", "git commit -qm made", "git mv made moved")
    after = snapshot(workspace, [".git"]), sh(workspace, "git log; git status --short")
    rig_in(workspace, "undo", "--all")
    assert "made" not in sh(workspace, "git log; git status --short")
    rig_in(workspace, "redo")
    assert (snapshot(workspace, [".git"]), sh(workspace, "git log; git status --short")) == after
    sh(workspace, "git fsck")


@pytest.mark.parametrize(
    "edited", ["changed", pytest.param("made", marks=pytest.mark.more), pytest.param("removed", marks=pytest.mark.more)]
)
def test_redo_never_overwrites_a_later_edit(workspace, edited):
    write(workspace, {"changed": "old\n"})
    land(workspace, "echo x > removed", "echo new > changed; echo new > made; rm removed", "echo x > last")
    rig_in(workspace, "undo")
    rig_in(workspace, "undo")
    write(workspace, {edited: "mine\n"})
    before = snapshot(workspace)
    assert edited in rig_in(workspace, "redo", code=1).stderr
    assert snapshot(workspace) == before


def test_a_conflict_in_any_step_of_a_redo_changes_nothing(workspace):
    land(workspace, "echo 1 > first", "echo 2 > second")
    rig_in(workspace, "undo", "--all")
    write(workspace, {"second": "mine\n"})
    before = snapshot(workspace)
    rig_in(workspace, "redo", code=1)
    assert snapshot(workspace) == before


def test_undo_and_redo_do_not_change_whose_a_file_is(workspace):
    write(workspace, {"notes": "mine\n"})
    land(workspace, "echo more >> notes; echo x > made")
    rig_in(workspace, "undo")
    rig_in(workspace, "redo")
    with Gate(workspace) as gate:
        stops(gate, "rm notes", "remove.unrestorable", "! test -e notes")
        passes(gate, "rm made")
