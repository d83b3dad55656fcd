"""Rare sequences that the first release answered otherwise. Where rig no longer asks, undo gets the user's work back.

A row is a known result, and no reason for another branch in the rules. Change it if a simpler rule answers better.
"""

from typing import NamedTuple

import pytest
from gate.databases import ADD_ROWS, CREATE, sql
from gate.scenes import passes, users_work
from store.in_process import rig
from support import rules, run, sh

from rig import Gate

LANDS = "lands"
REMOVED, WIPED, REVERTED = "remove.unrestorable", "wipe.file", "edit.revert"
HISTORY, MANY, PROTECTED = "git.history", "remove.many", "path.protected"
CI = ".github/ci.yml"
# Each of the user's commits has a date of its own, as it would have had they typed it.
COMMIT = "commit() { git add -A; git commit -qm $1 --date @$((1600000000 + $(git rev-list --all --count))); }"
SCENE = f"git init -q --template=; mkdir .github; seq 20 > {CI}; seq -f 'committed line %g' 60 > module; commit first"
EDIT = "seq -f 'my own irreplaceable paragraph number %g' 8 >> module"
NOTES = "mkdir data; seq -f 'a note of mine, number %g' 30 > data/notes"
SIDE = f"git switch -qc side; {EDIT}; commit mine; git switch -q main"
CLASH = f"{SIDE}; echo a clash >> module; commit clash"
FEATURE = f"git switch -qc feat; echo theirs >> {CI}; echo x > x; commit theirs"
BOTH_SIDES = f"{FEATURE}; git switch -q main; sed -i 1cours {CI}; commit ours"
RESET, CONTINUE = "git reset -q --hard", "GIT_EDITOR=true git rebase --continue"


class User(str):
    """A step that the user takes, outside rig."""


class Row(NamedTuple):
    # The answers to the last step. The others land.
    released: str
    now: str
    steps: list[str]


NO_LONGER_ASKS = {
    "a stash is applied, the user drops it, and the text goes": Row(
        REVERTED, LANDS, [User(f"{EDIT}; git stash -q"), "git stash apply -q", User("git stash drop"), RESET]
    ),
    "a branch is squashed in, the user deletes it, and the text goes": Row(
        REVERTED, LANDS, [User(SIDE), "git merge -q --squash side", User("git branch -D side"), RESET]
    ),
    "a branch is checked out, the user takes its commit back, and the text goes": Row(
        REVERTED, LANDS, [User(SIDE), "git switch -q side", User("git reset -q HEAD~"), RESET]
    ),
    "text that was only staged is restored, and then goes": Row(
        REVERTED, LANDS, [User(f"{EDIT}; git add module; git show HEAD:module > module"), "git restore module", RESET]
    ),
    "the user has renamed and added to a file, and it is reset": Row(
        REMOVED, LANDS, [User(f"{EDIT}; git mv module renamed"), RESET]
    ),
    "a small edit to a file that a filter converts is reset": Row(
        REVERTED,
        LANDS,
        [
            User("echo 'text ident' > .gitattributes; echo 'first $Id$' > text; commit text; rm text"),
            User("git checkout text; echo MINE >> text"),
            RESET,
        ],
    ),
    "a stash that only reorders lines is dropped, and the file has changed since": Row(
        HISTORY,
        LANDS,
        [User("sed -i '7{h;d};9G' module; git stash -q; echo more >> module; commit more"), "git stash drop -q"],
    ),
    "a conflict that the user settled by keeping both sides is given up": Row(
        REVERTED, LANDS, [User(f"{CLASH}; ! git merge side; sed -i '/^[<=>]/d' module"), "git checkout HEAD module"]
    ),
    "the user's files are stashed in a repository of rig's, which goes": Row(
        HISTORY,
        LANDS,
        [
            User(NOTES),
            "cd data; git init -q; git commit -q --allow-empty -m a",
            "git -C data stash -uq",
            "rm -rf data/.git",
        ],
    ),
    "the user's files are popped into a new rebuildable folder, which goes": Row(
        REMOVED,
        LANDS,
        [
            User(f"touch pyproject.toml; commit manifest; {NOTES}"),
            "git stash -uq",
            "mkdir data; touch data/pyvenv.cfg; echo '*' > data/.gitignore",
            "git stash pop -q",
            "rm -r data",
        ],
    ),
    "a file is named like a lock file, and then wiped": Row(
        WIPED, LANDS, [User(NOTES), "mv data/notes notes.lock", "echo x > notes.lock"]
    ),
    "a tiny file is replaced, and then removed": Row(
        REMOVED, LANDS, [User("echo mine > tiny"), "echo rig > tiny", "rm tiny"]
    ),
    "the smaller of two edits that the user made in turns with rig goes": Row(
        WIPED,
        LANDS,
        [
            User(EDIT),
            "echo by rig >> module",
            User("seq -f 'a later afterthought on point %g' 4 >> module"),
            "sed -i /afterthought/d module",
        ],
    ),
    "a database of rig's goes, and the user's rows are left in its log": Row(
        REMOVED,
        LANDS,
        [
            sql("shop.db", f"PRAGMA journal_mode = wal; {CREATE}"),
            User(sql("shop.db", ADD_ROWS.format(count=500), dies=True)),
            "rm shop.db",
        ],
    ),
    "HEAD gains many files that the disk lacks": Row(
        MANY,
        LANDS,
        [User("mkdir m; seq 30 | split -l1 - m/; commit many"), "git checkout -q HEAD~", "git reset -q --soft main"],
    ),
    "many committed files are moved onto others": Row(
        MANY,
        LANDS,
        [User("mkdir m n; seq 30 | split -l1 - m/; seq 31 60 | split -l1 - n/; commit many"), "mv m/* n"],
    ),
    "a work tree that the user has moved away is pruned": Row(
        "git.protected", LANDS, [User("git worktree add -q ../tree; mv ../tree ../moved"), "git worktree prune"]
    ),
    "a branch is committed to that another work tree has checked out too": Row(
        "git.work-tree",
        LANDS,
        [User("git worktree add -q ../tree"), "git symbolic-ref HEAD refs/heads/tree", "git commit --allow-empty -m x"],
    ),
    "a protected file is unstaged on a branch with no commit": Row(
        PROTECTED, LANDS, ["git symbolic-ref HEAD refs/heads/none", f"git rm -qf --cached {CI}"]
    ),
    "git is told to skip a protected file": Row(PROTECTED, LANDS, [f"git update-index --skip-worktree {CI}"]),
    "a protected file gets an earlier version of the user's": Row(
        PROTECTED, LANDS, [User(FEATURE), f"git checkout -q HEAD~ -- {CI}; git commit -qm back"]
    ),
    "a merge leaves out the other side's change to a protected file": Row(
        PROTECTED, LANDS, [User(BOTH_SIDES), "git merge -q -s ours --no-commit feat", "git commit -q --no-edit"]
    ),
}
NOW_ASKS = {
    "the user's commits are squashed": Row(
        LANDS,
        HISTORY,
        [
            User(f"{EDIT}; commit one; {NOTES}; commit two"),
            "git -c sequence.editor='sed -i 2s/pick/fixup/' rebase -qi HEAD~2",
        ],
    ),
    "a rebase skips a commit that the new base has already": Row(
        LANDS, HISTORY, [User(f"{SIDE}; touch x; commit x; git cherry-pick side"), "git rebase -q main side"]
    ),
    "a conflict is settled with none of the commit's words": Row(
        LANDS,
        HISTORY,
        [User(CLASH), "! git rebase -q main side", f"sed -i '61,$c settled' module; git add -u; {CONTINUE}"],
    ),
    "a conflict is settled in a file that the new base has renamed": Row(
        LANDS,
        HISTORY,
        [
            User(f"{CLASH}; git mv module renamed; commit renamed"),
            "! git rebase -q main side",
            f"sed -i '/^[<=>]/d' renamed; git add -u; {CONTINUE}",
        ],
    ),
    "an amend takes out most of what the user's commit added": Row(
        LANDS, HISTORY, [User(f"{EDIT}; commit mine"), "sed -i '62,$d' module", "git commit -qa --amend --no-edit"]
    ),
    "rig's commit of staged text is taken back into the index": Row(
        LANDS,
        REVERTED,
        [
            User(f"{EDIT}; git add module; git show HEAD:module > module"),
            "git commit -qm mine",
            "git reset -q --soft HEAD~",
        ],
    ),
    "text goes from a file, and only rig's commit has it": Row(
        LANDS,
        WIPED,
        [
            User(NOTES),
            "git add data; git commit -qm notes",
            User("echo later >> data/notes"),
            "sed -i /mine/d data/notes",
        ],
    ),
    "git merges two changes of the user's to a protected file": Row(
        LANDS, PROTECTED, [User(BOTH_SIDES), "git rebase -q main feat"]
    ),
}


def rows(table):
    """CI has time for one in four."""
    return [
        pytest.param(row, id=name, marks=[pytest.mark.more] if number % 4 else [])
        for number, (name, row) in enumerate(table.items())
    ]


def last_answer(workspace, steps):
    """The rules that refuse the last step, and the user's work before it."""
    sh(workspace, f"set -e; {COMMIT}; {SCENE}")
    with Gate(workspace) as gate:
        for step in steps[:-1]:
            if isinstance(step, User):
                sh(workspace, f"set -e; {COMMIT}; {step}")
            else:
                passes(gate, step)
        before = users_work(workspace)
        result = run(gate, steps[-1])
    assert result.refused or result.exit_code == 0, result.output
    return rules(result) or {LANDS}, before


@pytest.mark.parametrize("row", rows(NO_LONGER_ASKS))
def test_what_no_longer_asks_is_had_back(workspace, row):
    answer, before = last_answer(workspace, row.steps)
    assert answer == {row.now} != {row.released}
    assert users_work(workspace) != before
    rig(workspace, "undo")
    assert users_work(workspace) == before


@pytest.mark.parametrize("row", rows(NOW_ASKS))
def test_what_now_asks(workspace, row):
    answer, before = last_answer(workspace, row.steps)
    assert answer == {row.now} != {row.released}
    assert users_work(workspace) == before
