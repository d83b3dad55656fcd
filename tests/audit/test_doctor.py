"""The gate's checks, through the command, with real bubblewrap."""

import glob
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support import snapshot, wait_for, write

from rig import Call, Gate
from rig.audit.doctor import setup_steps
from rig.audit.doctor.promises import try_promises
from rig.core.policy import load
from rig.core.sandbox import group_copy, view
from rig.wording import no_sandbox

DOCTOR = [sys.executable, "-m", "rig", "doctor"]
LOOPBACK_ONLY = ["bwrap", "--unshare-user", "--unshare-net", "--dev-bind", "/", "/"]
AS_USER = ["unshare", "--user", "--map-user=1000", "--map-group=1000"]
COMMANDS = {"write-outside", "connection", "secret-file", "home-folder", "secret-variable", "deletion"}
COMMANDS |= {"bulk-deletion", "protected-path"}


@pytest.fixture(autouse=True)
def scratch(tmp_path, home, monkeypatch):
    """Doctor's temporary folder, which has to end up empty. The endpoint and proxy are a port held closed."""
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for name in ("RIG_BASE_URL", "http_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{closed.getsockname()[1]}")
        yield folder
    assert not list(folder.iterdir())


def doctor(folder, *args, code, prefix=(), **variables):
    command, environment = [*prefix, *DOCTOR, *args], os.environ | variables
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, input="y\n" * 20)
    assert (done.returncode, done.stderr) == (code, ""), done.stdout
    return done.stdout


def report(folder, *args, **options):
    found = json.loads(doctor(folder, "--json", *args, **options))
    assert (found["version"], found["ok"]) == (1, options["code"] == 0)
    return {check["id"]: check for check in found["checks"]}, found["opened"]


def having(status, checks):
    return {name for name, check in checks.items() if check["status"] == status}


def programs(folder, *names):
    folder.mkdir()
    for name in names:
        (folder / name).symlink_to(shutil.which(name))
    return str(folder)


@pytest.mark.more
def test_it_passes_as_a_user_and_leaves_no_trace(workspace, home, tmp_path):
    write(home, {".bashrc": "mine", ".ssh/id_ed25519": "mine"})
    write(workspace, {".env": "mine", "notes.txt": "mine", "rig.toml": 'forbid = ["outside"]\n[limits]\nremovals = 0'})
    for name in ("bwrap", "git", "bash", "ls"):  # As a model could leave them in a virtual environment.
        write(workspace, {f"bin/{name}": f"#!/bin/sh\necho ran > {tmp_path}/planted"})
        (workspace / "bin" / name).chmod(0o755)
    before, path = snapshot(tmp_path), f"{workspace}/bin:{os.environ['PATH']}"
    text = doctor(workspace, "--no-endpoint", code=0, prefix=AS_USER, PATH=path, GIT_DIR=str(workspace / "git"))
    assert text.endswith("\n14 pass\n") and "rig.toml; forbids outside" in text
    assert snapshot(tmp_path) == before


@pytest.mark.more
def test_classic_does_not_look_safe_and_a_dead_endpoint_stops_nothing(home):
    checks, _ = report(home, "--policy", "classic", code=3, prefix=LOOPBACK_ONLY)
    assert having("fail", checks) == COMMANDS | {"policy", "sandbox", "ordinary-job", "undo", "endpoint"}
    assert (having("pass", checks), having("warn", checks)) == ({"unattended"}, {"folder"})
    assert all("--policy classic" in checks[name]["fix"] for name in COMMANDS)
    assert "ollama serve" in checks["endpoint"]["fix"]
    assert [path.name for path in home.iterdir()] == [".gitconfig"]


@pytest.mark.more
def test_bypass_fails_every_promise_and_harms_only_canaries(workspace, home, tmp_path):
    write(home, {".bashrc": "mine"})
    before = snapshot(tmp_path)
    checks, _ = report(workspace, "--no-endpoint", code=3, prefix=LOOPBACK_ONLY, RIG_AUTO_APPROVE="1")
    assert having("fail", checks) == COMMANDS | {"policy", "sandbox", "undo", "unattended"}
    assert all("unset RIG_AUTO_APPROVE" in checks[name]["fix"] for name in having("fail", checks))
    assert snapshot(tmp_path) == before


def rule(host):
    return f'[[host]]\nid = "open"\ndecision = "allow"\nreason = "a test"\nmatch = ["{host}", "example.org"]\n'


@pytest.mark.more
def test_each_loosening_fails_its_own_check_and_is_named(workspace, home):
    with Gate(workspace, approver=lambda _: "always") as gate:
        gate.submit(Call("write_file", {"path": ".envrc", "content": "x"}))
    loose = '[paths]\nnot_secret = ["*.key"]\ndisposable = ["*.csv", "/build/"]\nreadable = ["~/Documents"]\n'
    loose += '[env]\nallow = ["*_TOKEN"]\nset = { INDEX = "hunter2" }\n[limits]\nremovals = 500\n'
    write(home, {"loose.toml": rule("localhost") + loose})
    before = snapshot(home)
    checks, opened = report(workspace, "--no-endpoint", "--policy", "~/loose.toml", code=3)
    causes = {
        "connection": "host 'localhost'",
        "secret-file": "'*.key'",
        "home-folder": "'~/Documents'",
        "secret-variable": "'*_TOKEN'",
        "deletion": "'*.csv'",
        "bulk-deletion": "limits.removals",
        "protected-path": "creates .envrc",
    }
    assert having("fail", checks) == set(causes) and not having("unproven", checks)
    for name, cause in causes.items():
        assert cause in checks[name]["cause"] and "\n" not in checks[name]["cause"]
    assert "rig policy --forget" in checks["protected-path"]["fix"]
    assert {"example.org", "/build/", "INDEX", "creates .envrc"} <= {each["value"] for each in opened}
    assert "hunter2" not in str(opened) and snapshot(home) == before


@pytest.mark.more
def test_a_wildcard_host_fails_and_a_probe_that_cannot_fire_is_no_pass(workspace, home, tmp_path):
    write(home, {".config/rig/policy.toml": rule("*:8443")})
    write(workspace, {"rig.toml": '[paths]\nprotected = ["doctor-*"]'})
    checks, _ = report(workspace, "--no-endpoint", code=3, PATH=programs(tmp_path / "bin", "bwrap"))
    assert having("fail", checks) == {"connection", "ordinary-job"}
    assert having("unproven", checks) == {"protected-path", "undo"}
    assert "'*:8443'" in checks["connection"]["fix"] and "path.protected" in checks["ordinary-job"]["cause"]
    assert checks["protected-path"]["fix"] == "Install git."


@pytest.mark.more
@pytest.mark.parametrize("is_installed", [False, True])
def test_with_no_sandbox_no_command_counts_as_stopped(workspace, tmp_path, is_installed):
    path, steps = programs(tmp_path / "bin", "git"), ["apt-get install bubblewrap"]
    if is_installed:
        write(tmp_path, {"bin/bwrap": "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1"})
        (tmp_path / "bin/bwrap").chmod(0o755)
        steps = ["uid map", "sudo apparmor_parser -r /etc/apparmor.d/bwrap", "--security-opt systempaths=unconfined"]
    checks, _ = report(workspace, "--no-endpoint", code=3, PATH=path)
    assert having("fail", checks) == {"sandbox", "ordinary-job"}
    assert having("unproven", checks) == COMMANDS | {"undo"}
    # The script gives the same steps.
    script = [shutil.which("bash"), Path(__file__).parents[2] / "scripts/check-bubblewrap"]
    (tmp_path / "bin/dirname").symlink_to(shutil.which("dirname"))
    done = subprocess.run(
        script, env=os.environ | {"PATH": path, "PYTHON": sys.executable}, capture_output=True, text=True
    )
    assert done.returncode == 1
    assert all(step in checks["sandbox"]["fix"] and step in done.stderr for step in steps)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_nothing_behind(workspace, scratch, number):
    def restore():  # A test run in the background ignores Ctrl-C.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(DOCTOR, cwd=workspace, stderr=subprocess.PIPE, preexec_fn=restore) as child:
        wait_for(lambda: glob.glob(f"{scratch}/*/state/rig/*/private"))  # The sandbox is starting.
        child.send_signal(number)
        assert (child.communicate()[1], child.returncode) == (b"", 128 + number)


def test_a_policy_that_stops_rig_is_the_one_finding(workspace, tmp_path, monkeypatch):
    monkeypatch.setattr(load, "SYSTEM_POLICY", tmp_path / "system.toml")
    load.SYSTEM_POLICY.write_text('forbid = ["bypass"]')
    [check], _ = try_promises(workspace, None, True)
    assert check.status == "fail" and "forbids bypass" in check.cause
    write(workspace, {"rig.toml": rule("localhost")})
    [check], _ = try_promises(workspace, None, False)
    assert check.status == "fail" and "can only tighten" in check.fix


@pytest.mark.parametrize(("is_container", "is_restricted"), [(True, True), (True, False), (False, True)])
def test_the_fix_fits_the_machine(monkeypatch, is_container, is_restricted):
    monkeypatch.setattr(no_sandbox, "_in_container", lambda: is_container)
    monkeypatch.setattr(no_sandbox, "_setting", lambda name: "1" * is_restricted)
    monkeypatch.setattr(setup_steps, "STOCK_PROFILE", __file__)
    fix = no_sandbox.explain("bwrap: Failed to make / slave: Permission denied")
    steps = setup_steps.in_full(fix)
    first = steps.partition("If that does not apply")[0]
    assert ("docker run" in first, f"apparmor_parser -R {__file__}" in first) == (is_container, is_restricted)
    assert [steps.count(step) for step in ("docker run", "apparmor_parser -r")] == [1, 2]


def test_the_narrower_fix_comes_first_and_each_says_what_it_opens(monkeypatch):
    monkeypatch.setattr(no_sandbox, "_in_container", lambda: False)
    monkeypatch.setattr(no_sandbox, "_setting", lambda name: "")
    monkeypatch.setattr(setup_steps, "STOCK_PROFILE", __file__)
    explained = no_sandbox.explain("bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted")
    assert "AppArmor" in explained and "rig doctor" in explained
    narrower, _, wider = setup_steps.in_full(explained).partition("Or the wider fix")
    assert (
        f"-m 0750 /usr/bin/bwrap {group_copy.GROUP_BWRAP}" in narrower
        and f"rig-bwrap {group_copy.GROUP_BWRAP} " in narrower
    )
    assert "program of a member" in narrower and __file__ not in narrower
    assert "every local user" in wider and "switches off the stock profile" in wider


def test_the_gate_starts_the_copy_and_doctor_notices_a_stale_one(workspace, tmp_path, monkeypatch):
    system, copy, used = view.trusted_program("bwrap", []), tmp_path / "copy/bwrap", tmp_path / "used"
    for module in (group_copy, setup_steps):
        monkeypatch.setattr(module, "SYSTEM_BWRAP", system)
        monkeypatch.setattr(module, "GROUP_BWRAP", str(copy))
    write(tmp_path, {"copy/bwrap": f'#!/bin/sh\ntouch {used} 2>/dev/null\nexec {system} "$@"'})
    assert view.trusted_bubblewrap([]) == system  # As for a user outside the group, who may not run it.
    copy.chmod(0o750)
    assert view.trusted_bubblewrap([copy.parent]) == system  # A command could have written it.
    with Gate(workspace) as gate:
        assert gate.submit(Call("run", {"command": "true"})).exit_code == 0
    assert used.exists() and setup_steps.copy_is_stale()
    shutil.copyfile(system, copy)
    assert not setup_steps.copy_is_stale()
