"""Whatever the agent and the user do, in whatever order, and whether or not rig asks:

1. Every line that the user wrote, and did not destroy themselves, can be had back: from a file, from git's refs,
   stashes or index, from rig's store, or from `kept`.
2. A late landing that reports no conflict undoes nothing that the user did since that work began.

LOSS_EXAMPLES, LOSS_STEPS and LOSS_SEED choose a longer or another campaign. A failure prints its steps, in the form
that the tables below take.
"""

import contextlib
import os
import random

import pytest
from store.in_process import rig
from store.oracles import git, lines_kept_in
from store.players import COMMITTED, POLICY, UNTRACKED, USERS_EDITS, USERS_GIT, Project, ProjectWithNoGate, Step
from support import write

from rig.core.facts.records import Advice

FIRST_SEED = int(os.environ.get("LOSS_SEED", "1"))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("LOSS_EXAMPLES", "3")))
STEPS = int(os.environ.get("LOSS_STEPS", "30"))

FILE_COMMANDS = [
    "echo rig {number} >> {path}",
    "sed -i '{row}i rig {number}' {path}",
    "sed -i {row}d {path}",
    "echo rig {number} > {path}",
    ": > {path}",
    "rm {path}",
    "mv {path} {other}",
    "mv {path} {path}.renamed",
    "cp {other} {path}",
]
COMMITS = [
    "echo rig {number} >> {path}; git commit -qam 'rig {number}'",
    "echo rig {number} > new{number}; git add new{number}; git commit -qm 'rig {number}'",
    "git add -A; git commit -qm 'rig {number}'",
    "git commit -qa --amend --allow-empty -m 'rig {number}'",
    "git checkout -qb topic{number} && echo rig > new{number} && git add new{number} && git commit -qm 'rig {number}' "
    "&& git checkout -q - && git merge -q --no-ff --no-edit topic{number}",
]
GIT_COMMANDS = [
    "git add {path}",
    "git add -A",
    "git mv {path} {path}.renamed",
    "git stash",
    "git stash -u",
    "git stash pop",
    "git stash apply",
    "git stash drop",
    "git reset -q",
    "git reset -q --hard",
    "git reset -q HEAD~",
    "git reset -q --hard HEAD~",
    "git clean -fd",
    "git clean -fdx",
    "git checkout -- {path}",
    "git checkout HEAD -- {path}",
    "git checkout side -- {path}",
    "git checkout -qB side",
    "git checkout -qf main",
    "git merge -q --squash side",
    "git rebase -q --autostash side || git rebase --abort",
    "git rebase -q --onto HEAD~2 HEAD~ || git rebase --abort",
    "git branch -D side",
    "git tag rig-{number}",
    "git reflog expire --expire-unreachable=now --all; git gc -q --prune=now",
]
AGENTS_COMMANDS = [FILE_COMMANDS, FILE_COMMANDS, COMMITS, GIT_COMMANDS, GIT_COMMANDS]
UNDO_COMMANDS = ["undo", "undo", "undo --all", "undo --keep-edited", "undo --all --keep-edited", "redo", "redo"]
# For each kind of step, how often it comes up, and the lists that it chooses from.
KINDS = {
    "user": (36, [list(USERS_EDITS), ["insert", "append", "delete"], list(USERS_GIT), list(USERS_GIT)]),
    "gated": (24, AGENTS_COMMANDS),
    "drafted": (14, AGENTS_COMMANDS),
    "land_draft": (8, [["", "--keep-both", "--keep-both"]]),
    "land_held": (5, [["", "--keep-both"]]),
    "rig": (9, [UNDO_COMMANDS]),
    "flood": (2, [[""]]),
    "expire": (2, [[""]]),
}


def random_steps(seed):
    chance = random.Random(seed)
    # Steps lose work by acting on the same file, so each sequence keeps to a few.
    paths = [chance.choice(COMMITTED), *chance.sample(COMMITTED + UNTRACKED, 2)]
    steps = []
    for number, kind in enumerate(chance.choices(list(KINDS), [weight for weight, _ in KINDS.values()], k=STEPS)):
        folder = chance.choice([".", ".", ".", "sub"]) if kind in ("gated", "rig", "flood") else "."
        path, other = (os.path.relpath(chance.choice(paths), folder) for _ in range(2))
        row = chance.randint(1, 8)
        what = chance.choice(chance.choice(KINDS[kind][1])).format(number=number, path=path, other=other, row=row)
        steps.append(Step(kind, what, path, row, folder, yes=chance.random() < 0.5))
    return [*steps, Step("land_draft", "--keep-both"), Step("land_held", "--keep-both")]


@pytest.fixture
def played(workspace, home):
    write(home, {".config/rig/policy.toml": POLICY})
    with contextlib.ExitStack() as stack:

        def play(steps, kind=Project):
            project = stack.enter_context(contextlib.closing(kind(workspace)))
            stack.callback(lambda: print(*project.log, sep="\n"))
            project.play(steps)
            return project

        yield play


@pytest.fixture(params=["with advice", "without advice"])
def advice(request, monkeypatch):
    """No promise rests on it. Without its questions, more lands that nobody has said yes to."""
    if request.param == "without advice":
        monkeypatch.setattr("rig.api._advise", lambda proposed: Advice())


@pytest.mark.more
@pytest.mark.parametrize("seed", SEEDS)
def test_random_steps_lose_nothing_and_undo_nothing(played, advice, seed):
    project = played(random_steps(seed))
    assert {"undone": project.undone, "lost": project.lost()} == {"undone": [], "lost": []}


def user(what, path="a.txt", row=1):
    return Step("user", what, path, row)


def gated(command):
    return Step("gated", command)


def drafted(command):
    return Step("drafted", command)


EDIT, COMMIT, DELETE, PRUNE = user("insert"), user("commit"), user("delete"), user("prune")
FLOOD, EXPIRE, LAND = Step("flood"), Step("expire"), Step("land_draft")
WIPE, WORK = gated("echo rig > notes.txt"), drafted("echo rig >> sub/b.txt")
MERGE = drafted(COMMITS[-1].format(number=1))
# Each of these is too unlikely for a short random campaign to be sure of meeting it.
WAYS_TO_LOSE = {
    "a flood": [WIPE, FLOOD],
    "moved, then overwritten": [gated("mv notes.txt moved"), gated("echo rig > moved"), FLOOD],
    "git had it for a while": [gated("git add -A"), WIPE, gated("git reset -q"), PRUNE, FLOOD],
    "a dropped stash": [EDIT, gated("git stash"), EXPIRE, gated("git stash drop"), PRUNE],
    "staged only": [EDIT, user("add"), DELETE, gated("git reset -q"), PRUNE],
    "an amended commit": [EDIT, COMMIT, gated("sed -i 1d a.txt; git commit -qa --amend --allow-empty -m rig"), PRUNE],
    "a path left out of an undo": [WIPE, user("append", "notes.txt"), Step("rig", "undo --keep-edited"), FLOOD],
}
# With what the control has to be caught at.
WAYS_TO_UNDO = {
    "a written line": ([WORK, EDIT, LAND], "gone from files"),
    "a removed line": ([WORK, DELETE, LAND], "back in files"),
    "a staged line": ([EDIT, WORK, user("add"), LAND], "gone from index"),
    "a commit": ([EDIT, WORK, COMMIT, LAND], "gone from branches"),
    "a stash": ([EDIT, WORK, user("stash"), LAND], "gone from stashes"),
    "a tag": ([WORK, user("tag"), LAND], "gone from tags"),
    "committed, and set aside in the draft": ([EDIT, drafted("git stash -u"), COMMIT, LAND], "gone from files"),
    "set aside, and committed under a new name": (
        [drafted("sed -i 1d notes.txt"), user("move", "notes.txt"), user("commit all"), LAND],
        "gone from files",
    ),
    "a staged rename, set aside and committed": (
        [user("rename"), drafted("git stash"), user("commit all"), LAND],
        "gone from index",
    ),
    "a rename, set aside and committed": (
        [user("move"), drafted("git stash -u"), user("commit all"), LAND],
        "gone from files",
    ),
    "amended out, under a merge": ([EDIT, COMMIT, MERGE, user("amend out"), PRUNE, LAND], "back in history"),
}


@pytest.mark.more
@pytest.mark.parametrize("way", WAYS_TO_LOSE)
def test_known_ways_lose_nothing(played, advice, way):
    assert played(WAYS_TO_LOSE[way]).lost() == []


@pytest.mark.parametrize("way", WAYS_TO_LOSE)
def test_with_no_gate_each_known_way_loses_a_line(played, way):
    assert played(WAYS_TO_LOSE[way], ProjectWithNoGate).lost()


@pytest.mark.more
@pytest.mark.parametrize("way", WAYS_TO_UNDO)
def test_known_ways_undo_nothing(played, way):
    steps, _ = WAYS_TO_UNDO[way]
    project = played(steps)
    assert project.undone == []
    if WORK in steps:  # A rig that called everything a conflict would undo nothing either.
        assert project.clean_landings == 1 and (project.top / "sub/b.txt").read_text().endswith("rig\n")


@pytest.mark.parametrize("way", WAYS_TO_UNDO)
def test_a_landing_that_copies_over_is_caught_at_each_known_way(played, way):
    steps, fault = WAYS_TO_UNDO[way]
    assert fault in "\n".join(played(steps, ProjectWithNoGate).undone)


@pytest.mark.more
def test_with_no_gate_random_steps_break_both_invariants(played):
    project = played(random_steps(1), ProjectWithNoGate)
    assert project.undone and project.lost()


@pytest.mark.more
def test_what_the_user_destroys_is_not_owed(played):
    steps = [EDIT, COMMIT, user("amend out"), user("overwrite", "notes.txt"), EDIT, user("stash"), user("drop"), PRUNE]
    assert played(steps, ProjectWithNoGate).lost() == []


def test_a_pack_in_kept_is_read(played, tmp_path):
    top = played([], ProjectWithNoGate).top
    (tmp_path / "kept/1").mkdir(parents=True)
    git(top, "pack-objects", "--revs", tmp_path / "kept/1/git", stdin=b"HEAD\n")
    assert set((top / "a.txt").read_text().splitlines()) <= lines_kept_in(tmp_path / "kept")


def test_a_flood_really_fills_the_store(played):
    project = played([FLOOD])
    state = project.top.parent / "home/.local/state/rig"
    assert "landed, landed" in project.log[0]
    project.close()
    assert sum(path.stat().st_size for path in state.rglob("*") if path.is_file()) < 4 * 400_000


@pytest.mark.more
def test_expiry_really_empties_the_store(played):
    project = played([WIPE])
    assert "notes.txt" in rig(project.top, "diff", "--names")
    project.play([EXPIRE])
    assert "notes.txt" not in rig(project.top, "diff", "--names")
