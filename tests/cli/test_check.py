"""`rig review check`: a command runs on waiting work merged with the user's, and the review says what is known."""

import json
import os
import signal
import subprocess
import sys

import pytest
from support import repository, run, sh, snapshot, write

from rig import Gate

LINES = "".join(f"line {number}\n" for number in range(20))
SECRET = "canary-Zq81xPw0aLmn47Tr"


@pytest.fixture
def project(workspace):
    ignored = ".venv\n__pycache__\n*.log\n.env\nlocal.cfg\n"
    repository(workspace, {"a.py": LINES, "gone.txt": "old\n", "sub/b.txt": "b\n", ".gitignore": ignored})
    return workspace


def work(project, *commands):
    with Gate(project, draft="d") as gate:
        for command in commands:
            assert (result := run(gate, command)).exit_code == 0, result.output


def held(project, command):
    with Gate(project) as gate:
        return run(gate, f"{command}; mkdir -p .github/workflows; echo x > .github/workflows/ci.yml").held


def listed(rig):
    return rig("review").stdout.decode()


def seen(rig, command, name="d"):
    return rig("review", "check", name, "--", command).stdout.decode()


@pytest.mark.more
def test_it_runs_on_both_sides_and_changes_neither(rig, project):
    write(project, {".venv/tool": "installed\n"})
    work(project, "sed -i 1s/.*/theirs/ a.py; rm gone.txt")
    sh(project, "sed -i '$s/.*/mine/' a.py; echo later > new.txt")
    before = snapshot(project)
    script = "sed -n '1p;$p' a.py; cat new.txt .venv/tool; test ! -e gone.txt && rm -r a.py .venv && git commit -qam x"
    assert seen(rig, script).split() == ["theirs", "mine", "later", "installed"]
    assert snapshot(project) == before
    assert f"check:   passed: {script}" in rig("review", "land", "d").stdout.decode()
    assert sh(project, "git status --short") == " M a.py\n D gone.txt\n?? new.txt\n"


@pytest.mark.more
def test_a_failure_gives_its_code_and_is_shown(rig, project):
    work(project, "echo more >> a.py")
    assert b"oops" in rig("review", "check", "d", "--", "sh", "-c", "echo oops >&2; exit 7", code=7).stderr
    assert "FAILED with exit code 7: sh -c 'echo oops" in rig("review", "show", "d").stdout.decode()


@pytest.mark.more
def test_nothing_is_said_of_tests_that_rig_did_not_run(rig, project):
    work(project, "echo more >> a.py; pytest no-such-file | tail -3")
    said = listed(rig)
    assert "passed" not in said
    assert "rig review check d -- " in said


@pytest.mark.more
@pytest.mark.parametrize(
    "theirs",
    [
        "echo 1 > one; git add one; git commit -qm theirs; git tag v1; echo 2 > two; git add two",
        "git switch -qc topic; git mv gone.txt moved.txt; git commit -qm theirs; echo x >> sub/b.txt; git stash -q",
        "git init -q inner; cd inner; echo 1 > one; git add one; git -c user.name=a -c user.email=a@b commit -qm in",
    ],
)
def test_git_is_as_it_will_be_after_landing(rig, project, theirs):
    work(project, theirs)
    sh(project, "echo more >> a.py; git commit -qam mine; echo staged > staged; git add staged")
    state = (
        "for d in . inner; do test -d $d || continue; git -C $d status -sb; "
        "git -C $d log --format='%s %T%d' --branches; "
        "git -C $d stash list; git -C $d ls-files -s; git -C $d fsck --no-dangling || exit; done"
    )
    in_check = seen(rig, state)
    assert in_check != sh(project, state)
    rig("review", "land", "d")
    assert in_check == sh(project, state)


@pytest.mark.more
def test_it_works_in_a_linked_work_tree(rig, project, tmp_path):
    sh(project, "git worktree add -q ../linked")
    work(tmp_path / "linked", "echo more >> a.py; git commit -qam theirs")
    command = [sys.executable, "-m", "rig", "review", "check", "d", "--", "git log --format=%s -1; git status -s"]
    assert subprocess.check_output(command, cwd=tmp_path / "linked") == b"theirs\n"
    assert "theirs" not in sh(project, "git log --all")


@pytest.mark.more
def test_a_conflict_is_no_pass(rig, project):
    work(project, "sed -i 1s/.*/theirs/ a.py")
    seen(rig, "true")
    sh(project, "sed -i 1s/.*/mine/ a.py")
    done = rig("review", "check", "d", "--", "echo", "ran", code=1)
    assert (done.stdout, b"conflict" in done.stderr, b"a.py" in done.stderr) == (b"", True, True)
    said = listed(rig)
    assert "NOT RUN" in said
    assert "passed" not in said


@pytest.mark.more
@pytest.mark.parametrize(
    "mine",
    [
        "echo more >> sub/b.txt",
        "touch untracked",
        "rm gone.txt",
        "chmod +x a.py",
        "git commit -q --allow-empty -m mine",
        "git switch -qc other",
        "echo 2 > local.cfg",
        "echo 2 > nested/file",
        "echo 2 > skipped",
    ],
)
def test_a_change_of_the_users_makes_it_stale(rig, project, mine):
    sh(project, "echo 1 > local.cfg; git init -q nested; echo 1 > nested/file")
    sh(project, "echo 1 > skipped; git add skipped; git update-index --assume-unchanged skipped")
    work(project, "echo more >> a.py")
    seen(rig, "true")
    sh(project, mine)
    said = listed(rig)
    assert "check:   stale: true\n           your work has changed" in said
    assert "passed" not in said


@pytest.mark.more
@pytest.mark.parametrize("theirs", ["echo again >> a.py", "git commit -qam theirs"])
def test_a_change_in_the_draft_makes_it_stale(rig, project, theirs):
    work(project, "echo more >> a.py")
    seen(rig, "true")
    work(project, theirs)
    assert "the draft has changed since" in rig("review", "land", "d").stdout.decode()


@pytest.mark.more
def test_looking_and_running_tests_leave_it_fresh(rig, project):
    work(project, "echo more >> a.py")
    seen(rig, "true")
    routine = "touch a.py sub/b.txt; git status; echo > m.py; python3 -m py_compile m.py; rm m.py"
    work(project, routine)
    sh(project, f"{routine}; echo x >> dev.log; git gc -q")
    assert "check:   passed: true" in listed(rig)


@pytest.mark.more
def test_a_project_with_no_repository_goes_stale_too(rig, workspace):
    write(workspace, {"a": "1\n"})
    work(workspace, "echo 2 > b")
    assert seen(rig, "cat a b") == "1\n2\n"
    assert "check:   passed" in listed(rig)
    write(workspace, {"a": "3\n"})
    assert "check:   stale" in listed(rig)


@pytest.mark.more
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_check_takes_the_place_of_an_earlier_pass(rig, project, number):
    work(project, "echo more >> a.py")
    seen(rig, "true")
    command = [sys.executable, "-m", "rig", "review", "check", "d", "--", "echo on; sleep 60"]
    with subprocess.Popen(command, cwd=project, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as check:
        assert check.stdout.readline() == b"on\n"
        assert "UNFINISHED" in listed(rig)  # It does not keep the lock while it runs.
        check.send_signal(number)
    assert check.returncode in (-signal.SIGKILL, 128 + signal.SIGTERM)
    assert "UNFINISHED" in listed(rig)


@pytest.mark.more
def test_a_check_that_runs_out_of_time_is_no_pass(rig, project, tmp_path):
    write(tmp_path, {"short.toml": "[limits]\nseconds = 2\n"})
    work(project, "echo more >> a.py")
    rig("review", "check", "d", "--policy", tmp_path / "short.toml", "--", "trap 'exit 0' TERM; sleep 60", code=124)
    assert "STOPPED, because" in listed(rig)


@pytest.mark.more
def test_no_command_can_write_the_result(rig, project, home):
    work(project, "echo more >> a.py")
    seen(rig, "true")
    (file,) = home.glob(".local/state/rig/*/drafts/d/check.json")
    forge = f"mkdir -p {file.parent}; echo '{file.read_text()}' > {file}"
    rig("review", "check", "d", "--", f"{forge}; exit 3", code=3)
    work(project, f"{forge}; true")
    assert "FAILED with exit code 3" in listed(rig)
    sh(project, forge)
    assert "check:   passed" in listed(rig)


@pytest.mark.more
def test_a_held_change_set_can_be_checked_and_shows_no_secret(rig, project):
    write(project, {".env": f"TOKEN={SECRET}\n"})
    name = held(project, "echo FLAG=1 >> .env; echo new > new.txt; git add new.txt; git commit -qm theirs")
    said = seen(rig, "cat .env new.txt; git log -1 --format=%s", name)
    assert said.endswith("new\ntheirs\n")
    assert SECRET not in said
    assert "check:   passed" in listed(rig)
    write(project, {"mine": ""})
    assert "check:   stale" in rig("review", "land", name).stdout.decode()
    assert (project / ".env").read_text() == f"TOKEN={SECRET}\nFLAG=1\n"


@pytest.mark.more
def test_a_drafts_own_line_in_an_env_file_is_there(rig, project):
    write(project, {".env": f"TOKEN={SECRET}\n"})
    work(project, "echo FLAG=1 >> .env")
    said = seen(rig, "cat .env")
    assert "FLAG=1" in said
    assert SECRET not in said


def test_the_policy_applies_to_its_command(rig, project):
    work(project, "echo more >> a.py")
    assert rig("review", "check", "d", "--", "echo ran; sudo true", code=125).stdout == b""
    assert "NOT RUN" in listed(rig)


@pytest.mark.more
def test_it_runs_in_the_current_folder_and_warns_of_a_pipe(rig, project):
    work(project, "echo more >> sub/b.txt")
    command = [sys.executable, "-m", "rig", "review", "check", "d", "--", "false | cat b.txt"]
    assert subprocess.check_output(command, cwd=project / "sub") == b"b\nmore\n"
    said = listed(rig)
    assert "false | cat b.txt (in sub)" in said
    assert "pipefail" in said


def test_wrong_usage_names_the_right_form(rig, project):
    assert b"rig review check NAME -- " in rig("review", "check", "d", code=2).stderr
    assert b"no draft has that name" in rig("review", "check", "d", "--", "true", code=1).stderr


def test_a_released_report_opens_and_its_guess_is_not_shown(rig, project, home):
    work(project, "echo more >> a.py")
    (file,) = home.glob(".local/state/rig/*/drafts/d/report.json")
    file.write_text(json.dumps({"version": 1, "task": "mend it", "last_test": "pytest", "last_test_code": 0}))
    file.with_name("check.json").write_bytes(os.urandom(20))
    said = listed(rig)
    assert "mend it" in said
    assert "passed" not in said


@pytest.mark.more
def test_a_commit_in_a_submodule_is_there(rig, project, tmp_path):
    repository(tmp_path / "lib", {"f": "1\n"})
    sh(project, "git -c protocol.file.allow=always submodule -q add ../lib; git commit -qm lib")
    work(project, "cd lib; echo 2 > f; git commit -qam inner; cd ..; git commit -qam outer")
    assert seen(rig, "git status -s; git log -1 --format=%s; git -C lib log -1 --format=%s") == "outer\ninner\n"
    write(project, {"lib/other": ""})
    assert "check:   stale" in listed(rig)


@pytest.mark.more
def test_make_rebuilds_what_the_user_built_since(rig, project):
    write(project, {"Makefile": "out.log: a.py\n\t@cp a.py out.log\n"})
    work(project, "echo theirs > a.py")
    sh(project, "make")
    assert seen(rig, "make && cat out.log") == "theirs\n"


@pytest.mark.more
def test_a_pushed_branch_is_checked_although_landing_leaves_it_apart(rig, project):
    pushed = "git update-ref refs/remotes/origin/agent/x HEAD"
    work(project, f"git switch -qc agent/x; sed -i 1s/.*/theirs/ a.py; git commit -qam x; {pushed}; touch loose")
    sh(project, "sed -i '$s/.*/mine/' a.py; git commit -qam mine; echo later > new.txt")
    script = "sed -n '1p;$p' a.py; git status --short"
    assert seen(rig, script).split() == ["theirs", "mine", "??", "loose", "??", "new.txt"]
    sh(project, "sed -i 1s/.*/clash/ a.py; git commit -qam clash")
    assert b"a.py" in rig("review", "check", "d", "--", "true", code=1).stderr


@pytest.mark.more
def test_work_on_a_branch_that_is_not_checked_out_gives_no_pass(rig, project):
    work(project, "git switch -qc agent/x; echo broken > a.py; git commit -qam x; git switch -q main")
    assert b"agent/x" in rig("review", "check", "d", "--", "true", code=1).stderr
    work(project, "git switch -q agent/x")
    assert seen(rig, "cat a.py") == "broken\n"


@pytest.mark.more
def test_the_review_names_a_branch_that_the_check_left_out(rig, project):
    work(project, "git switch -qc side; echo broken > a.py; git commit -qam x; git switch -q main")
    work(project, "git commit -q --allow-empty -m note")
    seen(rig, "true")
    write(project, {".git/info/exclude": ".coverage\n", ".coverage": "data"})
    assert "check:   passed, WITHOUT its commits on side" in listed(rig)


@pytest.mark.more
def test_a_branch_is_not_covered_because_the_user_has_its_commits_too(rig, project, tmp_path):
    work(project, "git switch -qc side; echo broken > a.py; git commit -qam x; git switch -q main; echo e > b.py")
    work(project, "git bundle create -q /tmp/side.bundle side")
    bundle = rig("exec", "--draft", "d", "--", "cat", "/tmp/side.bundle").stdout
    (tmp_path / "side.bundle").write_bytes(bundle)
    sh(project, f"git fetch -q {tmp_path}/side.bundle side:refs/remotes/origin/side")
    seen(rig, "true")
    assert "check:   passed, WITHOUT its commits on side" in listed(rig)
