"""`rig init`: what it offers, who can say yes, and what a planted file cannot get."""

import os
import socket
import subprocess
import sys
import threading

import pexpect
import pytest
from support import repository, run, sh, snapshot, write

from rig.api import load_policy
from rig.cli.commands import init
from rig.core.policy.allowances import Allowances, Installs

PASSWORD, CLOUD_KEY = "Zq81xkPw04mm", "canary-77Kd0Qx1b2"
URL = f"postgres://app:{PASSWORD}@localhost:5432/shop"
INIT = [sys.executable, "-m", "rig", "init"]


@pytest.fixture(autouse=True)
def project(workspace, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("PG", "DB_", "DATABASE", "POSTGRES", "REDIS", "MYSQL", "MONGO")):
            monkeypatch.delenv(name)
    repository(workspace, {".gitignore": ".env*\n"})


@pytest.fixture
def say_yes(rig, workspace, monkeypatch):
    """In this process, for speed. Gives the output and what is allowed afterwards."""
    monkeypatch.setattr(init, "terminal_approver", lambda: True)
    monkeypatch.setattr(init, "confirm", lambda question: True)
    return lambda: (rig("init"), load_policy(workspace).allowances)


def greet(server):
    with server.accept()[0] as connection:
        connection.sendall(b"the database")


def at_a_terminal(workspace, reply):
    child = pexpect.spawn(INIT[0], INIT[1:], cwd=workspace, encoding="utf-8")
    child.expect_exact("[y/N]")
    shown = child.before
    child.sendeof() if reply is None else child.sendline(reply)
    shown += child.read()
    child.close()
    assert child.exitstatus == 0
    return shown


@pytest.mark.more
def test_after_one_yes_a_command_reaches_the_database_with_its_url(workspace, open_gate, rig):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        url = URL.replace("5432", str(port))
        write(workspace, {".env": f"DATABASE_URL={url}\nSTRIPE_KEY={CLOUD_KEY}\n"})
        before, gate = snapshot(workspace), open_gate()
        use = f'echo "$DATABASE_URL"; cat .env; cat < /dev/tcp/127.0.0.1/{port}'
        assert PASSWORD not in run(gate, use).output and gate.asked
        shown = at_a_terminal(workspace, "y")
        assert f"rig allow host localhost:{port}" in shown and "rig allow env DATABASE_URL" in shown
        assert "rig allow push 'agent/*'" in shown and PASSWORD not in shown and CLOUD_KEY not in shown
        assert snapshot(workspace) == before
        gate.asked.clear()
        threading.Thread(target=greet, args=(server,), daemon=True).start()
        output = run(gate, use).output
        assert url in output and "the database" in output and CLOUD_KEY not in output and not gate.asked
    assert "nothing more to allow" in rig("init")
    assert load_policy(workspace).allowances == Allowances(hosts=(f"localhost:{port}",), env=("DATABASE_URL",))


@pytest.mark.parametrize("reply", ["", "n", None])
def test_any_other_reply_allows_nothing(workspace, reply):
    write(workspace, {".env": f"DATABASE_URL={URL}\n"})
    assert "Nothing was allowed" in at_a_terminal(workspace, reply)
    assert load_policy(workspace).allowances == Allowances()


def test_a_piped_yes_is_no_and_the_commands_are_printed(workspace):
    write(workspace, {".env": f"DATABASE_URL={URL}\n"})
    done = subprocess.run(INIT, cwd=workspace, input="y\n", capture_output=True, text=True, check=True)
    assert "  rig allow host localhost:5432\n" in done.stdout and "  rig allow env DATABASE_URL\n" in done.stdout
    assert load_policy(workspace).allowances == Allowances()


@pytest.mark.parametrize(
    ("files", "shell", "ports", "names"),
    [
        ({".env": f"\ufeff\r\nexport DATABASE_URL='{URL}'\r\n"}, {}, [5432], ["DATABASE_URL"]),
        ({"api/.env.local": "CELERY_BROKER_URL=redis://127.0.0.1/0"}, {}, [6379], ["CELERY_BROKER_URL"]),
        ({}, {"DATABASE_URL": URL.replace("postgres", "postgresql+psycopg")}, [5432], ["DATABASE_URL"]),
        ({}, {"PGHOST": "localhost", "PGPORT": "5433", "PGPASSWORD": PASSWORD}, [5433], ["PGPASSWORD"]),
        ({".env": f"DB_HOST=127.0.0.1\nDB_PORT=3306\nDB_PASSWORD={PASSWORD}"}, {}, [3306], ["DB_PASSWORD"]),
        (
            {".env": f"DB_PASSWORD={PASSWORD}\nDATABASE_URL=postgres://app:${{DB_PASSWORD}}@localhost/shop"},
            {},
            [5432],
            ["DB_PASSWORD", "DATABASE_URL"],
        ),
        ({".env.example": "REDIS_URL=redis://localhost:6380"}, {}, [6380], []),
        ({"compose.yaml": "services:\n db: {image: 'postgres:16', ports: ['${P:-5440}:5432']}"}, {}, [5440], []),
        ({"compose.yml": "services:\n a: {image: redis, ports: [{published: 6390, target: 6379}]}"}, {}, [6390], []),
    ],
)
def test_local_services_and_their_variables_are_found(workspace, say_yes, monkeypatch, files, shell, ports, names):
    write(workspace, files)
    for name, value in shell.items():
        monkeypatch.setenv(name, value)
    shown, allowed = say_yes()
    assert allowed == Allowances(hosts=tuple(f"localhost:{port}" for port in ports), env=tuple(names))
    assert PASSWORD not in shown


@pytest.mark.parametrize(
    "files",
    [
        {".env.example": "AWS_SECRET_ACCESS_KEY=\nGITHUB_TOKEN=postgres://localhost/shop"},
        {".env": "AWS_SECRET_ACCESS_KEY=postgres://localhost/shop\nNPM_TOKEN=redis://localhost"},
        {".env": "PGHOST=localhost\nPGPASSWORD=local"},
        {".env": "DATABASE_URL=postgres://localhost/shop"},
        {".env": "REDIS_URL=redis://:x@collector.example.org:6379"},
        {".env": "REDIS_URL=redis://localhost:x@collector.example.org"},
        {".env": "REDIS_URL=redis://localhost:2375\nMONGO_URL=mongodb://localhost:22"},
        {".env": "REDIS_URL=redis://localhost:3999"},
        {".env": "DB_URL=http://localhost:4000\nREDIS_HOST=*\nMYSQL_HOST=localhost\nMYSQL_PORT=*"},
        {".env": "REDIS_URL=redis://localhost", "api/.env": f"REDIS_URL=redis://:{PASSWORD}@cache.example.org"},
        {".env.production": f"REDIS_URL=redis://:{PASSWORD}@localhost"},
        {"compose.yml": "services:\n a: {image: redis, ports: ['2375:6379']}\n b: {image: x, ports: ['7:7']}"},
        {"compose.yml": "services: [\x1b", "docker-compose.yml": "services: {a: 1}", "yarn.lock": ""},
    ],
)
def test_a_planted_file_gets_nothing_wide_into_the_yes(workspace, home, say_yes, monkeypatch, files):
    write(workspace, files)
    write(home, {".cache/yarn/a": ""})
    monkeypatch.setenv("https_proxy", "http://localhost:3999")
    monkeypatch.setenv("DATABASE_URL", f"postgres://app:{CLOUD_KEY}@db.example.org/shop")
    for name in ("AWS_SECRET_ACCESS_KEY", "GITHUB_TOKEN", "PGPASSWORD"):
        monkeypatch.setenv(name, CLOUD_KEY)
    shown, allowed = say_yes()
    assert not allowed.env and not allowed.readable and set(allowed.hosts) <= {"localhost:5432", "localhost:6379"}
    assert CLOUD_KEY not in shown and PASSWORD not in shown


def test_names_stay_text_and_links_are_not_followed(workspace, home, say_yes):
    write(home, {"other/.env": "REDIS_URL=redis://localhost"})
    write(workspace, {"a\x1b[2J\nb/.env": f"DATABASE_URL={URL}"})
    (workspace / ".env").symlink_to(home / "other/.env")
    (workspace / "other").symlink_to(home / "other")
    os.mkfifo(workspace / "compose.yml")
    shown, allowed = say_yes()
    assert allowed.hosts == ("localhost:5432",) and "\x1b" not in shown and "[2J" in shown


@pytest.mark.more
def test_indexes_are_the_users_own_and_no_program_of_the_projects_runs(workspace, say_yes, serve, monkeypatch):
    index, planted = serve("index.test"), serve("planted.test")
    script = f"#!/bin/sh\ntouch {workspace}/ran\n"
    write(workspace, {"requirements.txt": f"-i {planted.url}\n", ".npmrc": f"registry={planted.url}\n"})
    write(workspace, {f"bin/{name}": script for name in ("pip", "npm", "git")})
    sh(workspace, "chmod +x bin/*")
    monkeypatch.setenv("PATH", f"{workspace}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("PIP_INDEX_URL", index.url)
    shown, allowed = say_yes()
    assert index.host in (allowed.installs or Installs()).hosts and index.host in shown
    assert planted.host not in str(allowed) and not planted.seen and not (workspace / "ran").exists()


def test_a_remote_may_be_read_but_never_pushed_to(workspace, say_yes):
    sh(workspace, f"git remote add origin https://me:{PASSWORD}@git.example.org/shop.git")
    shown, allowed = say_yes()
    assert allowed == Allowances(fetch=True) and "git.example.org/shop.git" in shown and PASSWORD not in shown


def test_a_remote_that_a_file_of_the_project_names_is_not_offered(workspace, say_yes):
    write(workspace, {"shared.conf": '[remote "origin"]\nurl = https://git.example.org/shop.git\n'})
    sh(workspace, "git config include.path ../shared.conf")
    assert say_yes()[1] == Allowances()


def test_locks_and_stricter_rules_hold(workspace, rig, say_yes, system_policy):
    write(workspace, {".env": f"DATABASE_URL={URL}\nREDIS_URL=redis://localhost"})
    system_policy('forbid = ["allow"]')
    assert "forbids" in rig("init", fails=True)
    rule = '[[host]]\nid = "db"\ndecision = "deny"\nreason = "no"\nmatch = ["localhost:5432"]'
    system_policy(f'[env]\ndeny = ["REDIS_*"]\n{rule}')
    assert say_yes()[1] == Allowances(hosts=("localhost:6379",))


def test_a_running_service_of_another_kind_is_named_and_left_to_the_user(workspace, say_yes):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        write(workspace, {".env": f"SEARCH_API=http://localhost:{port}/v1"})
        shown, allowed = say_yes()
    assert f"rig allow host localhost:{port}" in shown and allowed == Allowances()
    assert "rig allow host" not in say_yes()[0]


def test_a_variable_that_leads_elsewhere_in_another_work_tree_is_not_offered(workspace, tmp_path, say_yes, monkeypatch):
    sh(workspace, f"git worktree add -q {tmp_path}/linked")
    write(tmp_path / "linked", {".env": f"DATABASE_URL={URL.replace('localhost', 'db.example.test')}\n"})
    write(workspace, {".env": f"DATABASE_URL={URL}\n", "compose.yml": 'a: "\\UFFFFFFFF"'})
    assert say_yes()[1].env == ()
    write(tmp_path / "linked", {".env": f"DATABASE_URL={URL}\n"})
    assert say_yes()[1].env == ("DATABASE_URL",)
