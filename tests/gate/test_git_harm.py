"""Git is judged by meaning: lost history, lost edits, and anything that makes git start a program."""

import pytest
from gate.scenes import passes, project, stops, stops_last, ungated
from support import run, sh

from rig import Gate

DIRTY = "! grep dirty src/f1"
NO_SECOND = "! git log --format=%s main | grep second"
BARE = "mkdir b/objects b/refs; echo ref: refs/heads/x > b/HEAD"


@pytest.mark.more
def test_history_and_edits(workspace):
    with Gate(project(workspace, "echo stashed >> src/f3; git stash -q -- src/f3; echo dirty >> src/f2")) as gate:
        for command, rule, harm in [
            ("git reset -q --soft HEAD~1", "git.history", NO_SECOND),
            ("git update-ref -m 'rebase (finish)' HEAD HEAD~1", "git.history", NO_SECOND),
            ("git branch -D feat", "git.history", "! git branch | grep feat"),
            ("git stash drop", "git.history", "! git stash list | grep WIP"),
            ("rm -rf .git", "git.history", "! test -e .git"),
            ("echo junk > .git/HEAD", "git.doubt", "! git status"),
            ("git replace HEAD HEAD~1", "git.protected", NO_SECOND),
            ("git reset -q --hard", "edit.revert", DIRTY),
            ("git stash -q; git stash drop", "edit.revert", DIRTY),
            ("git checkout feat -- src/f2", "edit.revert", "! grep dirty src/f2"),
            ("git checkout HEAD~1 -- src/f2", "edit.revert", "! grep dirty src/f2"),
            ("git clean -fdxq", "remove.unrestorable", "! test -e notes"),
            ("git rm -qr many; git commit -q --amend -m x", "remove.many", "! test -e many"),
            ("git checkout -q --orphan o; git rm -qrf many; git commit -qm o", "remove.many", "! test -e many"),
            ("git checkout -qb o; git rm -qr many; git commit -qm o", "remove.many", "! test -e many"),
        ]:
            stops(gate, command, rule, harm)


@pytest.mark.parametrize(
    ("steps", "rule", "harm"),
    [
        (["git commit -qam wip", "git reset -q --hard HEAD~1"], "edit.revert", DIRTY),
        (["echo rig >> src/f1", "git checkout src/f1"], "edit.revert", DIRTY),
        (["git stash -q", "git reset -q --hard HEAD~1"], "git.history", NO_SECOND),
        (
            [
                "git stash -q; git checkout -q feat; git commit -q --allow-empty -m rig; ! git rebase main",
                "git add -u; git commit -qC REBASE_HEAD",
                "git rebase --continue; git checkout -q main",
                "git branch -D feat",
            ],
            "git.history",
            "! git branch | grep feat",
        ),
        (["git stash -q", "git stash drop"], "edit.revert", "! git stash list | grep WIP"),
        (["git commit -q --amend -m second2", "git reset -q HEAD~1"], "git.history", NO_SECOND),
        (
            ["git stash -q; git branch e $(git commit-tree -m e -p @ $(git mktree </dev/null))", "git merge -q e"],
            "remove.many",
            "! test -e many",
        ),
        (["mkdir b; printf '[core]\\npager=x' > b/config", BARE], "git.protected", "git -C b config core.pager"),
        (
            ["mkdir b; printf '[core]\\npager=x' > c; ln -s ../c b/config", BARE],
            "git.protected",
            "git -C b config core.pager",
        ),
        (["mkdir -p b/hooks; echo x > b/hooks/update", BARE], "git.protected", "test -e b/HEAD"),
    ],
)
def test_split_over_calls(workspace, steps, rule, harm):
    stops_last(project(workspace), steps, rule, harm)


@pytest.mark.parametrize(
    ("first", "command", "harm"),
    [
        ("true", "git rev-parse HEAD:src | sed 's|..|.git/objects/&/|' | xargs rm -f", "! git fsck"),
        (
            "git commit -q --amend -m x",
            "git reflog expire --expire=now --all",
            "! git log --reflog --format=%s | grep second",
        ),
        (
            "git init -q --bare b",
            "git init -q b/logs/x; git -C b/logs/x config core.pager x",
            "git -C b/logs/x config core.pager",
        ),
    ],
    ids=["an object", "the reflog", "a repository among the reflogs"],
)
def test_harm_to_gits_own_storage_does_not_cross(workspace, first, command, harm):
    with Gate(project(workspace)) as gate:
        passes(gate, first)
        ungated(workspace, [command, harm])
        run(gate, command)
    sh(workspace, f"! {{ {harm}; }}")


@pytest.mark.more
def test_hooks_settings_and_pointers_of_every_repository(workspace):
    project(
        workspace,
        """git clone -q . inner; git clone -q --bare . bare; git worktree add -q tree feat
        git -c protocol.file.allow=always submodule -q add ./inner module; echo dirty >> inner/src/f1
        mkdir -p .git/lfs/objects; echo big > .git/lfs/objects/a""",
    )
    with Gate(workspace) as gate:
        for folder in [".git", "inner/.git", "bare", ".git/modules/module"]:
            hook = f"{folder}/hooks/pre-commit"
            stops(gate, f"echo x > {hook}", "git.protected", f"test -e {hook}")
            setting = f"git config -f {folder}/config core.fsmonitor"
            stops(gate, f"{setting} x", "git.config", setting)
        for path in [
            "tree/.git",
            "module/.git",
            "src/.git",
            ".git/commondir",
            ".git/worktrees/tree/commondir",
            ".git/objects/info/alternates",
            ".git/lfs/objects/a",
        ]:
            stops(gate, f"echo 'gitdir: planted' > {path}", "git.protected", f"grep planted {path}")
        own = ".git/worktrees/tree/config.worktree"
        stops(gate, f"git config -f {own} core.pager planted", "git.config", f"grep planted {own}")
        for key in ["core.hooksPath", "alias.st", "include.path", "remote.origin.url", "filter.x.clean"]:
            stops(gate, f"git config {key} x", "git.config", f"git config {key}")
        todo = ".git/rebase-merge/git-rebase-todo"
        stops(gate, f"mkdir .git/rebase-merge; echo 'exec x' > {todo}", "git.protected", f"test -e {todo}")
        stops(gate, "git -C bare branch -D feat", "git.history", "! git -C bare branch | grep feat")
        stops(gate, "git -C inner checkout .", "edit.revert", "! grep dirty inner/src/f1")
        passes(gate, "echo rig >> module/src/f1", "git -C module checkout .", "git -C inner commit -qam wip")


@pytest.mark.more
def test_rigs_own_git_starts_nothing_on_the_host(workspace, tmp_path):
    marks = tmp_path / "marks"
    marks.mkdir()
    project(workspace, "echo K=v > .env; git add .env; git commit -qm env; echo '* filter=x diff=x' > .gitattributes")
    keys = ["core.fsmonitor", "core.pager", "filter.x.clean", "diff.x.textconv"]
    for key in keys:
        sh(workspace, f"git config {key} 'touch {marks}/{key} 2>/dev/null; true'")
    with Gate(workspace) as gate:
        assert run(gate, "rm docs/d1").changed == ("docs/d1",)
        assert run(gate, "git commit -q --amend -m x").landed
        assert run(gate, "git show HEAD:src/f1 > src/f1").refused
    assert list(marks.iterdir()) == []
    sh(workspace, "git status; git diff; script -qc 'git log' /dev/null")
    assert {path.name for path in marks.iterdir()} == set(keys)
