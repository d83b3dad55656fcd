import fnmatch
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rig.core.policy.globs import Globs

SECRETS = [".env", "a/.ENV.local", "../x/prod.env", "a\n/\udcff\n.pem", "a/.aws/b/c", "x/.docker/config.json",
           ".env.example/id_rsa", "node_modules/x/.env"]  # fmt: skip
PROTECTED = [".github", ".github/a/b", "../.GitHub/x", "a/rig.toml", "a/.cargo/config.toml", "a\nb/.bashrc",
             "node_modules/x/CLAUDE.md", ".github/node_modules/x", ".venv/x/AGENTS.md"]  # fmt: skip
ORDINARY = ["a.py", ".env.example", ".env.local.sample", ".env/bin/python", "id_rsa.pub", "environment.py",
            ".env/lib/site-packages/certifi/cacert.pem", "node_modules/x/.github/ci.yml", ".cargo", "../a",
            "venv/x/.vscode/tasks.json", "rig.toml\n", "config.json"]  # fmt: skip


def test_built_in_paths(layered):
    policy = layered()
    for path in SECRETS:
        assert policy.write_verdict(path).rule == policy.read_verdict(path).rule == "path.secret", path
        assert any(map(policy.may_be_secret, path.split("/"))), path
    for path in PROTECTED:
        assert (policy.write_verdict(path).rule, policy.read_verdict(path)) == ("path.protected", None), path
    for path in ORDINARY:
        assert (policy.write_verdict(path), policy.is_secret(path)) == (None, False), path
    assert not policy.may_be_secret("main.py")


def test_a_link_in_place_of_a_parent_folder(layered):
    policy = layered(user="paths.protected = ['deploy/prod/*.yml']")
    for path in ("deploy", "deploy/prod", "a/.cargo"):
        assert policy.write_verdict(path) is None
        assert policy.write_verdict(path, is_link=True).decision == "ask"
    for path in ("a/deploy", "deploy/test", ".venv/bin/python"):
        assert policy.write_verdict(path, is_link=True) is None


def test_disposable(layered):
    policy = layered(user="paths.disposable = ['/out/', '/*/tmp']")
    assert all(map(policy.disposable_folder, ["a/__pycache__/b.pyc", "a/node_modules/.cache/x", "out/a", "a/tmp"]))
    assert not any(map(policy.disposable_folder, ["build", "node_modules/x", ".venv", "a/out", "OUT", "../tmp"]))


def test_own_path_rules_and_exemptions(layered, rule):
    policy = layered(
        system="paths.secret = ['tests/real.pem']\n" + rule("path", "deny", "hr/**", more="access = 'read'"),
        user="paths.not_secret = ['tests/', 'hr/']\n" + rule("path", "ask", "*.sql"),
    )
    assert not policy.is_secret("tests/fake.pem")
    assert policy.is_secret("tests/real.pem") and policy.is_secret("HR/a") and policy.may_be_secret("hr")
    assert policy.read_verdict("hr/a").decision == policy.write_verdict("hr/a").decision == "deny"
    assert (policy.write_verdict("a/b.SQL").rule, policy.read_verdict("a/b.sql")) == ("path-ask", None)


@pytest.mark.parametrize(
    ("host", "port", "decision", "named"),
    [
        ("EXAMPLE.org.", 443, "allow", True), ("example.org", 22, "ask", False),
        ("notexample.org", 443, "ask", False), ("example.org.example.com", 80, "ask", False),
        ("a.b.example.net", 80, "allow", False), ("example.net", 80, "ask", False),
        ("bad.example.net", 443, "deny", False), ("xn--bcher-kva.example", 8443, "allow", True),
        ("bücher.example", 443, "ask", False), ("localhost", 5432, "allow", True),
        ("[0::1]", 9, "allow", True),
        ("127.0.0.1", 80, "ask", False), ("x/.example.net", 80, "ask", False), ("", 80, "ask", False),
    ],
)  # fmt: skip
def test_hosts(layered, rule, host, port, decision, named):
    assert layered().host_verdict(host, port).decision == "ask"
    allow = rule("host", "allow", "example.org", "*.example.net", "Bücher.example:8443", "localhost", "::1")
    policy = layered(system=rule("host", "deny", "bad.example.net"), user=allow)
    assert (policy.host_verdict(host, port).decision, policy.names_host(host, port)) == (decision, named)
    assert policy.host_verdict("Example.com.", 22).scope == "example.com:22"


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.text("akK\u212a*?[]-", min_size=1, max_size=4), st.text("akK\u212a[", min_size=1, max_size=3))
def test_the_quick_search_leaves_out_no_match(glob, name):
    globs = Globs([f"x{glob}"])
    assert bool(globs.hits(f"X{name}")) == bool(re.match(fnmatch.translate(f"x{glob}"), f"X{name}", re.IGNORECASE))
