"""Indexes and other services that want a login, with the real package managers and servers on the loopback."""

import base64
import contextlib
import os
import pwd
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from allow import registry
from allow.registry import PAIR, PASSWORD
from support import repository, rules, run, sh, write

from rig.core.door.login_places import LoginPlace
from rig.core.door.port_claims import claim_for_publishing
from rig.tools import installs

MORE, REAL_ENVIRONMENT = pytest.mark.more, dict(os.environ)
LOOK = "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; grep -rsa '' /run/rig ~ /.cargo/ /.yarnrc.yml"
STATUS = "curl -s -o /dev/null -w %{http_code}"


@pytest.fixture
def server(home, names):
    sh(
        home,
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test -days 2 "
        "-addext subjectAltName=DNS:index.test,IP:127.0.0.1 -keyout key -out ca.crt && cat key ca.crt > server.pem",
    )
    with contextlib.ExitStack() as stack:
        yield lambda address="http://index.test": registry.start(
            stack, address.partition("://")[2], home / "server.pem" if address.startswith("https") else None
        )


@pytest.fixture
def allow_installs(rig, monkeypatch):
    """For these package managers alone, since the others would look for their public indexes."""

    def allow(*names):
        for other in set(installs.MANAGERS) - set(names):
            monkeypatch.setitem(installs.MANAGERS, other, lambda setup: None)
        return rig("allow", "installs")

    for name in [name for name in os.environ if name.startswith(("COREPACK_", "YARN_", "GOPROXY", "NETRC"))]:
        monkeypatch.delenv(name)
    return allow


@pytest.fixture
def python_index(server, home, allow_installs, monkeypatch):
    def start(address="http://index.test"):
        index = server(address)
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"{index.url}/py/simple")
        monkeypatch.setenv("SSL_CERT_FILE", str(home / "ca.crt"))
        write(home, {".netrc": f"machine {index.host.partition(':')[0]} login me password {PASSWORD}\n"})
        allow_installs("uv")
        index.seen.clear()
        return index

    return start


def stored(home):
    (allowed,) = home.glob(".local/state/rig/*/allowed.json")
    return "".join(file.read_text() for file in (allowed, *home.glob(".local/state/rig/*/journal/*")))


def has_login(text):
    return PASSWORD in text or PAIR in text


PIP = "pip install -q --no-compile -t vendor tiny && ls vendor/tiny.py"
UV = {"pyproject.toml": '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.8"\n'}
NODE = {"package.json": '{"name": "app", "license": "MIT"}'}
GO = {"go.mod": "module app\ngo 1.18\n", "app.go": 'package app\nimport _ "example.org/tiny"\n'}
GO_STEPS = "go get example.org/tiny && go mod tidy && go mod download && go build ./..."
NPMRC = "registry={url}/npm/\ncafile={ca}\n//{host}/npm/:"
# The managers to ask, a program to fetch, the user's files and variables, the project, the command and its lock file.
CASES = {
    "pip, in the address": (
        "pip", "", {".config/pip/pip.conf": "[global]\nindex-url = {with_login}/py/simple\ncert = {ca}\n"},
        {"PIP_TRUSTED_HOST": "index.test"}, {}, PIP, "",
    ),
    "pip, in netrc": (
        "pip", "", {".netrc": "machine {name}\r\n login me\r\n password {password}\r\n"},
        {"PIP_INDEX_URL": "{url}/py/simple", "PIP_CERT": "{ca}", "PIP_TRUSTED_HOST": "index.test"}, {}, PIP, "",
    ),
    "uv, by name": (
        "uv", "uv", {".config/uv/uv.toml": '[[index]]\nname = "my-own"\nurl = "{url}/py/simple"\ndefault = true\n'},
        {"UV_INDEX_MY_OWN_USERNAME": "me", "UV_INDEX_MY_OWN_PASSWORD": "{password}", "SSL_CERT_FILE": "{ca}"},
        UV, "uv add tiny", "uv.lock",
    ),
    "npm, a token in a variable": (
        "npm", "", {".npmrc": NPMRC + "_authToken=${{MINE}}\n"}, {"MINE": "{password}"},
        NODE, "npm install tiny", "package-lock.json",
    ),
    "npm, in the address": (
        "npm", "", {".npmrc": "registry={with_login}/npm/\ncafile={ca}\n"}, {},
        NODE, "npm install tiny", "package-lock.json",
    ),
    "npm, a scope": (
        "npm", "", {".npmrc": "@mine:" + NPMRC + "username=me\n//{host}/npm/:_password={encoded}\n"},
        {}, NODE, "npm install @mine/tiny", "package-lock.json",
    ),
    "pnpm": ("npm", "pnpm", {".npmrc": NPMRC + '_auth="{pair}"\n'}, {}, NODE, "pnpm add tiny", ""),
    "pnpm, with its own mirror": (
        "npm", "pnpm", {".config/pnpm/rc": "registry={url}/npm/\n//{host}/npm/:_authToken={password}"},
        {"NODE_EXTRA_CA_CERTS": "{ca}"}, NODE, "pnpm add tiny", "",
    ),
    "Yarn 1": (
        "npm yarn", "yarn1",
        {".yarnrc": 'registry "{url}/npm/"\ncafile "{ca}"\n', ".npmrc": "//{host}/npm/:_authToken={password}"},
        {}, {"package.json": '{"dependencies": {"tiny": "1"}}'}, "yarn", "yarn.lock",
    ),
    "Yarn 4": (
        "yarn", "yarn4",
        {".yarnrc.yml": 'npmRegistryServer: "{url}/npm"\nnpmAuthToken: {password}\nhttpsCaFilePath: {ca}\n'
                        "unsafeHttpWhitelist: [{name}]\n"},
        {}, NODE | {"yarn.lock": ""}, "yarn add @mine/tiny && yarn", "",
    ),
    "cargo": (
        "cargo", "",
        {".cargo/config.toml": '[registries.mine]\nindex = "sparse+{url}/cargo/"\n[http]\ncainfo = "{ca}"\n'
                               '[source.crates-io]\nreplace-with = "mine"\n',
         ".cargo/credentials.toml": '[registries.mine]\ntoken = "{password}"\n'},
        {}, {"Cargo.toml": registry.CRATE.format("app"), "src/lib.rs": ""},
        "cargo add tiny --registry mine && cargo fetch", "Cargo.lock",
    ),
    "Go, in netrc": (
        "go", "", {".netrc": "machine {host} login me password {password}\n"},
        {"GOPROXY": "{url}/go", "GOSUMDB": "off", "SSL_CERT_FILE": "{ca}"}, GO, GO_STEPS, "",
    ),
    "Go, in the address": (
        "go", "", {".config/go/env": "GOPROXY={with_login}/go,off\nGOSUMDB=off\n"}, {"SSL_CERT_FILE": "{ca}"},
        GO, GO_STEPS, "",
    ),
}  # fmt: skip


@MORE
@pytest.mark.parametrize("address", ["https://index.test", "http://127.0.0.1"])
@pytest.mark.parametrize("case", CASES)
def test_an_install_has_the_login_and_the_sandbox_does_not(
    case, address, workspace, home, server, allow_installs, rig, open_gate, monkeypatch
):
    managers, program, files, variables, project, command, lock = CASES[case]
    index = server(address)
    values = {"url": index.url, "host": index.host, "name": index.host.partition(":")[0], "ca": home / "ca.crt"}
    values |= {"password": PASSWORD, "pair": PAIR, "encoded": base64.b64encode(PASSWORD.encode()).decode()}
    values["with_login"] = index.url.replace("://", f"://me:{PASSWORD}@")
    write(home, {name: text.format(**values) for name, text in files.items()})
    for name, text in variables.items():
        monkeypatch.setenv(name, text.format(**values))
    monkeypatch.setenv("RUSTUP_HOME", os.environ.get("RUSTUP_HOME", f"{pwd.getpwuid(os.getuid()).pw_dir}/.rustup"))
    if program:
        script = Path(__file__).parents[2] / "scripts/installers"
        folder = subprocess.check_output([script, program], env=REAL_ENVIRONMENT, text=True).strip()
        monkeypatch.setenv("PATH", f"{folder}/bin:{os.environ['PATH']}")
        rig("allow", "readable", folder)
    write(workspace, project)
    said = allow_installs(*managers.split())
    assert f"read from {index.url} with your login" in said
    index.seen.clear()
    gate = open_gate()
    result = run(gate, command)
    assert (result.exit_code, gate.asked) == (0, []), result.output
    assert any(path.endswith((".whl", ".tgz", ".zip", "/download")) and login for _, path, login in index.seen)
    if lock:
        assert index.url in (workspace / lock).read_text()
    assert not has_login(said + run(gate, f"({LOOK}; grep -rsa '' .) | grep -a -e canary -e {PAIR[:9]}").output)
    assert not has_login(stored(home))


@pytest.mark.parametrize("address", ["https://index.test", "http://index.test", "https://127.0.0.1"])
def test_only_reading_passes_and_only_the_indexs_paths(address, python_index, open_gate, home):
    index, gate = python_index(address), open_gate()
    page = f"{index.url}/py/simple/tiny/"
    assert run(gate, f"{STATUS} {page}; {STATUS} -I {index.url}/files/ab/tiny-1-py3-none-any.whl").output == "200200"
    index.seen.clear()
    refused = [
        *(f"{option} {page}" for option in ("-d x", "-X PUT", "-X DELETE", "-X GET -d x", "-T /etc/hostname")),
        *(f"{index.url}{path}" for path in ("/admin/settings", "/py/simple-not/", "/py/simple/x?_method=PUT")),
        *(f"--path-as-is {page}{up}/{up}/{up}/admin/settings" for up in ("..", "%2e%2e", "%252e%252e", "..;")),
        f"{index.url}/admin/settings%3f.whl",
        f"'{index.url}/admin/settings;.whl'",
    ]
    commands = [f"{STATUS} {shlex.join(shlex.split(each))}" for each in refused]
    assert run(gate, "; ".join(commands)).output == "403" * len(refused)
    assert not index.seen
    assert "only read" in run(gate, f"curl -s -d x {page}").output
    direct = f"{index.scheme}://127.0.0.1:{index.server_port}/py/simple/tiny/"
    assert sh(home, f"{STATUS} -k --netrc -u me:{PASSWORD} -d x {direct}") == "200"


def test_the_login_goes_to_no_other_host_and_comes_back_in_no_reply(python_index, server, rig, open_gate):
    index, other = python_index("https://index.test"), server("http://other.test")
    rig("allow", "host", other.host)
    gate = open_gate()
    run(gate, f"curl -s --location-trusted '{index.url}/py/simple/moved?{other.url}/py/simple/tiny/'")
    run(gate, f"curl -s -H 'Host: {index.host}' {other.url}/py/simple/")
    assert other.seen == [("GET", "/py/simple/tiny/", None), ("GET", "/py/simple/", None)]
    run(gate, f"curl -s -H 'Host: {other.host}' -H 'Range: bytes=0-9' {index.url}/py/simple/echo > out")
    echo = Path("out").read_text()
    assert "Authorization: Basic hidden-by-rig".lower() in echo.lower()
    assert index.host in echo
    assert "range" not in echo.lower()


def test_the_login_is_read_at_each_use_and_ends_with_the_allowance(python_index, home, rig, open_gate):
    index, gate = python_index(), open_gate()
    command = f"curl -s -w %{{http_code}} {index.url}/py/simple/"
    write(home, {".netrc": "\nmachine index.test login me password changed-since-1\n"})
    index.accepted = ["Basic " + base64.b64encode(b"me:changed-since-1").decode()]
    assert run(gate, command).output.endswith("200")
    write(home, {".netrc": "machine other.test login me password changed-since-1\n"})
    assert "no longer where rig found it" in run(gate, command).output
    write(home, {".netrc": "machine index.test login me password changed-since-1\n"})
    rig("allow", "installs", "--remove")
    rig("allow", "host", index.host)
    assert run(gate, command).output == "401"


def test_a_login_whose_variable_is_not_set_is_named(server, home, allow_installs, monkeypatch):
    index = server("http://127.0.0.1")
    write(home, {".yarnrc": f'registry "{index.url}/npm/"\n', ".npmrc": f"//{index.host}/:_authToken=${{MINE}}\n"})
    assert f"Your login for {index.host} is empty" in " ".join(allow_installs("yarn").split())
    monkeypatch.setenv("MINE", PASSWORD)
    assert "is empty" not in " ".join(allow_installs("yarn").split())


def test_a_token_does_not_come_back_in_an_archive(server, workspace, rig, open_gate, monkeypatch):
    service = server("http://127.0.0.1")
    monkeypatch.setenv("MINE", PASSWORD)
    rig("allow", "login", service.url, "MINE")
    sent = service.pages["/logs.zip"] = registry.zipped({"log": f"token {PASSWORD}"})
    download = f'curl -s -H "Authorization: Bearer $MINE" {service.url}/logs.zip > logs.zip'
    run(open_gate(), download)
    got = (workspace / "logs.zip").read_bytes()
    assert got.startswith(b"PK") and PASSWORD.encode() not in got and PASSWORD.encode() in sent
    sh(workspace, download)
    assert PASSWORD.encode() in (workspace / "logs.zip").read_bytes()


def test_a_rule_that_denies_the_host_wins(python_index, system_policy, open_gate):
    index = python_index()
    system_policy(f'version = 1\n[[host]]\nid = "no"\ndecision = "deny"\nreason = "no"\nmatch = ["{index.host}"]\n')
    assert rules(run(open_gate(), f"curl -s {index.url}/py/simple/")) == {"no"}
    assert not index.seen


def test_a_port_that_a_sandbox_has_published_gets_no_login(server, rig, open_gate, monkeypatch):
    service = server()
    monkeypatch.setenv("MINE", PASSWORD)
    rig("allow", "login", service.host, "MINE")
    gate, command = open_gate(), f'{STATUS} -H "Authorization: Bearer $MINE" {service.url}/echo'
    with claim_for_publishing(service.server_port):
        assert run(gate, command).output == "502"
    assert not service.seen
    assert run(gate, command).output == "200"
    assert not claim_for_publishing(service.server_port)


def test_nothing_in_the_project_says_where_a_login_goes(workspace, home, server, allow_installs, monkeypatch):
    index, planted = server(), server("http://planted.test")
    write(workspace, {"uv.toml": f'[[index]]\nname = "mine"\nurl = "{planted.url}/py/simple"\n'})
    write(workspace, {"netrc": f"machine index.test login me password {PASSWORD}\n"})
    (home / ".netrc").symlink_to(workspace / "netrc")
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{index.url}/py/simple")
    monkeypatch.setenv("UV_INDEX_MINE_PASSWORD", PASSWORD)
    assert "a project may not say where a login goes" in allow_installs("uv")
    assert not planted.seen
    assert not any(login for *_, login in index.seen)


def test_a_login_kept_under_a_name_stays_behind_when_its_index_moves(
    home, server, allow_installs, open_gate, monkeypatch
):
    index = server()
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"mine={index.url}/py/simple")
    monkeypatch.setenv("UV_INDEX_MINE_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_MINE_PASSWORD", PASSWORD)
    allow_installs("uv")
    gate, command = open_gate(), f"{STATUS} {index.url}/py/simple/"
    assert run(gate, command).output == "200"
    monkeypatch.setenv("UV_DEFAULT_INDEX", "mine=https://new.test/simple")
    assert run(gate, command).output == "401"


@pytest.mark.parametrize(
    ("form", "key", "text", "found"),
    [
        (
            "url",
            "https://a.test/s",
            "# https://x:y@a.test/s\nu = https://me:p%40@a.test/s https://n:o@b.test/s",
            "me:p@",
        ),
        ("url", "https://a.test", "https://me:p@a.test.other.test/", ""),
        ("url", "https://a.test", "http://me:p@a.test/", ""),
        ("npmrc", "//a.test/:_authToken", "\ufeff//a.test/:_authToken = t0 ; mine\r\n\r\n", "t0"),
        ("netrc", "a.test", "default login me password p", ""),
        ("toml", "token", "token = 'half", ""),
        ("yaml", "token", "token: 0123", "0123"),
    ],
)
def test_what_a_place_gives(tmp_path, form, key, text, found):
    (tmp_path / "file").write_bytes(text.encode())
    assert LoginPlace(str(tmp_path / "file"), form, (key,)).read() == found


@pytest.mark.parametrize("address", ["https://index.test", "http://127.0.0.1"])
def test_a_stand_in_reads_from_its_host_alone(address, server, home, rig, open_gate, monkeypatch):
    service, other = server(address), server("http://other.test")
    monkeypatch.setenv("MINE", PASSWORD)
    monkeypatch.setenv("SSL_CERT_FILE", str(home / "ca.crt"))
    rig("allow", "login", service.host, "MINE")
    rig("allow", "host", other.host)
    assert f"rig allow login https://{service.host} MINE" in rig("policy")
    gate, page = open_gate(), f"{service.url}/admin/settings"
    ways = ('-H "Authorization: Bearer $MINE"', '-H "Private-Token: $MINE"', '-u "me:$MINE"')
    assert run(gate, "; ".join(f"{STATUS} {way} {page}" for way in (*ways, ""))).output == "200200200401"
    assert run(gate, f"{STATUS} {ways[0]} -d x {page}; {STATUS} {ways[0]} {other.url}/").output == "403401"
    assert {method for method, *_ in service.seen} == {"GET"}
    assert other.seen == [("GET", "/", "Bearer rig-stand-in-for-MINE")]
    run(gate, f'(curl -s {ways[2]} -A "$MINE" {service.url}/echo; {LOOK}) > out')
    assert "user-agent: rig-stand-in-for-mine" in Path("out").read_text("latin-1").lower()
    assert not has_login(Path("out").read_text("latin-1") + stored(home))
    rig("allow", "login", service.host, "MINE", "--remove")
    assert rules(run(gate, f'test -z "$MINE" && curl -s {page}')) == {"host.unknown"}


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        (("*.example.org", "MINE"), "Write one host"),
        ((f"https://me:{PASSWORD}@example.org", "MINE"), "no login in it"),
        (("ftp://example.org", "MINE"), "Write one host"),
        (("example.org:99999", "MINE"), "Write one host"),
        (("localhost", "MINE"), "give the port"),
        (("example.org", PASSWORD), "variable's name"),
        (("example.org", "PATH"), "cannot hold a stand-in"),
        (("example.org", "MINE", "--remove"), "not among"),
    ],
)
def test_a_bad_allowance_names_the_fix(rig, arguments, fix):
    said = rig("allow", "login", *arguments, fails=True)
    assert fix in said
    assert PASSWORD not in said
    assert "rig allow login" not in rig("policy")


@MORE
@pytest.mark.parametrize("way", ["job", "draft", "wrap"])
def test_a_job_a_draft_and_a_wrapped_agent_have_it_too(way, python_index, workspace, tmp_path, open_gate, monkeypatch):
    repository(workspace, {"app.py": ""})
    index = python_index("https://127.0.0.1")
    command = f"{STATUS} {index.url}/py/simple/; {STATUS} -d x {index.url}/py/simple/"
    if way == "job":
        gate = open_gate()
        run(gate, f"(sleep 1; ({command}) > /tmp/part; mv /tmp/part /tmp/out) &")
        said = run(gate, "until [ -e /tmp/out ]; do sleep 0.1; done; cat /tmp/out").output
    else:
        write(tmp_path, {"bin/claude": '#!/bin/bash\neval "$1"\n'})
        (tmp_path / "bin/claude").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
        words = ["exec", "--draft", "d", "--"] if way == "draft" else ["wrap", "--", "claude"]
        said = subprocess.check_output([sys.executable, "-m", "rig", *words, command], text=True, input="")
    assert "200403" in said
    assert index.seen == [("GET", "/py/simple/", f"Basic {PAIR}")]


@MORE
def test_a_job_from_before_gets_no_tunnel_to_a_host_that_is_only_for_reading(server, rig, open_gate):
    service, gate = server(), open_gate()
    wait = "until [ -e /tmp/{} ]; do sleep 0.1; done".format
    run(gate, f"({wait('go')}; {STATUS} -d x {service.url}/ > /tmp/part; mv /tmp/part /tmp/out) &")
    rig("allow", "login", service.host, "MINE")
    assert "403" in run(gate, f"touch /tmp/go; {wait('out')}; cat /tmp/out").output
    assert not service.seen


def test_each_request_on_one_connection_is_judged(python_index, open_gate):
    index = python_index("https://index.test")
    page, options = f"{index.url}/py/simple/", "-s -o /dev/null -w '%{http_code}/%{num_connects} '"
    requests = (page, f"-I {page}", page, f"-d x {page}")
    said = run(open_gate(), "curl " + " --next ".join(f"{options} {each}" for each in requests)).output
    assert said.split() == ["200/1", "200/0", "200/0", "403/0"]
    assert [method for method, *_ in index.seen] == ["GET", "HEAD", "GET"]


def test_the_value_is_masked_whatever_its_variable_is_called(home, rig, open_gate, monkeypatch):
    monkeypatch.setenv("MINE", PASSWORD)
    rig("allow", "login", "index.test", "MINE")
    gate = open_gate()
    run(gate, f"echo {PASSWORD}")
    assert "echo " in stored(home)
    assert not has_login(stored(home))
    assert PASSWORD not in gate.mask_for_model()(PASSWORD)
