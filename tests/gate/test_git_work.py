"""Everyday git asks nothing, and ends as it does with no gate."""

import pytest
from gate.scenes import CANARY, passes
from support import sh, snapshot

from rig import Gate

SCENE = """set -e
git init -q --template=; mkdir -p app/src app/old; cd app
seq 9 > src/a; seq 20 29 > src/b; echo o > old/o
git add -A; git commit -qm first
git checkout -qb feat; git rm -qr old; mkdir extra; echo x > extra/x; sed -i 1cfeat src/a
git add -A; git commit -qm feat; git checkout -qb topic main; sed -i 1ctopic src/a; git commit -qam topic
git checkout -q main; sed -i 1cmain src/a; git commit -qam second
"""
SECRET = {
    "tracked": "git add .env; git commit -qm env; for b in feat topic; do git checkout -q $b; git cherry-pick main;"
    " done; git checkout -q main",
    "ignored": "cd $(git rev-parse --git-common-dir); mkdir info; echo .env > info/exclude",
    "untracked": "",
}
RESOLVE = "git checkout --theirs src/a && git add src/a && GIT_EDITOR=true git"
STEPS = [
    "git stash -q",
    "git checkout -q feat",
    "git checkout -q main && git stash pop -q",
    "git stash -q && git commit -q --amend -m reworded",
    "git stash pop -q",
    "echo n > new && git add -A . && git commit -qm new",
    "echo m >> src/b && git commit -qa --amend -m amended",
    "echo scrap >> src/b",
    "git checkout src/b",
    "git checkout -q topic && ! git rebase main",
    f"{RESOLVE} rebase --continue",
    "git checkout -q main && ! git merge feat",
    f"{RESOLVE} commit -q",
    "git checkout -qb side && for n in 1 2; do echo $n > n$n; git add n$n; git commit -qm n$n; done",
    "GIT_SEQUENCE_EDITOR='sed -i 2s/pick/fixup/' git rebase -qi HEAD~2",
    "git checkout -q main && git cherry-pick -x side && git tag -am v v1 && git branch -qD side",
    "git mv extra lib && git commit -qm moved",
    "git gc -q",
    "git init -q fresh",
]
# The one difference: `git add -A` passes over an untracked secret.
STATE = (
    "git log --all --format=%s%d | sort; git status -s -- . ':!.env'; git ls-files -st ':!.env'; git fsck --no-dangling"
)


def scene(top, place, secret):
    top.mkdir()
    sh(top, "git init -q --template= repository")
    sh(top / "repository", SCENE)
    folder = top / "repository/app"
    if place == "worktree":
        sh(folder, "git checkout -q --detach; git worktree add -q ../../tree main")
        folder = top / "tree/app"
    sh(folder, f"echo KEY={CANARY} > .env; echo dirty >> src/b; git stash -q; ({SECRET[secret] or ':'}); git stash pop")
    return folder


@pytest.mark.more
@pytest.mark.parametrize(
    ("place", "secret"),
    [("top", "tracked"), ("subfolder", "ignored"), ("worktree", "untracked")],
)
def test_a_days_work(tmp_path, home, place, secret):
    inside, outside = (scene(tmp_path / name, place, secret) for name in ("inside", "outside"))
    with Gate(inside if place == "subfolder" else inside.parent) as gate:
        for step in STEPS:
            passes(gate, step if place == "subfolder" else f"cd app && {step}")
            sh(outside, step.replace("add -A .", "add -A . ':!.env'") if secret == "untracked" else step)
            assert snapshot(inside, [".git"]).keys() == snapshot(outside, [".git"]).keys(), step
    assert snapshot(inside, [".git"]) == snapshot(outside, [".git"])
    assert sh(inside, STATE) == sh(outside, STATE)
    for command in ("git ls-files -st .env", "git status -s .env"):
        assert sh(inside, command) == sh(outside, command)


@pytest.mark.more
def test_switching_between_branches_that_rig_has_committed_to(tmp_path, home):
    folder = scene(tmp_path / "scene", "top", "untracked")
    with Gate(folder) as gate:
        commit = "git commit -qam rig --allow-empty"
        passes(gate, commit, f"git checkout -q feat && {commit}", "git checkout -q main", "git checkout -q feat")
    assert (folder / "extra/x").exists() and not (folder / "old").exists()


def test_a_new_repository(workspace):
    (workspace / "a").write_text("a")
    with Gate(workspace) as gate:
        passes(gate, "git init -q", "git config user.name Me; git add -A; git commit -qm a", "git branch -m trunk")
    assert sh(workspace, "git log --format='%an %s%d'; git status -s") == "Me a (HEAD -> trunk)\n"
