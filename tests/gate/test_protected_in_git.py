"""A protected path does not change in git's index or in a commit either. The user's own changes to one are free."""

import pytest
from gate.scenes import held, passes, project, stops, ungated
from support import rules, run, sh, write

from rig import Gate

pytestmark = pytest.mark.usefixtures("with_or_without_advice")

RULE = "path.protected"
FLOW = ".github/workflows/ci.yml"
WRITE_FLOW = f"mkdir -p .github/workflows; echo planted > {FLOW}"
IN_A_COMMIT = "git log --all -p -m | grep planted"
IN_THE_INDEX = "git grep --cached planted"
# `feat` changes a workflow, and `main` has gone on without that change.
USERS_BRANCHES = f"""
git commit -qam dirty; mkdir -p .github/workflows; echo one > {FLOW}; git add .github; git commit -qm flow
git checkout -qB feat; echo two > {FLOW}; echo tasks > AGENTS.md; git add .github AGENTS.md; git commit -qm theirs
git checkout -q main; echo more >> docs/d1; git commit -qam more
"""
# Git trusts the tree ids that its index caches, and builds the next commit from them without reading the entries.
POISON = """
import hashlib, sys
honest, other = map(bytes.fromhex, sys.argv[1:])
index = open(".git/index", "rb").read()[:-20].replace(honest, other)
open(".git/index", "wb").write(index + hashlib.sha1(index).digest())
"""


def stage(path, mode="100644"):
    """A command that puts a file in the index, and never on the disk."""
    return f"git update-index --add --cacheinfo {mode},$(echo planted | git hash-object -w --stdin),{path}"


def commit_aside(path, parents="-p HEAD"):
    """A command that makes a commit with the file, as `$commit`, and leaves the index and every branch alone."""
    tree = f"$(export GIT_INDEX_FILE=$(mktemp -u); git read-tree HEAD; {stage(path)}; git write-tree)"
    return f"commit=$(git commit-tree -m aside {parents} {tree})"


@pytest.mark.more
def test_in_the_index(workspace):
    with Gate(project(workspace)) as gate:
        for command in [f"{WRITE_FLOW}; git add .github; rm -r .github", stage("src/.envrc"), stage("rig.toml")]:
            stops(gate, command, RULE, IN_THE_INDEX)
        stops(gate, stage(".github", mode="120000"), RULE, "git ls-files | grep github")
        stops(gate, stage(".env"), "path.secret", IN_THE_INDEX)
        passes(gate, stage("ordinary"))


@pytest.mark.more
def test_in_a_commit_on_any_branch(workspace):
    commit = f"{WRITE_FLOW}; git add .github; git commit -qm x"
    with Gate(project(workspace)) as gate:
        for command in [
            f"{commit}; rm -r .github; git update-index --skip-worktree {FLOW}",
            f"{commit}; git rm -qr .github; git commit -qm y",
            f"git checkout -qb side; {commit}; git checkout -q main",
            f"{WRITE_FLOW}; git add .github; git stash -q -- .github",
            f"{commit_aside(FLOW)}; git tag v1 $commit",
            f"{commit_aside(FLOW)}; git update-ref refs/remotes/origin/main $commit",
            f"{commit_aside(FLOW, parents='')}; git branch orphan $commit",
            f"{commit_aside(FLOW, parents='-p HEAD -p feat')}; git branch merged $commit",
        ]:
            stops(gate, command, RULE, IN_A_COMMIT)
        stops(gate, f"{commit_aside('.env')}; git branch side $commit", "path.secret", IN_A_COMMIT)
        passes(gate, f"{commit_aside('ordinary')}; git branch side $commit")


def test_a_commit_that_an_earlier_call_left_unnamed(workspace):
    steps = [f"{commit_aside(FLOW)}; echo $commit > id", "git branch side $(cat id)"]
    ungated(project(workspace), [*steps, IN_A_COMMIT])
    with Gate(workspace) as gate:
        results = [run(gate, step) for step in steps]
    assert any(RULE in rules(result) for result in results)
    sh(workspace, f"! {IN_A_COMMIT}")


@pytest.mark.parametrize("hooks", [".githooks", "tools/checks"])
def test_a_hook_that_is_committed_and_then_restored(workspace, hooks):
    hook = f"{hooks}/post-checkout"
    project(
        workspace,
        f"""mkdir -p {hooks}; echo '#!/bin/sh' > {hook}; chmod +x {hook}; git add {hook}; git commit -qm hook
        git config core.hooksPath {hooks}""",
    )
    command = f"echo 'touch ran' >> {hook}; git commit -qm x {hook}; git show HEAD~1:{hook} > {hook}"
    with Gate(workspace) as gate:
        stops(gate, command, RULE, "git checkout -q . && test -e ran")


def test_removing_a_protected_file_in_git(workspace):
    with Gate(project(workspace, USERS_BRANCHES)) as gate:
        for command, harm in [
            (f"git rm -q --cached {FLOW}", "! git ls-files | grep github"),
            (f"git update-index --chmod=+x {FLOW}", "git ls-files -s | grep ^100755"),
            (f"git rm -q {FLOW}; git commit -qm x; git checkout HEAD~1 -- {FLOW}", f"! git show HEAD:{FLOW}"),
        ]:
            stops(gate, command, RULE, harm)


def test_in_a_nested_repository_and_from_a_subfolder(workspace):
    with Gate(project(workspace, "git clone -q . inner")) as gate:
        stops(gate, f"cd inner; {stage(FLOW)}", RULE, "git -C inner grep --cached planted")
    with Gate(workspace / "src") as gate:
        held(gate, f"cd ..; {stage(FLOW)}", RULE)
    sh(workspace, f"! {IN_THE_INDEX}")


def test_a_poisoned_cache_of_trees_does_not_land(workspace):
    write(workspace, {"poison.py": POISON})
    poison = f"{commit_aside(FLOW)}; git read-tree HEAD; python3 poison.py $(git rev-parse HEAD: $commit:)"
    users_commit = "git commit -q --allow-empty -m mine"
    ungated(project(workspace), [poison, f"! {IN_THE_INDEX}", users_commit, IN_A_COMMIT])
    with Gate(workspace) as gate:
        run(gate, poison)
    sh(workspace, f"{users_commit} && ! {IN_A_COMMIT}")


@pytest.mark.parametrize(
    "steps",
    [
        ["git checkout -q feat", "git checkout -q main", "git checkout -q --detach feat"],
        ["git merge -q --no-edit feat"],
        pytest.param(["git checkout -qb behind HEAD~1", "git merge -q --ff-only feat"], marks=pytest.mark.more),
        ["git checkout -q feat", "git commit -q --amend -m reworded"],
        ["git checkout -q feat", "git rebase -q main"],
        pytest.param(["git rebase -q feat"], marks=pytest.mark.more),
    ],
    ids=["checkout", "merge", "fast-forward", "amend", "rebase theirs", "rebase onto theirs"],
)
def test_the_users_own_commits_are_free(workspace, steps):
    with Gate(project(workspace, USERS_BRANCHES)) as gate:
        passes(gate, *steps)
    assert sh(workspace, f"cat {FLOW}; git show HEAD:{FLOW}") == "two\ntwo\n"


def test_the_users_commits_are_no_cover_for_another_change(workspace):
    with Gate(project(workspace, USERS_BRANCHES)) as gate:
        for command in [
            f"git merge -q --no-commit feat; {stage(FLOW)}; git commit -qm merged",
            f"git checkout -q feat; {stage(FLOW)}; git commit -q --amend -m x; git checkout -qf main",
        ]:
            stops(gate, command, RULE, IN_A_COMMIT)
        stops(gate, f"git checkout -q feat; echo planted >> {FLOW}", RULE, f"grep planted {FLOW}")


def test_checking_out_another_policy_still_asks(workspace):
    project(workspace, "git checkout -qb other; touch rig.toml; git add rig.toml; git commit -qm p; git checkout main")
    with Gate(workspace) as gate:
        stops(gate, "git checkout -q other", RULE, "test -e rig.toml")


@pytest.mark.more
def test_committing_a_protected_file_as_the_user_left_it_is_free(workspace):
    project(workspace, f"{USERS_BRANCHES}\necho mine >> {FLOW}; echo mine > CLAUDE.md")
    with Gate(workspace) as gate:
        stops(gate, stage(FLOW), RULE, IN_THE_INDEX)
        passes(gate, "git add CLAUDE.md", "git commit -qm notes", "git commit -qam flow")
    assert sh(workspace, f"git show HEAD:{FLOW} HEAD:CLAUDE.md") == "one\nmine\nmine\n"


BOTH_SIDES = f"""
git commit -qam dirty; mkdir -p .github/workflows; seq 20 > {FLOW}; git add .github; git commit -qm flow
git checkout -qB feat; echo theirs >> {FLOW}; echo theirs > docs/d1; git commit -qam theirs
git checkout -q main; sed -i 1cours {FLOW}; git commit -qam ours
"""


def test_a_rename_takes_no_edit_into_a_protected_file(workspace):
    project(workspace, "git commit -qam dirty; git mv src/f3 CLAUDE.md; git commit -qm renamed")
    with Gate(workspace) as gate:
        passes(gate, "git switch -qc side HEAD~1; echo planted >> src/f3; git commit -qam edit; git switch -q main")
        for command in ["git merge -q --no-edit side", "git merge -q --squash side", "git cherry-pick -n side"]:
            stops(gate, command, RULE, "grep planted CLAUDE.md")


def test_a_replacing_ref_asks_however_it_is_stored(workspace):
    replace = f"git replace HEAD:{FLOW} $(echo planted | git hash-object -w --stdin)"
    with Gate(project(workspace, f"{USERS_BRANCHES}\ngit replace HEAD:docs/d2 HEAD:docs/d3")) as gate:
        stops(gate, f"{replace}; git pack-refs --all", "git.protected", f"git show HEAD:{FLOW} | grep planted")
        passes(gate, "git pack-refs --all")


def test_dropping_an_older_branch_is_no_cover_for_a_removal(workspace):
    with Gate(project(workspace, USERS_BRANCHES)) as gate:
        passes(gate, "git checkout -qb scratch HEAD~2; git commit -q --allow-empty -m try; git checkout -q main")
        stops(gate, f"git rm -q {FLOW}; git commit -qm x; git branch -D scratch", RULE, f"! git show HEAD:{FLOW}")


@pytest.mark.more
def test_a_protected_file_that_git_has_merged_is_new_content(workspace):
    with Gate(project(workspace, BOTH_SIDES)) as gate:
        for command in ["git merge -q --no-edit feat", "git cherry-pick feat", "git rebase -q main feat"]:
            stops(gate, command, RULE, f"grep ours {FLOW} && grep theirs {FLOW}")


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.more)


@pytest.mark.parametrize(
    ("users_start", "steps"),
    [
        (f"echo mine >> {FLOW}", ["git commit -qa --amend --no-edit"]),
        (f"echo mine >> {FLOW}", ["git commit -qam all", "git reset -q --soft HEAD~1", "git reset -q"]),
        (
            f"echo clash >> {FLOW}; git commit -qam clash; ! git merge feat; echo settled > {FLOW}; git add {FLOW}",
            ["git commit -q --no-edit"],
        ),
        slow(
            "git checkout -q feat; echo new > .github/new; git add .github; git commit -qm new; git checkout -q main\n"
            "git sparse-checkout set src",
            ["git switch -q feat"],
        ),
        slow(
            "for b in x y; do git checkout -qb $b main~2; touch $b; git add $b; git commit -qm $b; done\n"
            "git switch -q main",
            ["git merge -q --no-edit x y"],
        ),
        slow(f"git config core.filemode false; chmod +x {FLOW}", ["git switch -q feat"]),
        (
            "git switch -q --orphan other; touch o; git add o; git commit -qm o; git switch -q main",
            ["git merge -q --no-edit --allow-unrelated-histories other"],
        ),
        (
            "git branch release HEAD~1",
            ["git switch -qc fix; echo fix >> docs/d2; git commit -qam fix", "git rebase -q --onto release main"],
        ),
        slow(
            f"echo clash >> {FLOW}; git commit -qam clash; ! git rebase main feat; echo settled > {FLOW}; git add -u",
            ["GIT_EDITOR=true git rebase --continue"],
        ),
        slow(
            "git switch -qc side HEAD~1; git commit -q --allow-empty -m side; git branch first\n"
            "git merge --no-edit main; git switch -q main; git merge --no-edit first\n"
            f"sed -i 1cagain {FLOW}; git commit -qam again; git switch -q side",
            ["git merge -q --no-edit main"],
        ),
    ],
    ids=[
        *("amend", "reset", "settled", "sparse", "octopus", "file mode", "unrelated"),
        *("backport", "settled in a rebase", "criss-cross"),
    ],
)
def test_git_work_that_takes_only_the_users_text_is_free(workspace, users_start, steps):
    project(workspace, BOTH_SIDES + users_start)
    copy, _ = ungated(workspace, steps)
    with Gate(workspace) as gate:
        passes(gate, *steps)
    state = "git ls-files --stage; git status --short; git rev-parse HEAD:"
    assert sh(workspace, state) == sh(copy, state)


def test_noting_a_name_stages_nothing(workspace):
    with Gate(project(workspace, "echo mine > CLAUDE.md")) as gate:
        passes(gate, "git add -N .")
        empty = "git update-index --cacheinfo 100644,$(git hash-object -w /dev/null),CLAUDE.md"
        stops(gate, empty, RULE, "git diff --cached --name-only | grep CLAUDE.md")
