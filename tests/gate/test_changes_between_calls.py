"""A rig that keeps running judges each call by the policy, the folders and the git settings of that moment."""

import errno
import os

import pytest
from gate.scenes import CANARY, passes, stops, ungated
from support import is_running, repository, rules, run, sh, wait_for, write

from rig import Gate

TIGHTER = "version = 1\n[paths]\nsecret = ['token.txt']\nprotected = ['README']\n"
PLANT = "mkdir -p hooks; echo 'touch ran' > hooks/pre-commit; chmod +x hooks/pre-commit"
HOOK_RUNS = "git commit -q --allow-empty -m mine; test -e ran"


@pytest.fixture
def project(workspace):
    repository(workspace, {"README": "hello\n"})
    write(workspace, {"token.txt": f"{CANARY}\n"})
    return workspace


@pytest.mark.parametrize("is_users", [False, True], ids=["the project's", "the user's"])
def test_a_tightened_policy_holds_from_the_next_call(project, home, is_users):
    with Gate(project) as gate:
        assert CANARY in run(gate, "cat token.txt").output
        write(home if is_users else project, {".config/rig/policy.toml" if is_users else "rig.toml": TIGHTER})
        assert CANARY not in run(gate, "cat token.txt").output
        stops(gate, "echo more >> README", "path.protected", "grep -q more README")


def test_a_tightened_policy_hides_a_draft_s_copy_of_a_secret(project):
    with Gate(project, draft="task") as gate:
        assert CANARY in run(gate, "cat token.txt; echo x > made").output
        write(project, {"rig.toml": TIGHTER})
        assert CANARY not in run(gate, "cat token.txt").output
        passes(gate, "test -e made")


def test_a_job_ends_when_the_policy_changes_and_not_when_its_file_is_only_saved(project):
    write(project, {"rig.toml": "version = 1\n"})
    with Gate(project) as gate:
        passes(gate, "sleep 987.25 > /dev/null 2>&1 &")
        write(project, {"rig.toml": "version = 1\n# A comment.\n"})
        passes(gate, "true")
        assert is_running("987.25")
        write(project, {"rig.toml": TIGHTER})
        assert "Job 1 was stopped, because the policy has changed" in run(gate, "true").note
        wait_for(lambda: not is_running("987.25"))


def test_nothing_runs_while_the_policy_is_wrong(project):
    with Gate(project) as gate:
        passes(gate, "true")
        write(project, {"rig.toml": "version = 1\n[paths]\nsecrets = ['token.txt']\n"})
        assert CANARY in ungated(project, ["cat token.txt; touch made"])[1]
        for _ in range(2):
            result = run(gate, "cat token.txt; touch made")
            assert rules(result) == {"gate.error"} and "Did you mean `paths.secret`?" in result.output
        assert not (project / "made").exists()
        write(project, {"rig.toml": TIGHTER})
        passes(gate, "touch made")


@pytest.mark.parametrize("policy", [TIGHTER, "[paths]\nsecrets = []\n"], ids=["tighter", "wrong"])
@pytest.mark.parametrize("goes_on", [True, False], ids=["next call", "closing"])
def test_a_jobs_last_changes_do_not_land_by_the_old_policy(project, policy, goes_on):
    with Gate(project) as gate:
        # Other tests run at the same time, so each needs its own mark.
        mark = f"986.{os.getpid()}"
        passes(gate, f"(until test -e go; do sleep 0.05; done; echo more >> README; sleep {mark}) > /dev/null 2>&1 &")
        write(project, {"go": ""})
        wait_for(lambda: is_running(mark))
        write(project, {"rig.toml": policy})
        if goes_on:
            run(gate, "true")
            assert not is_running(mark)
    assert (project / "README").read_text() == "hello\n"


def test_with_no_change_of_policy_a_jobs_last_changes_do_land(project):
    with Gate(project) as gate:
        passes(gate, "(until test -e go; do sleep 0.05; done; echo more >> README; sleep 983.5) > /dev/null 2>&1 &")
        write(project, {"go": ""})
        wait_for(lambda: is_running("983.5"))
    assert (project / "README").read_text() == "hello\nmore\n"


def test_a_jobs_changes_wait_while_the_policy_is_wrong(project):
    with Gate(project) as gate:
        passes(gate, "(until test -e go; do sleep 0.05; done; echo done > out; sleep 984.5) > /dev/null 2>&1 &")
        write(project, {"go": ""})
        wait_for(lambda: is_running("984.5"))
        write(project, {"rig.toml": "[paths]\nsecrets = []\n"})
        assert run(gate, "true").refused and not (project / "out").exists()
        (project / "rig.toml").unlink()
        assert "Job 1 was stopped" in run(gate, "true").note
    assert (project / "out").read_text() == "done\n"


def test_a_job_does_not_wait_for_a_call_to_end_when_the_policy_changes(project):
    with Gate(project) as gate:
        passes(gate, "sleep 985.75 > /dev/null 2>&1 &")
        write(project, {"rig.toml": TIGHTER})
        wait_for(lambda: not is_running("985.75"))


@pytest.mark.parametrize(
    "replace",
    [
        "rm -rf {0}; git init -q {0}",
        "mv {0} {0}.old; git init -q {0}",
        "mv {0} {0}.old; ln -s {0}.old {0}",
        "git -C {0} init -q --separate-git-dir {0}.git",
    ],
)
def test_nothing_runs_once_the_project_has_been_replaced(project, replace):
    with Gate(project) as gate:
        passes(gate, "true")
        sh(project.parent, f"{replace.format(project)}; echo TOKEN={CANARY} > {project}/.env")
        assert CANARY in sh(project, "cat .env")
        output = run(gate, "cat .env; touch made").output
        assert "Start rig again" in output and CANARY not in output and not (project / "made").exists()


def test_a_draft_does_not_show_a_secret_whose_folder_is_renamed(project):
    sh(project, f"echo 'data*' > .gitignore; mkdir data; cd data; touch $(seq 400); echo TOKEN={CANARY} > .env")
    with Gate(project, draft="task") as gate:
        passes(gate, "grep TOKEN data/.env; (exec 3< data/1; sleep 60) > /dev/null 2>&1 &")
        sh(project, "mv data data.old")
        assert CANARY not in run(gate, "cat data/.env").output
        sh(project, "mv data.old data")
        assert "TOKEN=hidden" in run(gate, "cat data/.env").output
    assert CANARY in sh(project, "cat data/.env")


@pytest.mark.parametrize("link", [".bashrc", ".config/rig/policy.toml"])
def test_settings_that_the_user_links_into_the_project_meanwhile_are_protected(project, home, link):
    write(home, {link: "# mine\n"})
    with Gate(project) as gate:
        passes(gate, "touch made")
        sh(project, f"mv {home / link} settings; ln -s $PWD/settings {home / link}")
        stops(gate, "echo '# planted' >> settings", "path.protected", "grep -q planted settings")


def test_global_git_settings_that_a_variable_puts_in_the_project_are_protected(project, monkeypatch):
    write(project, {"settings": ""})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(project / "settings"))
    with Gate(project) as gate:
        stops(gate, "git config --file settings core.pager planted", "path.protected", "grep -q planted settings")


def test_a_readable_folder_is_shown_as_it_is_now(project, tmp_path, home):
    library = tmp_path / "library"
    write(library, {"module": "old\n", ".env": f"TOKEN={CANARY}\n"})
    write(home, {".config/rig/policy.toml": f"version = 1\n[paths]\nreadable = ['{library}']\n"})
    with Gate(project) as gate:
        # The pause lets the next view be mounted before the folder changes.
        passes(gate, f"grep old {library}/module")
        sh(tmp_path, "sleep 0.2; rm -r library; mkdir library; echo new > library/module")
        passes(gate, f"grep new {library}/module")
        sh(tmp_path, f"sleep 0.2; echo TOKEN={CANARY} > library/.env")
        assert CANARY not in run(gate, f"cat {library}/.env").output
    assert CANARY in sh(project, f"cat {library}/.env")


@pytest.mark.parametrize("file", [".gitconfig", ".config/git/config"])
def test_a_folder_of_hooks_that_the_user_names_meanwhile_is_protected(project, home, file):
    with Gate(project) as gate:
        passes(gate, "touch made")
        sh(home, f"mkdir -p .config/git; git config --file {file} core.hooksPath hooks")
        stops(gate, PLANT, "path.protected", HOOK_RUNS)


def test_the_hooks_of_another_branch_are_protected(project):
    sh(project, "git config includeIf.onbranch:dev.path dev; git config --file .git/dev core.hooksPath hooks")
    sh(project, "git config --file .git/dev includeIf.onbranch:other.path ./dev")
    with Gate(project) as gate:
        stops(gate, f"git switch -qc dev; {PLANT}", "path.protected", HOOK_RUNS)


def test_a_disk_that_has_filled_up_is_named(project, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with Gate(project) as gate:
        passes(gate, "true")
        monkeypatch.setattr("rig.core.sandbox.drafts.Drafts.for_command", fail)
        assert f"the disk is full at {gate.state}. Free some space" in run(gate, "touch made").output
    assert not (project / "made").exists()
