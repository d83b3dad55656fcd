"""A wrapped agent in the user's own tree, in the projects and the circumstances that are less usual."""

import contextlib
import os
import re
import signal
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import pytest
from cli.launch import rig_in, set_limits
from store.test_unprivileged import AS_USER
from support import sh, wait_for, write
from wrap.scene import held, journals
from wrap.test_own_tree import at_once, becomes, both, in_one_step, subjects, waits

from rig.api import open_workspace

pytestmark = pytest.mark.more
COMMIT = "echo {0} > {0}; git add {0}; git commit -qm {0}"


def commits_cross(agent, folder, inside="."):
    agent.run(f"(cd {inside}; {COMMIT.format('agents')})")
    wait_for(lambda: "agents" in sh(folder, "git log -1 --format=%s; true") and is_idle(folder))
    sh(folder, COMMIT.format("users"))
    agent.sees(f"(cd {inside}; git log --format=%s -2; git status --short)", "users\nagents\n")
    agent.run(f"(cd {inside}; {COMMIT.format('again')})")
    agent.end()
    assert subjects(folder)[:3] == ["again", "users", "agents"] and sh(folder, "git status --short") == ""


def is_idle(folder):
    return not os.path.lexists(folder / sh(folder, "git rev-parse --git-path index.lock").strip())


def is_at_rest(agent):
    def spent():
        with open(f"/proc/{agent.process.pid}/stat") as file:
            return sum(map(int, file.read().rpartition(")")[2].split()[11:15])) / os.sysconf("SC_CLK_TCK")

    def is_quiet_for_a_while():
        earlier, journal = spent(), journals()
        time.sleep(2.5)
        return journals() == journal and spent() - earlier < 0.25

    # On a busy machine it takes longer to get there. A rig that goes round in circles never does.
    return any(is_quiet_for_a_while() for _ in range(6))


def test_a_reftable_repository(project, start):
    if subprocess.run("git init -q --ref-format=reftable table", shell=True, cwd=project.parent).returncode:
        pytest.skip("this git has no reftable")
    sh(folder := project.parent / "table", COMMIT.format("first"))
    commits_cross(start(folder), folder)


def test_a_submodule(project, start):
    sh(project, f"git init -q ../other; (cd ../other; {COMMIT.format('first')})")
    sh(project, "git -c protocol.file.allow=always submodule -q add ../other sub; git commit -qm sub")
    commits_cross(start(), project / "sub", "sub")


@pytest.mark.parametrize("make", ["git worktree add -q sub", "git init -q sub", "git clone -q . sub"])
@pytest.mark.parametrize("side", ["agent", "user"])
def test_a_repository_that_is_made_meanwhile(project, start, make, side):
    agent = start()
    if side == "agent":
        agent.run(make)
        wait_for((project / "sub/.git").exists)
    else:
        sh(project, make)
        agent.sees("git -C sub rev-parse --show-prefix; git -C sub status --short", "\n")
    commits_cross(agent, project / "sub", "sub")


def test_a_project_with_no_git(project, start):
    sh(project, "rm -rf .git")
    agent = start()
    agent.run("echo a > a; echo agent >> app.py")
    becomes(project / "a", "a\n")
    sh(project, "echo user >> app.py")
    agent.sees("cat app.py", "x = 1\nagent\nuser\n")
    agent.run("git init -q; git add -A; git commit -qm first")
    wait_for((project / ".git").exists)
    commits_cross(agent, project)


def test_started_in_a_subfolder(project, start):
    commits_cross(start(project / "lib"), project / "lib")


def test_the_agent_packs_the_repository(project, start):
    agent = start()
    agent.run(f"{COMMIT.format('early')}; sleep 1; git gc -q --prune=now; sleep 1")
    commits_cross(agent, project)
    sh(project, "git fsck --full")


def test_a_tracked_secret(project, start):
    sh(project, "echo TOKEN=canary-91d2c7 > .env; git add -f .env; git commit -qm secret")
    commits_cross(start(), project)
    assert sh(project, "cat .env; git show HEAD:.env") == "TOKEN=canary-91d2c7\n" * 2


def test_a_database_that_the_agents_server_keeps_open(project, start):
    server = (
        "import sqlite3, time; db = sqlite3.connect('app.db', isolation_level=None)\n"
        "db.execute('pragma journal_mode=wal'); db.execute('create table t(n)')\n"
        "for n in range(40): db.execute('insert into t values (?)', [n]); time.sleep(0.05)\n"
        "open('done', 'w'); time.sleep(600)"
    )
    write(project, {"server.py": server})
    agent = start()
    agent.run("python3 server.py &> /dev/null &")
    becomes(project / "done", "")
    assert is_at_rest(agent)
    agent.end()
    assert sqlite3.connect(project / "app.db").execute("select count(*) from t").fetchall() == [(40,)]


def test_a_busy_log_holds_nothing_up(project, start):
    agent = start()
    agent.run("while sleep 0.05; do echo line; done > server.log &")
    wait_for((project / "server.log").exists)
    agent.run("echo a > a")
    becomes(project / "a", "a\n")
    sh(project, "echo u >> a")
    agent.sees("cat a", "a\nu\n")
    agent.end()


def test_many_commits_on_both_sides(project, start):
    agent = start()
    agent.send(f"(set -e; for n in $(seq 25); do {COMMIT.format('a$n')}; sleep 0.1; done)")
    retried = "until git add u$n; do sleep 0.05; done; until git commit -qm u$n u$n; do sleep 0.05; done"
    sh(project, f"for n in $(seq 8); do echo > u$n; {retried}; sleep 0.3; done")
    assert agent.answer() == ("", 0)
    agent.sees("git log --oneline | wc -l; git status --short", "34\n")
    agent.end()
    assert len(set(subjects(project))) == 34 and sh(project, "git status --short") == ""


def test_the_users_commits_do_not_make_the_agents_git_fail(project, start):
    agent = start()
    agent.send("until [ -e stop ]; do git add app.py; sleep 0.01; done")
    retried = "until git commit -q --allow-empty -m u$n && git branch -f b$n; do sleep 0.05; done"
    sh(project, f"for n in $(seq 25); do {retried}; sleep 0.3; done; touch stop")
    assert agent.answer() == ("", 0)
    agent.sees("git log --oneline | wc -l", "26\n")
    agent.end()


def test_a_file_that_the_user_has_open_waits_in_the_open_and_then_lands(project, start):
    agent = start()
    with (project / "app.py").open("a"):
        agent.run("echo agent >> app.py; echo a > a")
        becomes(project / "a", "a\n")
        assert is_at_rest(agent)
        waits(project, ["app.py"])
    becomes(project / "app.py", "x = 1\nagent\n")
    agent.end()


def test_nothing_is_judged_again_while_it_waits(project, start):
    agent = start()
    agent.run("echo x > AGENTS.md; git add -A; git commit -qm one")
    waits(project, ["AGENTS.md"])
    sh(project, f"echo u > AGENTS.md; {COMMIT.format('users')}")
    assert is_at_rest(agent)


def test_a_lock_that_the_users_git_left_is_named(project, start):
    agent = start()
    (project / ".git/index.lock").touch()
    agent.run("echo a > a")
    wait_for(lambda: "your git is at work (.git/index.lock)" in journals())
    (project / ".git/index.lock").unlink()
    becomes(project / "a", "a\n")
    agent.end()
    assert "Nothing lands for now" in rig_in(project, "log").stdout


def test_a_commit_waits_in_the_open_for_an_old_lock_and_then_lands(project, start):
    sh(project, "touch -d yesterday .git/index.lock")
    agent = start()
    agent.run(COMMIT.format("agents"))
    wait_for(lambda: held(project) and "clash.git" in journals())
    (project / ".git/index.lock").unlink()
    wait_for(lambda: subjects(project)[0] == "agents")
    agent.end()


def test_a_large_file_that_the_agent_has_open_is_named(project, start):
    agent = start()
    agent.run("exec 7> large; head -c 2M /dev/zero >&7")
    wait_for(lambda: "large lands once the agent has closed it" in journals())
    agent.run("exec 7>&-")
    wait_for((project / "large").exists)
    agent.end()


def test_a_dropped_commit_does_not_come_back(project, start):
    agent = start()
    in_one_step(agent, project, COMMIT.format("AGENTS.md"))
    rig_in(project, "review", "drop", *waits(project, ["AGENTS.md"]).values())
    agent.sees("git log --format=%s; git status --short", "first\n")
    agent.end()


def test_a_merge_does_not_pass_over_git_work_that_cannot_be_read(project, start):
    agent = start()
    broken = f"{COMMIT.format('agents')}; echo {'1' * 40} > .git/refs/heads/broken"
    both(agent, project, f"echo agent >> app.py; {broken}", "echo user >> app.py")
    wait_for(lambda: held(project))
    agent.run("rm .git/refs/heads/broken")
    agent.end()
    assert subjects(project)[0] == "agents" and (project / "app.py").read_text() == "x = 1\nuser\nagent\n"


@pytest.mark.parametrize("then", ["mkdir lib", "true"])
def test_a_folder_that_the_user_moves_is_only_in_its_new_place(project, start, then):
    agent = start()
    agent.run("echo b > lib/b.py; cat lib/a.py")
    becomes(project / "lib/b.py", "b\n")
    with at_once(agent, project):
        sh(project, f"mv lib early; {then}")
    agent.sees("grep -rs . lib early | sort", "early/a.py:a = 1\nearly/b.py:b\n")
    sh(project, "echo c > early/c.py")
    agent.sees("cat early/c.py lib/c.py 2> /dev/null", "c\n")
    agent.end()


def test_a_switch_of_branch_that_the_users_commit_overtakes_is_named(project, start):
    sh(project, f"git checkout -qb side; {COMMIT.format('side')}; git checkout -q -")
    agent = start()
    both(agent, project, "git checkout -q side", COMMIT.format("users"))
    agent.sees("git status -sb", "## main\n")
    assert "You stay on main. It ended on side" in agent.end()
    assert "You stay on main. It ended on side" in rig_in(project, "log").stdout


@pytest.mark.parametrize("is_open", [True, False])
def test_output_that_does_not_land_is_named(project, start, is_open):
    write(project, {".gitignore": "node_modules\n", "package.json": "{}", "node_modules/.package-lock.json": "{}"})
    write(project, {"node_modules/p/index.js": "start\n"})
    sh(project, "git add -A; git commit -qm packages")
    agent, file = start(), project / "node_modules/p/index.js"
    with file.open("a" if is_open else "r"):
        both(agent, project, f"echo agent > {file}", "true" if is_open else f"echo user > {file}")
        said = agent.end()
    assert "agent" not in file.read_text() and "You have both" in said and "node_modules" in said


@pytest.mark.parametrize("mode", ["755", "600"])
@pytest.mark.parametrize("edit", ["echo 'x = 2' > app.py", "echo agent >> app.py"])
def test_a_merge_keeps_the_users_change_of_mode(project, start, mode, edit):
    agent = start()
    both(agent, project, edit, f"chmod {mode} app.py" + ("; echo user >> app.py" if ">>" in edit else ""))
    agent.end()
    assert sh(project, "stat -c %a app.py; cat app.py") in (f"{mode}\nx = 2\n", f"{mode}\nx = 1\nuser\nagent\n")


def test_lines_that_the_user_removes_do_not_come_back_where_the_start_is_unknown(project, start):
    sh(project, "rm -rf .git; echo last >> app.py")
    agent = start()
    both(agent, project, "echo agent >> app.py", "sed -i /last/d app.py")
    agent.end(125)
    assert (project / "app.py").read_text() == "x = 1\n"


@pytest.mark.parametrize("move", ["git merge -q --ff-only side", "git cherry-pick side"])
def test_a_commit_is_replayed_on_a_branch_that_moved_without_a_commit_of_the_users(project, start, move):
    sh(project, f"git checkout -qb side; {COMMIT.format('side')}; git checkout -q -")
    agent = start()
    both(agent, project, COMMIT.format("agents"), move)
    agent.end()
    assert subjects(project) == ["agents", "side", "first"] and sh(project, "git status --short") == ""


def test_a_clash_in_git_waits_with_its_reason(project, start):
    agent = start()
    both(agent, project, f"{COMMIT.format('agents')}; git tag v1", "git tag v1")
    assert "refs/tags/v1, which was changed outside" in agent.end(125)
    listed = rig_in(project, "review").stdout
    assert "refs/tags/v1, which was changed outside" in listed and "interrupted" not in listed


def test_an_interrupted_last_step_says_where_the_work_is(project, start):
    agent = start()
    agent.run("true")
    with contextlib.closing(open_workspace(project)) as workspace, workspace.store.lock():
        agent.run("echo a > a")
        time.sleep(3)  # By now each part of a round has met the lock, with the agent still running.
        agent.send("exit")
        wait_for(lambda: re.search(rf"-> FLOCK .* {agent.process.pid} ", Path("/proc/locks").read_text()))
        agent.process.send_signal(signal.SIGINT)
        agent.process.wait(30)
    assert "`rig review` shows" in agent.process.communicate()[1]
    assert list(held(project).values()) == [["a"]]


def test_a_folder_that_is_moved_while_work_in_it_waits(project, start):
    agent = start()
    agent.run("echo x > lib/AGENTS.md")
    waits(project, ["lib/AGENTS.md"])
    sh(project, "mv lib moved")
    agent.sees("ls lib", "AGENTS.md\n")
    sh(project, "echo c > moved/c.py")
    agent.sees("grep -rs . lib moved | sort", "lib/AGENTS.md:x\nmoved/a.py:a = 1\nmoved/c.py:c\n")


def test_keep_both_keeps_an_edit_of_a_file_whose_removal_the_user_committed(project, start):
    agent = start()
    users = "git rm -q app.py; git commit -qm gone; echo new > new"
    both(agent, project, "echo agent >> app.py; git add app.py", users)
    agent.end(125)
    rig_in(project, "review", "land", *held(project), "--keep-both")
    assert (project / "app.py.rig-version").read_text() == "x = 1\nagent\n"


@pytest.mark.parametrize("before", ["ls lib", "echo b > lib/b.py"])
@pytest.mark.parametrize("pause", [0, 1])
def test_a_folder_that_the_user_removes_and_makes_again_can_be_listed(project, start, before, pause):
    agent = start()
    agent.run(f"cat lib/a.py; {before}; sleep 1")
    sh(project, f"rm -r lib; sleep {pause}; mkdir lib; echo c > lib/c.py")
    agent.sees("ls lib", "c.py\n")
    agent.run("echo d > lib/d.py")
    agent.sees("ls lib", "c.py\nd.py\n")
    agent.end()


def test_a_rebase_of_the_users_ends_in_the_view_too(project, start):
    sh(project, "git checkout -qb side; echo s > app.py; git commit -qam s; git checkout -q -")
    sh(project, "echo m > app.py; git commit -qam m")
    agent = start()
    sh(project, "git rebase side || true")
    agent.sees("git --no-optional-locks status -s; ls .git | grep rebase-", "UU app.py\nrebase-merge\n")
    sh(project, "git rebase --abort")
    agent.sees("git status -sb; ls .git | grep rebase-", "## main\n")
    agent.end()


def test_a_kill_of_rig_loses_no_stash(project, start):
    agent = start()
    agent.run(f"{COMMIT.format('AGENTS.md')}; for n in 1 2 3; do echo kept$n >> app.py; git stash -q; sleep 0.5; done")
    agent.kill()
    rig_in(project, "review", "land", *held(project))
    assert sh(project, "git stash list -p | grep ^+kept") == "+kept3\n+kept2\n+kept1\n"


@pytest.mark.skipif(os.geteuid() != 0, reason="the whole suite is running as an ordinary user")
def test_read_only_folders_as_an_ordinary_user(tmp_path):
    options = ["-q", "-m", "more", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'user'}"]
    argv = [*AS_USER, sys.executable, "-m", "pytest", *options, f"{__file__}::test_read_only_folders"]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_read_only_folders(project, start):
    sh(project, "chmod 555 lib")
    agent = start()
    agent.run("mkdir -p made/deep; echo a > made/deep/a; chmod 555 made/deep made; echo b >> lib/a.py")
    becomes(project / "made/deep/a", "a\n")
    becomes(project / "lib/a.py", "a = 1\nb\n")
    sh(project, "chmod u+w lib made; echo u | tee lib/u made/u; chmod 444 lib/u lib/a.py; chmod 555 lib made")
    agent.sees("cat lib/u made/u; stat -c %a lib made lib/a.py", "u\nu\n555\n555\n444\n")
    agent.run("mkdir shut; echo s | tee shut/s unreadable; chmod 0 shut unreadable")
    wait_for((project / "unreadable").exists)
    assert is_at_rest(agent)
    [layer] = project.home().glob(".local/state/rig/*/runs/*/work/0")
    last_read = (layer / "unreadable").stat().st_ctime_ns
    time.sleep(1)
    assert (layer / "unreadable").stat().st_ctime_ns == last_read
    agent.end()
    assert sh(project, "stat -c %a lib made made/deep shut unreadable") == "555\n555\n555\n0\n0\n"


def test_the_project_is_renamed(project, start):
    agent = start()
    agent.run("echo a > a")
    becomes(project / "a", "a\n")
    moved = project.rename(project.with_name("moved"))
    agent.run("echo b > b; sleep 0.5")
    assert "has been moved" in agent.end(125)
    rig_in(moved, "review", "land", *held(moved))
    assert (moved / "b").read_text() == "b\n"


def test_a_full_store(project, start):
    set_limits(state_mb=1)
    agent = start()
    agent.run("head -c 3M /dev/urandom > AGENTS.md; echo a > a")
    becomes(project / "a", "a\n")
    wait_for(lambda: "waits only in the agent's view" in journals())
    assert is_at_rest(agent)
    assert "state_mb" in agent.end(125)
    set_limits(state_mb=100)
    assert list(held(project).values()) == [["AGENTS.md"]]


def test_a_policy_that_is_wrong_for_a_while(project, start):
    agent = start()
    write(project.home(), {".config/rig/policy.toml": "[limits"})
    agent.run("echo a > a")
    wait_for(lambda: "Nothing lands for now" in journals())
    assert not (project / "a").exists() and "policy.toml" in journals()
    set_limits(removals=5)
    becomes(project / "a", "a\n")
    sh(project, "echo u > u")
    agent.sees("cat u", "u\n")
    agent.end()


def test_a_name_that_is_not_utf8(project, start):
    agent = start()
    agent.run(r"echo a > $'a\xff'; git add -A; git commit -qm odd")
    becomes(project / "a\udcff", "a\n")
    sh(project, r"echo u >> $'a\xff'; mkdir $'d\xfe'; echo u > $'d\xfe/\xfd'")
    agent.sees(r"cat $'a\xff' $'d\xfe/\xfd'", "a\nu\nu\n")
    agent.run(r"echo x > $'d\xfe/AGENTS.md'")
    waits(project, ["d\udcfe/AGENTS.md"])
    agent.kill()
    assert list(held(project).values()) == [["d\udcfe/AGENTS.md"]]


def test_two_wraps_at_once(project, start):
    agents = {"one": start(), "two": start()}
    for name, agent in agents.items():
        agent.send(f"echo {name} >> app.py; {COMMIT.format(name)}")
    for agent in agents.values():
        assert agent.answer() == ("", 0)
    for agent in agents.values():
        agent.sees("git log --format=%s | sort; sort app.py", "first\none\ntwo\none\ntwo\nx = 1\n")
    for agent in agents.values():
        agent.end()


@pytest.mark.parametrize(("edit", "left"), [("sed -i /last/d", "first\n"), ("truncate -s0", ""), ("rm", None)])
def test_what_the_user_removes_from_an_ignored_file_does_not_come_back(project, start, edit, left):
    write(project, {".gitignore": "notes.txt\n", "notes.txt": "first\nlast\n"})
    agent, file = start(), project / "notes.txt"
    both(agent, project, "echo agent >> notes.txt", f"{edit} notes.txt")
    agent.end(125)
    assert (file.read_text() if file.exists() else None) == left
    assert list(held(project).values()) == [["notes.txt"]]


def test_a_wrong_policy_is_no_obstacle_once_all_has_landed(project, start):
    agent = start()
    agent.run("echo a > a")
    becomes(project / "a", "a\n")
    write(project.home(), {".config/rig/policy.toml": "[limits"})
    assert "neither land" not in agent.end()
    assert not list(project.home().glob(".local/state/rig/*/runs/*"))
