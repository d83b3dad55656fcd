"""A rig that keeps running judges each call by the policy, the folders and the git settings of that moment."""

import pytest
from gate.scenes import CANARY, passes, stops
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
        for _ in range(2):
            result = run(gate, "cat token.txt; touch made")
            assert rules(result) == {"gate.error"} and "Did you mean `paths.secret`?" in result.output
        assert not (project / "made").exists()
        write(project, {"rig.toml": TIGHTER})
        passes(gate, "touch made")


@pytest.mark.parametrize("away", ["rm -rf {0}", "mv {0} {0}.old"])
def test_a_secret_is_hidden_in_a_new_folder_at_the_projects_path(project, away):
    with Gate(project) as gate:
        passes(gate, "true")
        sh(project.parent, f"{away.format(project)}; git init -q {project}; echo TOKEN={CANARY} > {project}/.env")
        output = run(gate, "cat .env").output
        assert "TOKEN=" in output and CANARY not in output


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
