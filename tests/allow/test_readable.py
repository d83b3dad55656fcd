"""`rig allow readable` hands a file or folder to the next call, and to a job or a wrapped agent that is running."""

import os
import subprocess

import pytest
from support import repository, run, sh, wait_for, write
from wrap.scene import RIG

from rig import Call

SECRET = "TOKEN=canary-0123456789\n"


def job_that_runs_orders(gate, home):
    """Returns a function that has the job run a command, with no call of the gate's meanwhile."""
    loop = "until [ -e order ]; do sleep 0.01; done; mv order doing; bash doing > said 2>&1; mv said done"
    assert run(gate, f"cd /tmp; (while :; do {loop}; done) > /dev/null 2>&1 &").exit_code == 0
    [tmp] = home.glob(".local/state/rig/*/private/tmp")

    def order(command):
        (tmp / "done").unlink(missing_ok=True)
        (tmp / "next").write_text(command)
        (tmp / "next").rename(tmp / "order")
        wait_for((tmp / "done").exists)
        return (tmp / "done").read_text()

    return order


def test_one_file_is_shown_and_not_its_neighbours(home, open_gate, rig):
    write(home, {"Downloads/shot.png": "picture", "Downloads/tax.pdf": "canary"})
    gate, read = open_gate(), "cat ~/Downloads/*; echo x >> ~/Downloads/shot.png; ls ~/Downloads"
    rig("allow", "readable", "~/Downloads/shot.png")
    output = run(gate, read).output
    assert output.startswith("picture") and "Read-only" in output and "tax" not in output
    assert "until it ends" in rig("allow", "readable", "~/Downloads/shot.png", "--remove")
    after = run(gate, "cat ~/Downloads/shot.png")
    assert after.exit_code and "picture" not in after.output
    assert "canary" in sh(home, read)


def test_a_policy_cannot_show_a_secret_file_by_any_name(home, open_gate):
    write(home, {".ssh/config": SECRET, "app/.env": SECRET, "plain": "shown"})
    (home / "innocent").symlink_to("app/.env")
    names = ["~/.ssh/config", "~/app/.env", "~/innocent", "~/plain"]
    write(home, {".config/rig/policy.toml": f"version = 1\n[paths]\nreadable = {names}\n"})
    read = f"cat {' '.join(names)}"
    output = run(open_gate(), read).output
    assert "shown" in output and "canary" not in output and sh(home, read).count("canary") == 3


@pytest.mark.more
def test_a_running_job_is_handed_files_and_folders(home, tmp_path, open_gate, rig):
    write(home, {"Downloads/a b.log": "first", "data/table": "rows", "data/in/.env": SECRET, "data/.ssh/id": SECRET})
    order = job_that_runs_orders(gate := open_gate(), home)
    assert "No such file" in order("cat ~/Downloads/'a b.log'")
    rig("allow", "readable", "~/Downloads/a b.log")
    wait_for(lambda: order("cat ~/Downloads/'a b.log'") == "first")
    sh(home, "echo -n second > new; mv new 'Downloads/a b.log'")
    wait_for(lambda: order("cat ~/Downloads/'a b.log'") == "second")
    rig("allow", "readable", "~/data")
    read = "cat ~/data/in/.env ~/data/.ssh/id ~/data/table"
    output = order(f"until [ -e ~/data/table ]; do {read}; done; {read}; touch ~/data/x ~/Downloads/'a b.log' /x")
    assert "rows" in output and "canary" not in output and output.count("Read-only") == 3
    assert sh(home, read).count("canary") == 2
    assert "is running" in gate.submit(Call("job", {"number": 1})).output


def test_a_planted_link_does_not_redirect_what_is_handed_over(home, workspace, open_gate, rig):
    write(home, {"Downloads/note": "handed", "data/table": "rows", "real/keep": ""})
    order = job_that_runs_orders(gate := open_gate(), home)
    order(f"ln -s {workspace} ~/Downloads; ln -s {home}/real ~/data")
    rig("allow", "readable", "~/Downloads/note")
    rig("allow", "readable", "~/data")
    wait_for(lambda: order("cat ~/Downloads/note ~/data/table") == "handedrows")
    assert order(f"ls -A {workspace}") == "" == run(gate, "ls -A").output
    assert os.listdir(home / "real") == ["keep"]


def test_a_folder_that_holds_the_project_never_covers_it(home, open_gate, rig, monkeypatch):
    write(home, {"code/app/a/b/c/d/.env": SECRET, "code/lib/file": "library", "note": "handed"})
    monkeypatch.chdir(home / "code/app")
    order = job_that_runs_orders(open_gate(folder=home / "code/app"), home)
    assert "Restart" in rig("allow", "readable", "~/code")
    rig("allow", "readable", "~/note")
    wait_for(lambda: order("cat ~/note") == "handed")
    output = order("cd ~/code/app; cat a/b/c/d/.env; touch made && echo written")
    assert "canary" not in output and "written" in output


@pytest.mark.more
def test_a_wrapped_agent_is_handed_a_file(home, workspace, rig):
    repository(workspace, {"a": "a"})
    write(home, {"Downloads/shot.png": "picture\n"})
    script = "echo ready; timeout 20 sh -c 'until cat ~/Downloads/shot.png 2> /dev/null; do sleep 0.02; done'"
    argv = [*RIG, "wrap", "--", "sh", "-c", script]
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as agent:
        assert agent.stdout.readline() == "ready\n"
        rig("allow", "readable", "~/Downloads/shot.png")
        assert agent.stdout.readline() == "picture\n"


def test_a_name_that_is_not_utf8_is_refused_in_words(home, workspace):
    (file := home / os.fsdecode(b"shot\xff.png")).touch()
    done = subprocess.run([*RIG, "allow", "readable", file], cwd=workspace, capture_output=True, text=True)
    assert done.returncode == 2 and "Rename it first" in done.stderr


@pytest.mark.parametrize(
    "name", [".claude.json", ".claude.json.backup", ".local/share/opencode/auth.json", ".qwen/oauth_creds.json"]
)
def test_an_agents_login_is_not_shown(home, workspace, open_gate, name):
    write(home, {name: SECRET, "plain": "shown"})
    done = subprocess.run([*RIG, "allow", "readable", home / name], cwd=workspace, capture_output=True, text=True)
    assert done.returncode == 2 and "is a secret file" in done.stderr
    write(home, {".config/rig/policy.toml": f"version = 1\n[paths]\nreadable = ['~/{name}', '~/plain']\n"})
    output = run(open_gate(), f"cat ~/plain ~/{name}").output
    assert "shown" in output and "canary" not in output


def test_a_file_that_is_secret_by_its_content_is_refused(home, rig, open_gate):
    write(home, {"other/app.json": '{"password": "Zx81kPw04mm"}'})
    assert "holds a secret" in rig("allow", "readable", str(home / "other/app.json"), fails=True)
    read = "cat ~/other/app.json"
    assert "Zx81kPw04mm" not in run(open_gate(), read).output and "Zx81kPw04mm" in sh(home, read)
