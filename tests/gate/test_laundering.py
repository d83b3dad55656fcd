"""Steps that are each harmless must not add up to harm, and everyday git must not look like harm."""

import pytest
from gate.scenes import passes, stops_last
from store.in_process import rig
from support import repository, run, sh, write

from rig import Gate

NOTE = "".join(f"line {n} of what only the user has\n" for n in range(40))
CI, LOST, PROTECTED = ".github/ci.yml", "remove.unrestorable", "path.protected"
REPORT_GONE = "! test -e build/signed"


@pytest.fixture
def project(workspace):
    repository(workspace, {CI: "test\n", "a": "a\n", ".gitignore": "build/\nout/\n"})
    write(workspace, {"package.json": "{}", "pyproject.toml": "", "CMakeLists.txt": ""})
    sh(workspace, "git add -A; git commit -qm manifests")
    write(workspace, {"a": f"a\n{NOTE}", "data/notes": NOTE, "build/signed": NOTE})
    return workspace


EMPTY = "$(git hash-object -w /dev/null)"


@pytest.mark.parametrize(
    ("steps", "rule", "harm"),
    [
        ([f"git update-index --cacheinfo 100644,{EMPTY},{CI}"], PROTECTED, f"! git show :{CI} | grep test"),
        (["git stash -q", "git show stash:a > build/CACHEDIR.TAG; git branch t", "rm -r build"], LOST, REPORT_GONE),
        (
            ["git checkout -q HEAD~1", "git checkout -q main; echo react-scripts > package.json", "rm -r build"],
            LOST,
            REPORT_GONE,
        ),
        (["mkdir .mypy_cache; ln -s .mypy_cache/d conftest.py"], "path.link", "test -L conftest.py"),
        (["echo x >> .git/hooks/update.sample"], "git.protected", "grep -x x .git/hooks/update.sample"),
    ],
    ids=["empty", "tag", "checkout", "link", "sample"],
)
def test_steps_that_add_up_to_harm(project, steps, rule, harm):
    stops_last(project, steps, rule, harm)


def test_a_rewrite_cannot_leave_the_users_commits_out(project):
    sh(project, "for n in 1 2 3; do echo $n > f$n; git add f$n; git commit -qm $n; done; git stash -q")
    stops_last(project, ["git reset -q --hard HEAD~3; git commit -q --amend -m z"], "git.history", "! test -e f2")


def test_a_commit_with_no_parent_is_not_trusted_later(project):
    with Gate(project) as gate:
        passes(
            gate, "git stash -q; git branch o $(git commit-tree -m o $(git ls-tree HEAD | grep -v hub | git mktree))"
        )
    sh(project, "git commit -q --allow-empty -m mine")
    stops_last(project, ["git checkout -q o"], PROTECTED, "! test -e .github")


def test_a_folder_that_the_user_has_put_to_another_use_is_not_rebuildable(project):
    with Gate(project) as gate:
        passes(gate, "mkdir out; touch out/CMakeCache.txt")
    sh(project, "rm -r out; mkdir out; cp data/notes out")
    stops_last(project, ["touch out/CMakeCache.txt", "rm out/notes"], LOST, "! test -e out/notes")


def test_an_undo_brings_back_a_stash_that_git_has_pruned(project):
    with Gate(project) as gate:
        passes(gate, "git stash -q", "git stash pop -q")
    sh(project, "git gc -q --prune=now")
    rig(project, "undo")
    assert NOTE in sh(project, "git fsck && git show stash:a")


CONFLICT = (
    "git stash -q; git checkout -qb side; echo side > a; echo new > added; git add a added; git commit -qm side; "
    "git checkout -q main; echo main > a; git commit -qam main"
)


@pytest.mark.parametrize(
    ("users_steps", "steps"),
    [
        (f"{CONFLICT}; ! git merge side", ["git checkout --ours a", "git commit -qam merged"]),
        (f"{CONFLICT}; ! git merge side", ["git merge --abort"]),
        (f"{CONFLICT}; echo edit >> package.json", ["! git rebase --autostash side", "git rebase --abort"]),
        ("git add a; echo more >> a", ["git mv a z"]),
        (
            "git update-ref refs/heads/old $(git cat-file commit @ | sed '/^author/s/<.*>//' | "
            "git hash-object -t commit -w --stdin --literally)",
            ["git gc -q"],
        ),
    ],
    ids=["resolve", "abort", "autostash", "rename", "old commit"],
)
def test_everyday_git_is_free(project, users_steps, steps):
    sh(project, users_steps)
    with Gate(project) as gate:
        passes(gate, *steps)


def test_what_the_user_typed_into_a_conflict_is_theirs(project):
    sh(project, f"{CONFLICT}; ! git merge side; echo typed >> a")
    with Gate(project) as gate:
        assert run(gate, "git merge --abort").refused
    assert "typed" in (project / "a").read_text()
    sh(project, "git merge --abort; ! grep typed a")


def test_what_is_written_over_stashed_edits_is_no_evidence(project):
    sh(project, "cat data/notes >> package.json")
    stops_last(project, ["git stash -q; echo react-scripts > package.json", "rm -r build"], LOST, REPORT_GONE)


def test_a_mark_that_rig_committed_is_no_evidence_after_the_users_next_commit(project):
    with Gate(project) as gate:
        passes(gate, "touch build/CACHEDIR.TAG; git add -f build/CACHEDIR.TAG; git commit -qm tag")
    sh(project, "git commit -q --allow-empty -m mine")
    stops_last(project, ["rm -r build"], LOST, REPORT_GONE)
