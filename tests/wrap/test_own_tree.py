"""A wrapped agent works in the user's own tree: its steps land, and the user's changes reach it."""

import contextlib
import os
import signal
import time

import pytest
from cli.launch import rig_in
from support import sh, snapshot, wait_for, write
from wrap.scene import held

from rig.api import open_workspace

LINES = "".join(f"line {number}\n" for number in range(20))
CI = ".github/workflows/ci.yml"


def becomes(file, text):
    wait_for(lambda: (file.read_text() if file.exists() else None) == text)


def waits(project, *groups):
    wait_for(lambda: sorted(held(project).values()) == sorted(map(sorted, groups)))
    return {tuple(paths): name for name, paths in held(project).items()}


def subjects(project):
    return sh(project, "git log --format=%s").split()


def in_one_step(agent, project, command):
    """On a busy machine a step could end half-way through the command. None is taken while the lock is held."""
    with contextlib.closing(open_workspace(project)) as workspace, workspace.store.lock():
        agent.run(command)


def comes_to_rest(project):
    """Each change to the sign reaches the view in a later round, so rig is done with all that came before."""
    [layer] = project.home().glob(".local/state/rig/*/runs/*/work/0")
    for text in ("1", "22"):
        (project / "round").write_text(text)
        becomes(layer / "round", text)
    (project / "round").unlink()
    wait_for(lambda: not (layer / "round").is_file())
    time.sleep(0.3)


@contextlib.contextmanager
def at_once(agent, project):
    """rig stands still, so that neither side hears of the other until both have written. The agent goes on."""
    comes_to_rest(project)
    os.kill(agent.process.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(agent.process.pid, signal.SIGCONT)


@contextlib.contextmanager
def unseen_by_rig(agent, project, command):
    """The agent has run the command, and rig still stands."""
    signs = next(project.home().glob(".local/state/rig/*/private/var-tmp"))
    wait = "until [ -e /var/tmp/go ]; do sleep 0.01; done; rm /var/tmp/go"
    agent.run(f"({wait}; {command}; touch /var/tmp/done) &> /dev/null &")
    with at_once(agent, project):
        (signs / "go").touch()
        wait_for((signs / "done").exists)
        (signs / "done").unlink()
        yield


def both(agent, project, agents, users):
    with unseen_by_rig(agent, project, agents):
        sh(project, users)


@pytest.mark.more
def test_each_step_lands_and_is_undone_by_itself(project, start):
    agent = start()
    agent.run("echo one > a")
    becomes(project / "a", "one\n")
    in_one_step(agent, project, "echo two > b; rm app.py; git mv lib src")
    becomes(project / "src/a.py", "a = 1\n")
    rig_in(project, "undo")
    assert sh(project, "git status --short") == "?? a\n"
    agent.sees("git status --short; cat app.py lib/a.py", "?? a\nx = 1\na = 1\n")
    assert "2 steps landed" in agent.end()
    assert sh(project, "git status --short") == "?? a\n"


def test_every_kind_of_edit_reaches_the_agent(project, start):
    agent = start()
    agent.run("cat app.py lib/a.py; ls new new/deep/b link; echo mine > mine; true")
    becomes(project / "mine", "mine\n")
    sh(project, "echo y > t; mv t app.py; rm -r lib; mkdir -p new/deep; echo b > new/deep/b; ln -s mine link")
    sh(project, "echo yours >> mine; chmod +x mine")
    agent.sees("cat app.py new/deep/b link; ls lib 2> /dev/null; test -x mine && echo x", "y\nb\nmine\nyours\nx\n")
    before = snapshot(project, skip=[".git"])
    assert "1 step landed" in agent.end()
    assert snapshot(project, skip=[".git"]) == before


@pytest.mark.more
def test_commits_cross_both_ways(project, start):
    agent = start()
    agent.run("echo a > a; git add a; git commit -qm agents")
    wait_for(lambda: subjects(project)[0] == "agents" and not os.path.lexists(project / ".git/index.lock"))
    sh(project, "echo u >> app.py; git commit -qam users && git checkout -qb side && git gc -q --prune=now")
    agent.sees("git log --format=%s -2; git status -sb", "users\nagents\n## side\n")
    agent.run("git rm -q a; git commit -qm again")
    agent.sees("git fsck --no-dangling && echo sound", "sound\n")
    agent.end()
    assert subjects(project)[:3] == ["again", "users", "agents"] and sh(project, "git status -sb") == "## side\n"


@pytest.mark.more
def test_the_agents_new_objects_are_found_after_the_user_has_packed_theirs(project, start):
    sh(project, "mkdir many; for n in $(seq 1500); do echo $n > many/$n; done; git add many; git commit -qm many")
    agent = start()
    agent.run("ls .git/objects/* > /dev/null")
    sh(project, "git gc -q --prune=now; git commit -q --allow-empty -m users")
    agent.sees("git log --format=%s -1", "users\n")
    agent.run("echo a > a; git add a; git commit -qm agents")
    agent.sees("git fsck && git cat-file -t $(git rev-parse HEAD | cut -c-10)", "commit\n")
    agent.end()


def test_what_the_agent_made_is_its_own_to_remove(project, start):
    agent = start()
    agent.run("mkdir tmp; seq 99 > tmp/notes.md; for n in $(seq 30); do echo $n > tmp/$n; done")
    becomes(project / "tmp/9", "9\n")
    agent.run("rm -r tmp")
    agent.end()
    assert not (project / "tmp").exists()


@pytest.mark.more
def test_what_needs_a_yes_waits_and_holds_nothing_else_up(project, start):
    write(project, {"notes.txt": "my only copy\n"})
    agent = start()
    in_one_step(agent, project, f"mkdir -p .github/workflows; echo one > {CI}; echo a > a")
    becomes(project / "a", "a\n")
    agent.run(f"rm notes.txt; cp {CI} /tmp/seen; echo b > b")
    becomes(project / "b", "b\n")
    agent.run(f"echo two >> {CI}; echo c > c")
    becomes(project / "c", "c\n")
    names = waits(project, [CI], ["notes.txt"])
    assert not (project / ".github").exists() and (project / "notes.txt").exists()
    rig_in(project, "review", "land", names[CI,])
    rig_in(project, "review", "drop", names["notes.txt",])
    agent.sees(f"cat notes.txt {CI}", "my only copy\none\ntwo\n")
    agent.end()
    assert (project / CI).read_text() == "one\ntwo\n" and (project / "notes.txt").exists()


@pytest.mark.more
def test_what_the_agent_takes_back_no_longer_waits(project, start):
    agent = start()
    agent.run("echo x > AGENTS.md")
    waits(project, ["AGENTS.md"])
    agent.run("rm AGENTS.md")
    waits(project)
    agent.end()


@pytest.mark.more
@pytest.mark.parametrize("move", ["mv app.py AGENTS.md", "cp app.py AGENTS.md; sleep 1; rm app.py"])
def test_a_move_whose_target_waits_is_no_removal(project, start, move):
    agent = start()
    agent.run(f"{move}; echo a > a")
    assert "rig review land" in agent.end(125)
    assert (project / "app.py").exists() and (project / "a").exists()
    rig_in(project, "review", "land", *held(project))
    assert (project / "AGENTS.md").read_text() == "x = 1\n" and not (project / "app.py").exists()


@pytest.mark.more
def test_a_commit_of_what_waits_waits_too_and_so_do_those_on_top(project, start):
    agent, first = start(), subjects(project)
    in_one_step(agent, project, "echo x > AGENTS.md; echo a > a; git add -A; git commit -qm one")
    becomes(project / "a", "a\n")
    in_one_step(agent, project, "echo b > b; git add -A; git commit -qm two")
    becomes(project / "b", "b\n")
    [name] = held(project)
    agent.run("git status")
    agent.end(125)
    assert subjects(project) == first and list(held(project)) == [name]
    rig_in(project, "review", "land", name)
    assert subjects(project) == ["two", "one", *first] and sh(project, "git status --short") == ""


def test_a_reset_that_waits_changes_no_file(project, start):
    sh(project, "echo more >> app.py; git commit -qam mine")
    agent = start()
    in_one_step(agent, project, "git reset -q --hard HEAD~")
    assert "git.history" in agent.end(125)
    assert subjects(project)[0] == "mine" and sh(project, "git status --short") == ""


@pytest.mark.more
@pytest.mark.parametrize("state", ["committed", "uncommitted", "landed"])
def test_two_edits_of_one_file_are_merged(project, start, state):
    write(project, {"f": LINES if state != "landed" else ""})
    sh(project, "git add f; git commit -qm f" if state == "committed" else "true")
    agent = start()
    if state == "landed":
        agent.run(f"printf '{LINES}' > f")
        becomes(project / "f", LINES)
    both(agent, project, "sed -i 's/line 2$/agent/' f", "sed -i 's/line 15/user/' f")
    merged = LINES.replace("line 2\n", "agent\n").replace("line 15", "user")
    becomes(project / "f", merged)
    agent.sees("cat f", merged)
    agent.end()


@pytest.mark.more
def test_two_additions_at_the_end_are_both_there(project, start):
    agent = start()
    both(agent, project, "echo agent >> app.py", "echo user >> app.py")
    agent.sees("cat app.py", "x = 1\nuser\nagent\n")
    agent.end()
    assert (project / "app.py").read_text() == "x = 1\nuser\nagent\n"


@pytest.mark.more
def test_in_a_conflict_the_users_file_stays_and_the_agents_waits(project, start):
    agent = start()
    both(agent, project, "echo 'x = agent' > app.py; echo a > a", "echo 'x = user' > app.py")
    becomes(project / "a", "a\n")
    assert agent.run("cat app.py") == "x = agent\n" and "--keep-both" in agent.end(125)
    assert (project / "app.py").read_text() == "x = user\n"
    rig_in(project, "review", "land", *held(project), "--keep-both")
    assert sh(project, "cat app.py app.py.rig-version") == "x = user\nx = agent\n"


@pytest.mark.more
def test_a_write_from_an_earlier_reading_keeps_the_users_edit(project, start):
    write(project, {"f": LINES})
    agent = start()
    agent.run("text=$(cat f)")
    comes_to_rest(project)
    sh(project, "sed -i 's/line 15/user/' f; touch sign")
    agent.sees("ls sign", "sign\n")
    agent.run('echo "${text/line 2/agent}" > f')
    becomes(project / "f", LINES.replace("line 2\n", "agent\n").replace("line 15", "user"))
    agent.end()


@pytest.mark.more
def test_two_commits_at_once_are_both_there(project, start):
    agent, first = start(), subjects(project)
    both(agent, project, "echo a > a; git add a; git commit -qm agents", "echo u >> app.py; git commit -qam users")
    agent.sees("git log --format=%s -2; git status --short", "agents\nusers\n")
    agent.end()
    assert subjects(project) == ["agents", "users", *first] and sh(project, "git status --short") == ""


@pytest.mark.more
def test_nothing_lands_while_the_user_is_in_a_merge(project, start):
    sh(project, "git checkout -qb side; echo s > app.py; git commit -qam s; git checkout -q -")
    sh(project, "echo m > app.py; git commit -qam m")
    agent = start()
    sh(project, "git merge side || true")
    agent.run("echo a > a; sleep 1")
    assert not (project / "a").exists()
    sh(project, "git merge --abort")
    becomes(project / "a", "a\n")
    agent.sees("git status --short", "?? a\n")
    agent.end()


@pytest.mark.more
def test_the_agents_own_rebase_goes_on_from_step_to_step(project, start):
    agent = start()
    agent.run("git checkout -qb side; echo s > app.py; git commit -qam s; git checkout -q -")
    agent.run("echo m > app.py; git commit -qam m; git rebase side || true")
    wait_for((project / ".git/rebase-merge").exists)
    agent.run("echo both > app.py; git add app.py; GIT_EDITOR=true git rebase --continue")
    wait_for(lambda: not (project / ".git/rebase-merge").exists())
    agent.end()
    assert subjects(project)[:2] == ["m", "s"] and sh(project, "git status --short") == ""


@pytest.mark.more
def test_a_kill_of_rig_loses_nothing_that_had_yet_to_land(project, start):
    agent = start()
    agent.run("echo x > AGENTS.md; echo a > a")
    becomes(project / "a", "a\n")
    with unseen_by_rig(agent, project, "echo b > b; git add b; git commit -qm late"):
        agent.process.kill()
    agent.process.communicate()
    sh(project, "echo user > a")
    assert "cut off" in rig_in(project, "review").stderr and not (project / "b").exists()
    assert list(held(project).values()) == [["AGENTS.md", "b"]]
    rig_in(project, "review", "land", *held(project))
    assert subjects(project)[0] == "late" and sh(project, "cat a b AGENTS.md") == "user\nb\nx\n"


def test_a_secret_that_the_user_adds_or_changes_stays_hidden_and_whole(project, start):
    write(project, {".env": "TOKEN=canary-91d2c7\n"})
    agent = start()
    agent.run("mkdir made; touch made/x; cat .env made/.env; true")
    becomes(project / "made/x", "")
    secrets = dict.fromkeys([".env", "made/.env"], "TOKEN=canary-91d2c7\nKEY=canary-55aa01\n")
    write(project, secrets)
    agent.sees("cat .env made/.env | grep -c =.*hidden-by-rig", "4\n")
    assert "canary" not in agent.run("grep -r TOKEN .")
    agent.end()
    assert {path: (project / path).read_text() for path in secrets} == secrets


def test_a_new_secret_is_hidden_while_another_rig_is_at_work(project, start):
    agent = start()
    with contextlib.closing(open_workspace(project)) as workspace, workspace.store.lock():
        write(project, {".env": "TOKEN=canary-91d2c7\n"})
        agent.sees("grep -c =.*hidden-by-rig .env", "1\n")
        assert "canary" in sh(project, "cat .env") and "canary" not in agent.run("cat .env")
    agent.end()
    assert (project / ".env").read_text() == "TOKEN=canary-91d2c7\n"


def test_a_new_secret_is_hidden_while_a_nested_policy_is_faulty(project, start):
    agent = start()
    write(project, {"shop/rig.toml": "[[path]\n"})
    sh(project, "git init -q shop")
    write(project, {".env": "TOKEN=canary-91d2c7\n"})
    agent.sees("grep -c =.*hidden-by-rig .env", "1\n")
    assert "canary" in sh(project, "cat .env") and "canary" not in agent.run("cat .env")
    (project / "shop/rig.toml").unlink()
    agent.end()


@pytest.mark.more
def test_a_linked_work_tree(project, start, tmp_path):
    sh(project, f"git worktree add -q {tmp_path}/linked -b side")
    linked = tmp_path / "linked"
    agent = start(linked)
    agent.run("echo a > a; git add a; git commit -qm agents")
    wait_for(lambda: subjects(linked)[0] == "agents" and sh(linked, "git --no-optional-locks status -s") == "")
    sh(project, "git tag v1")
    agent.sees("git tag; git status --short", "v1\n")
    agent.end()


@pytest.mark.more
def test_a_servers_log_is_no_step_but_source_of_such_a_name_is(project, start):
    agent = start()
    agent.run("echo one > a")
    becomes(project / "a", "one\n")
    agent.run("echo two > log.py")
    becomes(project / "log.py", "two\n")
    agent.run("{ echo up; sleep 600; } > server.out 2>&1 &")
    becomes(project / "server.out", "up\n")
    rig_in(project, "undo")
    assert sh(project, "git status --short") == "?? a\n?? server.out\n"
    agent.end()
