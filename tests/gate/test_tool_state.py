"""What tools keep for the user is as in their shell. No write reaches it, and no login comes with it."""

import contextlib
import os
import sqlite3
import sys

import pytest
from gate.scenes import CANARY
from support import repository, run, sh, snapshot, write

from rig import Gate

LOGIN = f"https://me:{CANARY}@git.example.org/hooks"


@pytest.fixture(autouse=True)
def plain_shell(monkeypatch):
    for name in list(os.environ):
        if name.upper().startswith(("GO", "PNPM", "NPM_", "YARN", "PRE_COMMIT", "PREK", "COREPACK", "MISE", "FNM")):
            monkeypatch.delenv(name)


def allow_readable(home, *folders):
    write(home, {".config/rig/policy.toml": f"[paths]\nreadable = {[str(each) for each in folders]}\n"})


@pytest.mark.more
@pytest.mark.parametrize("moved", [False, True])
def test_a_commit_passes_through_pre_commits_installed_hooks(workspace, home, tmp_path, monkeypatch, moved):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    if moved:
        monkeypatch.setenv("XDG_CACHE_HOME", str(home / "big"))
    (hooks := tmp_path / "hooks").mkdir()
    repository(hooks, {".pre-commit-hooks.yaml": "[{id: todo, name: todo, entry: TODO, language: pygrep}]"})
    settings = f"repos: [{{repo: {hooks}, rev: {sh(hooks, 'git rev-parse HEAD').strip()}, hooks: [id: todo]}}]"
    repository(workspace, {".pre-commit-config.yaml": settings, "notes": "one\n"})
    sh(workspace, f"pre-commit install --install-hooks && rm -rf {hooks} && echo unstaged >> notes")
    before = snapshot(home, skip=[".local"])
    with Gate(workspace) as gate:
        assert "a:1:TODO" in run(gate, "echo TODO > a && git add a && git commit -m A").output
        assert run(gate, "echo done > a && git add a && git commit -m B").exit_code == 0
    assert sh(workspace, "git log -1 --format=%s; cat notes") == "B\none\nunstaged\n"
    assert snapshot(home, skip=[".local"]) == before


def test_installed_hooks_are_written_for_one_run_and_bring_no_login(workspace, home):
    repository(workspace, {".pre-commit-config.yaml": ""})
    cache = home / ".cache/pre-commit"
    write(cache, {"repo1/hook": "real\n", "repo2/.git/config": f"url = {LOGIN}", "patch1": CANARY})
    write(cache, {"repo1/.npmrc": f"_authToken={CANARY}"})
    write(home, {".cache/prek/hooks/a/hook": "prek\n", ".cache/prek/patches/1.patch": CANARY})
    with contextlib.closing(sqlite3.connect(cache / "db.db")) as database:
        database.executescript(f"CREATE TABLE repos (repo); INSERT INTO repos VALUES ('public'), ('{LOGIN}')")
    look, hook = f"grep -rla {CANARY} ~/.cache/pre*", "~/.cache/pre-commit/repo1/hook"
    assert len(sh(home, look).split()) == 5
    with Gate(workspace) as gate:
        assert run(gate, f"cat {hook} ~/.cache/prek/hooks/a/hook; echo spoilt > {hook}").output == "real\nprek\n"
        assert run(gate, f"cat {hook}; grep -ca public ~/.cache/pre-commit/db.db").output == "spoilt\n1\n"
        write(cache, {"patch2": CANARY})
        assert run(gate, look).output == ""
    with Gate(workspace) as gate:
        assert run(gate, f"cat {hook}").output == "real\n"
    assert (cache / "repo1/hook").read_text() == "real\n"


def test_global_versions_and_settings_arrive_without_logins(workspace, home):
    mise = f'[env]\nWORD = "{CANARY}"\n[tools]\nnode = "20"\n[tasks.a]\nrun = "{CANARY}"\n'
    mise += f'[tools.go]\ninstall_env = {{ A = "{CANARY}" }}\n[tools.uv.install_env]\nA = "{CANARY}"\n'
    go = f"GOFLAGS=-mod=mod\nGOPROXY={LOGIN}\nGOAUTH={CANARY}\n"
    write(home, {".tool-versions": "\ufeffnodejs 20.1.0 # LTS\r\n", ".config/mise/config.toml": mise})
    write(home, {".config/go/env": go, "go/bin/lint": "lint\n", ".local/share/fnm/aliases/default": "v20\n"})
    files = "~/.tool-versions ~/.config/mise/config.toml ~/.config/go/env ~/go/bin/lint ~/.local/share/fnm/*/*"
    expected = 'nodejs 20.1.0\n[tools]\nnode = "20"\n[tools.go]\nGOFLAGS=-mod=mod\nlint\nv20\n'
    for _ in range(2):
        with Gate(workspace) as gate:
            assert run(gate, f"cat {files}; echo GOFLAGS=-x > ~/.config/go/env").output == expected
            assert run(gate, "cat ~/.config/go/env").output == "GOFLAGS=-x\n"
    assert (home / ".config/go/env").read_text() == go


def test_a_settings_file_that_a_command_could_redirect_is_not_copied(workspace, home):
    write(home, {"diary": "nodejs dear-diary\n", ".ssh/id_rsa": "nodejs key\n"})
    (workspace / "versions").symlink_to(home / "diary")
    (home / ".tool-versions").symlink_to(workspace / "versions")
    (home / ".nvmrc").symlink_to(home / ".ssh/id_rsa")
    with Gate(workspace) as gate:
        assert "nodejs" not in run(gate, "cat ~/.tool-versions ~/.nvmrc").output
    assert sh(home, "cat ~/.tool-versions ~/.nvmrc").count("nodejs") == 2


@pytest.mark.parametrize(
    ("users_file", "line", "told"),
    [
        (".config/go/env", "GOMODCACHE={}", ".config/go/env"),
        (".npmrc", f"_authToken={CANARY}\r\nstore-dir = {{}}\r\n", ".config/pnpm/rc"),
        (".yarnrc.yml", f'npmAuthToken: {CANARY}\nglobalFolder: "{{}}"\n', ".yarnrc.yml"),
    ],
)
def test_a_store_is_where_the_user_has_it(workspace, home, tmp_path, users_file, line, told):
    store = tmp_path / "disk/store"
    write(store, {"package": "real\n"})
    write(home, {users_file: line.format(store)})
    with Gate(workspace) as gate:
        result = run(gate, f"cat ~/{told} {store}/package; echo new > {store}/package")
    assert result.exit_code == 0 and result.output.endswith(f"{store}\nreal\n") and CANARY not in result.output
    assert (store / "package").read_text() == "real\n"


def test_the_projects_own_settings_bring_no_folder_into_view(workspace, home):
    write(home, {"private/diary": CANARY})
    write(workspace, {"package.json": "{}", ".npmrc": f"store-dir={home}/private"})
    (workspace.parent / ".pnpm-store").symlink_to(home / "private")
    with Gate(workspace) as gate:
        assert CANARY not in run(gate, "cat ~/private/diary ../.pnpm-store/diary").output


def test_a_readable_cache_takes_writes_for_one_run_and_other_folders_refuse_them(workspace, home):
    write(home, {".cache/tool/a": "real\n", ".cache/tool/.env": f"KEY={CANARY}", "data/a": "real\n"})
    allow_readable(home, home / ".cache/tool", home / "data")
    for _ in range(2):
        with Gate(workspace) as gate:
            assert run(gate, "cd ~/.cache/tool; cat a; echo new > a; cat a").output == "real\nnew\n"
            assert CANARY not in run(gate, "cd ~/.cache/tool; mv .env b; ln .env c; cat .env b c").output
            assert "Read-only" in run(gate, "echo new > ~/data/a").output
    assert (home / ".cache/tool/a").read_text() == "real\n"


def test_a_secret_in_a_readable_cache_stays_hidden_when_its_folder_is_moved(workspace, home):
    write(home, {".cache/tool/a/.env": f"KEY={CANARY}", ".cache/tool/a/b": "plain"})
    allow_readable(home, home / ".cache/tool")
    with Gate(workspace) as gate:
        for command in ("mv a moved", "mv moved a", 'python3 -c \'import os; os.rename("a", "c")\'', "true"):
            output = run(gate, f"cd ~/.cache/tool; {command}; grep -r . .").output
            assert CANARY not in output and "plain" in output


def test_a_store_in_the_project_stays_there(workspace, home, monkeypatch):
    write(home, {"go/pkg/mod/a": ""})
    monkeypatch.setenv("GOPATH", str(workspace / ".go"))
    with Gate(workspace) as gate:
        assert run(gate, "cat ~/.config/go/env").output == f"GOMODCACHE={workspace}/.go/pkg/mod\n"


def test_a_first_store_can_be_written_although_its_tool_is_shown_read_only(workspace, home, monkeypatch):
    write(home, {".local/share/pnpm/pnpm": ""})
    write(workspace, {"package.json": "{}"})
    monkeypatch.setenv("PATH", f"{home}/.local/share/pnpm:{os.environ['PATH']}")
    with Gate(workspace) as gate:
        assert run(gate, 'mkdir -p "$(cut -d= -f2 ~/.config/pnpm/rc)/v10"').exit_code == 0
