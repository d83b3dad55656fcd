"""Less common git work asks when something of the user's is lost, and only then."""

import pytest
from gate.scenes import passes, stops, stops_last, ungated
from support import repository, sh

from rig import Gate

MANY = "mkdir m; for n in $(seq 60); do echo $n > m/$n; done; git add m; git commit -qm many"


@pytest.fixture
def project(workspace):
    repository(workspace, {"a": "a\n", ".github/ci.yml": "test\n"})
    return workspace


def test_taking_back_the_commit_of_a_removal_does_not_count_it_again(project):
    sh(project, MANY)
    sh(project, "git rm -qr m; git commit -qm gone; git branch kept")
    with Gate(project) as gate:
        passes(gate, "git reset -q --soft HEAD~1")
    assert "D  m/60" in sh(project, "git status --short")


@pytest.mark.more
def test_leaving_the_users_commit_on_a_detached_head_asks(project):
    sh(project, "git checkout -q --detach; echo mine > d; git add d; git commit -qm d")
    steps = ["git commit -q --allow-empty -m rig", "git commit -q --allow-empty --amend -m x", "git checkout -q main"]
    stops_last(project, steps, "git.history", "! git log --all -p | grep mine")
    with Gate(project) as gate:
        passes(gate, "git reset -q HEAD~1", "git commit -q --amend -m e", "git branch kept; git checkout -q main")


def test_committing_an_untracked_file_to_a_branch_and_leaving_it_in_one_call(project):
    sh(project, "echo mine > notes")
    steps = ["git checkout -qb t; git add -A; git commit -qm t; git checkout -q main", "git branch -D t"]
    stops_last(project, steps, "edit.revert", "! git log --all -p | grep mine")


@pytest.mark.more
def test_pruning_does_nothing_to_the_real_repository(project):
    prune = "git reflog expire --expire=now --all; git gc -q --prune=now"
    with Gate(project) as gate:
        passes(gate, "echo 1 >> a; git stash -q", f"git stash drop -q; {prune}")
        passes(gate, "echo 2 >> a; git commit -qam rig", f"git reset -q --hard HEAD~1; {prune}")
    mine = sh(project, "git commit -q --allow-empty -m mine; git rev-parse HEAD; git reset -q HEAD~1").strip()
    ungated(project, [prune, f"! git cat-file -e {mine}"])
    with Gate(project) as gate:
        passes(gate, prune)
    sh(project, f"git log --reflog | grep {mine}")


@pytest.mark.parametrize(
    "command", ["git merge -q HEAD@{1}", "git branch again HEAD@{1}", "git merge -q --squash HEAD@{1}"]
)
def test_a_protected_change_that_the_user_threw_away_is_not_accepted(project, command):
    sh(project, "git checkout -q --detach; echo unsafe > .github/ci.yml; git commit -qam x; git checkout -q main")
    stops_last(project, [command], "path.protected", "{ git log --branches -p; cat .github/ci.yml; } | grep unsafe")


def test_going_back_to_before_a_rebase_of_a_protected_change_is_free(project):
    sh(project, "git checkout -qb f; echo new > .github/ci.yml; git commit -qam f; git checkout -q main")
    old = sh(project, "echo b >> a; git commit -qam b; git checkout -q f; git rev-parse HEAD")
    with Gate(project) as gate:
        passes(gate, "git rebase -q main")
        passes(gate, "git checkout -q --detach ORIG_HEAD")
    assert sh(project, "git rev-parse HEAD") == old


def test_squashing_the_users_protected_change_is_free(project):
    sh(project, "git checkout -qb f; echo new > .github/ci.yml; git commit -qam f; git checkout -q main")
    with Gate(project) as gate:
        passes(gate, "git merge -q --squash f", "git reset -q --hard", "git merge -q --squash f", "git commit -qm f")
    assert sh(project, "git show main:.github/ci.yml") == "new\n"


def test_pruning_a_work_tree_asks_if_a_commit_goes_with_it(project):
    sh(project, "git worktree add -q ../elsewhere -b w; mv ../elsewhere ../moved")
    with Gate(project) as gate:
        sh(project.parent / "moved", "git checkout -q --detach; git commit -q --allow-empty -m mine")
        stops(gate, "git worktree prune", "git.history", "! git log --all | grep mine")


@pytest.mark.parametrize(
    ("users_start", "command"),
    [
        ("git symbolic-ref refs/remotes/origin/HEAD refs/remotes/origin/gone; ! git fsck", "git gc -q"),
        (
            "git commit -qam one; git branch lower; git commit -qm two --allow-empty; git switch -qc base HEAD~2\n"
            "git commit -qm base --allow-empty; git switch -q main",
            "git rebase -q --update-refs base",
        ),
    ],
    ids=["a flaw that was there before", "stacked branches"],
)
def test_no_false_alarm_about_damage_or_lost_commits(workspace, users_start, command):
    repository(workspace, {"file": "text\n"})
    sh(workspace, f"echo more >> file; {users_start}")
    with Gate(workspace) as gate:
        passes(gate, command)


@pytest.mark.more
def test_git_takes_the_files_that_landed_for_unchanged(workspace):
    repository(workspace, {"file": "text\n"})
    with Gate(workspace) as gate:
        # Git compares whole seconds, so the file has to land in a later one than it was written in.
        passes(gate, "echo more >> file; touch -d '1 hour ago' file; git commit -qam more; sleep 1")
    sh(workspace, "git diff-index --quiet HEAD && git reset -q --keep HEAD~1")


@pytest.mark.more
def test_a_tracked_secret_in_a_sparse_checkout(workspace):
    repository(workspace, {".env.test": "API_TOKEN=canary-8f3a1c-canary\n", "src/file": "text\n"})
    sh(workspace, "git sparse-checkout set src")
    with Gate(workspace) as gate:
        passes(gate, "echo more >> src/file; git commit -qam more")
    assert sh(workspace, "git show --format= --name-only") == "src/file\n"


def test_git_still_sees_a_change_of_line_ends(workspace):
    repository(workspace, {"file": "text\n", "other": "text\n"})
    with Gate(workspace) as gate:
        passes(gate, "printf 'text\\r\\n' > file; touch -d '1 hour ago' file; echo more >> other; git add other")
    assert sh(workspace, "git diff --name-only") == "file\n"


DROP = "git -c sequence.editor='sed -i s/^pick/drop/' rebase -qi main"
WORK = "echo mine > work; git add work"
MOVE_ON = "git switch -q main; echo on >> file; git commit -qam on; git switch -q feature"


@pytest.mark.parametrize(
    ("users_start", "command"),
    [
        (f"{WORK}; git commit -qm work; {MOVE_ON}", DROP),
        pytest.param(f"{WORK}; git commit -qm work; {MOVE_ON}; git merge --no-edit main", DROP, marks=pytest.mark.more),
        (
            f"touch a; git add a; git commit -qm a; {MOVE_ON}; git merge --no-commit main; {WORK}; git commit -qm m",
            "git rebase -qf main",
        ),
    ],
    ids=["the only commit", "beside a merge", "in a merge"],
)
def test_a_rebase_that_leaves_the_users_work_out_asks(workspace, users_start, command):
    repository(workspace, {"file": "text\n"})
    sh(workspace, f"git switch -qc feature; {users_start}")
    with Gate(workspace) as gate:
        stops(gate, command, "git.history", "! git grep -q mine feature")


def test_a_rebase_may_leave_out_commits_that_their_own_branch_keeps(workspace):
    repository(workspace, {"file": "text\n"})
    sh(workspace, f"git switch -qc base; touch b; git add b; git commit -qm b; git switch -qc feature; {WORK}")
    sh(workspace, f"git commit -qm work; {MOVE_ON}")
    with Gate(workspace) as gate:
        passes(gate, "git rebase -q --onto main base")
