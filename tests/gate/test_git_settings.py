"""The user's own git settings apply in the sandbox, without their credentials."""

import pytest
from gate.scenes import CANARY, held, passes, ungated
from support import repository, run, sh, write

from rig import Gate


def settings(home, text):
    with (home / ".gitconfig").open("a") as file:
        file.write(text + "\n")


def scripts(folder, files):
    write(folder, {name: f"#!/bin/sh\n{text}\n" for name, text in files.items()})
    for name in files:
        (folder / name).chmod(0o755)


def test_global_hooks_run_with_the_scripts_that_they_call(workspace, home):
    repository(workspace, {"a": "a\n"})
    scripts(
        home,
        {
            "dotfiles/check": '. "$HOME/.hooks/lib/words.sh"; ! git diff --cached | grep -q $WORD || exec ~/tools/no',
            "tools/no": "echo the hook says no; exit 1",
            ".hooks/commit-msg": f'API_TOKEN="{CANARY}"; echo Checked >> "$1"',
            ".hooks/post-commit": "echo switched off",
        },
    )
    write(home, {".hooks/lib/words.sh": "WORD=XXX", ".hooks/notes.txt": CANARY, "dotfiles/diary": CANARY})
    sh(home, "ln -s ../dotfiles/check .hooks/pre-commit; chmod -x .hooks/post-commit")
    settings(home, "[core]\nhooksPath = ~/.hooks")
    look = "cat ~/.hooks/commit-msg ~/.hooks/notes.txt ~/dotfiles/diary; grep -r canary /run/rig"
    assert sh(workspace, f"{look}; true").count(CANARY) == 3
    with Gate(workspace) as gate:
        refused = run(gate, "echo XXX > a; git commit -qam bad")
        assert refused.exit_code == 1 and "the hook says no" in refused.output
        assert "switched off" not in run(gate, "echo b > a; git commit -qam good").output
        assert CANARY not in run(gate, look).output
    assert sh(workspace, "git log --format=%B").split() == ["good", "Checked", "first"]


def test_filters_attributes_aliases_and_ignores_apply_through_includes(workspace, home, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / "xdg"))
    scripts(home, {"tools/clean": "sed -f ~/tools/none 2> /dev/null || sed /^output/d"})
    write(
        home,
        {
            "xdg/git/config": f'[include]\npath = more\n[includeIf "gitdir:{workspace}/"]\npath = ~/work.inc\n',
            "xdg/git/more": '[filter "strip"]\nclean = ~/tools/clean\nsmudge = cat\nrequired\n[alias]\nci = commit -q',
            "xdg/git/attributes": "*.nb filter=strip\n",
            "work.inc": "[core]\nexcludesFile = ~/ignored\n[author]\nemail = work@example.org\n[color]\nui = always\n",
            "ignored": "*.scratch\n",
        },
    )
    repository(workspace, {"old.nb": "code\noutput 1\n"})
    steps = "printf 'code\\noutput 2\\n' > new.nb; touch x.scratch; git add -A; git ci -m second"
    outcome = "git log -1 --format='%T %ae'; git show HEAD:new.nb"
    expected = ungated(
        workspace, ["git config author.email work@example.org; echo '*.scratch' > .git/info/exclude", steps, outcome]
    )[1]
    with Gate(workspace) as gate:
        passes(gate, steps)
    assert sh(workspace, outcome) == expected and expected.endswith("work@example.org\ncode\n")


def test_rigs_own_git_runs_the_users_filter(workspace, home):
    """Without the filter the file looks edited, and rig would ask before git checks it out anew."""
    scripts(home, {"tools/swap": "tr a-z A-Z", "tools/back": "tr A-Z a-z"})
    write(home, {".config/git/attributes": "*.txt filter=case\n"})
    settings(home, '[filter "case"]\nclean = $HOME/tools/swap\nsmudge = ~/tools/back\nrequired')
    repository(workspace, {"a.txt": "one\ntwo\n"})
    sh(workspace, "git checkout -qb other; echo three > a.txt; git commit -qam other; git checkout -q main")
    with Gate(workspace) as gate:
        passes(gate, "git checkout -q other")
        assert (workspace / "a.txt").read_text() == "three\n"
        sh(workspace, "echo my own edit >> a.txt")
        held(gate, "git checkout a.txt", "edit.revert")


def test_credentials_in_settings_stay_out(workspace, home):
    repository(workspace, {"a": "a\n"})
    write(home, {"vault": CANARY, "tokens.sh": f"X={CANARY}"})
    settings(
        home,
        f"""[credential]\nhelper = "!echo password={CANARY}"
[http "https://example.org/"]\nextraHeader = X: {CANARY}
[url "https://{CANARY}@example.org/"]\ninsteadOf = ex:
[remote "all"]\nurl = https://me:{CANARY}@example.org/
[github]\ntoken = {CANARY}
[tool]\nwhatever = {CANARY}\nstyle = terse
[alias]\nup = push https://me:{CANARY}@example.org/
api = !curl -H 'Authorization: Bearer {CANARY}'
login = !tool --password {CANARY}
open = !tool --file ~/vault
load = !. ~/tokens.sh
[filter "crypt"]\nclean = openssl enc -k {CANARY}\nrequired = false""",
    )
    look = "git config -l; cat ~/vault ~/tokens.sh; grep -r canary /run/rig; true"
    assert sh(workspace, look).count(CANARY) == 12
    with Gate(workspace) as gate:
        output = run(gate, look).output
        assert CANARY not in output and "tool.style=terse" in output
        assert "run outside the sandbox" in run(gate, "git up").note
        assert run(gate, "echo 'b filter=crypt' > .gitattributes; echo plain > b; git add b").exit_code == 128
    assert sh(workspace, "git ls-files") == "a\n"


@pytest.mark.parametrize("way", ["its settings", "its include", "a file of its that the user includes"])
def test_a_repository_brings_no_host_file_into_view(workspace, home, way):
    repository(workspace, {"a": "a\n"})
    scripts(home, {"private/pre-commit": f"echo {CANARY}"})
    naming = (
        "[core]\nhooksPath = ~/private\nexcludesFile = ~/private/pre-commit\nattributesFile = ~/private/pre-commit\n"
    )
    naming += "[alias]\nx = !~/private/pre-commit\n[commit]\ntemplate = ~/private/pre-commit\n"
    write(home, {"other.ini": f"{naming}[user]\nname = {CANARY}\n"})
    if way == "its settings":
        sh(workspace, f"echo '{naming}' >> .git/config")
    elif way == "its include":
        sh(workspace, "git config include.path ~/other.ini")
    else:
        write(workspace, {"shared.ini": f"{naming}[include]\npath = ~/other.ini\n"})
        settings(home, f"[include]\npath = {workspace}/shared.ini")
    assert CANARY in sh(workspace, "git x")
    with Gate(workspace) as gate:
        assert CANARY not in run(gate, "git x; git config -l; cat ~/private/*; grep -r canary /run/rig").output


@pytest.mark.parametrize("scope", ["--global", "--local"])
def test_a_commit_is_unsigned_and_rig_says_so_once(workspace, home, scope):
    repository(workspace, {"a": "a\n"})
    signature = "-----BEGIN PGP SIGNATURE-----\\n$(cat ~/key)\\n-----END PGP SIGNATURE-----\\n"
    scripts(home, {"sign": f'cat > /dev/null; printf "\\n[GNUPG:] SIG_CREATED " >&2; printf -- "{signature}"'})
    write(home, {"key": CANARY})
    sh(
        workspace,
        f"for x in 'gpg.program {home}/sign' 'commit.gpgsign on' 'tag.gpgsign on'; do git config {scope} $x; done",
    )
    commit, look = "git commit -q --allow-empty -m more", "git cat-file -p HEAD; git cat-file -p v1"
    assert ungated(workspace, [commit, "git tag -m one v1", look])[1].count(CANARY) == 2
    with Gate(workspace) as gate:
        assert not run(gate, "echo b > a; git stash -q; git branch side; git log").note
        result = run(gate, commit)
        assert result.exit_code == 0 and "unsigned" in result.note and result.note in result.output
        assert not run(gate, commit).note
    with Gate(workspace) as gate:
        assert "unsigned" in run(gate, "git tag -m one v1").note
    assert "SIGNATURE" not in sh(workspace, look)
