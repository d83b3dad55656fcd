"""No undo, eviction or expiry drops the last copy of the user's text without a yes."""

import os

import pytest
from cli.launch import kept, rig_in, set_limits, state_folder
from gate.scenes import Person, passes, project
from support import repository, rules, run, sh, write

from rig import Gate

MINE = "only the user wrote this\n"
# Random bytes, so that no store can make them smaller. Six rounds pass a limit of one megabyte.
FLOOD = ["head -c 300K /dev/urandom > flood"] * 6
PRUNE = "git reflog expire --expire=now --all; git gc -q --prune=now"


@pytest.mark.parametrize(
    ("users_start", "steps", "users_end"),
    [
        ("true", ["git add -A", "echo a >> notes", "git reset -q"], PRUNE),
        pytest.param("git add notes", ["echo a >> notes"], f"git reset -q; {PRUNE}", marks=pytest.mark.more),
        pytest.param(
            "git stash -qu; git stash apply -q",
            ["echo a >> notes"],
            f"git stash drop -q; {PRUNE}",
            marks=pytest.mark.more,
        ),
        ("git add notes; git commit -qm notes", ["echo a >> notes"], f"git reset -q HEAD~1; {PRUNE}"),
    ],
    ids=["staged by rig", "staged", "stashed", "committed"],
)
def test_a_copy_that_git_has_since_dropped_outlasts_a_flood(workspace, capsys, users_start, steps, users_end):
    set_limits(state_mb=1)
    repository(workspace, {"README": "hello\n"})
    write(workspace, {"notes": MINE})
    blob = sh(workspace, "git hash-object notes").strip()
    sh(workspace, users_start)
    with Gate(workspace) as gate:
        passes(gate, *steps)
        sh(workspace, users_end)
        sh(workspace, f"! git cat-file -e {blob}")
        passes(gate, *FLOOD)
    rig_in(workspace, "undo", "--all", "--keep-edited")
    assert "has dropped" in capsys.readouterr().err, "nothing was evicted, so this shows nothing"
    assert MINE in [path.read_text() for path in (workspace / "notes", *kept("notes"))]


@pytest.mark.parametrize(
    "refused",
    [
        "rm other",
        "head -c 600K /dev/urandom > .envrc",
        pytest.param("head -c 600K /dev/urandom > other; echo x > .envrc", marks=pytest.mark.more),
    ],
)
def test_a_refused_call_evicts_nothing(workspace, refused):
    set_limits(state_mb=1)
    committed = os.urandom(600 << 10)
    (workspace / "data").write_bytes(committed)
    repository(workspace, {})
    (workspace / "other").write_bytes(os.urandom(600 << 10))
    with Gate(workspace) as gate:
        passes(gate, "echo small > data")
        assert run(gate, refused).refused
    rig_in(workspace, "undo")
    assert (workspace / "data").read_bytes() == committed


@pytest.mark.more
@pytest.mark.parametrize("answer", ["no", "once"])
def test_an_only_copy_is_evicted_only_after_a_yes(workspace, answer):
    set_limits(state_mb=1)
    mine = {name: os.urandom(600 << 10) for name in ("first", "second")}
    for name, content in mine.items():
        (workspace / name).write_bytes(content)
    repository(workspace, {})  # Then the advice has no question.
    person = Person(answer)
    with Gate(workspace, approver=person) as gate:
        passes(gate, "echo small > first")
        result = run(gate, "echo small > second")
    assert [verdict.rule for question in person.asked for verdict in question.verdicts] == ["undo.no-room"]
    assert rules(result) == ({"undo.no-room"} if answer == "no" else set())
    assert (workspace / "second").read_bytes() == (mine["second"] if answer == "no" else b"small\n")
    assert ("not all" in rig_in(workspace, "undo", "--all").stdout) == (answer == "once")
    lost = [name for name, content in mine.items() if (workspace / name).read_bytes() != content]
    assert len(lost) <= (0 if answer == "no" else 1)


@pytest.mark.more
@pytest.mark.parametrize(
    ("command", "path"),
    [
        ("git stash -q", "src/f1"),
        ("git stash -qu", "notes"),
        ("git checkout -qb wip; git commit -qam wip; git checkout -q main", "src/f1"),
    ],
    ids=["stash", "stash of an untracked file", "commit"],
)
def test_keep_edited_saves_the_earlier_edits_that_git_held(workspace, command, path):
    earlier = (project(workspace) / path).read_text()
    with Gate(workspace, approver=Person("once")) as gate:
        passes(gate, command)
    write(workspace, {path: "edited again\n"})
    rig_in(workspace, "undo", "--keep-edited")
    assert (workspace / path).read_text() == "edited again\n"
    assert earlier in [copy.read_text() for copy in kept(path)]


@pytest.mark.parametrize(
    ("start_in", "path"), [pytest.param(".", "sub/notes", marks=pytest.mark.more), ("sub", "notes")]
)
def test_keep_edited_saves_the_text_that_it_cannot_put_back(workspace, start_in, path):
    repository(workspace, {"sub/a": "a\n"})
    write(workspace, {"sub/notes": MINE})
    with Gate(workspace / start_in) as gate:
        passes(gate, f"echo what the command wrote there >> {path}; echo x > made")
    write(workspace, {"sub/notes": "edited again\n"})
    done = rig_in(workspace / start_in, "undo", "--keep-edited")
    assert (workspace / "sub/notes").read_text() == "edited again\n"
    assert not (workspace / start_in / "made").exists()
    [copy] = kept("sub/notes")
    assert copy.read_text() == MINE
    assert str(copy.parent.parent) in done.stdout + done.stderr


@pytest.mark.more
@pytest.mark.parametrize(
    ("users_start", "commands", "users_end"),
    [
        ("true", ["git commit -qam work"], "true"),
        ("true", ["git add notes"], "true"),
        ("true", ["git switch -qc side; git commit -qam work; git tag done"], "true"),
    ],
    ids=["commit", "add", "branch"],
)
def test_an_undo_saves_the_text_that_only_git_still_had(workspace, users_start, commands, users_end):
    repository(workspace, {"notes": "first\n"})
    write(workspace, {"notes": MINE})
    blob = sh(workspace, "git hash-object notes").strip()
    sh(workspace, users_start)
    with Gate(workspace) as gate:
        passes(gate, *commands)
    write(workspace, {"notes": "edited again\n"})
    sh(workspace, users_end)
    done = rig_in(workspace, "undo")
    sh(workspace, f"{PRUNE}; ! git cat-file -e {blob}")
    [copy] = kept("notes")
    assert copy.read_text() == MINE
    assert str(copy.parent) in done.stderr


@pytest.mark.more
def test_text_that_only_an_undone_commit_has_comes_back_with_redo(workspace):
    repository(workspace, {"notes": "first\n"})
    write(workspace, {"notes": MINE})
    blob = sh(workspace, "git add notes; git rev-parse :notes").strip()
    with Gate(workspace) as gate:
        passes(gate, "git commit -qm work; git tag done")
    sh(workspace, "echo edited again > notes; git add notes")
    rig_in(workspace, "undo")
    sh(workspace, f"{PRUNE}; ! git cat-file -e {blob}")
    rig_in(workspace, "redo")
    assert sh(workspace, "git show done:notes") == MINE


@pytest.mark.more
@pytest.mark.parametrize(
    ("commands", "users_end"),
    [
        (["git commit -qam work", "echo more >> notes", "git mv notes moved; git commit -qam more"], "true"),
        (["git add notes", "git commit -qm work", "git commit -q --allow-empty -m more"], "git status"),
    ],
)
def test_undoing_commits_of_text_that_the_file_gets_back_saves_nothing(workspace, commands, users_end):
    repository(workspace, {"notes": "first\n"})
    write(workspace, {"notes": MINE})
    with Gate(workspace) as gate:
        passes(gate, *commands)
    sh(workspace, users_end)
    rig_in(workspace, "undo", "--all")
    assert (workspace / "notes").read_text() == MINE and not (state_folder() / "kept").exists()


@pytest.mark.more
def test_an_undo_saves_staged_text_that_git_has_packed_since(workspace):
    repository(workspace, {"notes": "first\n"})
    write(workspace, {"notes": MINE})
    with Gate(workspace) as gate:
        passes(gate, "git add notes; echo x > made")
    write(workspace, {"notes": "edited again\n"})
    sh(workspace, "git gc -q")
    rig_in(workspace, "undo")
    assert [copy.read_text() for copy in kept("notes")] == [MINE] and not (workspace / "made").exists()


@pytest.mark.more
def test_a_change_set_that_expires_leaves_the_users_text_behind(workspace):
    repository(workspace, {"committed": "git has this\n"})
    write(workspace, {"sub/notes": MINE})
    with Gate(workspace) as gate:
        passes(gate, "echo x > made", "echo what the command wrote there | tee -a sub/notes committed made")
    rig_in(workspace, "exec", "true", days_later=13)
    assert kept("sub/notes") == []
    done = rig_in(workspace, "exec", "true", days_later=15)
    assert rig_in(workspace, "undo", days_later=15).stdout == "Nothing to undo.\n"
    [copy] = kept("sub/notes")
    assert copy.read_text() == MINE
    assert str(state_folder() / "kept") in done.stdout + done.stderr
    assert kept("made") == []


@pytest.mark.more
def test_an_undone_copy_out_of_a_stash_that_has_gone_is_saved(workspace):
    repository(workspace, {"notes": "first\n"})
    set_limits(state_mb=1)
    write(workspace, {"notes": MINE})
    sh(workspace, "git stash -q")
    with Gate(workspace) as gate:
        passes(gate, "git stash apply -q")
    sh(workspace, f"git stash drop -q; {PRUNE}")
    rig_in(workspace, "undo")
    with Gate(workspace) as gate:
        passes(gate, *FLOOD)
    rig_in(workspace, "exec", "true", days_later=15)
    assert [file.read_text() for file in state_folder().glob("kept/*/notes")] == [MINE]


@pytest.mark.more
@pytest.mark.parametrize(
    ("command", "users_step", "is_intact"),
    [
        ("git merge -q --no-edit side", "git branch -qd side", "git log --branches | grep mine"),
        ("git branch new", "git switch -q new", "git rev-parse --verify HEAD"),
        ("git branch new", "git worktree add -q ../linked new", "git -C ../linked rev-parse --verify HEAD"),
    ],
    ids=["merged and deleted", "checked out", "checked out elsewhere"],
)
def test_an_undo_strands_no_commit_and_no_checkout(workspace, command, users_step, is_intact):
    repository(workspace, {"notes": "first\n"})
    sh(workspace, "git switch -qc side; git commit -q --allow-empty -m mine; git switch -q main")
    with Gate(workspace) as gate:
        passes(gate, command)
    rig_in(workspace, "undo")
    rig_in(workspace, "redo")
    sh(workspace, users_step)
    rig_in(workspace, "undo", code=1)
    sh(workspace, is_intact)


@pytest.mark.more
def test_an_undo_that_loses_nothing_is_not_stopped_and_saves_nothing(workspace):
    repository(workspace, {"notes": "first\n"})
    sh(workspace, "git branch done; echo 'one two three four' >> notes; git add notes; sed -i s/four/five/ notes")
    with Gate(workspace) as gate:
        passes(gate, "git branch next done", "git stash -q", "git stash pop -q")
    sh(workspace, "git branch -qd done")
    rig_in(workspace, "undo", "--all")
    assert sh(workspace, "git status -s") == "MM notes\n" and not (state_folder() / "kept").exists()


@pytest.mark.more
@pytest.mark.parametrize("kind", ["branch", "tag"])
def test_undoing_everything_strands_no_commit(workspace, kind):
    repository(workspace, {"notes": "first\n"})
    sh(workspace, f"git {kind} side $(git commit-tree -m mine -p HEAD HEAD:)")
    with Gate(workspace) as gate:
        passes(gate, "git merge -q side", "git branch next")
    sh(workspace, f"git {kind} -d side")
    rig_in(workspace, "undo", "--all", code=1)
    sh(workspace, "git log --branches | grep mine")
