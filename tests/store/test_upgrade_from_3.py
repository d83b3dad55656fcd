"""State that the second release wrote opens whole. Its store is version 3, and holds git's files as bytes."""

import contextlib
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
from store.in_process import attempt
from store.releases import Released, shell
from support import repository, rules, run, sh, snapshot, write

from rig import Gate
from rig.advice.memory import removed_lately
from rig.audit.doctor.openings import remembered
from rig.core.basics.errors import GitError
from rig.core.basics.state import state_of, state_root
from rig.core.sandbox.reader import Readers

RELEASE = "8254889"
more = pytest.mark.more
PRUNE = "git reflog expire --expire=now --expire-unreachable=now HEAD main; git gc -q --prune=now"
# Runs the released command, and kills it just before it puts a given file in place.
KILL_AT = """
import os, signal, sys, rig.cli
from rig.core.store import transition
confirm, fatal = transition._confirm, sys.argv.pop(1)
def die_or_confirm(real, path):
    if path == fatal:
        os.kill(os.getpid(), signal.SIGKILL)
    confirm(real, path)
transition._confirm = die_or_confirm
rig.cli.main()
"""
# Runs today's command, and kills it before the Nth statement of the conversion that commits or drops something.
KILL_CONVERSION = """
import os, signal, sys, rig.cli
from rig.core.store.database import Database
run, left = Database.run, [int(sys.argv.pop(1))]
def die_or_run(self, statement, *values):
    if statement.startswith(("COMMIT", "PRAGMA user_version", "DROP TABLE old_blobs")):
        left[0] -= 1
        if not left[0]:
            os.kill(os.getpid(), signal.SIGKILL)
    return run(self, statement, *values)
Database.run = die_or_run
rig.cli.main()
"""
VALUES = """
for dot_git in $(find . -name .git -prune | sort); do (
    cd "$(dirname "$dot_git")"; echo "$dot_git"
    git symbolic-ref -q HEAD; git rev-parse -q --verify HEAD; git for-each-ref; git stash list --format='%H %gs'
    git ls-files -sv; git --no-optional-locks status --porcelain; git fsck --no-dangling 2>&1 | grep -v '^notice'
) done; true
"""


def picture(top):
    return snapshot(top, skip=[".git"]), sh(top, VALUES)


def quietly(folder, *arguments):
    finished = attempt(folder, *arguments)
    assert finished.code == 0 and "Warning" not in finished.stderr, finished.stdout + finished.stderr
    return finished.stdout


def ask_store(top, statement):
    with contextlib.closing(sqlite3.connect(state_of(top) / "store.sqlite", isolation_level=None)) as database:
        return database.execute(statement).fetchall()


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    return Released(RELEASE, tmp_path_factory.mktemp("released"))


@pytest.fixture
def project(workspace):
    repository(workspace, {name: f"committed {name}\n" for name in ("a", "b", "c")})
    sh(workspace, "git branch -M main; git branch old; git tag v0")
    write(workspace, {"notes": "the user's own notes\n"})
    return workspace


@pytest.fixture
def reftable(workspace, monkeypatch):
    folder = sh(workspace, str(Path(__file__).parents[2] / "scripts" / "new-git")).strip()
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    write(workspace, {name: f"committed {name}\n" for name in ("a", "b", "c")})
    sh(workspace, "git init -q -b main --ref-format=reftable; git add -A; git commit -qm first; git branch old")
    return workspace


COMMIT = "echo more >> a; git commit -qam more"
HISTORIES = {
    "everyday": [
        f"{COMMIT}; git tag v1; seq 300000 > large",
        "git switch -qc topic; echo new > new; git add new; echo short > large",
        "git stash push -qm 'my stash'; git branch -qD old",
        "git init -q inner; cd inner; echo x > x; git add x; git commit -qm inner",
    ],
    "stashes": [
        "echo 1 >> a; git stash -q",
        "echo 2 >> b; git stash -qu",
        "git stash drop -q stash@{1}",
        "git stash pop",
    ],
    "switching": [COMMIT, "git switch -q old", "echo x > b; git commit -qam x", "git switch -q --detach main", COMMIT],
    "packing": [
        COMMIT,
        f"git tag v1; {PRUNE}",
        COMMIT,
        "git branch -qD old; git tag -f v0",
        f"git reset -q HEAD~; {PRUNE}",
    ],
    "a conflict": [
        COMMIT,
        "git switch -q old; echo x >> a; git commit -qam x",
        "git merge main; true",
        "git commit -qam m",
    ],
    "flags": [
        "echo x > x; git add -N x",
        "git update-index --skip-worktree a",
        "git update-index --assume-unchanged b",
    ],
    "a work tree": ["git worktree add -q side -b side", f"cd side; {COMMIT}", "git worktree remove side"],
    "an inner repository": [
        "git init -q inner; echo a > inner/a",
        "cd inner; git add a",
        "cd inner; git commit -qm a",
        "rm -rf inner",
    ],
    "a clone": ["git clone -q --no-local . copy", f"cd copy; {COMMIT}"],
    "a submodule": [
        "git init -q lib; cd lib; echo a > a; git add a; git commit -qm a",
        "git submodule add -q ./lib lib; git submodule absorbgitdirs",
        f"cd lib; {COMMIT}",
    ],
    "a fetch": ["git clone -q --no-local . copy", f"cd copy; {COMMIT}", "git pull -q copy main"],
    "a split index": ["git update-index --split-index; echo x > x; git add x", COMMIT],
    "SHA-256": [
        "git init -q --object-format=sha256 inner; cd inner; echo a > a; git add a",
        "cd inner; git commit -qm a",
    ],
}


def goes_back_and_forth(released, top, commands, meanwhile="true"):
    pictures = [picture(top)]
    for command in commands:
        released.land(top, command, answer="once")
        pictures.append(picture(top))
    sh(top, meanwhile)
    quietly(top, "diff")
    for earlier in reversed(pictures[:-1]):
        quietly(top, "undo")
        assert picture(top) == earlier
    # The release kept no values of a git directory that went, so that is compared as bytes.
    removals = [number for number, command in enumerate(commands, 1) if re.search("remove|rm -rf|absorb", command)]
    pictures = pictures[: min(removals, default=None)]
    for later in pictures[1:]:
        quietly(top, "redo")
        assert picture(top) == later
    quietly(top, "undo", "--all")
    assert picture(top) == pictures[0]
    sh(top, PRUNE)
    quietly(top, "redo")
    assert picture(top) == pictures[-1]


@pytest.mark.more
def test_a_history_undoes_and_redoes_though_its_refs_have_been_packed(released, project):
    sh(project, "git pack-refs --all")
    goes_back_and_forth(released, project, HISTORIES["everyday"], meanwhile="git gc -q")
    assert not (state_of(project) / "blobs").exists()


@more
@pytest.mark.parametrize("packed", ["before", "since"])
@pytest.mark.parametrize("name", HISTORIES)
def test_every_kind_of_history_undoes_and_redoes(released, project, name, packed):
    sh(project, "git pack-refs --all" if packed == "before" else "true")
    goes_back_and_forth(released, project, HISTORIES[name], "git gc -q" if packed == "since" else "true")


@more
@pytest.mark.parametrize("name", HISTORIES)
def test_what_the_release_undid_can_be_redone(released, project, name):
    first = picture(project)
    released.land(project, *HISTORIES[name][:3], answer="once")
    last = picture(project)
    released.rig(project, "undo", "--all")
    sh(project, PRUNE)
    quietly(project, "redo")
    assert picture(project) == last
    quietly(project, "undo", "--all")
    assert picture(project) == first


@more
@pytest.mark.parametrize("name", HISTORIES)
def test_every_kind_of_history_undoes_at_once(released, project, name):
    first = picture(project)
    released.land(project, *HISTORIES[name], answer="once")
    last = picture(project)
    quietly(project, "undo", "--all")
    assert picture(project) == first
    sh(project, PRUNE)
    quietly(project, "redo")
    assert picture(project) == last


@more
def test_a_commit_that_the_user_took_over_can_be_undone_but_stays_theirs(released, project):
    first = picture(project)
    released.land(project, COMMIT)
    sh(project, "git switch -q old")
    released.land(project, "rm b")
    released.rig(project, "undo")
    sh(project, "git switch -q main")
    with Gate(project) as gate:
        assert rules(run(gate, "git reset -q --hard HEAD~")) == {"git.history"}
    quietly(project, "undo")
    assert picture(project) == first


@more
def test_a_history_in_a_reftable(released, reftable):
    goes_back_and_forth(released, reftable, HISTORIES["everyday"])


@more
def test_a_history_in_a_linked_work_tree(released, project):
    sh(project, "git worktree add -q ../linked -b linked")
    goes_back_and_forth(released, project.parent / "linked", HISTORIES["everyday"][:3])


@more
def test_a_history_whose_indexes_were_too_large_to_keep(released, project):
    blob = sh(project, "git rev-parse HEAD:a").strip()
    rows = f"for n in $(seq 5000); do printf '100644 {blob}\\t%0200d\\n' $n; done"
    sh(project, f"{rows} | git update-index --index-info; git ls-files -d | git update-index --skip-worktree --stdin")
    assert (project / ".git/index").stat().st_size > 1 << 20
    goes_back_and_forth(released, project, [COMMIT, "echo x > x; git add x; git add -N notes"], "touch b; git status")


@pytest.mark.more
def test_an_undone_commit_and_a_held_one_land_after_a_prune(released, project):
    first = picture(project)
    (result,) = released.submit(project, [shell("rm notes; echo held > b; git commit -qam held; git tag held")])
    released.land(project, COMMIT)
    committed = picture(project)
    released.rig(project, "undo")
    sh(project, PRUNE)

    quietly(project, "redo")
    assert picture(project) == committed
    quietly(project, "undo")
    shown = quietly(project, "review", "show", result["held"])
    assert "+held" in shown and "new commit" in shown and ".git/" not in shown.replace(".git/COMMIT_EDITMSG", "")
    quietly(project, "review", "land", result["held"])
    assert sh(project, "git log --format=%s held; git status --porcelain; ls") == "held\nfirst\na\nb\nc\n"
    quietly(project, "undo")
    assert picture(project) == first


@more
@pytest.mark.parametrize("name", HISTORIES)
def test_every_kind_of_held_work_lands(released, project, name):
    first, command = picture(project), "; ".join(f"({each})" for each in HISTORIES[name][:3])
    dates = "export GIT_AUTHOR_DATE='@1000000000 +0000' GIT_COMMITTER_DATE='@1000000000 +0000'"
    (result,) = released.submit(project, [shell(f"{dates}; rm notes; {command}")])
    released.rig(project, "review", "land", result["held"])
    wanted = picture(project)
    released.rig(project, "undo")
    sh(project, PRUNE)
    (result,) = released.submit(project, [shell(f"{dates}; rm notes; {command}")])
    quietly(project, "review", "land", result["held"])
    assert picture(project) == wanted
    quietly(project, "undo")
    assert picture(project) == first


@more
def test_a_held_commit_is_merged_with_a_later_one_of_the_users(released, project):
    (result,) = released.submit(project, [shell("rm notes; echo held > b; git commit -qam held")])
    sh(project, "echo mine > c; git commit -qam mine; git gc -q")
    quietly(project, "review", "land", result["held"])
    assert sh(project, "git log --format=%s; git status --porcelain; cat b c") == "held\nmine\nfirst\nheld\nmine\n"


@more
@pytest.mark.parametrize("later", ["echo mine > c; git commit -qam mine", "git switch -qc mine"])
def test_an_undo_does_not_go_past_the_users_own_git_work(released, project, later):
    released.land(project, COMMIT)
    sh(project, later)
    before = picture(project)
    assert attempt(project, "undo").code == 1
    assert picture(project) == before


@pytest.mark.more
def test_the_ledger_is_remembered(released, project, opened):
    write(project, {".gitignore": "build\n", "build/signed": "the user's", "tag": "theirs too", "plan": "my plan\n"})
    released.land(project, "echo made > made; echo more >> notes; mv tag build/CACHEDIR.TAG", COMMIT, answer="once")
    released.land(project, "rm plan", "rm b", answer="always")
    write(project, {"plan": "my new plan\n"})
    assert [grant.scope for grant in _as_the_doctor_sees(project)] == ["plan"]
    assert ask_store(project, "PRAGMA user_version") == [(3,)]
    [(removals,)] = ask_store(project, "SELECT removals FROM work_tree")

    assert "plan" in quietly(project, "policy")
    with opened(project) as store:
        assert removed_lately(store.ledger, quiet_minutes=60) == removals
    assert not ask_store(project, "SELECT * FROM written WHERE by = 'foreground'")
    assert not ask_store(project, "SELECT * FROM uses WHERE rank IN (1, 2)")
    with Gate(project) as gate:
        for path in ("notes", "build/signed", "build/CACHEDIR.TAG"):
            assert rules(run(gate, f"rm {path}")) == {"remove.unrestorable"}
        for command in ("rm made", "rm plan", "git reset -q --soft HEAD~"):
            assert run(gate, command).landed


def _as_the_doctor_sees(top):
    real_state = state_root()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(top.parent / "throwaway"))
        return remembered(top, real_state)


def test_a_store_of_version_2_opens_whole(released, project):
    first = picture(project)
    released.land(project, f"echo x > made; echo more >> notes; {COMMIT}")
    ask_store(project, "ALTER TABLE origins DROP COLUMN started_from")
    ask_store(project, "PRAGMA user_version = 2")
    with Gate(project) as gate:
        assert rules(run(gate, "rm notes")) == {"remove.unrestorable"}
        assert run(gate, "rm made").landed
    quietly(project, "undo", "--all")
    assert picture(project) == first


@pytest.mark.more
@pytest.mark.parametrize("fatal", [".git/refs/heads/main", *(pytest.param(p, marks=more) for p in (".git/index", "a"))])
def test_a_landing_that_was_killed_is_taken_back_from_another_work_tree(released, project, fatal):
    sh(project, "git worktree add -q ../linked -b linked")
    first = picture(project)
    released.killed(project, KILL_AT, fatal, "exec", "--", COMMIT)
    sh(project, "touch -d yesterday b; git status")

    quietly(project.parent / "linked", "review")
    assert picture(project) == first and not sh(project, "find . -name '.rig-*'")
    quietly(project, "review", "land", quietly(project, "review").split()[0])
    assert sh(project, "git log --format=%s; git status --porcelain") == "more\nfirst\n?? notes\n"


@more
@pytest.mark.parametrize("fatal", [".git/index", ".git/refs/heads/main", "a"])
@pytest.mark.parametrize("verb", ["undo", "redo"])
def test_an_undo_or_a_redo_that_was_killed_is_finished_after_a_move(released, project, verb, fatal):
    pictures = {"undo": picture(project)}
    released.land(project, COMMIT)
    pictures["redo"] = picture(project)
    if verb == "redo":
        released.rig(project, "undo")
    released.killed(project, KILL_AT, fatal, verb)
    moved = project.rename(project.with_name("moved"))
    sh(moved, "touch -d yesterday b; git status")

    quietly(moved, "review")
    assert picture(moved) == pictures[verb]
    other = "redo" if verb == "undo" else "undo"
    quietly(moved, other)
    assert picture(moved) == pictures[other]


@more
def test_an_old_store_of_another_work_tree_waits_for_its_own_turn(released, project):
    sh(project, "git worktree add -q ../linked -b linked")
    first = picture(project)
    released.land(project, COMMIT)
    quietly(project.parent / "linked", "review")
    assert ask_store(project, "PRAGMA user_version") == [(3,)]
    quietly(project, "undo")
    assert picture(project) == first


@more
def test_a_kill_at_any_step_of_the_conversion_loses_nothing(released, project, tmp_path):
    write(project, {"large": "the user's\n" * 100_000})
    first = picture(project)
    released.land(project, f"rm large; {COMMIT}", answer="once")
    for folder in (project, state_root()):
        shutil.copytree(folder, tmp_path / "saved" / folder.name, symlinks=True)
    for count in range(1, 100):
        done = subprocess.run([sys.executable, "-c", KILL_CONVERSION, str(count), "review"], cwd=project)
        quietly(project, "undo")
        assert picture(project) == first
        if done.returncode != -signal.SIGKILL:
            break
        for folder in (project, state_root()):
            shutil.rmtree(folder)
            shutil.copytree(tmp_path / "saved" / folder.name, folder, symlinks=True)
    assert count > 4 and done.returncode == 0


@more
def test_several_rigs_at_once_convert_it_once(released, project):
    first = picture(project)
    released.land(project, *HISTORIES["everyday"], answer="once")
    command = [sys.executable, "-m", "rig", "diff", "--names"]
    rigs = [subprocess.Popen(command, cwd=project, stdout=subprocess.PIPE) for _ in range(4)]
    assert len({each.communicate()[0] for each in rigs}) == 1 and not any(each.returncode for each in rigs)
    quietly(project, "undo", "--all")
    assert picture(project) == first


@pytest.mark.more
def test_with_no_sandbox_the_conversion_waits(released, project, monkeypatch):
    def refuse(self):
        raise GitError("bubblewrap is not installed")

    first = picture(project)
    released.land(project, COMMIT)
    with monkeypatch.context() as patch:
        patch.setattr(Readers, "sandbox", refuse)
        failed = attempt(project, "undo")
        assert failed.code == 1 and "bubblewrap is not installed. Nothing is lost" in failed.stderr
        quietly(project, "policy")
    quietly(project, "undo")
    assert picture(project) == first


@pytest.mark.more
@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM blobs WHERE size = 41",
        pytest.param("UPDATE records SET json = '{' WHERE json LIKE '%commit -qam%'", marks=more),
    ],
)
def test_what_cannot_be_converted_is_saved_and_never_undone_in_part(released, project, damage):
    _, lost = released.land(project, "echo x > b", f"rm notes; {COMMIT}", answer="once")
    ask_store(project, damage)
    kept = state_of(project) / "kept" / lost
    assert str(kept) in attempt(project, "review").stderr
    assert sh(kept, "grep -rh 'own notes' .") == "the user's own notes\n"
    undone = attempt(project, "undo", "--all")
    assert "no longer" in undone.stdout + undone.stderr
    assert sh(project, "cat a b; git log -1 --format=%s") == "committed a\nmore\ncommitted b\nmore\n"


DRAFTS = {
    "commits": f"{COMMIT}; git tag v1; git switch -qc topic; {COMMIT}",
    "staged work": "echo staged > b; git add b; echo later >> b; git mv c d",
    "a stash": "echo aside >> b; git stash -q",
    "a work tree": f"git worktree add -q side -b side; cd side; {COMMIT}",
    "a new repository": HISTORIES["everyday"][-1],
}


def draft_lands(released, top, command):
    """As it does with the release."""
    dates = "export GIT_AUTHOR_DATE='@1000000000 +0000' GIT_COMMITTER_DATE='@1000000000 +0000'"
    first = picture(top)
    for name in ("control", "old"):
        released.rig(top, "exec", "--draft", name, "--", f"{dates}; {command}")
    released.rig(top, "review", "land", "control")
    wanted = picture(top)
    released.rig(top, "undo")
    sh(top, PRUNE)

    quietly(top, "review", "show", "old")
    quietly(top, "exec", "--draft", "old", "--", "git status")
    quietly(top, "review", "land", "old")
    assert picture(top) == wanted != first
    quietly(top, "undo")
    assert picture(top) == first


@pytest.mark.more
def test_a_draft_lands_beside_a_tracked_secret(released, project):
    sh(project, "echo TOKEN=not-a-real-one > .env; git add .env; git commit -qm secret")
    draft_lands(released, project, "; ".join(DRAFTS[name] for name in ("a stash", "commits", "staged work")))


@more
@pytest.mark.parametrize("is_linked", [False, True])
@pytest.mark.parametrize("name", DRAFTS)
def test_every_kind_of_draft_lands(released, project, name, is_linked):
    sh(project, "git worktree add -q ../linked -b linked")
    draft_lands(released, project.parent / "linked" if is_linked else project, DRAFTS[name])


@more
def test_a_drafts_commits_go_on_top_of_the_users(released, project):
    released.rig(project, "exec", "--draft", "old", "--", COMMIT)
    sh(project, f"echo mine > c; git commit -qam mine; {PRUNE}")
    quietly(project, "review", "land", "old")
    assert sh(project, "git log --format=%s; git status --porcelain") == "more\nmine\nfirst\n?? notes\n"
