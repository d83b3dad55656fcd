"""Installs from the user's own mirrors, which are servers on the loopback here."""

import hashlib
import json
import os
import pwd
import shutil
import socket
import sys
import zipfile
from pathlib import Path

import pytest
from support import remedies, rules, run, sh, write

from rig.core.store.ledger import Grant
from rig.tools import installs

PASSWORD, TOKEN = "canary-password", "canary0123456789token"
PIP_INSTALL = "pip install -q --no-compile -t vendor tiny"


@pytest.fixture
def only(monkeypatch):
    """Leave the other package managers out, since they would look for their public indexes."""

    def keep(name):
        for other in set(installs.MANAGERS) - {name}:
            monkeypatch.setitem(installs.MANAGERS, other, lambda setup: None)

    return keep


def python_index(serve, certificate=None):
    index, files = serve("index.test", certificate), serve("files.test", certificate)
    with zipfile.ZipFile(files.folder / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    for name in ("pip", "tiny"):
        link = f"{name}-1-py3-none-any.whl"
        write(index.folder, {f"simple/{name}/index.html": f'<a href="{files.url}/{link}">{link}</a>'})
    return index, files


def all_that_is_visible(gate):
    return run(gate, "env; grep -rs '' /run/rig/installs ~").output


@pytest.mark.more
def test_pip_installs_from_a_private_mirror_with_its_own_authority(
    workspace, home, open_gate, rig, serve, authority, only
):
    only("pip")
    index, files = python_index(serve, authority)
    url = f"https://me:{PASSWORD}@{index.host}/simple"
    write(home, {".config/pip/pip.conf": f"[install]\nindex-url = {url}\ncert = {authority}\n"})
    gate = open_gate()
    assert remedies(run(gate, PIP_INSTALL)) == ["The user can allow it from now on with: rig allow installs"]
    assert not index.seen
    said = rig("allow", "installs")
    assert f"with downloads from {files.host}" in said
    assert "stay outside the sandbox" in said
    assert "anything that it can read" in said
    gate.asked.clear()
    result = run(gate, PIP_INSTALL)
    assert (workspace / "vendor/tiny.py").exists(), result.output
    assert not gate.asked
    everything = (
        said
        + all_that_is_visible(gate)
        + rig("policy")
        + next(home.glob(".local/state/rig/*/allowed.json")).read_text()
    )
    assert "BEGIN CERTIFICATE" in everything
    assert PASSWORD not in everything
    assert "PRIVATE KEY" not in everything
    for command in ("sudo pip install x", "apt-get install x", "npm publish", "pip install x; brew install x"):
        assert "rig exec --outside" in run(gate, command).output
    rig("allow", "installs", "--remove")
    assert rules(run(gate, PIP_INSTALL)) == {"command.install"}
    assert index.host not in all_that_is_visible(gate)


@pytest.mark.more
def test_an_approved_install_is_one_question_and_lasts_one_command(workspace, open_gate, serve, monkeypatch):
    index, _ = python_index(serve)
    monkeypatch.setenv("PIP_INDEX_URL", f"{index.url}/simple")
    monkeypatch.setenv("PIP_TRUSTED_HOST", "index.test files.test")
    gate = open_gate("once")
    result = run(gate, PIP_INSTALL)
    assert (workspace / "vendor/tiny.py").exists(), result.output
    assert [[each.rule for each in question.verdicts] for question in gate.asked] == [
        ["command.install", "host.indexes"]
    ]
    gate.answer = "no"
    index.seen.clear()
    assert rules(run(gate, f"curl -s {index.url}/page")) == {"host.unknown"}
    # An older rig asked about the command alone, so that answer opens no host.
    command = f"pip install --help >/dev/null; curl -s {index.url}/page"
    gate.core.store.ledger.grant([Grant("command.install", command, "installs packages")])
    assert rules(run(gate, command)) == {"host.unknown"}
    assert not index.seen


def test_nothing_in_the_workspace_has_a_say(workspace, home, serve, monkeypatch, tmp_path):
    planted = "[global]\nindex-url = http://planted.test/simple\n"
    program = f"#!/bin/sh\ntouch {tmp_path}/ran\n"
    write(workspace, {"pip.conf": planted, "bin/pip": program, "sitecustomize.py": f"open('{tmp_path}/ran', 'w')"})
    (workspace / "bin/pip").chmod(0o755)
    write(home, {".config/pip/pip.conf": f"[global]\nindex-url = http://mine.test/{TOKEN}/simple\n"})
    monkeypatch.setenv("PATH", f"{workspace}/bin:bin:{os.environ['PATH']}")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(workspace / "pip.conf"))
    monkeypatch.setenv("PYTHONPATH", str(workspace))
    monkeypatch.setattr(installs.links, "learn_download_hosts", lambda *_: None)
    found = installs.combined(installs.discover([workspace], ["pip"]))
    assert found.hosts == ("mine.test:80",)
    assert TOKEN not in repr(found)
    assert not (tmp_path / "ran").exists()
    assert "planted.test" in sh(workspace, f"{sys.executable} -m pip config list")
    assert (tmp_path / "ran").exists()


def test_an_index_cannot_open_another_part_of_the_network(workspace, serve, monkeypatch):
    index, files = python_index(serve)
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{index.url}/simple")
    assert installs.combined(installs.discover([workspace], ["uv"])).hosts == (index.host, files.host)
    files.seen.clear()
    resolve = socket.getaddrinfo

    def index_seems_elsewhere(host, port, *args, **options):
        # A lookup with no port is never connected to.
        is_only_a_look = host == "index.test" and port is None
        return [(0, 0, 0, "", ("192.0.2.1", 0))] if is_only_a_look else resolve(host, port, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", index_seems_elsewhere)
    (setup,) = installs.discover([workspace], ["uv"])
    assert installs.combined([setup]).hosts == (index.host,)
    assert f"rig allow host {files.host}" in setup.notes[0]
    assert not files.seen


def test_a_settings_file_with_a_credential_is_hidden_where_the_sandbox_shows_it(
    tmp_path, open_gate, rig, serve, only, monkeypatch
):
    only("uv")
    index, _ = python_index(serve)
    write(tmp_path, {"etc/uv/uv.toml": f'[[index]]\nurl = "http://me:{PASSWORD}@{index.host}/simple"\ndefault = true'})
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path / "etc"))
    rig("allow", "readable", str(tmp_path / "etc"))
    gate, look = open_gate(), f"cat {tmp_path}/etc/uv/uv.toml /run/rig/installs/uv/uv.toml"
    assert PASSWORD in run(gate, look).output
    rig("allow", "installs")
    output = run(gate, look).output
    assert PASSWORD not in output
    assert f"{index.url}/simple" in output


@pytest.mark.more
def test_npm_installs_with_no_audit_and_only_the_registry_gets_the_token(workspace, home, open_gate, rig, serve, only):
    only("npm")
    index, files = serve("index.test"), serve("files.test")
    write(files.folder, {"package/package.json": '{"name": "tiny", "version": "1.0.0"}'})
    sh(files.folder, "tar czf tiny.tgz package")
    version = {"name": "tiny", "version": "1.0.0", "dist": {"tarball": f"{files.url}/tiny.tgz"}}
    page = json.dumps({"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}})
    write(index.folder, {"ms": page, "tiny": page})
    write(home, {".npmrc": f"registry={index.url}/\n//{index.host}/:_authToken={TOKEN}\n"})
    write(workspace, {"package.json": "{}", ".npmrc": "@mine:registry=http://planted.test/\n"})
    said = rig("allow", "installs")
    assert f"read from {index.url} with your login" in said
    assert "planted" not in said
    gate = open_gate()
    result = run(gate, "npm install tiny")
    assert (workspace / "node_modules/tiny/package.json").exists(), result.output
    assert not gate.asked
    assert TOKEN not in all_that_is_visible(gate) + str(files.seen)
    assert TOKEN in str(index.seen)
    # With no login the door does not look inside, so only the setting keeps the audit from the index.
    write(home, {".npmrc": f"registry={index.url}/\n"})
    rig("allow", "installs")
    run(gate, "npm install tiny")
    assert "POST" not in str(index.seen)
    run(gate, "npm install --audit tiny")
    assert "POST" in str(index.seen)


@pytest.mark.more
def test_cargo_fetches_from_a_mirror(workspace, home, open_gate, rig, serve, only, monkeypatch):
    only("cargo")
    assert shutil.which("cargo")
    monkeypatch.setenv("RUSTUP_HOME", os.environ.get("RUSTUP_HOME", f"{pwd.getpwuid(os.getuid()).pw_dir}/.rustup"))
    index, files = serve("index.test"), serve("files.test")
    manifest = '[package]\nname = "{}"\nversion = "1.0.0"\n'
    write(files.folder, {"tiny-1.0.0/Cargo.toml": manifest.format("tiny"), "tiny-1.0.0/src/lib.rs": ""})
    sh(files.folder, "tar czf tiny.crate tiny-1.0.0")
    checksum = hashlib.sha256(Path(files.folder, "tiny.crate").read_bytes()).hexdigest()
    entry = {"name": "tiny", "vers": "1.0.0", "deps": [], "features": {}, "cksum": checksum}
    write(index.folder, {"config.json": f'{{"dl": "{files.url}/{{crate}}.crate"}}', "ti/ny/tiny": json.dumps(entry)})
    mirror = f'[source.crates-io]\nreplace-with = "mine"\n[source.mine]\nregistry = "sparse+{index.url}/"\n'
    write(home, {".cargo/config.toml": f'{mirror}[registry]\ntoken = "{TOKEN}"\n'})
    write(workspace, {"Cargo.toml": manifest.format("app") + '[dependencies]\ntiny = "1"\n', "src/lib.rs": ""})
    rig("allow", "installs")
    gate = open_gate()
    result = run(gate, "cargo fetch")
    assert (result.exit_code, gate.asked) == (0, []), result.output
    assert "GET /tiny.crate" in str(files.seen)
    assert TOKEN not in run(gate, "env; cat /.cargo/* ~/.cargo/config.toml").output
