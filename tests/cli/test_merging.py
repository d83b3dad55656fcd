"""A held change set does not go stale: landing it merges it with what the user has done since."""

import pytest
from support import repository, run, sh, snapshot, write

from rig import Gate

LINES = "".join(f"line {n}\n" for n in range(1, 21))
ASKS = "echo rules > AGENTS.md"


@pytest.fixture
def hold(workspace):
    repository(workspace, {"a": LINES, "b": LINES, "old/x": "x\n"})

    def hold(command):
        with Gate(workspace) as gate:
            result = run(gate, f"{ASKS}; {command}")
        assert result.held, result.output
        return result.held

    return hold


def state(workspace):
    return snapshot(workspace, [".git"]), sh(workspace, "git log --all --format='%H%d'; git status -s")


@pytest.mark.more
@pytest.mark.parametrize("packed", ["", "git gc -q;"])
def test_a_held_commit_lands_on_top_of_a_later_one(rig, workspace, hold, packed):
    sh(workspace, f"{packed} true")
    name = hold("sed -i 1cfirst a; git add -A; git commit -qm one -m body; git mv b c; git commit -qm two")
    sh(
        workspace,
        f"sed -i '$clast' a; git commit -qam mine; {packed}",
    )
    sh(workspace, "echo draft > new; sed -i 10cmiddle a; echo y >> old/x; git add old")
    before = state(workspace)
    assert b"would not land" not in rig("review").stdout
    assert b"on top of yours" in rig("review", "land", name).stdout
    assert sh(workspace, "git log --format=%s%b").split() == ["two", "onebody", "mine", "first"]
    assert sh(workspace, "git fsck --no-dangling; git status -s") == " M a\nM  old/x\n?? new\n"
    assert sh(workspace, "grep -v line a").split() == ["first", "middle", "last"]
    assert b"Nothing is held" in rig("review").stdout
    rig("undo")
    assert state(workspace) == before


@pytest.mark.more
def test_a_held_branch_follows_the_users_commit(rig, workspace, hold):
    name = hold("git checkout -qb topic; git add -A; git commit -qm theirs")
    sh(workspace, "echo more >> b; git commit -qam mine")
    rig("review", "land", name)
    assert sh(workspace, "git log --format=%s%d; git status -s") == "theirs (HEAD -> topic)\nmine (main)\nfirst\n"


@pytest.mark.more
def test_a_folder_keeps_what_the_user_has_put_in_it(rig, workspace, hold):
    name = hold("rm -r old; sed -i 1cfirst a")
    sh(workspace, "echo mine > old/y; sed -i '$clast' a")
    rig("review", "land", name)
    assert sh(workspace, "ls old; grep -v line a").split() == ["y", "first", "last"]


@pytest.mark.more
@pytest.mark.parametrize(
    ("command", "edit", "both"),
    [
        ("sed -i 1ctheirs a", "sed -i 1cmine a", "grep -q theirs a; grep -q mine a"),
        ("sed -i 1ctheirs a", "rm a", "grep -q theirs a.rig-version; ! test -e a"),
        ("rm a", "sed -i 1cmine a", "grep -q mine a"),
        ("printf 'theirs\\0' > a", "printf 'mine\\0' > a", "grep -q theirs a.rig-version; grep -q mine a"),
        (
            "sed -i 1ctheirs a; git commit -qam theirs",
            "sed -i 1cmine a; git commit -qam mine",
            "grep -q theirs a; grep -q mine a; git log -1 --branches=rig | grep -q theirs; git log -1 | grep -q mine",
        ),
    ],
    ids=["text", "removed by the user", "removed by rig", "binary", "commits"],
)
def test_a_true_conflict_lands_nothing_and_loses_neither_side(rig, workspace, hold, command, edit, both):
    name = hold(command)
    sh(workspace, edit)
    before = state(workspace)
    assert b"would not land cleanly. a:" in rig("review").stdout
    message = rig("review", "land", name, code=1).stderr
    assert b"rig: a: " in message and b"--keep-both" in message
    assert state(workspace) == before
    rig("review", "land", name, "--keep-both")
    sh(workspace, f"set -e; test -e AGENTS.md; {both}")


def test_the_yes_covers_only_what_was_shown(rig, workspace, hold):
    name = hold("sed -i 1cfirst a; echo new > b")
    sh(workspace, "sed -i '$clast' a")
    write(workspace, {"rig.toml": "paths.protected = ['b']"})
    assert b"and b, a protected path" in rig("review", "land", name, code=1).stderr
    assert (workspace / "b").read_text() == LINES and b"changes" in rig("review").stdout


@pytest.mark.more
def test_a_held_switch_does_not_hide_a_later_commit_on_that_branch(rig, workspace, hold):
    sh(workspace, "git switch -qc f; echo f >> a; git commit -qam f; git switch -q main")
    name = hold("git switch -q f")
    sh(workspace, "git switch -q f; echo mine >> b; git commit -qam mine; git switch -q main")
    rig("review", "land", name)
    assert sh(workspace, "git status -s; git log --format=%s f") == "?? AGENTS.md\nmine\nf\nfirst\n"


@pytest.mark.more
def test_a_held_file_does_not_replace_a_link_that_is_in_its_way(rig, workspace, hold):
    name = hold("echo theirs > old/new")
    sh(workspace, "mv old moved; ln -s moved old")
    assert b"rig: old: " in rig("review", "land", name, code=1).stderr
    rig("review", "land", name, "--keep-both")
    assert sh(workspace, "readlink old; cat old.rig-version/new") == "moved\ntheirs\n"


@pytest.mark.more
def test_a_held_change_set_brings_its_stashes_and_drops_those_that_it_popped(rig, workspace, hold):
    stash = "for name in {}; do echo $name >> {}; git stash -q -m $name; done"
    # Stashes that are made in one second share the commit of their index, which would tie the work to a dropped one.
    sh(workspace, "export GIT_COMMITTER_DATE='@1000000000 +0000'; " + stash.format("popped gone", "a"))
    name = hold(f"{stash.format('one two', 'b')}; git stash pop -q 3")
    sh(workspace, f"git stash drop -q; {stash.format('newer', 'old/x')}")
    rig("review", "land", name)
    assert sh(workspace, "git stash list | cut -d' ' -f4; tail -1 a").split() == ["two", "one", "newer", "popped"]
