"""A landing respects git's locks, runs none of a repository's programs, and keeps what it orphans."""

import contextlib
import shlex
import subprocess
import threading

import pytest
from drafts.steps import land, more, status, subjects, work
from gate.scenes import Person, passes
from git.repos import PRUNE, build, check_sound, lands_or_waits, rehearsal, values
from store.in_process import attempt, rig
from support import run, sh, snapshot, wait_for

from rig import Gate

COMMIT = "echo agent > made; git add made; git commit -qm agent"


@pytest.fixture
def folder(tmp_path, home):
    return build(tmp_path, "plain")


@contextlib.contextmanager
def holding(folder, lock, command):
    """The user's command holds the lock until its input ends: after the block, or after two seconds if rig waits."""
    with subprocess.Popen(["bash", "-c", command], cwd=folder, stdin=subprocess.PIPE) as process:
        wait_for((folder / ".git" / lock).exists)
        timer = threading.Timer(2, process.stdin.close)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
    assert process.returncode == 0, "rig spoilt the user's command"


def slow_add(folder):
    sh(folder, "echo mine > mine; echo 'mine filter=slow' > .git/info/attributes")
    return holding(folder, "index.lock", "git -c filter.slow.clean='cat <&3; cat' add mine 3<&0")


def slow_update(folder, ref):
    """Moves the ref to a new commit of the user's."""
    commit = sh(folder, "git commit-tree -p HEAD -m mine HEAD^{tree}").strip()
    orders = f"printf '%s\\n' start 'update {ref} {commit}' prepare; cat; echo commit"
    return holding(folder, f"{ref}.lock", f"({orders}) | git update-ref --stdin")


def lands_while(folder, command, lock):
    """Returns whether the command's work landed. The user takes the lock after it has run, while rig asks."""
    sh(folder, "echo .envrc >> .git/info/exclude")
    taken = []
    with contextlib.ExitStack() as stack:

        def take_the_lock(question):
            stack.enter_context(lock)
            taken.append(lock)
            return "once"

        with Gate(folder, approver=take_the_lock) as gate:
            result = run(gate, f"{command}; echo protected > .envrc")
    assert taken, result.output
    assert (folder / ".envrc").exists() == (result.exit_code == 0)
    return result.exit_code == 0


def test_with_no_gate_a_commit_stops_at_the_lock(folder):
    with slow_add(folder):
        assert "index.lock" in sh(folder, f"! ({COMMIT}) 2>&1")


@pytest.mark.more
@pytest.mark.parametrize("way", ["call", "draft"])
def test_a_commit_that_meets_the_users_slow_add_lands_whole_or_not_at_all(folder, way):
    if way == "draft":
        work(folder, COMMIT)
        with slow_add(folder):
            landed = attempt(folder, "review", "land", "night").code == 0
    else:
        landed = lands_while(folder, COMMIT, slow_add(folder))
    sh(folder, "git commit -qm mine")
    assert sh(folder, "git show --name-status --format=").split() == ["A", "mine"]
    assert ("agent" in subjects(folder), (folder / "made").exists(), status(folder)) == (landed, landed, [])


@pytest.mark.more
def test_an_undo_that_meets_the_users_slow_add_is_whole_or_nothing(folder):
    with Gate(folder) as gate:
        passes(gate, COMMIT)
    with slow_add(folder):
        stays = attempt(folder, "undo").code != 0
    assert ("agent" in subjects(folder), (folder / "made").exists(), status(folder)) == (stays, stays, ["A  mine"])


@pytest.mark.more
@pytest.mark.parametrize(
    ("ref", "command"),
    [("refs/heads/main", COMMIT), ("refs/heads/topic", f"{COMMIT}; git branch topic")],
    ids=["the current branch", "a new branch"],
)
def test_a_commit_that_meets_a_locked_ref_lands_whole_or_not_at_all(folder, ref, command):
    landed = lands_while(folder, command, slow_update(folder, ref))
    assert "mine" in subjects(folder, ref)
    assert ("agent" in subjects(folder, ref), (folder / "made").exists(), status(folder)) == (landed, landed, [])


@pytest.mark.more
@pytest.mark.parametrize("lock", ["index.lock", "refs/heads/main.lock"])
def test_a_lock_that_stays_is_left_alone_and_the_draft_lands_once_it_has_gone(folder, lock):
    work(folder, COMMIT)
    (folder / ".git" / lock).write_text("the user's")
    assert not lands_or_waits(folder)
    assert (folder / ".git" / lock).read_text() == "the user's"
    (folder / ".git" / lock).unlink()
    land(folder)
    assert (subjects(folder)[0], status(folder)) == ("agent", [])


def hook(name):
    return f"printf '#!/bin/sh\\n%s\\n' \"$probe\" > .git/hooks/{name}; chmod +x .git/hooks/{name}"


def configured_hook(event):
    return f'git config hook.probe.command "$probe; true"; git config hook.probe.event {event}'


PROGRAMS = {
    "reference-transaction": hook("reference-transaction"),
    "post-index-change": hook("post-index-change"),
    "configured reference-transaction": configured_hook("reference-transaction"),
    "configured post-index-change": configured_hook("post-index-change"),
    "clean filter": "echo '* filter=probe' > .git/info/attributes; git config filter.probe.clean \"$probe; cat\"",
    "fsmonitor": 'git config core.fsmonitor "$probe; false"',
}


@pytest.mark.more
@pytest.mark.parametrize(
    ("program", "git"),
    [
        ("reference-transaction", "system"),
        ("reference-transaction", "new"),
        ("post-index-change", "system"),
        ("post-index-change", "new"),
        ("configured reference-transaction", "new"),
        ("configured post-index-change", "new"),
        ("clean filter", "system"),
        ("clean filter", "new"),
        ("fsmonitor", "system"),
        ("fsmonitor", "new"),
    ],
    indirect=["git"],
)
def test_no_program_of_the_repository_can_write_while_rig_lands_or_undoes(tmp_path, program, git):
    """The probe leaves a mark on the host and in the git directory, unless the user or the agent ran git."""
    folder = build(tmp_path, "plain")
    marks = [folder.with_name("mark"), folder / ".git" / "mark"]
    places = f'{shlex.join(map(str, marks))} "$(git rev-parse --git-common-dir)/mark"'
    probe = f'test -n "$BY_HAND" || touch {places} 2>/dev/null || true'
    by_hand = "export BY_HAND=1; "
    sh(folder, f"{by_hand} probe={shlex.quote(probe)}; {PROGRAMS[program]}")

    def marked():
        return [mark for mark in marks if mark.exists()]

    with rehearsal(folder):
        sh(folder, f"rm -f {places}; {COMMIT}")
        assert marked() == marks

    with Gate(folder) as gate:
        passes(gate, f"{by_hand} echo more >> src/a; git add src/a; {COMMIT}")
    assert (subjects(folder)[0], marked()) == ("agent", [])
    rig(folder, "undo")
    assert (subjects(folder)[0], marked()) == ("second", [])
    rig(folder, "redo")
    assert (subjects(folder)[0], marked()) == ("agent", [])

    work(folder, f"{by_hand} echo draft >> src/b; git commit -qam draft")
    sh(folder, f"{by_hand} sed -i 1cmine src/b; git commit -qam mine")
    land(folder)
    assert (subjects(folder)[:2], marked()) == (["draft", "mine"], [])


@pytest.mark.parametrize(
    "command", ["git gc -q --prune=now", more("git repack -qad; git pack-refs --all; git prune"), more(PRUNE)]
)
def test_gc_in_the_sandbox_changes_nothing_in_the_real_repository(folder, command):
    dangling = sh(folder, "git branch other; echo only here | git hash-object -w --stdin").strip()
    with rehearsal(folder):
        sh(folder, f"{command}; ! git cat-file -e {dangling}")
    before = snapshot(folder)
    with Gate(folder) as gate:
        passes(gate, command)
    assert snapshot(folder) == before


USERS_COMMIT = "echo mine >> src/a; git commit -qam mine"
STAGED = "echo staged > src/a; git add src/a; echo later > src/a"


@pytest.mark.parametrize(
    ("users", "orphan", "command"),
    [
        (USERS_COMMIT, "HEAD", "git reset -q --hard HEAD~"),
        more(USERS_COMMIT, "HEAD", "git commit -q --amend -m reworded"),
        more(f"git switch -qc side; {USERS_COMMIT}; git switch -q main", "side", "git branch -qD side"),
        more("echo mine >> src/a; git stash -q; echo top >> src/b; git stash -q", "stash@{1}", "git stash drop -q 1"),
        more("git tag -a v1 -m 'my notes'", "v1", "git tag -d v1"),
        (STAGED, ":src/a", "git add src/a"),
        more(STAGED, ":src/a", "git reset -q"),
    ],
    ids=["reset", "amend", "branch", "stash", "tag", "staged over", "unstaged"],
)
def test_undo_brings_back_what_the_users_gc_has_pruned(folder, users, orphan, command):
    name = sh(folder, f"{users}; git rev-parse {orphan}").strip()
    before = values(folder)
    with Gate(folder, approver=Person("once")) as gate:
        passes(gate, command)
    # Expiring every reflog would also empty the list of stashes, which is the user's own doing.
    prune = "git gc -q --prune=now" if "stash" in orphan else PRUNE
    sh(folder, f"{prune}; ! git cat-file -e {name}")
    rig(folder, "undo")
    assert values(folder) == before
    sh(folder, f"git cat-file -e {name}")
    check_sound(folder)
