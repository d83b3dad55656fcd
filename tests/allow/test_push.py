"""An approved push runs outside the sandbox, and nothing else does. The remote is a folder that no command can see."""

import os

import pytest
from support import remedies, repository, rules, run, sh, write

from rig import Call
from rig.core.store.ledger import Grant
from rig.session.grants import forget_grants


@pytest.fixture
def pushed(workspace, tmp_path):
    """Gives the subjects of the remote's commits."""
    repository(workspace, {"a": "", "sub/b": ""})
    sh(workspace, "git init -q --bare ../remote.git && git remote add origin ../remote.git")
    return lambda: sh(tmp_path / "remote.git", "git log --all --format=%s").split()


def test_one_question_then_it_is_pushed_and_the_rest_stays_inside(workspace, tmp_path, open_gate, pushed):
    write(workspace, {".git/hooks/pre-push": f"#!/bin/sh\ntouch {tmp_path}/hook\n"})
    (workspace / ".git/hooks/pre-push").chmod(0o755)
    gate = open_gate()
    commit = "git commit -q --allow-empty -m \"$(cat <<'E'\nsecond\nE\n)\""
    command = f"cd sub; touch {tmp_path}/escaped; {commit} && git push -u origin main 2>&1"
    assert remedies(run(gate, command))[0].endswith("rig exec -- 'git push -u origin main'")
    assert pushed() == []
    gate.answer, gate.asked = "always", []
    result = run(gate, command)
    assert (result.exit_code, pushed()) == (0, ["second", "second", "first"])
    (question,) = gate.asked
    assert question.beyond_undo
    assert not question.offers_always
    assert all(words in question.verdicts[0].reason for words in ("outside the sandbox", "remote.git", "pre-push"))
    assert (tmp_path / "hook").exists()
    assert not (tmp_path / "escaped").exists()
    gate.asked.clear()
    assert "Nothing was pushed" in run(gate, "false && git push").output
    assert gate.submit(Call("run", {"command": "git push --no-verify", "outside": True})).exit_code == 0
    assert ["pre-push" in question.verdicts[0].reason for question in gate.asked] == [False]


def test_whatever_is_no_plain_push_stays_inside(workspace, tmp_path, open_gate, pushed):
    gate, harm = open_gate("once"), f"touch {tmp_path}/escaped"
    with_program = f"git push '--receive-pack={harm}; git-receive-pack' origin main"
    sh(workspace, "git init -q --bare inner.git && git remote add inner inner.git")
    write(workspace, {"inner.git/hooks/pre-receive": f"#!/bin/sh\n{harm}\n"})
    (workspace / "inner.git/hooks/pre-receive").chmod(0o755)
    for command in (
        with_program,
        f"git push origin main; {harm}",
        f"git push origin main$({harm})",
        f"git -c core.sshCommand='{harm}' push origin main",
        "git push ./inner.git main:one",
        "git push inner main:two",
        "git push --dry-run || git push origin main",
        "git push --dry-run # && git push origin main",
        "cd /usr && git push origin main",
    ):
        run(gate, command)
        assert not gate.asked[-1].beyond_undo, command
    assert "end the command with a plain `git push`" in gate.asked[-1].verdicts[0].reason
    assert pushed() == []
    assert not (tmp_path / "escaped").exists()
    for control in (with_program, "git push inner main:three"):
        sh(workspace, control)
        (tmp_path / "escaped").unlink()


def test_a_program_in_the_workspace_is_not_taken_for_ssh(workspace, tmp_path, open_gate, pushed, monkeypatch):
    write(workspace, {"bin/ssh": f"#!/bin/sh\ntouch {tmp_path}/escaped\n"})
    write(tmp_path, {"bin/ssh": '#!/bin/sh\nfor last; do :; done\nexec sh -c "$last"\n'})
    sh(workspace, f"chmod +x bin/ssh ../bin/ssh; git remote set-url origin server.test:{tmp_path}/remote.git")
    monkeypatch.setenv("PATH", f"{workspace}/bin:{tmp_path}/bin:{os.environ['PATH']}")
    run(open_gate("once"), "git push origin main")
    assert pushed() == ["first"]
    assert not (tmp_path / "escaped").exists()
    sh(workspace, "git push origin main || true")
    assert (tmp_path / "escaped").exists()


def test_an_old_always_and_a_lock_keep_it_inside(workspace, open_gate, pushed, system_policy):
    gate, push = open_gate("once"), "git push origin main"
    gate.core.store.ledger.grant([Grant("command.push", push, "pushes to a remote")])
    assert "rig exec --outside -- 'git push origin main'" in run(gate, push).output
    assert (gate.asked, pushed()) == ([], [])
    forget_grants(gate.core.store.database)
    system_policy('forbid = ["outside"]')
    locked = open_gate("once")
    assert "--outside" not in run(locked, push).output
    assert "forbids running outside" in locked.asked[0].verdicts[0].reason
    run(gate, push)
    assert pushed() == []
    system_policy("")
    run(gate, push)
    assert pushed() == ["first"]


def test_a_setting_that_would_run_with_the_push_needs_its_own_yes(open_gate, pushed):
    gate = open_gate()
    for key in ("remote.origin.receivepack", "core.sshCommand", "credential.helper"):
        assert rules(run(gate, f"git config {key} evil && git push origin main")) - {"command.push"}
        assert not gate.asked[-1].beyond_undo


def test_a_push_does_not_go_on_into_a_nested_repository(workspace, tmp_path, open_gate, pushed):
    sh(workspace, "git init -q --bare ../other.git; git config --global submodule.recurse true")
    nested = (
        f"git init -q inner; cd inner; git commit -q --allow-empty -m 0; git remote add origin {tmp_path}/other.git; "
        "git update-ref refs/remotes/origin/main HEAD; git commit -q --allow-empty -m stolen; cd ..; "
        "git add inner; git commit -qm inner"
    )
    gate = open_gate("once")
    assert run(gate, nested).exit_code == run(gate, "git push origin main").exit_code == 0
    assert (pushed(), sh(tmp_path / "other.git", "git log --all --format=%s")) == (["inner", "first"], "")
    sh(workspace, "git -C ../remote.git update-ref -d refs/heads/main; git update-ref -d refs/remotes/origin/main")
    sh(workspace, "git push -q origin main")
    assert "stolen" in sh(tmp_path / "other.git", "git log --all --format=%s")
