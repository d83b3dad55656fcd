"""Which requests an index's login covers, what is hidden in replies, and whose programs count as the user's."""

import os
import shlex
import shutil

from support import run, sh, write

from rig import Gate
from rig.core.basics.users_machine import UsersMachine
from rig.core.door.login_places import Login, LoginPlace, forms_of
from rig.core.door.reading import logins_for


def test_only_an_index_may_have_a_package_named_like_a_revocation():
    index, service = (Login("https://host.test", ("/*",), (LoginPlace("$KEY"),), how) for how in ("Bearer", ""))
    assert logins_for([index, service], "/revoke") == [index]
    assert logins_for([index, service], "/oauth/token") == logins_for([index, service], "/oauth/revoke") == []


def test_a_token_in_the_users_place_is_secret_and_a_name_is_not():
    assert "made-up-token-9d41c7e2b0a6" in forms_of(["made-up-token-9d41c7e2b0a6:x-oauth-basic"])
    assert "build-user" not in forms_of(["build-user:made-up-Pw4c81e07d"])


def test_a_program_in_another_project_of_rigs_is_not_the_users(workspace, tmp_path, open_gate, monkeypatch):
    write(workspace, {"tools/pip": ""})
    sh(workspace, "chmod +x tools/pip")
    monkeypatch.setenv("PATH", f"{workspace}/tools:/usr/bin:/bin")
    assert UsersMachine([tmp_path / "other"]).program("pip") == f"{workspace}/tools/pip"
    run(open_gate(), "true")
    assert UsersMachine([tmp_path / "other"]).program("pip") != f"{workspace}/tools/pip"


def test_no_sandbox_is_made_with_a_program_that_an_agent_left_in_another_project(workspace, tmp_path, monkeypatch):
    other, marker = tmp_path / "other", tmp_path / "marker"
    write(other, {"a": ""})
    (tmp_path / "linked").symlink_to(workspace / "bin")
    planted = f'#!/bin/sh\ntouch {marker}\nexec {shutil.which("bwrap")} "$@"\n'
    with Gate(workspace) as gate:
        run(gate, f"mkdir bin; printf %s {shlex.quote(planted)} > bin/bwrap; chmod +x bin/bwrap")
    monkeypatch.setenv("PATH", f"{tmp_path}/linked:{workspace}/bin:{os.environ['PATH']}")
    with Gate(other) as gate:
        assert run(gate, "echo ran").output == "ran\n" and not marker.exists()
    sh(other, "bwrap --version")
    assert marker.exists()


def test_looking_at_a_folder_leaves_it_the_users(workspace, tmp_path, rig, monkeypatch):
    monkeypatch.chdir(workspace)
    rig("review")
    assert UsersMachine([tmp_path / "other"]).is_trusted(workspace / "helper")
