"""No landing, undo or redo reverts what the user has since done in git."""

import pytest
from drafts.steps import more, status, subjects
from gate.scenes import passes
from store.in_process import attempt, rig
from support import repository, run, sh, write

from rig import Call, Gate

ASKS = "mkdir -p .github/workflows; echo x > .github/workflows/w.yml"


@pytest.fixture
def dirty(workspace):
    repository(workspace, {"a": "a\n", "b": "b\n"})
    write(workspace, {"a": "a\nmine\n", "notes": "mine\n"})
    return workspace


def diverge(folder):
    repository(folder, {"a": "a\n"})
    sh(folder, "git switch -qc side; echo side > a; git commit -qam side; git switch -q -")
    sh(folder, "echo main > a; git commit -qam main")


def run_while(folder, command, users):
    """The user's command runs once the call has done its work, and before it is judged."""
    with Gate(folder) as gate:
        return gate.submit(Call("run", {"command": f"{command}; printf ."}), watch=lambda *_: sh(folder, users))


@pytest.mark.parametrize(("command", "path"), [("git stash -q", "a"), more("git stash -qu", "notes")])
def test_a_commit_made_while_a_call_runs_stays_in_the_files(dirty, command, path):
    result = run_while(dirty, command, f"git add {path}; git commit -qm mine {path}")
    assert result.held and not result.landed
    attempt(dirty, "review", "land", result.held)
    assert "mine" in (dirty / path).read_text()


def test_with_no_commit_the_same_call_sets_the_edit_aside(dirty):
    assert run_while(dirty, "git stash -q", "git status").landed
    assert (dirty / "a").read_text() == "a\n"


def test_a_commit_of_other_files_holds_up_no_call(dirty):
    assert run_while(dirty, "echo agent >> b", "git commit -qam mine").landed
    assert (dirty / "b").read_text() == "b\nagent\n"


@pytest.mark.more
def test_a_redo_does_not_revert_a_later_commit(dirty):
    with Gate(dirty) as gate:
        passes(gate, "git stash -q")
    rig(dirty, "undo")
    sh(dirty, "git commit -qam mine")
    assert "--merge" in attempt(dirty, "redo").stderr
    attempt(dirty, "redo", "--merge")
    assert (dirty / "a").read_text() == "a\nmine\n"


def test_a_commit_of_other_files_holds_up_no_redo(dirty):
    with Gate(dirty) as gate:
        passes(gate, "echo agent >> b")
    rig(dirty, "undo")
    sh(dirty, "git commit -qam mine")
    rig(dirty, "redo")
    assert (dirty / "b").read_text() == "b\nagent\n"


@pytest.mark.parametrize("way", ["held", "undone"])
@pytest.mark.parametrize("merge", ["--no-ff -m merged", more("--ff-only")])
@pytest.mark.parametrize("amends", [True, False])
def test_waiting_work_does_not_bring_back_a_commit_that_was_amended_away(workspace, way, merge, amends):
    repository(workspace, {"a": "a\n"})
    sh(workspace, "git switch -qc side; echo token > key; git add key; git commit -qm leak; git switch -q -")
    with Gate(workspace) as gate:
        result = run(gate, f"git merge -q {merge} side; {ASKS if way == 'held' else ''}")
    if way == "undone":
        rig(workspace, "undo")
    if amends:
        sh(
            workspace,
            "git switch -q side; git rm -q key; git commit -q --amend --allow-empty -m clean; git switch -q -",
        )
    attempt(workspace, *(("review", "land", result.held) if way == "held" else ("redo",)))
    assert ("leak" in subjects(workspace)) != amends


def test_an_undo_does_not_move_head_under_the_users_merge(workspace):
    diverge(workspace)
    with Gate(workspace) as gate:
        passes(gate, "echo agent > b; git add b; git commit -qm agent")
    sh(workspace, "! git merge side")
    assert attempt(workspace, "undo").code == 1 and "agent" in subjects(workspace)
    sh(workspace, "git merge --abort")
    rig(workspace, "undo")
    assert "agent" not in subjects(workspace) and status(workspace) == []


def test_a_stopped_am_cannot_leave_a_patch_that_nothing_has_judged(workspace):
    repository(workspace, {"a": "a\n"})
    patches = f"echo 1 > a; git commit -qam one; {ASKS}; git add -A; git commit -qm two; git format-patch -q -2"
    sh(workspace, f"{patches}; git reset -q --hard HEAD~2; git reflog expire --expire=all --all; git gc -q --prune=now")
    sh(workspace, "echo other > a; git commit -qam other")
    with Gate(workspace) as gate:
        assert run(gate, "git am *.patch").held
    sh(workspace, "! git am --skip")
    assert not (workspace / ".github").exists()
    sh(workspace, "! git am *.patch; git am --skip")
    assert (workspace / ".github/workflows/w.yml").exists()


def test_nor_does_an_undo_of_several_move_head_under_the_users_merge(workspace):
    diverge(workspace)
    with Gate(workspace) as gate:
        passes(gate, "echo agent > b; git add b; git commit -qm agent", "echo agent > c")
    sh(workspace, "! git merge side")
    assert attempt(workspace, "undo", "--all").code == 1 and "agent" in subjects(workspace)


@pytest.mark.more
def test_the_agents_own_stopped_rebase_holds_up_no_undo(workspace):
    diverge(workspace)
    with Gate(workspace) as gate:
        passes(gate, "git commit -q --allow-empty -m agent")
        result = run(gate, f"git rebase side; {ASKS}")
    rig(workspace, "review", "land", result.held)
    for command in (["undo"], ["redo"], ["undo", "--all"]):
        rig(workspace, *command)
    assert not (workspace / ".git/rebase-merge").exists() and "agent" not in subjects(workspace)


@pytest.mark.more
@pytest.mark.parametrize("amends", [True, False])
def test_a_redo_of_several_does_not_bring_back_a_commit_that_was_amended_away(workspace, amends):
    repository(workspace, {"a": "a\n"})
    sh(workspace, "git switch -qc side; echo token > key; git add key; git commit -qm leak; git switch -q -")
    with Gate(workspace) as gate:
        passes(gate, "echo agent >> a; git commit -qam agent", "git merge -q -m merged side", "echo more >> a")
    rig(workspace, "undo", "--all")
    if amends:
        sh(workspace, "git switch -q side; git commit -q --amend -m clean; git switch -q -")
    attempt(workspace, "redo")
    assert ("leak" in subjects(workspace)) != amends


@pytest.mark.more
@pytest.mark.parametrize("commit", ["", "git commit -qam two"])
def test_merged_redos_do_not_take_the_agents_earlier_commit_for_the_users(workspace, commit):
    repository(workspace, {"a": "1\n2\n3\n4\n"})
    with Gate(workspace) as gate:
        passes(gate, "echo one >> a; git commit -qam one", f"sed -i /one/d a; {commit}")
    rig(workspace, "undo", "--all")
    sh(workspace, "sed -i 1imine a; git commit -qam mine")
    rig(workspace, "redo", "--merge")
    rig(workspace, "redo", "--merge")
    assert (workspace / "a").read_text() == "mine\n1\n2\n3\n4\n"


@pytest.mark.more
@pytest.mark.parametrize("deletes", [True, False])
def test_after_a_prune_an_undo_still_keeps_the_last_ref_to_the_users_commit(workspace, deletes):
    diverge(workspace)
    with Gate(workspace) as gate:
        passes(
            gate, "echo b > b; git add b; git commit -qm agent", "git branch copy side; git commit -q --amend -m new"
        )
    if deletes:
        sh(workspace, "git branch -qD side")
    sh(workspace, "git reflog expire --expire=all --all; git gc -q --prune=now")
    assert attempt(workspace, "undo").code == deletes
    assert "side" in sh(workspace, "git log --all --format=%s")


def test_a_stopped_am_cannot_leave_even_its_only_patch(workspace):
    repository(workspace, {"a": "a\n"})
    sh(workspace, f"echo 1 > a; {ASKS}; git add -A; git commit -qm one; git format-patch -q -1; git reset -q --hard @~")
    with Gate(workspace) as gate:
        assert run(gate, "echo other > a; git am *.patch; git checkout -q a").held
    assert not (workspace / ".git/rebase-apply").exists()
