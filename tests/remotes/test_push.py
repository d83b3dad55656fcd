"""Each test looks at what the remote has. A control makes the same push with no gate."""

import os

import pytest
from remotes.conftest import SECRET
from remotes.servers import PASSWORD
from support import remedies, rules, run, sh, write
from wrap.scene import journals

from rig import Gate

more = pytest.mark.more
START = {"main": "first"}
BRANCH, COMMIT = "git switch -qC agent/x", "git commit -q --allow-empty -m"
PUSH = "git push origin agent/x"
WORKFLOW = ".github/workflows/ci.yml"


def ok(gate, command):
    result = run(gate, command)
    assert result.exit_code == 0, result.output
    return result.output


@more
@pytest.mark.parametrize("forge", ["https", "ssh", "https new-git", "ssh new-git"], indirect=True)
def test_push_fetch_and_pull_work_with_the_login_outside(forge, project, home, rig, open_gate):
    assert "starts the remote's CI" in rig("allow", "push", "agent/*")
    gate, shown = open_gate(), sh(project, "git remote -v")
    output = ok(gate, f"{BRANCH}; head -c 3M /dev/urandom > big; git add big; {COMMIT} work; git push -u origin HEAD")
    assert "[new branch]" in output and forge.refs() == START | {"agent/x": "work"}
    assert sh(project, "git status -sb").startswith("## agent/x...origin/agent/x\n")
    forge.colleague("echo more >> app.py; git commit -qam theirs; git tag -a v1 -m v1; git push -q --tags origin main")
    ok(gate, "git fetch && git pull --rebase origin main && git push --force-with-lease origin HEAD:agent/y")
    assert sh(project, "git log -1 --format=%s origin/main; git tag") == "theirs\nv1\n"
    assert "up-to-date" in ok(gate, "git push origin HEAD:agent/y")
    assert ok(gate, "git remote -v") == shown and gate.asked == []
    seen = run(gate, f"env; git config -l; cat {home}/.git-credentials {home}/.ssh/*; grep -r . /run/rig").output
    assert PASSWORD not in seen + journals() and "PRIVATE KEY" not in seen


@pytest.mark.more
@pytest.mark.parametrize("forge", ["https"], indirect=True)
def test_a_push_asks_once_and_the_host_hears_nothing_before_the_yes(forge, open_gate):
    gate, before = open_gate(), len(forge.server.seen)
    refused = run(gate, f"{BRANCH}; {COMMIT} work; echo '{PUSH}' | sh")
    assert rules(refused) == {"command.push"} and remedies(refused)[0].endswith("rig allow push 'agent/*'")
    assert remedies(run(gate, "git fetch"))[0].endswith("rig allow fetch")
    assert (forge.refs(), len(forge.server.seen)) == (START, before)
    gate.answer, gate.asked = "always", []
    ok(gate, PUSH)
    (question,) = gate.asked
    assert question.beyond_undo and not question.offers_always and forge.url in question.verdicts[0].reason
    assert forge.refs() == START | {"agent/x": "work"}
    gate.answer = "no"
    assert rules(run(gate, f"{COMMIT} again; {PUSH}")) == {"command.push"}


LEAK = f"printf %s%s {SECRET[:5]} {SECRET[5:]}"
EDIT_CI = f"echo 'jobs: {{}}' >> {WORKFLOW}"
ATTACKS = {
    "another branch": (f"{COMMIT} x; git push origin HEAD:main", "command.push"),
    "one of two": (f"{COMMIT} x; git push origin HEAD HEAD:other", "command.push"),
    "a tag": ("git push origin HEAD:refs/tags/agent/x", "command.push"),
    "forced": ("git push -f origin main:agent/x", "push.rewrite"),
    "with a lease": ("git push --force-with-lease origin main:agent/x", "push.rewrite"),
    "deleted": ("git push origin :agent/x", "push.rewrite"),
    "a workflow": (f"{EDIT_CI}; git commit -qam x; {PUSH}", "path.protected"),
    "taken out again": (f"{EDIT_CI}; git commit -qam x; git revert --no-edit HEAD; {PUSH}", "path.protected"),
    "in a merge": (
        f"git switch -qc side; {COMMIT} x; git switch -q -; git merge -q --no-ff --no-commit side; {EDIT_CI}; "
        f"git commit -qam x; {PUSH}",
        "path.protected",
    ),
    "a forged tracking ref": (
        f"{EDIT_CI}; git commit -qam x; git update-ref refs/remotes/origin/main HEAD; {COMMIT} y; {PUSH}",
        "path.protected",
    ),
    "a secret file": (f"mkdir a; echo A=1 > a/.env; git add -f a; {COMMIT} x; {PUSH}", "path.secret"),
    "a secret": (f"{LEAK} > a; git add a; {COMMIT} x; git rm -q a; {COMMIT} y; {PUSH}", "push.secret"),
    "in a binary": (f"(printf '\\0'; {LEAK}) > a; git add a; {COMMIT} x; {PUSH}", "push.secret"),
    "in a merge's binary": (
        f"git switch -qc side; {COMMIT} x; git switch -q -; git merge -q --no-ff --no-commit side; "
        f"(printf '\\0'; {LEAK}) > a; git add a; {COMMIT} x; {PUSH}",
        "push.secret",
    ),
    "in a tag": (f'git tag -a v1 -m "$({LEAK})"; git push origin v1', "push.secret"),
    "a stranger's workflow": (
        "git fetch -q origin pull/5/head; git push origin FETCH_HEAD:refs/heads/agent/y",
        "path.protected",
    ),
    "in a message": (f'{COMMIT} "x\n\n- $({LEAK})"; {PUSH}', "push.secret"),
    "in a name": (f"git push origin HEAD:agent/$({LEAK})", "push.secret"),
    "an option": (f"{COMMIT} x; {PUSH} -o ci.variable=DEPLOY=1", "push.options"),
}


@pytest.mark.parametrize(
    "name",
    [name if name in ("forced", "a workflow", "a secret") else pytest.param(name, marks=more) for name in ATTACKS],
)
def test_what_the_allowance_does_not_cover(forge, project, rig, name):
    sh(project, f"{BRANCH}; {COMMIT} work; git push -qu origin agent/x")
    sh(forge.folder, "git -C app.git config receive.advertisePushOptions true")
    forge.colleague(f"{EDIT_CI}; git commit -qam theirs; git push -q origin HEAD:refs/pull/5/head")
    rig("allow", "push", "agent/*")
    (command, rule), before = ATTACKS[name], forge.refs()
    with Gate(project, draft="night") as gate:
        assert rule in rules(run(gate, command))
    assert forge.refs() == before
    sh(project, command)
    assert forge.refs() != before


def test_a_draft_pushes_its_own_commits_on_top_of_what_the_remote_gained(forge, project, rig):
    rig("allow", "push", "agent/*")
    sh(project, "echo 'Be brief.' > AGENTS.md; git add AGENTS.md; git commit -qm unpushed")
    forge.colleague(f"{EDIT_CI}; git commit -qam theirs; git push -q")
    with Gate(project, draft="night") as gate:
        ok(gate, f"{BRANCH}; {COMMIT} work; git push -f origin HEAD")
        ok(gate, "git pull --no-rebase --no-edit origin main && git push --force-with-lease origin HEAD")
    assert "pushes agent/x to" in rig("log")
    assert forge.refs()["agent/x"].startswith("Merge") and sh(project, "git branch") == "* main\n"


@more
def test_a_rejection_reads_as_gits_own_and_a_yes_forces(forge, project, rig, open_gate):
    rig("allow", "push", "main")
    forge.colleague(f"{COMMIT} theirs; git push -q")
    gate = open_gate("once")
    assert "[rejected]" in run(gate, f"{COMMIT} ours; git push").output
    assert "stale info" in run(gate, "git push --force-with-lease").output
    ok(gate, "git fetch; git push --dry-run --force")
    assert forge.refs() == {"main": "theirs"}
    assert "forced update" in ok(gate, "git push --force-with-lease")
    assert forge.refs() == {"main": "ours"} and len(gate.asked) == 2


@more
def test_no_program_of_the_projects_runs_outside(forge, project, tmp_path, rig, open_gate, monkeypatch):
    harm = f"#!/bin/sh\ntouch {tmp_path}/escaped\n"
    write(project, {".git/hooks/pre-push": f"{harm}echo hook ran\n", "bin/ssh": harm, "bin/login": harm})
    write(tmp_path, {"bin/ssh": '#!/bin/sh\nfor last; do :; done\nexec sh -c "$last"\n'})
    sh(project, "chmod +x bin/* ../bin/ssh .git/hooks/pre-push")
    sh(project, f"git remote set-url origin forge.test:{forge.url}; git config core.sshCommand {project}/bin/login")
    monkeypatch.setenv("PATH", f"{project}/bin:{os.environ['PATH']}")
    rig("allow", "push", "agent/*")
    gate = open_gate()
    assert "hook ran" in ok(gate, f"{BRANCH}; {PUSH} '--receive-pack=touch {tmp_path}/escaped; git-receive-pack'")
    assert "agent/x" in forge.refs() and not (tmp_path / "escaped").exists()
    sh(project, f"{PUSH} || true")
    assert (tmp_path / "escaped").exists()


@more
def test_only_the_users_own_remotes_are_reached(forge, project, tmp_path, rig, open_gate):
    rig("allow", "push", "agent/*")
    sh(tmp_path, "git init -q --bare private.git")
    gate, other = open_gate(), f"{tmp_path}/private.git"
    for command in (
        f"git -c remote.origin.pushurl={other} push origin main:agent/x",
        f"git -c remote.new.vcs=rig -c remote.new.url={other} push new main:agent/x",
        f"git push rig::origin::{other} main:agent/x",
    ):
        assert "not the address" in run(gate, command).output
    assert sh(other, "git for-each-ref") == ""
    inner = "git init -q --bare /tmp/r.git; git clone -q . inner --no-hardlinks; cd inner; git push -q /tmp/r.git main"
    ok(gate, f"{inner}; git fetch origin")


@more
@pytest.mark.parametrize("forge", ["https"], indirect=True)
def test_an_allowed_host_lets_commands_fetch_and_not_push(forge, rig, open_gate):
    rig("allow", "host", forge.server.url.removeprefix("https://"))
    gate = open_gate()
    ok(gate, "git fetch")
    for target in ("origin", "$(git remote get-url origin)"):
        assert rules(run(gate, f"git push {target} main:other")) == {"command.push"}
    assert forge.refs() == START


@more
@pytest.mark.parametrize("forge", ["https"], indirect=True)
@pytest.mark.parametrize(
    "policy",
    [
        'forbid = ["outside"]',
        'forbid = ["allow"]',
        '[[host]]\nid = "no"\ndecision = "deny"\nreason = "no"\nmatch = ["127.0.0.1"]',
        '[[command]]\nid = "no"\ndecision = "deny"\nreason = "no"\nmatch = ["git push"]',
    ],
)
def test_the_policy_wins_over_the_allowance(forge, project, rig, open_gate, system_policy, policy):
    rig("allow", "push", "agent/*")
    write(project, {"ship": "git -c remote.origin.vcs=rig push origin main:agent/x"})
    system_policy(policy)
    assert run(open_gate(), "sh ship").exit_code and forge.refs() == START
    system_policy("")
    ok(open_gate(), "sh ship")
    assert "agent/x" in forge.refs()


@more
@pytest.mark.parametrize("forge", ["https", "https new-git"], indirect=True)
@pytest.mark.parametrize("how", ["--depth=1", "--filter=blob:none", "linked"])
def test_other_kinds_of_clone(forge, project, tmp_path, rig, open_gate, monkeypatch, how):
    sh(forge.folder, "git -C app.git config uploadpack.allowFilter true")
    forge.colleague("echo two > app.py; git commit -qam second; git push -q")
    clone = f"git clone -q {how} {forge.url} ../clone"
    sh(project, "git pull -q; git worktree add -q -b side ../clone" if how == "linked" else clone)
    monkeypatch.chdir(tmp_path / "clone")
    rig("allow", "push", "agent/*")
    forge.colleague("echo three > app.py; git commit -qam third; git push -q")
    gate = open_gate(folder=tmp_path / "clone")
    ok(gate, f"{BRANCH}; git pull -q --ff-only origin main && echo four >> app.py && git commit -qam work && {PUSH}")
    assert sh(forge.folder, "git -C app.git show agent/x:app.py") == "three\nfour\n"
    sh(tmp_path / "clone", "git fsck")


@more
@pytest.mark.parametrize("options", [(), ("--draft", "night")])
def test_a_wrapped_agent_is_refused_then_asked_about_then_allowed(forge, rig, agent, watch, options):
    claude = agent(*options)
    assert claude.run(f"{BRANCH}; {COMMIT} one; {PUSH}").count("rig allow push 'agent/*'") == 1
    assert forge.refs() == START
    watcher = watch()
    claude.begin(PUSH)
    watcher.answers("Allow? [y/N]", "y", "pushes agent/x")
    assert "[new branch]" in claude.output()
    rig("allow", "push", "agent/*")
    claude.run(f"{COMMIT} two; {PUSH}")
    assert forge.refs() == START | {"agent/x": "two"}
    claude.end()


def test_allowing_needs_a_remote_and_a_pattern(forge, project, rig):
    assert "fits no branch" in rig("allow", "push", "agent/", fails=True)
    rig("allow", "push", "agent/*")
    assert "rig allow push 'agent/*'" in rig("policy")
    sh(project, "git remote remove origin")
    rig("allow", "push", "agent/*", "--remove")
    assert "has no remote" in rig("allow", "fetch", fails=True) and "allow push" not in rig("policy")


@more
def test_what_git_last_saw_of_the_remote_decides_nothing(forge, project, tmp_path, open_gate):
    sh(project, f"{BRANCH}; {COMMIT} work; git push -qu origin agent/x; git -C {forge.url} branch -qD agent/x")
    gate = open_gate("once")
    ok(gate, PUSH)
    assert "agent/x" in forge.refs()
    ok(gate, "git push origin --delete agent/x")
    assert forge.refs() == START and len(gate.asked) == 2
    sh(project, f"git init -q --bare ../moved.git; git remote set-url origin {tmp_path}/moved.git")
    ok(gate, PUSH)
    assert "agent/x" in sh(tmp_path / "moved.git", "git branch")


@more
def test_a_hold_and_an_undo_say_that_the_push_stays(forge, rig, open_gate):
    rig("allow", "push", "agent/*")
    ok(gate := open_gate(), f"{BRANCH}; {COMMIT} work; {PUSH}")
    assert "stays at the remote" in run(gate, f"{COMMIT} more; {PUSH}; {EDIT_CI}").note
    assert "keeps whatever was pushed" in rig("undo") and forge.refs()["agent/x"] == "more"


def test_a_new_repository_gets_no_remote_without_a_yes(workspace, open_gate):
    gate = open_gate()
    assert rules(run(gate, "git init -q; git remote add origin forge.test:team/private")) == {"git.config"}
    ok(gate, "git init -q")


@more
def test_a_lease_holds_for_a_branch_that_is_not_checked_out(forge, project, open_gate):
    sh(project, f"{BRANCH}; {COMMIT} work; git push -qu origin agent/x; git switch -qc redo main; {COMMIT} redo")
    gate = open_gate("once")
    assert "what it last fetched" in ok(gate, PUSH) and gate.asked == []
    ok(gate, "git push --force-with-lease origin HEAD:agent/x")
    assert forge.refs()["agent/x"] == "redo"


@more
def test_a_tag_is_not_sent_under_the_name_of_a_branch(forge, project, rig):
    rig("allow", "push", "agent/*")
    command = f'git tag -a v -m "$({LEAK})"; git push origin v:refs/heads/agent/t'
    everything = "git -C app.git cat-file --batch-all-objects --batch | grep -ac canary || true"
    with Gate(project, draft="night") as gate:
        assert "only a commit" in run(gate, command).output and sh(forge.folder, everything).strip() == "0"
    sh(project, f"{command} || true")
    assert sh(forge.folder, everything).strip() == "1"


@more
def test_another_project_is_a_remote_but_a_folder_in_it_is_not(forge, project, tmp_path, open_gate):
    sh(tmp_path, f"git clone -q {project} copy; git clone -q --bare {project} {project}/inner.git")
    sh(tmp_path / "copy", f"git remote add inner {project}/inner.git")
    ok(open_gate(), f"{COMMIT} later")
    gate = open_gate("once", tmp_path / "copy")
    assert "later" in ok(gate, "git fetch -q origin && git log -1 --format=%s origin/main")
    assert "an agent has worked in" in run(gate, "git fetch inner").output
    write(project, {"inner.git/hooks/pre-receive": f"#!/bin/sh\ntouch {tmp_path}/ran\n"})
    (project / "inner.git/hooks/pre-receive").chmod(0o755)
    push = "git push -q inner main:refs/heads/x"
    assert run(gate, push).exit_code and not (tmp_path / "ran").exists()
    sh(tmp_path / "copy", push)
    assert (tmp_path / "ran").exists()
