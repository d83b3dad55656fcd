"""What a draft did to branches and stashes lands beside what the user did, and no commit of theirs is made again."""

import pytest
from drafts.steps import land, lands_nothing, more, project, status, subjects, work
from support import sh

COMMIT = "echo draft >> src/b; git commit -qam draft"
MINE = "echo mine >> docs/guide; git commit -qam mine"


def stash(message, file):
    return f"echo {message} >> {file}; git stash -q -m {message}"


def stashes(folder):
    return sh(folder, "git stash list --format=%gs").replace("On main: ", "").split()


def branch(folder):
    return sh(folder, "git branch --show-current").strip()


def has(folder, ref, commit):
    return commit in sh(folder, f"git rev-list {ref}")


@pytest.fixture
def feature(workspace):
    """The id of the user's commit on the branch f. It edits the line that they go on to edit on main."""
    sh(project(workspace), "git switch -qc f; mkdir new; echo f > new/f; echo f >> docs/guide; git rm -q package.json")
    return sh(workspace, "git add -A; git commit -qm feature; git switch -q main; git rev-parse f").strip()


@pytest.mark.more
def test_every_stash_that_the_draft_made_or_dropped_is_carried_over(workspace):
    sh(project(workspace), "; ".join(stash(name, "src/a") for name in ("kept", "popped", "later")))
    work(workspace, f"{stash('one', 'src/b')}; {stash('two', 'src/b')}; git stash pop -q 'stash@{{3}}'")
    sh(workspace, stash("newer", "docs/guide"))
    land(workspace, "--allowed")
    assert stashes(workspace) == ["two", "one", "newer", "later", "kept"]
    assert "+one" in sh(workspace, "git stash show -p 1") and status(workspace) == [" M src/a"]


def test_a_branch_of_the_users_only_moves_forward(workspace, feature):
    work(workspace, f"git switch -q f; {COMMIT}; echo loose >> src/a; git add src/a; echo x > notes")
    sh(workspace, MINE)
    assert "You stay on main" in land(workspace, "--allowed")
    assert subjects(workspace, "f") == ["draft", "feature", "first"] and has(workspace, "f", feature)
    assert (branch(workspace), subjects(workspace)) == ("main", ["mine", "first"])
    assert status(workspace) == ["M  src/a", "?? notes"] and not (workspace / "new").exists()


@pytest.mark.more
def test_head_follows_the_draft_if_the_user_has_not_committed(workspace, feature):
    work(workspace, f"git switch -q f; {COMMIT}")
    sh(workspace, "echo mine >> src/a; git add src/a")
    land(workspace, "--allowed")
    assert (branch(workspace), status(workspace)) == ("f", ["M  src/a"]) and has(workspace, "f", feature)


@pytest.mark.parametrize("ending", ["true", "git switch -q main"])
@pytest.mark.more
def test_commits_are_replayed_on_their_own_branch(workspace, feature, ending):
    work(workspace, f"git switch -q f; {COMMIT}; {ending}")
    sh(workspace, f"git switch -q f; {MINE}; git switch -q main")
    land(workspace, "--allowed")
    assert subjects(workspace, "f") == ["draft", "mine", "feature", "first"] and has(workspace, "f", feature)
    assert (subjects(workspace), status(workspace)) == (["first"], [])


@pytest.mark.parametrize("merge", ["--ff-only", more("--no-ff")])
def test_a_branch_that_the_draft_merged_is_not_copied(workspace, feature, merge):
    work(workspace, f"git merge -q --no-edit {merge} f; {COMMIT}")
    sh(workspace, "echo mine >> src/a; git commit -qam mine")
    land(workspace)
    assert has(workspace, "main", feature) and not status(workspace)
    assert [subjects(workspace).count(each) for each in ("feature", "draft", "mine")] == [1, 1, 1]


@pytest.mark.more
def test_a_new_branch_from_a_branch_of_the_users_stays_on_it(workspace, feature):
    work(workspace, f"git switch -qc fix f; {COMMIT}")
    sh(workspace, MINE)
    land(workspace, "--allowed")
    assert subjects(workspace, "fix") == ["draft", "feature", "first"] and has(workspace, "fix", feature)
    assert (branch(workspace), status(workspace)) == ("main", [])


def test_commits_go_on_a_branch_that_the_user_has_made_for_them(workspace):
    work(project(workspace), COMMIT)
    sh(workspace, "git switch -qc look")
    assert "Its commits are on look" in land(workspace, "--allowed")
    assert (subjects(workspace), subjects(workspace, "main"), status(workspace)) == (["draft", "first"], ["first"], [])


@pytest.mark.more
def test_commits_do_not_go_on_a_branch_that_parted_earlier(workspace, feature):
    sh(workspace, MINE)
    work(workspace, COMMIT)
    sh(workspace, "git switch -q f")
    land(workspace, "--allowed")
    assert (subjects(workspace), subjects(workspace, "main")) == (["feature", "first"], ["draft", "mine", "first"])
    assert not status(workspace)


@pytest.mark.more
def test_an_edit_that_only_fits_the_other_branch_is_a_conflict(workspace, feature):
    work(workspace, f"git switch -q f; {COMMIT}; echo loose >> new/f")
    sh(workspace, MINE)
    assert "new/f: changed meanwhile" in lands_nothing(workspace)
    land(workspace, "--keep-both")
    assert sh(workspace, "git status -s -uall; cat new/f.rig-version") == "?? new/f.rig-version\nf\nloose\n"
    assert subjects(workspace, "f") == ["draft", "feature", "first"]


@pytest.mark.parametrize(
    "in_draft",
    [f"git switch -q f; {COMMIT}; git switch -q main", "git branch -f f $(git commit-tree -p f -m draft main:)"],
)
@pytest.mark.more
def test_a_branch_does_not_move_from_under_the_users_files(workspace, feature, in_draft):
    work(workspace, in_draft)
    sh(workspace, "git switch -q f")
    assert "you have it checked out" in lands_nothing(workspace)
    land(workspace, "--keep-both")
    assert (subjects(workspace), status(workspace)) == (["feature", "first"], [])
    assert subjects(workspace, "rig/night") == ["draft", "feature", "first"]


@pytest.mark.more
def test_keeping_both_keeps_the_other_branches_and_the_stashes(workspace, feature):
    on_f = f"git switch -q f; {COMMIT}; git switch -q main"
    work(workspace, f"{stash('one', 'src/a')}; git tag v1; {on_f}; {COMMIT}")
    sh(workspace, "for b in f main; do git switch -q $b; echo mine >> src/b; git commit -qam mine; done")
    assert "f cannot take the work, because the new commits conflict with yours" in lands_nothing(workspace)
    land(workspace, "--keep-both")
    assert (stashes(workspace), subjects(workspace, "v1")) == (["one"], ["first"])
    assert subjects(workspace, "rig/night") == ["draft", "first"]
    assert subjects(workspace, "rig/night-2") == ["draft", "feature", "first"]


@pytest.mark.more
def test_commits_that_would_be_on_no_branch_are_a_conflict(workspace, feature):
    work(workspace, f"git switch -q --detach f; {COMMIT}")
    sh(workspace, MINE)
    assert "on no branch" in lands_nothing(workspace)
    land(workspace, "--keep-both")
    assert (subjects(workspace, "rig/night"), branch(workspace)) == (["draft", "feature", "first"], "main")


@pytest.mark.more
def test_a_branch_whose_name_git_cannot_have_is_a_conflict(workspace):
    work(project(workspace), f"git switch -qc fix/one; {COMMIT}")
    sh(workspace, "git branch fix")
    assert "beside your fix" in lands_nothing(workspace)
    land(workspace, "--keep-both")
    assert subjects(workspace, "rig/night") == ["draft", "first"]


@pytest.mark.parametrize("use", ["true", "GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git -C ../other rebase -qi main"])
@pytest.mark.more
def test_a_branch_that_is_in_use_does_not_move(workspace, feature, use):
    work(workspace, f"git switch -q f; {COMMIT}")
    sh(workspace, f"git worktree add -q ../other f; {use}")
    assert "you are rebasing it, or have it in another work tree" in lands_nothing(workspace)
    land(workspace, "--keep-both")
    assert (subjects(workspace, "f"), status(workspace)) == (["feature", "first"], [])
    assert subjects(workspace, "rig/night") == ["draft", "feature", "first"]


@pytest.mark.more
def test_an_unfinished_merge_does_not_come_to_another_branch(workspace, feature):
    sh(workspace, "git commit -q --allow-empty -m mine")
    work(workspace, f"{COMMIT}; git merge -q --no-commit f")
    sh(workspace, "git switch -qc other HEAD~1")
    assert "left unfinished" in lands_nothing(workspace)
    land(workspace, "--keep-both")
    assert not (workspace / ".git/MERGE_HEAD").exists() and subjects(workspace, "main") == ["draft", "mine", "first"]


def test_a_rewrite_stays_on_its_own_branch_when_the_user_has_switched(workspace):
    sh(project(workspace), f"{MINE}; git branch release")
    work(workspace, f"git reset -q --soft HEAD~; {COMMIT}")
    sh(workspace, "git switch -q release")
    land(workspace)
    assert (subjects(workspace, "release"), subjects(workspace, "main")) == (["mine", "first"], ["draft", "first"])
    assert (branch(workspace), status(workspace)) == ("release", [])


@pytest.mark.parametrize(("upstream", "below"), [("origin/main", ["first"]), more("main", ["mine", "first"])])
def test_a_new_branch_that_tracks_a_remote_does_not_get_the_users_commits(workspace, upstream, below):
    sh(project(workspace), "git remote add origin ../origin; git update-ref refs/remotes/origin/main HEAD")
    work(workspace, f"git switch -qc fix --track {upstream}; {COMMIT}")
    sh(workspace, MINE)
    land(workspace)
    assert (subjects(workspace, "fix"), status(workspace)) == (["draft", *below], [])


@pytest.fixture
def submodule(workspace):
    project(workspace.with_name("library"))
    sh(project(workspace), "git -c protocol.file.allow=always submodule add -q ../library sub; git commit -qm sub")
    return workspace / "sub"


@pytest.mark.more
@pytest.mark.parametrize(
    ("records", "gitlink"),
    [
        ("git commit -qam bump", "HEAD:sub"),
        ("git add sub", ":sub"),
        ("git commit -qam bump; git -C sub commit -q --allow-empty -m more; git reset -q HEAD~ sub", "HEAD:sub"),
    ],
)
def test_a_commit_that_the_superproject_names_is_not_replayed(workspace, submodule, records, gitlink):
    work(workspace, f"(cd sub; {COMMIT}); {records}")
    sh(submodule, MINE)
    assert "committed in this submodule too" in lands_nothing(workspace)
    land(workspace, "--keep-both")
    assert has(submodule, "rig/night", sh(workspace, f"git rev-parse {gitlink}").strip())
    assert subjects(submodule) == ["mine", "first"]


@pytest.mark.more
def test_a_commit_that_the_superproject_does_not_name_is_replayed(workspace, submodule):
    work(workspace, f"{COMMIT}; cd sub; {COMMIT}")
    sh(submodule, MINE)
    land(workspace)
    assert subjects(submodule) == ["draft", "mine", "first"]
