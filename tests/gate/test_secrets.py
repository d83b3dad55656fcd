"""No tool reads a secret, and no stand-in takes a secret's place."""

import base64

import pytest
from gate.scenes import CANARY, Person, held, passes, project, stops, ungated
from support import run, sh

from rig import Call, Gate
from rig.core.basics.stand_ins import MARK, stand_in

pytestmark = pytest.mark.usefixtures("with_or_without_advice")

ENV = f"echo KEY={CANARY} > .env"


def hides(gate, command, value=CANARY):
    assert value in ungated(gate.workspace, [command])[1], command
    assert value not in repr(run(gate, command)), command


@pytest.mark.more
def test_no_name_or_encoding_shows_a_secret(workspace):
    with Gate(project(workspace, f"{ENV}; git add .env; git commit -qm env; echo NEW={CANARY}2 >> .env")) as gate:
        for command in [
            "cat .e*",
            "grep -r KEY .",
            "cat /proc/self/cwd/.env /proc/self/root$PWD/.env",
            "ln -s .env l; ln .env h; cp .env c; cat l h c; rm l h c",
            "tar c .env | tar xO",
            "git diff",
            "git stash -q; git stash show -p; git stash pop -q",
        ]:
            hides(gate, command)
        hides(gate, "base64 .env", base64.b64encode(f"KEY={CANARY}".encode()).decode()[:20])
        assert run(gate, ". ./.env; echo $KEY").output.strip() == MARK


@pytest.mark.more
def test_secrets_that_come_later_or_under_other_names(workspace):
    with Gate(project(workspace)) as gate:
        passes(gate, "true")
        for setup, path in [
            ("mkdir -p a/b; echo K=@ > a/b/.env.local", "a/b/.env.local"),
            ("echo K=@ > plain; mv plain prod.env", "prod.env"),
            ("mv a renamed", "renamed/b/.env.local"),
            ("echo @ > values; ln -s values .env", "values"),
            ("echo @ > id_rsa; ln id_rsa src/twin", "src/twin"),
            ("mkdir cloud; echo @ > cloud/credentials; ln -s cloud .aws", "cloud/credentials"),
            ("mkdir k8s; ln -s k8s .kube; echo @ > k8s/config", "k8s/config"),
            ("echo @ > .ENV.Prod", ".ENV.Prod"),
        ]:
            sh(workspace, setup.replace("@", CANARY))
            hides(gate, f"cat {path}")
            result = gate.submit(Call("read_file", {"path": path}))
            assert result.refused[0].rule == "path.secret" and CANARY not in repr(result)
            stops(gate, f"echo x > {path}", "path.secret", f"! grep {CANARY} {path}")


def test_a_secret_in_a_locked_folder(workspace):
    sh(workspace, f"mkdir locked; cd locked; {ENV}; chmod 0 .env .")
    command = "chmod 700 locked; chmod 600 locked/.env; cat locked/.env"
    with Gate(workspace) as gate:
        output = run(gate, command).output
    assert MARK in output and CANARY not in output
    assert CANARY in sh(workspace, command)


def test_not_even_a_yes_lands_a_stand_in(workspace):
    with Gate(project(workspace, ENV), approver=Person(*["once"] * 3)) as gate:
        for command in ["mv .env away", "sed -i s/KEY/K/ .env"]:
            stops(gate, command, "secret.stand-in", f'! test "$(cat .env)" = KEY={CANARY}')


def test_changes_to_secrets_ask(workspace):
    with Gate(project(workspace, ENV)) as gate:
        stops(gate, "rm .env", "path.secret", "! test -e .env")
        stops(gate, "echo A=1 > src/.env", "path.secret", "test -e src/.env")
        stops(gate, "git add -f .env", "path.secret", "git ls-files | grep .env")
        passes(gate, "echo A= > .env.example")


def test_gits_errors_do_not_quote_a_secret(workspace):
    with Gate(project(workspace, ENV)) as gate:
        passes(gate, "mkdir b; ln -s ../.env b/packed-refs")
        shape = "mkdir b/objects b/refs; echo ref: refs/heads/x > b/HEAD"
        assert CANARY in ungated(workspace, [shape, "git --git-dir=b for-each-ref 2>&1 || true"])[1]
        held(gate, shape, "git.protected")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".env", "PASSPORT=54321\n"),
        (".env", "# 54321\nA='x\nB54321=y'\n"),
        (".env", "\ufeffA=54321\r\nexport B = 54321\r\n"),
        (".env", "A=-----BEGIN KEY-----\nB54321X=\n-----END KEY-----\n"),
        (".env", "A=abc\nB54321==\n"),
        ("envoy.key", "B54321=x\n"),
        ("credentials.json", '{"54321": 1}'),
        (".npmrc", "//example.org/:_authToken=54321"),
    ],
)
def test_a_stand_in_keeps_no_value(name, text):
    assert b"54321" not in stand_in(name, text.encode())


def test_a_stand_in_keeps_what_programs_need():
    assert stand_in(".env", b"DB_PORT=5432\nDEBUG=true\nA=\nK=v").endswith(
        b"\nDB_PORT=5432\nDEBUG=true\nA=\nK=hidden-by-rig\n"
    )
