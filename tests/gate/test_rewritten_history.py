"""Amends and rebases pass when they keep the user's changes, and rig's own commits and switches hide no loss."""

import pytest
from cli.launch import rig_in
from drafts.steps import more
from gate.scenes import passes, stops, stops_last
from support import run, sh

from rig import Gate

# The user's branch has three commits, of which the first and the last edit one file. `main` has moved on.
# Each has a date of its own, by which its successor is known.
SCENE = """set -e
git init -q --template= .; mkdir src
text() { seq -f "$1 line %g holds a value" 30; }
text a > src/a; text b > src/b; git add -A; git commit -qm base --date 2020-01-01T12:00
git switch -qc feature
sed -i '5c the first change is precious' src/a; git commit -qam first --date 2020-01-02T12:00
text new > src/new; git add -A; git commit -qm second --date 2020-01-03T12:00
sed -i '25c the third change' src/a; git commit -qam third --date 2020-01-04T12:00
git switch -q main; sed -i '3c moved on' src/b; git commit -qam on --date 2020-01-05T12:00; git switch -q feature
"""
PARAGRAPH = "a paragraph of the user's that took an hour to write, and of which there is no other copy at all"
AGENTS_LINES = "seq -f 'the agent wrote line %g' 60 >> src/b; git commit -qam agent"


def on_main(commands):
    return f"git switch -q main; {commands}; git add -A; git commit -qm upstream; git switch -q feature"


def edit_list(script):
    return f"GIT_EDITOR=true git -c sequence.editor=\"sed -i '{script}'\" rebase -qi main"


CLASH = on_main("sed -i '5c a clash' src/a")
SETTLE = "sed -i '5,9c a clash, and the first change'"


@pytest.fixture
def project(workspace):
    sh(workspace, SCENE)
    return workspace


@pytest.mark.parametrize(
    ("users_step", "steps"),
    [
        ("true", [edit_list("1d")]),
        (CLASH, ["! git rebase -q main", "git rebase --skip"]),
        more(CLASH, ["git rebase -q -X ours main"]),
        more("true", [f"{edit_list('1d')}; git switch -q main; git merge -q feature; git branch -qd feature"]),
        ("true", ["git switch -q main; git commit -q --amend -m other; git branch -qD feature"]),
        ("git reset -q --hard HEAD~2", ["git commit -q --amend -m other; git reset -q --hard main"]),
    ],
    ids=["dropped", "skipped", "overruled", "dropped and merged", "another branch amended", "amended and reset"],
)
def test_leaving_out_a_commit_asks_though_others_change_its_file(project, users_step, steps):
    sh(project, users_step)
    stops_last(project, steps, "git.history", "! git log --branches -p | grep -q precious")


def test_the_question_counts_only_the_commit_that_is_left_out(project):
    commit = sh(project, "git rev-parse HEAD~2")[:10]
    with Gate(project) as gate:
        assert f"drops 1 commit of yours from .git ({commit})" in run(gate, edit_list("1d")).refused[0].reason


def test_deleting_the_copy_from_before_the_users_own_amend_asks(project):
    sh(project, "git branch backup; git checkout -q HEAD~ src/a; git commit -q --amend --allow-empty -m less")
    stops_last(project, ["git branch -qD backup"], "git.history", "! git log --branches -p | grep -q 'third change'")


@pytest.mark.parametrize(
    ("users_step", "steps"),
    [
        ("true", ["git rebase -q main; git switch -q main; git merge -q feature; git branch -qd feature"]),
        more("true", ["git commit -q --amend -m better; git branch -m better"]),
        ("true", ["git rebase -q main; git rm -q src/new; git commit -qm less"]),
        more(on_main("git mv src lib"), ["git -c merge.directoryRenames=true rebase -q main"]),
        (
            CLASH,
            ["! git rebase -q main", f"{SETTLE} src/a; git add -u; GIT_EDITOR=true git rebase --continue"],
        ),
        ("true", ["echo x > x; git add x; git commit -qm x", "git rebase -q main", "git reset -q --soft HEAD~"]),
    ],
    ids=["merged", "renamed", "gone on", "folder renamed", "settled", "rig's own"],
)
def test_a_rewrite_that_keeps_the_work_passes(project, users_step, steps):
    sh(project, users_step)
    with Gate(project) as gate:
        passes(gate, *steps)


def test_one_of_two_commits_with_the_same_subject_and_date_is_missed(project):
    again = "git commit -qam wip --date '2020-01-01 12:00'"
    sh(project, f"echo alpha beta >> src/a; {again}; echo gamma >> src/new; {again}")
    stops_last(project, [edit_list("4d")], "git.history", "! git log --branches -p | grep -q alpha")


@pytest.mark.more
def test_a_commit_that_stands_in_for_the_users_is_not_rigs_to_drop(project):
    steps = ["echo x > x; git add x; git commit -qm x", edit_list(""), *["git reset -q --hard HEAD~1"] * 2]
    stops_last(project, steps, "git.history", "! git log --branches -p | grep -q 'third change'")


@pytest.mark.parametrize(
    ("users_step", "rigs_step", "path"),
    [
        ("git switch -q main", "git switch -q feature", "src/new"),
        ("true", AGENTS_LINES, "src/b"),
        ("true", "seq -f 'rig %g' 200 >> src/b", "src/b"),
    ],
    ids=["switch", "commit", "edit"],
)
def test_an_edit_on_top_of_what_rig_left_is_guarded(project, users_step, rigs_step, path):
    sh(project, users_step)
    with Gate(project) as gate:
        passes(gate, rigs_step)
        sh(project, f'echo "{PARAGRAPH}" >> {path}')
        stops(gate, f"sed -i /paragraph/d {path}; echo more >> {path}", "wipe.file", f"! grep -q paragraph {path}")


def test_the_users_edit_to_rigs_file_is_followed_through_later_calls(project):
    with Gate(project) as gate:
        passes(gate, "seq -f 'rig wrote line %g' 200 > made")
        sh(project, f'echo "{PARAGRAPH}" >> made')
        passes(gate, "echo more >> made", "mv made moved")
        stops(gate, "sed -i /paragraph/d moved", "wipe.file", "! grep -q paragraph moved")


@pytest.mark.parametrize("rigs_last_step", [more("true"), "echo again >> src/new"])
def test_text_from_a_commit_that_the_user_takes_back_is_theirs(project, rigs_last_step):
    with Gate(project) as gate:
        passes(gate, "echo more >> src/new")
        sh(project, "echo a note of mine >> src/new")
        passes(gate, rigs_last_step)
        sh(project, "git reset -q HEAD~2")
        stops(
            gate, "sed -i /value/d src/new", "wipe.file", "! { git log --branches -p; cat src/new; } | grep 'new line'"
        )


@pytest.mark.parametrize("rigs_step", [AGENTS_LINES, AGENTS_LINES.partition(";")[0]], ids=["committed", "on disk"])
def test_rig_may_remove_its_own_lines_around_the_users_edit(project, rigs_step):
    with Gate(project) as gate:
        passes(gate, rigs_step)
        sh(project, "sed -i '1c A title' src/b")
        passes(gate, "sed -i /agent/d src/b")


def test_the_users_text_that_is_left_only_in_rigs_commit_keeps_that_commit(project):
    sh(project, f'echo "{PARAGRAPH}" > notes')
    with Gate(project) as gate:
        passes(gate, "git add notes; git commit -qm notes")
        sh(project, "echo a later line >> notes")
        is_gone = "! { git log --branches -p; cat notes; } | grep -q paragraph"
        stops(gate, "sed -i /paragraph/d notes; git commit -qa --amend -m less", "wipe.file", is_gone)
        sh(project, "sed -i /paragraph/d notes")
        stops(gate, "git reset -q HEAD~", "edit.revert", is_gone)


@pytest.mark.parametrize("edit", ["sed -i '7s/$/;/' src/b", "sed -i 7d src/b"], ids=["a sign", "a line less"])
def test_a_stash_that_changes_no_word_goes_only_once_it_is_applied(project, edit):
    sh(project, f"{edit}; git stash -q; echo more >> src/b; git commit -qam more")
    with Gate(project) as gate:
        stops(gate, "git stash drop -q", "git.history", 'test -z "$(git stash list)"')
        passes(gate, "git stash pop -q")


@pytest.mark.parametrize(
    ("rigs_step", "users_step", "command"),
    [
        ("echo by the agent >> src/a; git commit -qam agent", "! git merge main", "git merge --abort"),
        ("true", "sed -i '5c again' src/a; git commit -qam again; ! git revert HEAD~3", "git revert --abort"),
        (
            "true",
            f"{on_main('git mv src/b src/c')}; echo end >> src/b; git commit -qam end; ! git merge main",
            "git merge --abort",
        ),
        more("true", "git merge main; git checkout --conflict=diff3 src/a", "git merge --abort"),
    ],
    ids=["after rig's commit", "revert", "renamed", "other markers"],
)
def test_a_conflict_that_the_user_has_not_touched_can_be_given_up(project, rigs_step, users_step, command):
    sh(project, CLASH)
    with Gate(project) as gate:
        passes(gate, rigs_step)
        sh(project, f"{users_step}; cp src/a ../conflict; sed -i '5,9c settled by the user' src/a")
        stops(gate, "git checkout -q HEAD src/a", "edit.revert", "! grep -q settled src/a")
        sh(project, "cp ../conflict src/a")
        passes(gate, command)


def test_an_edit_that_adds_no_line_is_the_users_during_a_conflict_too(project):
    sh(project, f"{CLASH}; sed -i 1,20d src/new; ! git merge main")
    stops_last(project, ["git checkout src/new"], "edit.revert", "grep -q 'line 1 ' src/new")


@pytest.mark.more
def test_the_users_new_work_is_named_in_a_file_that_rig_has_committed_before(project):
    with Gate(project) as gate:
        passes(gate, AGENTS_LINES)
        sh(project, f'echo "{PARAGRAPH}" >> src/b')
        passes(gate, "git commit -qam more")
    assert "commits your own uncommitted work in src/b" in rig_in(project, "diff", "--last").stdout


@pytest.mark.more
@pytest.mark.parametrize("tidying", ["true", "git branch -qd packed"])
def test_an_undo_leaves_a_backup_branch_once_the_original_has_gone_back(project, tidying):
    sh(project, "git branch packed HEAD~3; git pack-refs --all")
    with Gate(project) as gate:
        passes(gate, f"git branch backup; {tidying}")
    sh(project, "git commit -q --allow-empty -m more; git merge -q --no-edit main; git commit -q --amend -m other")
    rig_in(project, "undo")
    rig_in(project, "redo")
    sh(project, "git reset -q --hard main")
    rig_in(project, "undo", code=1)
    sh(project, "git log --branches -p | grep -q precious")


@pytest.mark.more
@pytest.mark.parametrize(
    "users_step",
    ["git branch -qD feature", "git branch -m feature other", "git branch -f feature feature~"],
)
def test_an_undo_does_not_switch_to_a_branch_that_has_gone_or_moved(project, users_step):
    with Gate(project) as gate:
        passes(gate, "git switch -q main")
    sh(project, "git pack-refs --all")
    rig_in(project, "undo")
    rig_in(project, "redo")
    sh(project, users_step)
    assert "refs/heads/feature" in rig_in(project, "undo", code=1).stderr
    assert sh(project, "git status -sb") == "## main\n"


@pytest.mark.more
@pytest.mark.parametrize("command", ["git tag old feature", "git tag -am old old feature", "git branch old feature~"])
def test_an_undo_leaves_the_ref_that_is_all_that_holds_the_users_commits(project, command):
    sh(project, "git switch -q main")
    with Gate(project) as gate:
        passes(gate, command)
    rig_in(project, "undo")
    rig_in(project, "redo")
    sh(project, "git branch -qD feature")
    rig_in(project, "undo", code=1)
    sh(project, "git log --all -p | grep -q precious")


def test_the_diff_shows_a_mode_that_only_a_commit_still_has(project):
    with Gate(project) as gate:
        passes(gate, "chmod +x src/a; git commit -qam mode", "chmod -x src/a")
    assert "mode 0755" in rig_in(project, "diff").stdout
