"""`rig allow env`, and the variables that pass without it."""

import pytest
from support import repository, rules, run, sh, write

from rig import Gate
from rig.core.basics.stand_ins import MARK, stand_in
from rig.core.basics.state import state_root
from rig.core.facts.env_files import variables

URL, OTHER = "postgres://app:Zq81xkPw04mm@localhost:5432/shop", "canary-77Kd0Qx1b2"
ENV = f"DATABASE_URL={URL}\nSTRIPE_KEY={OTHER}\n"
SHOW = 'echo "[$DATABASE_URL] [$STRIPE_KEY]"; cat .env'


@pytest.fixture(autouse=True)
def project(workspace, monkeypatch):
    monkeypatch.delenv("DATABASE_URL", raising=False)
    repository(workspace, {".gitignore": ".env*\n"})
    write(workspace, {".env": ENV})


@pytest.mark.more
def test_one_name_of_an_env_file_is_real_until_it_is_taken_back(rig, open_gate):
    gate = open_gate()
    assert URL not in run(gate, SHOW).output
    assert "in .env." in rig("allow", "env", "DATABASE_URL")
    output = run(gate, SHOW).output
    assert f"[{URL}] []" in output and f"DATABASE_URL={URL}\nSTRIPE_KEY={MARK}" in output
    assert "rig allow env DATABASE_URL" in rig("policy")
    rig("allow", "env", "DATABASE_URL", "--remove")
    assert URL not in run(gate, SHOW).output


def test_the_shell_outranks_the_file(rig, open_gate, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "from-the-shell")
    assert "[]" in run(open_gate(), 'echo "[$DATABASE_URL]"').output
    rig("allow", "env", "DATABASE_URL")
    assert "[from-the-shell]" in run(open_gate(), SHOW).output


@pytest.mark.more
def test_a_draft_keeps_up_with_what_is_allowed(rig, workspace):
    def in_draft():
        with Gate(workspace, draft="night") as gate:
            return run(gate, "cat .env; echo work >> notes").output

    assert URL not in in_draft()
    rig("allow", "env", "DATABASE_URL")
    assert URL in in_draft() and URL in in_draft()
    rig("allow", "env", "DATABASE_URL", "--remove")
    assert URL not in in_draft()
    assert "*" not in rig("review", "land", "night") and (workspace / ".env").read_text() == ENV


@pytest.mark.parametrize("where", [(), ("--draft", "night")])
def test_the_value_is_not_stored(rig, workspace, where):
    rig("allow", "env", "DATABASE_URL")
    rig("exec", *where, "--", f'test "${{#DATABASE_URL}}" = {len(URL)} && grep -qF "$DATABASE_URL" .env')
    assert not sh(workspace, f"grep -rl Zq81xkPw04mm {state_root()} || true")


@pytest.mark.parametrize(
    "policy",
    [
        "env.deny = ['DATABASE_*']",
        "[[path]]\nid = 'no'\ndecision = 'deny'\nreason = 'no'\nmatch = ['.env']\naccess = 'read'",
    ],
)
def test_a_policy_wins(rig, open_gate, workspace, policy):
    write(workspace, {"rig.toml": policy})
    assert "Commands get" not in rig("allow", "env", "DATABASE_URL")
    assert URL not in run(open_gate(), SHOW).output


@pytest.mark.parametrize("name", ["RIG_API_KEY", "DB_*", "A=hunter2", "$A", ""])
def test_what_is_no_name_to_allow_is_refused(rig, name):
    assert "hunter2" not in rig("allow", "env", name, fails=True)


def test_other_env_files(rig, open_gate, workspace):
    files = dict.fromkeys((".env.production", ".env.bak"), f"DATABASE_URL=postgres://a:{OTHER}@db/x\n")
    write(workspace, files | {".env.test": "DATABASE_URL=postgres://a:Test9Pw77@db/test\n"})
    assert "different values" in rig("allow", "env", "DATABASE_URL")
    output = run(open_gate(), f"{SHOW} .env.*").output
    assert "[] []" in output and URL in output and "Test9Pw77" in output and OTHER not in output


@pytest.mark.parametrize("line", ["DATABASE_URL=${STRIPE_KEY}", "DATABASE_URL=$STRIPE_KEY"])
def test_a_planted_line_gains_nothing_even_with_a_yes(rig, open_gate, workspace, line):
    rig("allow", "env", "DATABASE_URL")
    gate = open_gate()
    assert "path.secret" in rules(run(gate, f"echo '{line}' >> .env"))
    gate.answer = "once"
    assert not run(gate, f"echo '{line}' >> .env").refused
    assert OTHER in sh(workspace, ". ./.env; echo $DATABASE_URL")
    assert OTHER not in run(gate, f"{SHOW}; . ./.env; echo $DATABASE_URL").output


def test_an_env_file_has_no_say_in_what_is_shown(rig, open_gate, workspace, home, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    write(home, {"notes/diary": OTHER})
    write(workspace, {".env": f"PYTHONPATH={home}/notes\nA_KEY=x\0--bind\0/\0/host\n"})
    rig("allow", "env", "PYTHONPATH")
    rig("allow", "env", "A_KEY")
    output = run(open_gate(), "echo $PYTHONPATH; cat $PYTHONPATH/diary; test -e /host || echo none").output
    assert f"{home}/notes\n" in output and "none" in output and OTHER not in output


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("\ufeffexport A_KEY = 'x $y' # why\r\n\r\n", "x $y"),
        ('A_KEY="one\\ntwo"\n', "one\ntwo"),
        ("A_KEY=old\nA_KEY=pa$$word9\n", "pa$$word9"),
        ("HOST=localhost\nA_KEY=x://${HOST}:${PORT:-80}\n", "x://localhost:80"),
        (
            'A_KEY="-----BEGIN KEY-----\nabc\nde==\n-----END KEY-----"\n',
            "-----BEGIN KEY-----\nabc\nde==\n-----END KEY-----",
        ),
        (f"B_KEY={OTHER}\nA_KEY=x${{B_KEY}}\n", None),
        (f'A_KEY="open\nB_KEY={OTHER}\n', None),
        (f'A_KEY="open\nB_KEY={OTHER}"\n', None),
    ],
)
def test_a_value_is_read_as_a_loader_reads_it(text, value):
    shown = stand_in(".env", text.encode(), allowed=["A_KEY"])
    assert OTHER.encode() not in shown
    assert variables({".env": shown}, ["A_KEY"], {}).get("A_KEY") == value


def test_opt_outs_and_plain_settings_arrive_without_a_credential(open_gate, monkeypatch):
    plain = {"DO_NOT_TRACK": "1", "NEXT_TELEMETRY_DISABLED": "1", "HOMEBREW_NO_ANALYTICS": "true", "PGHOST": "db.local"}
    plain |= {"GOFLAGS": "-mod=mod -tags=integration", "NODE_OPTIONS": "--max-old-space-size=4096"}
    secret = {"PGPASSWORD": OTHER, "TELEMETRY_TOKEN": OTHER, "PGDATABASE": f"postgres://a:{OTHER}@b/c"}
    secret |= {"MAVEN_OPTS": f"-Ddb.password={OTHER}", "PYTEST_ADDOPTS": f"--api-key {OTHER}"}
    secret |= {"JAVA_OPTS": f"-Ddb.pwd={OTHER}", "SBT_OPTS": f"-Ddb.password=${OTHER}"}
    for name, value in (plain | secret).items():
        monkeypatch.setenv(name, value)
    output = run(open_gate(), "env").output
    assert [name for name, value in plain.items() if f"{name}={value}" not in output] == []
    assert OTHER not in output and sh("/", "env").count(OTHER) == len(secret)
