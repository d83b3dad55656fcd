"""Plain settings and committed test keys reach a command. What may be a secret does not."""

import random
import re
import string

import pytest
from gate.scenes import CANARY, Person, passes, policy_file
from support import repository, rules, run, sh, write

from rig import Call, Gate
from rig.core.basics.stand_ins import MARK, stand_in

PLAIN = """\
PAGE_SIZE=25
MAX_UPLOAD=10485760
TOKEN_TTL=86400
RATIO=0.25
TZ=America/New_York
LANGUAGE_CODE=en-us
DEBUG=True
LOG_LEVEL=INFO # or DEBUG
APP_NAME="My Shop"
SESSION_DRIVER=file
AWS_REGION=eu-west-1
DJANGO_SETTINGS_MODULE=config.settings.local
DATABASE_URL=sqlite:///db.sqlite3
TEST_DATABASE_URL='postgres://app@localhost:5432/shop_test?sslmode=disable'
REDIS_URL=redis://127.0.0.1:6379/0
API_URL=https://api.example.com/v1
ALLOWED_HOSTS=localhost,127.0.0.1,.example.com,[::1]
CORS_ORIGINS='["http://localhost:3000", "http://localhost:5173"]'
export MEDIA_ROOT=$PWD/var/media
# For local work only.
# PAGE_SIZE=50
"""
KEY = f"-----BEGIN PRIVATE KEY-----\n{CANARY}\n-----END PRIVATE KEY-----\n"


def test_each_plain_setting_passes():
    assert [line for line in PLAIN.splitlines() if stand_in(".env", line.encode())] == []


@pytest.mark.parametrize(
    "line",
    [
        "DB_PASSWORD=<swordfish>",
        "adminPass=<swordfish>",
        "DOOR_PIN=<1234>",
        "SMS_CODE=<1234>",
        "COLOUR=<hunter2>",
        "COLOUR=<4111111111111111>",
        "COLOUR=<correct-horse-battery-staple>",
        "COLOUR=<correct horse battery staple>",
        "COLOUR=<abcdefghijklmnop>",
        "COLOUR='red'<swordfish>",
        "DATABASE_URL=postgres://app:<swordfish>@localhost/shop",
        "DATABASE_URL=postgres://localhost/shop?password=<swordfish>",
        "DATABASE_URL=sqlite:///db.sqlite3?key=<swordfish>",
        "ALERTS_URL=https://example.org/<swordfish>",
        "ALERTS_URL=https://<swordfish>@example.org",
        "ALERTS_URL=http://localhost/hook/<9f8e7d6c5b>",
        "DEBUG=true # the password is <swordfish>",
        "# DB_PASSWORD=<swordfish>",
        "<swordfish>",
    ],
)
def test_what_may_be_a_secret_is_hidden(line):
    before, secret, after = re.split("[<>]", line)
    shown = stand_in(".env", f"PAGE_SIZE=25\n{before}{secret}{after}\n".encode()).decode()
    assert secret not in shown and "PAGE_SIZE=25\n" in shown


def test_a_random_token_is_hidden_under_any_name():
    chance = random.Random(1)
    for letters in (string.hexdigits[:16], string.ascii_lowercase, string.ascii_letters + string.digits + "+/_-"):
        for _ in range(300):
            token = "".join(chance.choices(letters, k=chance.randint(16, 64)))
            name = chance.choice(["COLOUR", "PAGE_SIZE", "API_HOST", "DATA_PATH", "BASE_URL"])
            assert token.encode() not in stand_in(".env", f"{name}={token}".encode())


def test_a_command_gets_the_settings_and_is_told_once_about_the_rest(workspace):
    write(workspace, {".env": f"{PLAIN}STRIPE={CANARY}\n", ".envrc": f"layout python3\nexport TZ=UTC\nA={CANARY}\n"})
    names = " ".join(f"${line.split('=')[0].split()[-1]}" for line in PLAIN.splitlines() if line[0] != "#")
    load = f'. ./.env; echo "{names}"; grep -v -e ^# -e ^A= .envrc'
    with Gate(workspace, conversation="first") as gate:
        assert run(gate, load).output == sh(workspace, load)
        result = run(gate, ". ./.env; echo $STRIPE")
        assert ".env" in result.note and "not_secret" in result.note and CANARY not in result.output
        assert not run(gate, "cat .env").note
    for conversation, is_told in (("first", False), ("second", True)):
        with Gate(workspace, conversation=conversation) as gate:
            assert bool(run(gate, "echo the login failed; false").note) == is_told


@pytest.mark.more
def test_a_file_with_nothing_to_hide_is_the_real_one(workspace):
    write(workspace, {".env": PLAIN})
    with Gate(workspace) as gate:
        assert run(gate, "cat .env; false").output == PLAIN
        assert rules(run(gate, "echo WORKERS=2 >> .env")) == {"path.secret"}
    with Gate(workspace, approver=Person("once")) as gate:
        passes(gate, "echo WORKERS=2 >> .env")
    assert (workspace / ".env").read_text() == f"{PLAIN}WORKERS=2\n"
    with Gate(workspace, policy=policy_file(workspace, "version = 1\n[paths]\nsecret = ['.env']")) as gate:
        assert f"APP_NAME={MARK}" in run(gate, "cat .env").output


@pytest.mark.more
def test_only_test_keys_that_the_user_committed_are_shown(workspace):
    shown = ["tests/certs/server.key", "pkg/testdata/client.pem", "spec/fixtures/id_rsa"]
    hidden = ["server.key", "tests/.env", "tests/deploy.key", "tests/prod/a.pem", "tests/edited.key", "tests/used.key"]
    repository(workspace, dict.fromkeys(shown + hidden, KEY))
    sh(workspace, "echo >> tests/edited.key; cp server.key tests/new.key; ln -s tests/used.key site.key")
    search = f"grep -rl --exclude-dir=.git {CANARY} . | cut -c3- | sort"
    assert len(sh(workspace, search).split()) == len(shown + hidden) + 1
    with Gate(workspace) as gate:
        assert run(gate, search).output.split() == sorted(shown)
        assert rules(gate.submit(Call("read_file", {"path": shown[0]}))) == {"path.secret"}
        # The model commits a key that the user had only staged. That does not make it the user's commit.
        sh(workspace, "git add tests/new.key")
        passes(gate, "git commit -qm planted")
        assert run(gate, search).output.split() == sorted(shown)
        sh(workspace, "git commit -qm mine tests/edited.key")
        assert "tests/edited.key" in run(gate, search).output
