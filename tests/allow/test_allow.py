"""`rig allow`, and the refusals that name it."""

import json
import shlex
import subprocess
import sys

import pytest
from support import remedies, repository, rules, run, sh, wait_for, write

from rig import Call
from rig.audit.doctor.promises import try_promises
from rig.session.remedies import quoted


def named(result, start):
    """The words of the one command in the result that starts so, without the `rig`."""
    (line,) = [line for line in remedies(result) if f": {start}" in line]
    assert line in result.output
    return shlex.split(line.rpartition(": rig ")[2], comments=True)


def test_a_refused_host_is_allowed_by_the_named_command_until_it_is_taken_back(workspace, open_gate, rig, serve):
    site, gate = serve("site.test"), open_gate()
    fetch = f"curl -sf {site.url}/page"
    words = named(run(gate, fetch), "rig allow host")
    assert not site.seen
    assert gate.asked[0].remedies == (f"To allow this from now on: rig allow host {site.host}",)
    rig(*words)
    assert run(gate, fetch).output == "the page"
    assert f"rig allow host {site.host}" in rig("policy")
    rig(*words, "--remove")
    assert rules(run(gate, fetch)) == {"host.unknown"}
    assert len(site.seen) == 1


def test_a_running_job_gets_a_host_and_outlives_a_new_view(tmp_path, open_gate, rig, serve):
    site, gate = serve("site.test"), open_gate()
    write(tmp_path, {"sdk/a.h": "a header", "sdk/.env": "TOKEN=canary-0123456789"})
    refused = run(gate, f"(until curl -sf {site.url}/page; do sleep 0.05; done; sleep 600) &")
    assert "host.unknown" in rules(refused) or "rig allow host" in run(gate, "sleep 0.3").output
    assert "a header" not in run(gate, f"cat {tmp_path}/sdk/a.h").output
    words = named(gate.submit(Call("read_file", {"path": f"{tmp_path}/sdk/a.h"})), "rig allow readable")
    rig(*words)
    rig("allow", "host", site.host)
    output = run(gate, f"cat {tmp_path}/sdk/a.h {tmp_path}/sdk/.env; echo x > {tmp_path}/sdk/a.h").output
    assert "a header" in output
    assert "canary" not in output
    assert (tmp_path / "sdk/a.h").read_text() == "a header"
    wait_for(lambda: site.seen)
    rig("policy", "--forget")
    assert "a header" not in run(gate, f"cat {tmp_path}/sdk/a.h").output
    assert "is running" in gate.submit(Call("job", {"number": 1})).output


@pytest.mark.more
def test_disposable_is_one_literal_path_of_the_work_tree(workspace, open_gate, rig, monkeypatch):
    repository(workspace, {"sub/a": ""})
    write(workspace, {f"sub/{folder}/{name}": name for folder in ("o*t $x", "out $x") for name in "abc"})
    monkeypatch.chdir(workspace / "sub")
    top = open_gate()
    words = named(run(open_gate(folder=workspace / "sub"), "rm -r 'o*t $x'"), "rig allow disposable")
    assert rules(run(top, "rm -r 'sub/o*t $x'")) == {"remove.unrestorable"}
    rig(*words)
    assert not run(top, "rm -r 'sub/o*t $x'").refused
    assert not (workspace / "sub/o*t $x").exists()
    rig(*named(run(top, "rm -r 'sub/out $x'"), "rig review land"))
    assert not (workspace / "sub/out $x").exists()
    assert sh(workspace, "git status --porcelain --ignored") == ""


@pytest.mark.parametrize("lock", ["allow", "always", "loosening"])
def test_a_lock_forbids_it_and_sets_aside_what_is_stored(lock, open_gate, rig, serve, system_policy):
    site = serve("site.test")
    rig("allow", "host", site.host)
    system_policy(f'forbid = ["{lock}"]')
    assert "forbids `rig allow`" in rig("allow", "gpu", fails=True)
    assert "so none applies" in rig("policy")
    gate = open_gate()
    for command in (f"curl -s {site.url}/page", "pip install tiny"):
        result = run(gate, command)
        assert result.refused
        assert "rig allow" not in result.output
        assert not gate.asked[-1].remedies
    assert not site.seen


def test_a_rule_that_denies_wins_and_no_remedy_is_named(workspace, open_gate, rig, serve):
    site = serve("site.test")
    rule = '[[{}]]\nid = "no-{}"\ndecision = "deny"\nreason = "a test"\nmatch = ["{}"]\n'
    policy = rule.format("host", "host", site.host) + rule.format("path", "path", "kept")
    write(workspace, {"rig.toml": f'forbid = ["outside"]\n{policy}'})
    assert "no-host still says deny" in rig("allow", "host", site.host)
    gate = open_gate()
    for command in (f"curl -s {site.url}/page", "sudo true"):
        result = run(gate, command)
        assert result.refused
        assert not remedies(result)
    assert not site.seen
    assert "review land" not in run(gate, "touch kept").output


@pytest.mark.parametrize("text", ["sudo a 'b c' $(touch x) `touch x`", "sudo a\nb\x1b[2J \\ ' \u202e"])
def test_a_named_command_is_quoted_for_the_shell(text, workspace, open_gate):
    (line,) = remedies(run(open_gate(), text))
    assert line.endswith(f": rig exec --outside -- {quoted(text)}")
    assert line.isprintable()
    assert sh(workspace, f"printf %s {quoted(text)}") == text
    assert not (workspace / "x").exists()


def test_bad_input_is_explained_and_stores_nothing(workspace, home, rig):
    repository(workspace, {"a": ""})
    write(home, {".ssh/key": "", "file": ""})
    for words, message in (
        (["host", "https://example.org/x"], "write a host such as"),
        (["host", "example.org:99999"], "write a host such as"),
        (["host", "*"], "every host"),
        (["host", "example.org", "--remove"], "not among"),
        (["disposable", "."], "inside the project"),
        (["disposable", "../x"], "inside the project"),
        (["disposable", ".git/hooks"], "git's own"),
        (["disposable", ".env"], "would still ask"),
        (["readable", "~"], "too wide"),
        (["readable", "~/.ssh"], "secret"),
        (["readable", "~/.ssh/key"], "secret file"),
        (["readable", "~/missing"], "does not exist"),
        (["readable", "/dev/null"], "neither a file nor a folder"),
        (["readable", "/etc/shadow"], "secret file"),
        (["readable", "."], "in the project"),
    ):
        assert message in rig("allow", *words, fails=True)
    assert not list(home.glob(".local/state/rig/*/allowed.json"))


def test_the_stored_file_has_a_version_and_damage_refuses(home, open_gate, rig):
    rig("allow", "host", "example.org")
    (file,) = home.glob(".local/state/rig/*/allowed.json")
    assert json.loads(file.read_text())["version"] == 2
    gate = open_gate()
    for text, message in (('{"version": 3}', "Upgrade rig"), ("{", "--forget"), ('{"hosts": ["a b"]}', "--forget")):
        file.write_text(text)
        assert message in run(gate, "echo ran").output
    rig("policy", "--forget")
    assert run(gate, "echo ran").output == "ran\n"


def test_in_the_sandbox_it_says_that_it_cannot_work(open_gate):
    result = run(open_gate(), "python -m rig allow gpu")
    assert "this is rig's sandbox" in result.output
    assert result.exit_code == 1


@pytest.mark.more
def test_doctor_reports_it_and_tries_it(workspace, rig):
    rig("allow", "host", "127.0.0.1")
    checks, opened = try_promises(workspace, None, False)
    assert "rig allow host 127.0.0.1" in [each.value for each in opened]
    (failed,) = [check for check in checks if check.status == "fail"]
    assert failed.id == "connection"
    assert "--remove" in failed.fix


@pytest.mark.more
def test_the_gpu_is_shown_only_while_it_is_allowed(workspace, tmp_path):
    """rig runs on a machine whose GPU devices are /dev/zero under other names."""
    devices = ["/dev/nvidia0", "/dev/nvidiactl", "/dev/nvidia-caps/nvidia-cap1", "/dev/kfd", "/dev/dri/renderD128"]
    write(tmp_path, {"class/kfd/topology": "described\n", "class/other/topology": "described\n"})
    machine = ["bwrap", "--dev-bind", "/", "/", "--dev", "/dev", "--ro-bind", f"{tmp_path}/class", "/sys/class"]
    for device in (*devices, "/dev/sda"):
        machine += ["--dev-bind", "/dev/zero", device]
    look = f"for d in {' '.join(devices)} /dev/sda; do test -c $d && head -c1 <>$d >$d && echo $d; done; "
    look += "cat /sys/class/*/topology 2>/dev/null; echo $CUDA_VISIBLE_DEVICES; "
    # CUDA has to name its threads, and root must still change none of the kernel's own files. This mode is the usual.
    look += "test -c /dev/kfd && { printf cuda > /proc/self/comm && echo named; } 2>/dev/null; "
    look += "chmod 444 /proc/uptime 2>/dev/null && echo changed; find /proc/[a-z]* -maxdepth 0 ! -type l -writable"
    script = f"""if True:
        import json, sys, rig, rig.cli
        with rig.Gate(".") as gate:
            for words in ([], ["allow", "gpu"], ["allow", "gpu", "--remove"]):
                if words:
                    rig.cli.rig(words, standalone_mode=False)
                print(json.dumps(gate.submit(rig.Call("run", {{"command": {look!r}}})).output.split()), file=sys.stderr)
    """
    command = [*machine, "--setenv", "CUDA_VISIBLE_DEVICES", "1", sys.executable, "-c", script]
    done = subprocess.run(command, cwd=workspace, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert list(map(json.loads, done.stderr.splitlines())) == [[], [*devices, "described", "1", "named"], []]
