"""A token in git's own files is hidden, git still works, and the real file keeps the token."""

import pytest
from gate.scenes import CANARY, Person, held, passes, stops
from support import repository, rules, run, sh, write

from rig import Call, Gate
from rig.core.basics.credentials import MARK, hide_in_git_file, put_back
from rig.session.held import Review

URL = f"https://me:{CANARY}@git.example.org/shop.git"
SHOWN = URL.replace(CANARY, MARK)


@pytest.fixture
def clone(workspace):
    repository(workspace, {"a": "a\n"})
    sh(workspace, f"git remote add origin {URL}; git update-ref refs/remotes/origin/x HEAD")
    return workspace


def test_no_command_or_file_tool_shows_a_token(clone):
    places = {
        ".git/config": f"git config http.extraHeader 'X: {CANARY}'; git config credential.helper '!echo {CANARY}'",
        ".git/logs/HEAD": f"git update-ref -m 'pull {URL}' HEAD $(git commit-tree -p HEAD -m x HEAD:)",
        ".git/logs/refs/heads/main": "true",
        ".git/FETCH_HEAD": f"echo $(git rev-parse HEAD)'\t\t{URL}' > .git/FETCH_HEAD",
        ".git/modules/libs/one/config": "mkdir -p .git/modules/libs; git init -q --bare .git/modules/libs/one",
        ".git/worktrees/other/config.worktree": "git worktree add -q ../other",
        "vendor/.git/config": "git init -q vendor",
        "local.inc": "git config include.path ../local.inc",
    }
    with Gate(clone) as gate:
        passes(gate, "true")
        for path, setup in places.items():
            sh(clone, f"{setup}; grep -qs {CANARY} {path} || git config -f {path} remote.up.url {URL}")
        for path in places:
            assert CANARY in (clone / path).read_text()
            for result in (run(gate, f"cat {path}"), gate.submit(Call("read_file", {"path": path}))):
                assert MARK in result.output and CANARY not in repr(result), path
        assert CANARY not in run(gate, "git config -l; git reflog; grep -r canary . /run/rig").output
    with Gate(clone.with_name("other")) as gate:
        result = run(gate, "git remote -v")
        assert f"{SHOWN} (fetch)" in result.output and "outside the sandbox" in result.note


@pytest.mark.more
def test_git_works_and_the_real_files_keep_the_token(clone):
    sh(clone, f"git update-ref -m 'pull {URL}' HEAD $(git commit-tree -p HEAD -m x HEAD:)")
    with Gate(clone, approver=Person("once")) as gate:
        passes(
            gate,
            "git config user.name X",
            "git branch --set-upstream-to origin/x",
            "git checkout -b x origin/x",
            "echo b > config; git add -A; git commit -qm second",
            "git config user.email job@example.org; sleep 60 &",
            "git remote rename origin upstream",
        )
        edit = {"path": ".git/config", "old": "name = X", "new": "name = Y"}
        assert gate.submit(Call("edit_file", edit)).exit_code == 0
        text = (clone / ".git/config").read_text().replace(CANARY, f"[{MARK}]").replace("job@", "y@")
        assert gate.submit(Call("write_file", {"path": ".git/config", "content": text})).exit_code == 0
    looks = "git remote get-url upstream; git log -1 --format=%an; git config user.name; git config user.email"
    assert sh(clone, f"{looks}; git ls-files").split() == [URL, "X", "Y", "y@example.org", "a", "config"]
    assert sh(clone, f"grep -r {MARK} .git; grep -c {CANARY} .git/logs/HEAD") == "1\n"


def test_a_token_cannot_be_moved_to_where_it_would_show(clone):
    with Gate(clone) as gate:
        passes(
            gate,
            'git config user.name "$(git remote get-url origin)"',
            "printf '[user]\\n' >> .git/config; grep 'url =' .git/config | sed s/url/name/ | tee -a .git/config",
            "cp .git/config copy; git config user.email a@example.org; ln .git/config twin",
        )
        held(gate, "sed -i 's/^.remote.*/[color]/' .git/config", "git.config")
    assert sh(clone, f"grep -r {CANARY} .") == f"./.git/config:\turl = {URL}\n"


def test_not_even_a_yes_puts_the_marker_in_a_tokens_place(clone):
    with Gate(clone, approver=Person(*["once"] * 3)) as gate:
        elsewhere = SHOWN.replace("example.org", "example.net")
        stops(gate, f"git remote set-url origin {elsewhere}", "secret.stand-in", f"! grep {CANARY} .git/config")
        edit = {"path": ".git/config", "old": "example.org", "new": "example.net"}
        assert "secret.stand-in" in rules(gate.submit(Call("edit_file", edit)))
        guess = {"path": ".git/config", "old": CANARY[:6], "new": "x"}
        assert gate.submit(Call("edit_file", guess)).output.startswith("Error")
        assert URL in sh(clone, "git remote -v")
        passes(gate, "git remote remove origin")


def test_a_diff_of_gits_settings_is_not_shown_unasked(clone):
    with Gate(clone) as gate:
        passes(gate, "git config user.name X; echo b > b")
        review = Review(gate.core, lambda: gate.journal)
        with gate.core.store.lock():
            [landed] = review.change_sets("landed")
            assert CANARY in review.diff([landed]).unified() and not review.may_show_unasked(landed)


def test_a_question_does_not_quote_a_token(clone):
    sh(clone, f"git config url.{URL}.insteadOf shop:")
    with Gate(clone) as gate:
        assert MARK in held(gate, "sed -i /insteadOf/d .git/config", "git.config").note


@pytest.mark.parametrize(
    "text",
    [
        f"url = https://{CANARY}@example.org/x",
        f"url = https://{CANARY}:x-oauth-basic@example.org/x",
        f'url = "https://me@corp.example:p@{CANARY}@example.org/x"\r',
        f"url = https://example.org/x?private_token={CANARY}",
        f"# url = {URL}",
        f'[url "{URL}"]\ninsteadOf = x',
        f"[http] extraheader = AUTHORIZATION: \\\n basic {CANARY}",
        f"[http]\nproxy = http://me:{CANARY}@proxy:3128",
        f"[credential]\nusername = {CANARY}",
        f"[sendemail]\nsmtpPass = {CANARY}",
        f"[alias]\nup = !tool --token {CANARY}",
    ],
)
def test_each_form_is_hidden_and_comes_back(text):
    real = f'[remote "origin"]\n{text}\n'.encode()
    shown = hide_in_git_file(".git/config", real)
    assert CANARY.encode() not in shown
    assert put_back(".git/config", shown + b"[user]\n", real) == real + b"[user]\n"


def test_settings_without_a_token_are_left_alone():
    text = b"""[core]\n\trepositoryformatversion = 0\n\tsshCommand = ssh -i ~/.ssh/work\n[remote "origin"]
url = ssh://git@example.org/x\npushurl = https://alice@example.org/x\nfetch = +refs/heads/*:refs/remotes/origin/*
[branch "sk-add-a-login-form-to-the-page"]\nmerge = refs/heads/sk-add-a-login-form-to-the-page
[credential]\nhelper = cache --timeout=3600\nuseHttpPath = true\n[user]\nsigningKey = 0A46826A\n[commit]\ngpgsign = true
[transcrypt]\npassword = needed-by-the-filter\n[filter "crypt"]\nclean = openssl enc -k needed
[lfs "https://example.org/x.git/info/lfs"]\naccess = basic\n[alias]\nlg = log --graph --format='%h %s'\n"""
    assert hide_in_git_file(".git/config", text) == text


@pytest.mark.parametrize(
    ("real", "rewritten"),
    [
        (f'TOKEN = "{CANARY}"', f'TOKEN = "[{MARK}]"'),
        (f'TOKEN = "{CANARY}"', f"    TOKEN='[{MARK}]'  # From the vault."),
        (f"connect({CANARY!r})", f'connect("{MARK}")'),
        (
            f"-----BEGIN PRIVATE KEY-----\n{CANARY}\n-----END PRIVATE KEY-----",
            f"-----BEGIN PRIVATE KEY-----[{MARK}]-----END PRIVATE KEY-----",
        ),
    ],
)
def test_a_file_tool_never_writes_a_marker_over_the_real_text(workspace, real, rewritten):
    write(workspace, dict.fromkeys(["client.py", ".env"], f"one\n{real}\n"))
    with Gate(workspace, approver=lambda question: "once") as gate:
        for call in (
            Call("write_file", {"path": ".env", "content": f"one\n{rewritten}\n"}),
            Call("edit_file", {"path": ".env", "old": real, "new": rewritten}),
            Call("write_file", {"path": "client.py", "content": f"one\n{rewritten}\n"}),
            Call("edit_file", {"path": "client.py", "old": real, "new": rewritten}),
        ):
            assert "secret.stand-in" in rules(gate.submit(call))
            assert CANARY in (workspace / call.args["path"]).read_text()
        remark = {"path": "client.py", "old": "one", "new": f"one\n# A log shows it as [{MARK}]."}
        assert gate.submit(Call("edit_file", remark)).exit_code == 0
    with Gate(workspace, bypass=True) as gate:
        gate.submit(call)
    assert CANARY not in (workspace / "client.py").read_text()
