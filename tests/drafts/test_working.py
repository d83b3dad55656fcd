"""A named draft holds still, keeps to itself, and touches nothing of the user's."""

import os
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
from drafts.steps import (
    CANARY,
    CI,
    install,
    is_waiting,
    land,
    lands_nothing,
    lines,
    more,
    output,
    project,
    status,
    work,
)
from gate.scenes import passes, path_rule, policy_file, ungated
from store.in_process import rig
from store.test_unprivileged import AS_USER
from support import free_port, is_running, remedies, rules, run, sh, snapshot, wait_for, write

from rig import Call, Gate, RigError

SECRET = f"API_TOKEN={CANARY}\n"
READ_ALL = "grep -rah canary .; git config -l; git diff; true"


def tool(gate, name, **args):
    return gate.submit(Call(name, args))


def stored_copies(gate):
    """The files of the draft, in rig's state, that hold the secret."""
    return [path for path in gate.draft.path.rglob("*") if path.is_file() and CANARY.encode() in path.read_bytes()]


def test_it_starts_from_the_project_as_it_stands(workspace):
    install(project(workspace))
    sh(workspace, "echo staged >> src/a; git add src/a; echo dirty >> src/b; echo new > notes; ln -s src/a link")
    sh(workspace, "chmod +x src/b; mkdir empty; touch -d 2001-01-01 docs/guide")
    look = "pwd; git status --porcelain; git diff HEAD; cat link node_modules/pad/7.js; stat -c '%a %n' * src/*"
    look += "; stat -c %Y docs/guide"
    with Gate(workspace, draft="night") as gate:
        assert output(gate, look) == sh(workspace, look).strip()


def test_nothing_that_it_does_reaches_the_real_files(workspace):
    install(project(workspace))
    steps = [
        f"echo x >> src/a; echo x > {CI}; echo x >> node_modules/pad/1.js; git commit -qam mine",
        "for f in $(find .git/objects -type f); do chmod u+w $f; echo junk >> $f; touch $f; done",
        "rm -rf .git node_modules docs; chmod 700 src",
    ]
    times = "find . -printf '%p %T@\\n' | sort"
    before = snapshot(workspace), sh(workspace, times)
    assert subprocess.run(["git", "fsck"], cwd=ungated(workspace, steps[:2])[0], capture_output=True).returncode
    with Gate(workspace, draft="night") as gate:
        for step in steps:
            passes(gate, step)
            assert (snapshot(workspace), sh(workspace, times)) == before, step
        assert output(gate, "ls") == "package.json\nsrc"


@pytest.mark.parametrize("is_built", [more(False), True])
def test_what_the_user_does_later_does_not_show(workspace, is_built):
    project(install(workspace) if is_built else workspace)
    look = "ls -A . src; cat src/* docs/*; git log --oneline --all; git status --porcelain"
    with Gate(workspace, draft="night") as gate:
        before = output(gate, look)
        sh(workspace, "echo x >> src/a; sed -i 1d src/b; rm -r docs; echo x > src/c; git add -A; git commit -qm mine")
        write(workspace, {"later": "x", "folder/later": "x", ".env": SECRET})
        assert sh(workspace, look).strip() != before
        assert output(gate, look) == before
        assert run(gate, "cat later || cat folder/later || cat .env").exit_code
        assert tool(gate, "read_file", path="later").exit_code
    with Gate(workspace, draft="night") as gate:
        assert output(gate, look) == before


@pytest.mark.more
def test_secrets_are_hidden_and_their_stand_ins_never_land(workspace):
    install(project(workspace, {"deploy/prod.env": "", "src/.env.production": SECRET}))
    write(workspace, {".env": SECRET, "node_modules/pad/.env": SECRET})
    sh(workspace, f"git remote add origin https://me:{CANARY}@example.org/x.git")
    secrets = "cat .env src/.env.production node_modules/pad/.env; git config remote.origin.url"
    assert sh(workspace, secrets).count(CANARY) == 4
    with Gate(workspace, draft="night") as gate:
        assert output(gate, secrets).count("API_TOKEN") == 3
        assert CANARY not in output(gate, f"{secrets}; {READ_ALL}")
        for path in (".env", "src/.env.production", "node_modules/pad/.env", ".git/config"):
            assert CANARY not in repr(tool(gate, "read_file", path=path))
        assert not stored_copies(gate)
        passes(gate, "touch .env src/.env.production node_modules/pad/.env; echo x >> src/a; git commit -qam work")
        passes(gate, "git config branch.main.remote origin")
    land(workspace)
    assert sh(workspace, secrets).count(CANARY) == 4
    assert sh(workspace, "git show HEAD:src/.env.production; git config branch.main.remote") == f"{SECRET}origin\n"
    assert (
        sh(workspace, "git ls-files -v src/.env.production; git log -1 --format=%s") == "H src/.env.production\nwork\n"
    )


def test_a_yes_lands_a_new_setting_with_the_secrets_kept(workspace):
    write(project(workspace), {".env": SECRET})
    work(workspace, "echo B=1 >> .env")
    lands_nothing(workspace, "--allowed")
    land(workspace)
    assert (workspace / ".env").read_text() == f"{SECRET}B=1\n"


@pytest.mark.parametrize("command", [more("mv .env .env.old"), "mv config settings"])
def test_not_even_a_yes_swaps_a_secret_for_its_stand_in(workspace, command):
    write(project(workspace), {".env": SECRET, "config/.env": SECRET, "config/plain": "x"})
    work(workspace, command)
    assert "cannot land" in lands_nothing(workspace)


def test_a_secret_that_comes_later_in_an_ignored_folder_is_hidden(workspace):
    install(project(workspace))
    with Gate(workspace, draft="night") as gate:
        passes(gate, "ls node_modules/pad")
        write(workspace, {"node_modules/pad/.env": SECRET, "node_modules/new/.env": SECRET})
        assert CANARY not in output(gate, READ_ALL)
        write(workspace, {"node_modules/pad/.env": f"{SECRET}OTHER_TOKEN={CANARY}\n"})
        assert CANARY not in output(gate, READ_ALL)


def test_a_file_that_the_policy_lists_later_is_hidden_from_then_on(workspace):
    install(project(workspace))
    write(workspace, {"vault.txt": SECRET, "node_modules/pad/vault.txt": SECRET})
    with Gate(workspace, draft="night") as gate:
        assert output(gate, READ_ALL).count(CANARY) == 2
    policy = policy_file(workspace, "version = 1\n[paths]\nsecret = ['vault.txt']\n")
    with Gate(workspace, draft="night", policy=policy) as gate:
        assert CANARY not in output(gate, f"echo x >> src/a; {READ_ALL}")
    land(workspace, "--allowed")
    assert (workspace / "vault.txt").read_text() == SECRET and (workspace / "src/a").read_text().endswith("x\n")


def test_a_folder_is_renamed_the_first_time(workspace):
    project(workspace)
    with Gate(workspace, draft="night") as gate:
        rename = 'perl -e \'rename("src", "lib") or die $!\''
        assert output(gate, f"echo ran >> /tmp/count; {rename} && git mv docs manual && cat /tmp/count") == "ran"
    land(workspace, "--allowed")
    assert (workspace / "lib/a").read_text() == lines("src/a") and not (workspace / "src").exists()
    assert "R  docs/guide -> manual/guide" in status(workspace)


@pytest.mark.more
def test_a_folder_with_dependencies_in_it_is_renamed(workspace):
    write(install(project(workspace) / "src"), {"node_modules/.env": SECRET})
    install(workspace / "docs")
    with Gate(workspace, draft="night") as gate:
        passes(gate, "rm src/node_modules/pad/1.js", "cd src && git mv b ../docs")
        assert not list(gate.draft.path.rglob("7.js"))
        assert output(gate, "git mv src lib && cat lib/node_modules/pad/7.js && ls") == "7\ndocs\nlib\npackage.json"
        assert output(gate, "ls lib/node_modules/pad | wc -l") == "309" and not stored_copies(gate)
        passes(gate, "git mv lib src", "git mv docs manual")
    land(workspace)
    assert (workspace / "manual/node_modules/pad/7.js").exists() and not (workspace / "docs").exists()
    assert (workspace / "src/node_modules/.env").read_text() == SECRET


def test_file_tools_work_on_the_draft(workspace):
    install(project(workspace))
    before = snapshot(workspace)
    with Gate(workspace, draft="night") as gate:
        passes(gate, "echo made > made; ln -s src alias; chmod +x src/a; ln -s loop loop")
        assert "made" in tool(gate, "read_file", path="made").output
        assert tool(gate, "edit_file", path="alias/a", old="line 1 ", new="edited ").changed == ("src/a",)
        for path in (CI, "new/deep/file", "node_modules/pad/1.js", str(workspace / "absolute")):
            assert not tool(gate, "write_file", path=path, content="written\n").exit_code
            assert output(gate, f"cat {path}") == "written"
        assert output(gate, "head -1 src/a; stat -c %A src/a | cut -c4") == "edited of src/a\nx"
        for path in ("loop", "made/below", "src", "x" * 300):
            assert tool(gate, "write_file", path=path, content="x").output.startswith("Error: ")
    assert snapshot(workspace) == before


def test_file_tools_do_not_leave_the_project_or_write_what_is_denied(workspace, tmp_path):
    project(workspace)
    (outside := tmp_path / "outside").write_text(CANARY)
    policy = policy_file(workspace, "version = 1\n" + path_rule("deny", "docs/**"))
    with Gate(workspace, draft="night", policy=policy) as gate:
        passes(gate, f"ln -s {outside} out; ln -s .. up; ln -s docs/guide alias")
        for path in ("out", "up/outside", "../outside", str(outside)):
            assert rules(read := tool(gate, "read_file", path=path)) and CANARY not in repr(read)
            assert rules(tool(gate, "write_file", path=path, content="x"))
        for path in ("docs/guide", "alias"):
            assert rules(tool(gate, "write_file", path=path, content="x")) == {"own.deny"}
        assert output(gate, "cat docs/guide") == lines("docs/guide").strip()
        passes(gate, "rm out up alias; echo x > docs/guide")
    assert outside.read_text() == CANARY
    assert "cannot land" in lands_nothing(workspace)


def test_a_yes_to_a_path_outside_does_not_lead_back_to_the_real_files(workspace, tmp_path):
    project(workspace)
    (tmp_path / "back").symlink_to(workspace)
    before = snapshot(workspace)
    with Gate(workspace, draft="night", approver=lambda _: "once") as gate:
        tool(gate, "write_file", path=str(tmp_path / "back/src/a"), content="x")
        assert output(gate, "cat src/a") == "x"
        assert rules(tool(gate, "run", command="touch real", outside=True)) == {"draft.outside"}
    assert snapshot(workspace) == before


@pytest.mark.more
def test_two_drafts_serve_their_own_edits_on_the_same_port(workspace):
    project(workspace)
    port = free_port()
    serve = f"{os.path.realpath(sys.executable)} -Sm http.server {port}"
    fetch = f"until curl -s localhost:{port}/src/a; do sleep 0.05; done"
    policy = policy_file(workspace, "version = 1\n[limits]\nseconds = 30\n")
    with Gate(workspace, draft="one", policy=policy) as one, Gate(workspace, draft="two", policy=policy) as two:
        for gate in (one, two):
            assert "job 1" in tool(gate, "run", command=serve, background=True).note
            assert output(gate, fetch) == lines("src/a").strip()
        passes(one, "echo one > new; mv new src/a")
        tool(two, "write_file", path="src/a", content="two")
        assert (output(one, fetch), output(two, fetch)) == ("one", "two")


def test_a_second_rig_joins_and_each_sees_the_others_changes(workspace):
    install(project(workspace))
    look = "cat new src/a src/b node_modules/pad/[12].js /tmp/shared 2> /dev/null; git log -1 --format=%s"
    with Gate(workspace, draft="night") as first, Gate(workspace, draft="night") as second:
        assert (first.draft.is_new, second.draft.is_new) == (True, False)
        for number, (writer, reader) in enumerate([(first, second), (second, first)]):
            output(reader, look)
            passes(writer, f"echo {number} | tee new x node_modules/pad/1.js /tmp/shared; mv x src/a")
            passes(writer, f"rm -f src/b node_modules/pad/2.js; git commit -qam {number}")
            assert output(reader, look).split() == [str(number)] * 5


def test_each_draft_has_caches_and_a_tmp_of_its_own(workspace, home):
    project(workspace)
    name = f"mark-{uuid.uuid4().hex}"
    look = f"cat ~/.cache/pip/{name} /tmp/{name} {name} 2> /dev/null; true"
    work(workspace, f"echo mine | tee ~/.cache/pip/{name} /tmp/{name} {name}")
    for draft, seen in (("night", ["mine"] * 3), ("other", []), (None, [])):
        with Gate(workspace, draft=draft) as gate:
            assert output(gate, look).split() == seen
    assert not (home / ".cache/pip" / name).exists() and not Path("/tmp", name).exists()


@pytest.mark.alone
def test_a_command_that_passes_the_disk_limit_is_stopped_and_earlier_work_stays(workspace):
    project(workspace)
    policy = policy_file(workspace, "version = 1\n[limits]\ndisk_mb = 4\n")
    with Gate(workspace, draft="night", policy=policy) as gate:
        passes(gate, "echo work > src/a")
        for flood in ("head -c 9M /dev/zero > big", "for n in {1..9}; do head -c 1M /dev/zero > big$n; done; sleep 9"):
            result = run(gate, flood)
            assert result.exit_code == 124 and "disk_mb = 4" in result.note and "stays in the draft" in result.note
            assert output(gate, "rm big*; cat src/a") == "work"


@pytest.mark.more
def test_it_survives_a_kill(workspace):
    before, mark = snapshot(project(workspace)), f"600.{uuid.uuid4().int}"
    command = f"echo work > src/a; git commit -qam saved; echo later > src/b; sleep {mark}"
    with subprocess.Popen(
        [sys.executable, "-m", "rig", "exec", "--draft", "night", "--", command], cwd=workspace
    ) as it:
        try:
            wait_for(lambda: is_running(mark))
        finally:
            it.kill()
    wait_for(lambda: not is_running(mark))
    assert snapshot(workspace) == before
    with Gate(workspace, draft="night") as gate:
        assert output(gate, "git log -1 --format=%s; cat src/b") == "saved\nlater"
    land(workspace)
    assert status(workspace) == [" M src/b"] and not is_waiting(workspace)


def test_locked_folders_and_read_only_files(workspace):
    project(workspace)
    sh(workspace, "mkdir fixed; echo x > fixed/x; chmod 444 fixed/x src/b; chmod 555 fixed")
    command = "chmod u+w fixed; echo y > fixed/y; chmod u-w fixed; mkdir shut; echo z > shut/z; chmod 400 shut/z"
    command += "; chmod 500 shut; sed -i 1d src/b"
    wanted = snapshot(ungated(workspace, [command])[0], skip=[".git"])
    work(workspace, command)
    land(workspace)
    assert snapshot(workspace, skip=[".git"]) == wanted
    work(workspace, "mkdir closed; touch closed/x; chmod 0 closed/x closed")
    assert "closed/x" in rig(workspace, "review")
    rig(workspace, "review", "drop", "night")
    assert not is_waiting(workspace)


@pytest.mark.more
@pytest.mark.skipif(os.geteuid() != 0, reason="the whole suite is running as an ordinary user")
def test_as_an_ordinary_user(tmp_path):
    chosen = "locked_folders or reaches_the_real_files or read_only_file_is_merged"
    options = ["-q", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'user'}", "-k", chosen]
    files = [__file__, Path(__file__).with_name("test_landing.py")]
    done = subprocess.run([*AS_USER, sys.executable, "-m", "pytest", *options, *files], capture_output=True, text=True)
    assert done.returncode == 0 and "3 passed" in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize("name", ["", "../up", "a/b", ".hidden", "-x", "a b", "x" * 65, "a..b", "a.lock", "a\n"])
def test_a_bad_name_makes_nothing(workspace, home, name):
    with pytest.raises(RigError, match="cannot name a draft"):
        Gate(workspace, draft=name)
    assert not list(home.rglob("drafts"))


def test_rig_says_once_that_a_commit_is_unsigned(workspace):
    sh(project(workspace), "git config commit.gpgsign on")
    with Gate(workspace, draft="night") as gate:
        assert not run(gate, "echo b > src/a; git stash -q; git branch side; git log").note
        assert "unsigned" in run(gate, "git commit -q --allow-empty -m one").note
        assert not run(gate, "git commit -q --allow-empty -m two").note
    with Gate(workspace, draft="night") as gate:
        assert not run(gate, "git branch other; git status").note
        assert "unsigned" in run(gate, "git tag -m one v1").note


def test_a_remedy_names_the_draft_and_never_leaves_it(workspace):
    project(workspace)
    rule = "[[command]]\nid = 'own.ask'\ndecision = 'ask'\nreason = 'because'\nmatch = ['touch']\n"
    policy = policy_file(workspace, f"version = 1\n{rule}")
    with Gate(workspace, policy=policy) as gate:
        assert "rig exec --outside" in run(gate, "sudo true").note
    with Gate(workspace, draft="night", policy=policy, approver=lambda q: "no") as gate:
        assert remedies(run(gate, "touch x"))[0].endswith(": rig exec --draft night -- 'touch x'")
        for call in ({"command": "sudo true"}, {"command": "true", "outside": True}):
            result = tool(gate, "run", **call)
            assert result.exit_code and "--outside" not in result.output and "rig review land night" in result.note


@pytest.mark.more
def test_a_project_that_is_larger_than_the_disk_limit_is_copied_whole(workspace):
    files = {f"many/{number // 50}/{number}": lines(f"{number} {'long ' * 40}") for number in range(900)}
    project(workspace, files)
    policy = policy_file(workspace, "version = 1\n[limits]\ndisk_mb = 1\n")
    work(workspace, "sed -i '1s/^/drafted /' many/*/*[27]", policy=policy)
    sh(workspace, "for f in many/*/*[27]; do echo mine >> $f; done")
    policy_file(workspace, "version = 1\n")  # The merge needs room too.
    land(workspace, "--allowed")
    for name, text in files.items():
        assert (workspace / name).read_text() == (f"drafted {text}mine\n" if name[-1] in "27" else text)


@pytest.mark.more
def test_a_late_secret_is_hidden_from_a_job_that_goes_on_and_its_stand_in_never_lands(workspace):
    install(project(workspace))
    read = "cd node_modules/pad; until [ -e /tmp/go ]; do sleep 0.05; done"
    read += "; cat .env > /tmp/x; mv /tmp/x /tmp/seen; sleep 60"
    with Gate(workspace, draft="night") as gate:
        assert "job 1" in tool(gate, "run", command=read, background=True).note
        write(workspace, {"node_modules/pad/.env": SECRET, "node_modules/new/.env": SECRET})
        assert CANARY in sh(workspace, "cat node_modules/pad/.env")
        seen = output(gate, "touch /tmp/go; until cat /tmp/seen 2> /dev/null; do sleep 0.05; done")
        assert "API_TOKEN" in seen and CANARY not in seen and not stored_copies(gate)
        assert "Job 1 is running" in tool(gate, "job").output
    sh(workspace, "rm -r node_modules/new; echo B=1 >> node_modules/pad/.env")
    before = snapshot(workspace, skip=[".git"])
    land(workspace, "--allowed")
    assert snapshot(workspace, skip=[".git"]) == before


@pytest.mark.more
def test_secrets_stay_hidden_without_the_curtain(workspace, monkeypatch):
    monkeypatch.setattr("rig.session.named.origin.DraftOrigin.draw", lambda *_: False)
    work(install(project(workspace)), "true")
    write(workspace, {".env": SECRET, "plain": "later"})
    with Gate(workspace, draft="night") as gate:
        assert output(gate, "cat plain") == "later"
        write(workspace, {"src/.env": SECRET, "later/.env": SECRET})
        seen = output(gate, "cat .env src/.env later/.env")
        assert seen.count("API_TOKEN") == 3 and CANARY not in seen
