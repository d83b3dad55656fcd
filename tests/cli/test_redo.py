"""An undo can be undone."""

import pytest
from cli.launch import rig_in
from gate.scenes import passes, project, stops
from support import sh, snapshot, write

from rig import Gate


def land(folder, *commands):
    with Gate(folder) as gate:
        passes(gate, *commands)


@pytest.mark.more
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


@pytest.mark.more
def test_redo_goes_on_through_earlier_undos(workspace):
    land(workspace, "echo 1 > a", "echo 2 > a", "echo 3 > a")
    seen = []
    for command in ("undo", "undo", "redo", "redo"):
        rig_in(workspace, command)
        seen.append((workspace / "a").read_text())
    assert seen == ["2\n", "1\n", "2\n", "3\n"]


@pytest.mark.more
def test_one_redo_puts_back_all_that_undo_all_took(workspace):
    project(workspace)
    land(workspace, "echo x > made; git add made", "git commit -qm made", "git mv made moved")
    after = snapshot(workspace, [".git"]), sh(workspace, "git log; git status --short")
    rig_in(workspace, "undo", "--all")
    assert "made" not in sh(workspace, "git log; git status --short")
    rig_in(workspace, "redo")
    assert (snapshot(workspace, [".git"]), sh(workspace, "git log; git status --short")) == after
    sh(workspace, "git fsck")


@pytest.mark.more
@pytest.mark.parametrize("edited", ["changed", "made", "removed"])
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


@pytest.mark.more
def test_undo_and_redo_do_not_change_whose_a_file_is(workspace):
    write(workspace, {"notes": "mine\n"})
    land(workspace, "echo more >> notes; echo x > made")
    rig_in(workspace, "undo")
    rig_in(workspace, "redo")
    with Gate(workspace) as gate:
        stops(gate, "rm notes", "remove.unrestorable", "! test -e notes")
        passes(gate, "rm made")


@pytest.mark.more
def test_a_merged_redo_goes_on_top_of_a_later_commit(workspace):
    project(workspace)
    land(workspace, "echo theirs > made; git add made; git commit -qm theirs", "git status")
    assert "took back what it did in git" in rig_in(workspace, "undo").stdout
    sh(workspace, "echo mine > later; git add later; git commit -qm mine")
    assert "rig redo --merge" in rig_in(workspace, "redo", code=1).stderr
    assert not (workspace / "made").exists()
    assert rig_in(workspace, "redo", "--merge").stdout.startswith("Redid: ")
    assert sh(workspace, "git log -2 --format=%s; cat made later").split() == ["theirs", "mine", "theirs", "mine"]
    assert rig_in(workspace, "redo").stdout == "Nothing to redo.\n"
    rig_in(workspace, "undo")
    assert not (workspace / "made").exists() and sh(workspace, "git log -1 --format=%s").strip() == "mine"


@pytest.mark.more
def test_a_merged_redo_that_clashes_loses_neither_side(workspace):
    project(workspace)
    land(workspace, "echo theirs > src/f2")
    rig_in(workspace, "undo")
    write(workspace, {"src/f2": "mine\n"})
    assert "rig redo --keep-both" in rig_in(workspace, "redo", "--merge", code=1).stderr
    assert (workspace / "src/f2").read_text() == "mine\n"
    rig_in(workspace, "redo", "--keep-both")
    assert {"mine", "theirs", "======="} <= set((workspace / "src/f2").read_text().split())


@pytest.mark.more
def test_an_undo_says_when_the_users_git_work_is_in_the_way(workspace):
    project(workspace)
    land(workspace, "echo theirs > made; git add made; git commit -qm theirs")
    sh(workspace, "echo mine > later; git add later; git commit -qm mine")
    assert "You have used git since" in rig_in(workspace, "undo", code=1).stderr
    assert "left git's commits and index as they are" in rig_in(workspace, "undo", "--keep-edited").stdout
    assert not (workspace / "made").exists() and sh(workspace, "git log -1 --format=%s").strip() == "mine"
