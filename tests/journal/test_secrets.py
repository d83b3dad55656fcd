import pytest
from support import run, write

from rig import Call, Gate
from rig.core.basics.known_secrets import HIDDEN, Secrets

VALUE = "tr0ub4dor-and-3"


def stored(home):
    return b"".join(path.read_bytes() for path in home.glob(".local/state/rig/**/*") if path.is_file()).lower()


@pytest.mark.parametrize(
    "command",
    [
        "API_TOKEN={} make",
        "export DB_PASSWORD='{} x'; make",
        'echo "aws_secret_access_key = {}" >> f',
        "PGPASSWORD={} psql",
        "PGPASSWORD='a&b;{}' psql",
        "login --password {}",
        "tool --api-key={} run",
        'tool --access-token "{}"',
        "curl -H 'Authorization: Bearer {}' example.org",
        'curl -H "Authorization: token {}" example.org',
        "curl -H 'X-Api-Key: {}' example.org",
        "curl -u me:{} example.org",
        "curl 'https://example.org/?a=1&access_token={}&b=2'",
        "git clone https://me:{}@example.org/r",
        'curl -d \'{{"password": "{}"}}\' example.org',
        'curl -d "{{\\"client_secret\\":\\"{}\\"}}" example.org',
        "mysql -u root -p{} db",
        "python -c 'connect(password=\"{}\")'",
        "echo ghp_{}abcdefgh",
        "echo sk-proj-{}abcdefgh > f",
    ],
)
def test_what_stands_where_a_secret_goes_is_hidden(command):
    hidden = Secrets({}).hide_in_command(command.format(VALUE))
    assert VALUE not in hidden and hidden.count(HIDDEN) == 1
    assert hidden.startswith(command[:4])


@pytest.mark.parametrize(
    "command",
    [
        "TOKEN=$(rm -rf build) make",
        'TOKEN="$(rm -rf build)" make',
        "SECRET=`rm -rf build`",
        "TOKEN= rm -rf build",
        "echo 'TOKEN='; rm -rf build; echo ''",
        "git checkout 0123456789abcdef0123456789abcdef01234567 && git push -u origin a:b",
        "pytest --max-tokens=100 tests/test_token.py::test_password -k 'token and key'",
        "python -c 'token = get_token(); sorted(x, key=len); assert token == 1'",
        "sort --key=2 task-list-of-many-long-words.txt; mkdir -p a/b; grep -rn password src",
        "curl http://localhost:8000/a@b; docker run -u 1000:1000 x",
        'grep "token=" a.txt "b c.txt"',
        "env 'A_KEY=' rm -rf build ''",
        "python hf_model_loader_llama3.py $npm_package_config_s3",
    ],
)
def test_ordinary_commands_stay_whole(command):
    assert Secrets({"PWD": "/tmp/x", "MAX_TOKENS": "100000", "USER": "python"}).hide_in_command(command) == command


def test_hiding_swallows_no_command():
    assert Secrets({}).hide_in_command("TOKEN=a;rm -rf b") == f"TOKEN={HIDDEN};rm -rf b"


def test_one_secret_does_not_uncover_the_next():
    hidden = Secrets({"OLD_PASSWORD": "api-key"}).hide_in_command(f"tool --api-key {VALUE}")
    assert hidden == f"tool --{HIDDEN} {HIDDEN}"


def test_a_real_env_file_leaves_ordinary_words_and_paths_alone(tmp_path):
    write(tmp_path, {"keys/deploy.pem": "", "src/i18n/locales/en": ""})
    text = (
        "# Set the password before you start\nDB_PASSWORD=postgres\nADMIN_PASSWORD=password\nAUTH0_CLIENT_ID=\n"
        "S3_BUCKET_NAME=x\nLOCALES=src/i18n/locales\nSSH_KEY=keys/deploy.pem\nSECRETS_BACKEND=filesystem\n"
        f"API_KEY={VALUE}\n"
    )
    secrets = Secrets({})
    secrets.learn_file(tmp_path / ".env", text)
    assert secrets.hide(text) == text.replace(VALUE, HIDDEN)


def test_a_large_file_does_not_crowd_out_a_password(tmp_path):
    secrets = Secrets({})
    secrets.learn_file(tmp_path / "a.tfstate", " ".join(f"resource-{n:05}" for n in range(6000)))
    secrets.learn_file(tmp_path / ".env", "DB_PASSWORD=swordfish\n")
    assert secrets.hide("swordfish") == HIDDEN


def test_a_private_key_is_hidden():
    text = "cat <<E\n-----BEGIN RSA PRIVATE KEY-----\nnotarealkey1\nnotarealkey2\n-----END RSA PRIVATE KEY-----\nE"
    assert "notarealkey" not in Secrets({}).hide(text)


@pytest.mark.parametrize("policy", ["guarded", "classic"])
@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        (".env", "\ufeffMODE=development\r\nDB_PASSWORD=swordfish # mine\r\n", "swordfish"),
        ("deep/prod.env", 'export ANYTHING="Canary-77aa-bb"\n', "Canary-77aa-bb"),
        (".env", "URL=postgres://me:swordfish@db/x\n", "swordfish"),
        ("credentials.json", '{"token": "open sesame"}', "open sesame"),
        (".netrc", "machine example.org login me password swordfish\n", "swordfish"),
        (".env", "SMTP_PW=sword!fish\n", "sword!fish"),
        (".env", "SIGNING=a8!Kd9!pQz#1Lm@x\n", "a8!Kd9!pQz#1Lm@x"),
        (".env", "DB=server=db;user id=sa;password=swordfish;\n", "swordfish"),
        (".env", "URL=redis://:sword%40fish@cache\n", "sword@fish"),
        (".git-credentials", "https://me:swordfish@example.org\nhttps://a:b@example.com\n", "swordfish"),
        (".pgpass", "# mine\nlocalhost:5432:*:me:swordfish\n", "swordfish"),
        (".vault-token", "swordfish\n", "swordfish"),
        ("", "", "from-the-environment"),
    ],
)
def test_a_known_value_is_stored_nowhere(workspace, home, monkeypatch, policy, name, text, value):
    monkeypatch.delenv("PYTEST_CURRENT_TEST")  # It quotes the file, so rig would learn a URL's password from it.
    monkeypatch.setenv("SOME_API_KEY", "from-the-environment")
    write(workspace, {name or "other": text})
    with Gate(workspace, policy=policy) as gate:
        run(gate, f"ls development '{value.upper()}'; mkdir made")
        gate.submit(Call("read_file", {"path": value}))
        gate.submit(Call("update_progress", {"notes": f"it is {value}"}))
    assert value.lower().encode() not in stored(home)
    assert f"ls development '{HIDDEN}'" in gate.journal.path.read_text()


def test_a_person_is_asked_about_the_real_command(workspace, home):
    asked = []
    (workspace / "mine").write_text("mine")
    with Gate(workspace, approver=lambda question: asked.append(question.subject) or "no") as gate:
        assert run(gate, f"TOKEN={VALUE} rm mine").held
    assert asked == [f"TOKEN={VALUE} rm mine"]
    assert VALUE.encode() not in stored(home)
