"""Only values cross between the sandbox's git and the user's, so the way that git stores them does not matter."""

import re

import pytest
from drafts.steps import land, more, status, subjects, work
from gate.scenes import passes
from git.repos import build, check_sound, install_agent, rehearsal, values
from store.in_process import rig
from support import repository, run, sh
from wrap.scene import wrap

from rig import Gate

COMMIT = "echo agent >> src/b; git commit -qam agent"


@pytest.fixture
def folder(tmp_path, home):
    return build(tmp_path, "plain")


@pytest.mark.parametrize("git", ["new"], indirect=True)
@pytest.mark.parametrize("users", ["git tag mine", more("git branch mine"), more("git tag mine; git pack-refs --all")])
def test_a_drafts_commit_lands_in_a_reftable_that_the_user_has_added_to(tmp_path, git, users):
    folder = build(tmp_path, "reftable")
    work(folder, COMMIT)
    sh(folder, users)
    land(folder, "--allowed")
    assert (subjects(folder)[0], subjects(folder, "mine")[0], status(folder)) == ("agent", "second", [])


@pytest.mark.parametrize(
    ("kind", "git"),
    [("sparse and blobless", "system"), more("sparse and blobless", "new"), more("blobless", "system")],
    indirect=["git"],
)
def test_a_wrapped_commit_lands_in_a_partial_clone_and_fetches_nothing(tmp_path, monkeypatch, kind, git):
    folder = build(tmp_path, kind)
    install_agent(tmp_path, monkeypatch)
    list_missing = "git rev-list --objects --all --missing=print | grep '^?' | sort"
    missing = sh(folder, list_missing)
    wrap(folder, COMMIT)
    assert (subjects(folder)[0], status(folder)) == ("agent", [])
    assert sh(folder, list_missing) == missing != ""


@pytest.mark.parametrize(
    "users",
    [
        "echo mine >> src/a; git add src/a",
        "git gc -q",
        more("echo mine > mine; git add -N mine; git update-index --assume-unchanged docs/guide"),
        more("git update-index --index-version 4; git pack-refs --all"),
    ],
)
def test_undo_takes_a_commit_back_beside_the_users_later_git_work(folder, users):
    with rehearsal(folder):
        sh(folder, users)
        expected = values(folder)
    with Gate(folder) as gate:
        passes(gate, COMMIT)
    sh(folder, users)
    rig(folder, "undo")
    assert values(folder) == expected
    check_sound(folder)


@pytest.mark.parametrize(
    "command",
    [
        "git config core.repositoryformatversion 9",
        more("git config core.repositoryformatversion 1; git config extensions.unheardOf true"),
        more("git config core.bare true"),
        more("git config core.filemode perhaps"),
    ],
)
def test_a_setting_that_makes_git_refuse_the_repository_asks(folder, command):
    with rehearsal(folder):
        sh(folder, f"{command}; ! git status")
    before = (folder / ".git/config").read_text()
    with Gate(folder) as gate:
        assert run(gate, command).refused
    assert (folder / ".git/config").read_text() == before and status(folder) == []


@pytest.mark.parametrize(
    ("content", "edit", "count"),
    [
        ("seq -f 'line %g' 6000", "sed -i 3000cchanged big", 1),
        more("seq -f 'line %g' 6000", "sed -i -e 1cchanged -e 6000cchanged big", 2),
        more("yes | head -6000", "sed -i 3000cchanged big", 1),
    ],
    ids=["the middle", "both ends", "equal lines"],
)
def test_a_small_edit_to_a_long_file_is_shown_as_small(folder, content, edit, count):
    sh(folder, f"{content} > big; git add big; git commit -qm big")
    with Gate(folder) as gate:
        passes(gate, edit)
    assert max(map(int, re.findall(r"[+-](\d+)", rig(folder, "diff", "--stat")))) == count
    assert len(rig(folder, "diff").splitlines()) < 40


NAMES = r"""$'new\nline' $'tab\there' $'latin\xe9' 'say "x"' 'back\slash' ./-n ':(top)x' '*' ' space ' 'é'"""


def test_any_legal_path_is_merged_and_committed(folder):
    def each(command):
        return f'for name in {NAMES}; do {command} "$name"; done'

    sh(folder, f"{each('cp src/a')}; git add -A; git commit -qm names")
    draft, mine = (
        f"{each(f'sed -i {edit}')}; git commit -qam {name}"
        for edit, name in [("1cdraft", "draft"), ("12cmine", "mine")]
    )
    with rehearsal(folder):
        expected = sh(folder, f"{mine}; {draft}; git log --format='%T %s'"), values(folder)["files"]
    work(folder, draft)
    sh(folder, mine)
    land(folder, "--allowed")
    assert (sh(folder, "git log --format='%T %s'"), values(folder)["files"]) == expected
    assert status(folder) == []


@pytest.mark.more
@pytest.mark.parametrize(
    ("make", "remove"),
    [("git clone -q . inner", "rm -rf inner"), ("git worktree add -q inner", "git worktree remove inner")],
)
def test_a_git_directory_that_came_and_went_is_undone_and_redone_step_by_step(workspace, make, remove):
    repository(workspace, {"a": "a\n"})
    pictures = [values(workspace)]
    with Gate(workspace) as gate:
        for step in (make, "cd inner; echo b > b; git add b; git commit -qm b", remove):
            passes(gate, step)
            pictures.append(values(workspace))
    assert "inner/" not in rig(workspace, "diff", "--names")
    for command, expected in [
        *(("undo", each) for each in pictures[2::-1]),
        *(("redo", each) for each in pictures[1:]),
    ]:
        rig(workspace, command)
        assert values(workspace) == expected


@pytest.mark.parametrize("make", ["git worktree add -q inner", "git clone -q . inner"])
def test_a_tracked_secret_is_not_modified_in_any_work_tree(workspace, make):
    secret = "KEY=canary0123456789abcdef\n"
    repository(workspace, {"a": "a\n", ".env": secret, ".gitignore": "inner/\n"})
    sh(workspace, make)
    with Gate(workspace) as gate:
        passes(gate, "cd inner; grep -q hidden-by-rig .env && git diff --quiet && echo b > a && git commit -qam b")
    assert sh(workspace, "cd inner; git show HEAD:.env HEAD:a; git ls-files -v .env") == f"{secret}b\nH .env\n"
