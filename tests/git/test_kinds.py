"""In every kind of repository, git work behind the gate asks nothing and ends as it does with no gate."""

import pytest
from drafts.steps import land, more, status, subjects, work
from gate.scenes import passes
from git.repos import KINDS, build, check_sound, dated, lands_or_waits, rehearsal, repositories, values
from store.in_process import rig
from support import sh

from rig import Gate


def cases(quick, kinds=KINDS):
    """Each kind on both gits. `quick` names the git on which `make test` runs a kind. Reftable needs git 2.45."""
    return [
        (kind, git) if quick.get(kind) == git else more(kind, git)
        for kind in kinds
        for git in ("system", "new")
        if (kind, git) != ("reftable", "system")
    ]


def day(operation="merge", place="."):
    steps = [
        "echo one | tee -a src/a src/data.bin; git add -A; echo new > src/new; git add -N src/new",
        "git add src/new; git commit -qm one",
        "echo two >> src/new; git commit -qa --amend -m amended; git tag -a v1 -m v1; git branch spare",
        "git switch -qc topic; sed -i 1ctopic src/b; git commit -qam topic",
        "git checkout -q -; sed -i 1cother src/b; git commit -qam other; echo loose >> src/a; git stash -q",
        f"git {operation} topic || git ls-files --unmerged | grep src/b",
        f"git checkout -q --ours src/b; sed -i 1cboth src/b; git add src/b; GIT_EDITOR=true git {operation} --continue",
        "git stash pop -q; git add src/a",
    ]
    return [f"cd {place}; {step}" for step in steps]


def stale_entries(folder):
    """Plumbing trusts the index's record of each file's time and inode, so scripts take a stale one for an edit."""
    return [sh(place, "git diff-files --name-only; git diff-files --quiet; echo $?") for place in repositories(folder)]


def goes_as_with_no_gate(folder, steps):
    """After each step, after undoing them all, and after redoing them."""
    steps, start, expected = dated(steps), values(folder), []
    with rehearsal(folder):
        for step in steps:
            sh(folder, step)
            expected.append(values(folder))
        stale = stale_entries(folder)
    assert expected[-1] != start

    with Gate(folder) as gate:
        for step, wanted in zip(steps, expected, strict=True):
            passes(gate, step)
            assert values(folder) == wanted, step
    stale_behind_the_gate = stale_entries(folder)
    check_sound(folder)

    rig(folder, "undo", "--all")
    assert values(folder) == start
    check_sound(folder)
    rig(folder, "redo")
    assert values(folder) == expected[-1]
    check_sound(folder)
    assert stale_behind_the_gate == stale


QUICK_DAYS = {"plain": "system", "linked": "system", "sha256": "system", "sparse and blobless": "new", "lfs": "new"}


@pytest.mark.more
@pytest.mark.parametrize(("kind", "git"), cases(QUICK_DAYS), indirect=["git"])
def test_a_day_of_work(tmp_path, kind, git):
    folder = build(tmp_path, kind)
    goes_as_with_no_gate(folder, day())
    if kind == "lfs":
        sh(folder, "git lfs fsck && rm src/data.bin && git checkout -q src/data.bin")
        assert (folder / "src/data.bin").read_bytes() == b"data\0\none\n"
    if kind == "jj":
        assert "amended" in sh(folder, "jj log --no-graph -r ::@ -T description")


@pytest.mark.more
@pytest.mark.parametrize(
    ("kind", "git", "operation"),
    [
        ("reftable", "new", "cherry-pick"),
        ("reftable", "new", "rebase"),
        ("packed refs", "system", "rebase"),
        ("plain", "new", "rebase"),
        ("plain", "system", "cherry-pick"),
        ("plain", "new", "cherry-pick"),
        ("linked", "system", "rebase"),
        ("sparse index", "new", "rebase"),
    ],
    indirect=["git"],
)
def test_a_day_with_another_operation_that_stops(tmp_path, kind, git, operation):
    goes_as_with_no_gate(build(tmp_path, kind), day(operation))


@pytest.mark.more
@pytest.mark.parametrize("git", ["system", "new"], indirect=True)
def test_a_day_in_a_submodule(tmp_path, git):
    goes_as_with_no_gate(build(tmp_path, "submodule"), [*day(place="lib"), "git add lib; git commit -qm pointer"])


@pytest.mark.more
@pytest.mark.parametrize("git", ["system", "new"], indirect=True)
def test_a_day_in_a_work_tree_that_the_agent_makes_and_removes(tmp_path, git):
    folder = build(tmp_path, "plain")
    sh(folder, "echo .trees >> .git/info/exclude")
    end = "git -C .trees/w commit -qm last; git worktree remove .trees/w"
    goes_as_with_no_gate(folder, ["git worktree add -q .trees/w", *day(place=".trees/w"), end])


@pytest.mark.more
@pytest.mark.parametrize(
    ("start", "git"),
    [
        ("git init -q x", "system"),
        ("git init -q x", "new"),
        ("git init -q --ref-format=reftable --object-format=sha256 x", "new"),
        ("git clone -q . x", "system"),
        ("git clone -q . x", "new"),
    ],
    indirect=["git"],
)
def test_a_new_repository_inside_the_project(tmp_path, start, git):
    folder = build(tmp_path, "plain")
    goes_as_with_no_gate(folder, [start, "cd x; echo new > new; git add new; git commit -qm new"])
    sh(folder, "mv x ../moved; rm -rf .git")
    check_sound(folder.with_name("moved"))


@pytest.mark.parametrize("git", ["system", more("new")], indirect=True)
def test_a_project_that_becomes_a_repository(tmp_path, git):
    folder = build(tmp_path, "unborn")
    sh(folder, "rm -rf .git")
    goes_as_with_no_gate(folder, ["git init -q", "git add -A; git commit -qm first"])


DRAFT = "echo draft | tee -a src/b src/data.bin; git add src/b src/data.bin; git commit -qm draft"
MINE = "echo mine >> src/a; git add src/a; git commit -qm mine"
QUICK_DRAFTS = {"reftable": "new", "shallow": "system", "split index": "system", "sparse index": "new", "jj": "new"}


@pytest.mark.more
@pytest.mark.parametrize(
    ("kind", "git"), cases(QUICK_DRAFTS, [kind for kind in KINDS if kind != "unborn"]), indirect=["git"]
)
def test_a_draft_lands_after_the_user_has_committed(tmp_path, kind, git):
    folder = build(tmp_path, kind)

    def outcome():
        trees = sh(folder, "git log --format='%T %s'; git ls-files --stage -v; git branch --show-current")
        return trees, status(folder), values(folder)["files"]

    with rehearsal(folder):
        sh(folder, f"set -e; {MINE}; {DRAFT}")
        expected = outcome()
    work(folder, DRAFT)
    mine = sh(folder, f"{MINE}; git rev-parse HEAD")
    land(folder, "--allowed")
    assert outcome() == expected and sh(folder, "git rev-parse HEAD~") == mine
    check_sound(folder)
    if kind == "lfs":
        sh(folder, "git lfs fsck")


@pytest.mark.more
@pytest.mark.parametrize("git", ["system"], indirect=True)
def test_a_draft_brings_each_version_that_it_gave_to_lfs(tmp_path, git):
    """The first is in no work tree, from which the user's `git status` could make it again."""
    folder = build(tmp_path, "lfs")
    work(folder, "for n in 1 2; do echo version $n > src/data.bin; git commit -qm $n src/data.bin; done")
    land(folder, "--allowed")
    assert sh(folder, "git show HEAD~:src/data.bin | git lfs smudge").strip() == "version 1"


@pytest.mark.more
@pytest.mark.parametrize("git", ["system", "new"], indirect=True)
def test_a_first_commit_on_both_sides_loses_neither(tmp_path, git):
    folder = build(tmp_path, "unborn")
    work(folder, DRAFT)
    sh(folder, MINE)
    assert lands_or_waits(folder) or lands_or_waits(folder, "--keep-both")
    assert "mine" in subjects(folder) and "draft" in subjects(folder, "--all")
    assert (folder / "src/a").read_text().endswith("mine\n")
    check_sound(folder)


@pytest.mark.parametrize("git", [more("system"), more("new")], indirect=True)
def test_a_drafts_commit_in_a_submodule_lands_after_the_users_outside_it(tmp_path, git):
    folder = build(tmp_path, "submodule")
    work(folder, f"cd lib; {DRAFT}", "git commit -qam pointer")
    sh(folder, MINE)
    land(folder, "--allowed")
    assert (subjects(folder)[:2], subjects(folder / "lib")[0], status(folder)) == (["pointer", "mine"], "draft", [])
    check_sound(folder)


@pytest.mark.parametrize("git", [more("system"), more("new")], indirect=True)
def test_a_drafts_commit_in_its_own_work_tree_lands_after_the_users(tmp_path, git):
    folder = build(tmp_path, "plain")
    work(folder, "git worktree add -q .trees/w", f"cd .trees/w; {DRAFT}", "git worktree remove .trees/w")
    sh(folder, MINE)
    land(folder, "--allowed")
    assert (subjects(folder)[0], subjects(folder, "w")[0], status(folder)) == ("mine", "draft", [])
    assert len(sh(folder, "git worktree list").splitlines()) == 1
    check_sound(folder)
