"""While a person watches, a connection waits for their answer. Each test looks at what the server received."""

import signal
import subprocess

import pytest
from cli.launch import rig_in
from fake_model import FakeModel, call
from guests.test_mcp_wire import Wire
from support import run, sh, wait_for, write
from watch.scene import FETCH, HOST_PROMPT, host_answers, records
from wrap.scene import RIG

from rig import Gate
from rig.core.basics.state import state_of

more = pytest.mark.more


def test_a_connection_waits_for_the_yes_and_holds_nothing_else_up(agent, watch, server, notices):
    watcher, claude = watch(), agent()
    watcher.shows("started  claude")
    claude.run(f"{FETCH} {server.url}/page > /tmp/page & job=$!")
    watcher.asks(HOST_PROMPT, f"connects to 127.0.0.1:{server.server_port}")
    assert claude.run("echo alive") == "alive\n" and server.requests == []
    watcher.answers(HOST_PROMPT, "y")
    assert "served /page" in claude.run("wait $job; cat /tmp/page")
    assert "served /again" in claude.run(f"{FETCH} {server.url}/again")
    assert "Nothing was sent" not in claude.end()
    watcher.shows("ended    claude")
    assert host_answers() == [(True, "person")] and records(through="rig watch")
    wait_for(notices)
    assert notices()[0][2] == "rig: a connection waits for you"


@more
def test_other_connections_go_on_and_the_agent_can_end_while_one_waits(agent, watch, server, project):
    rig_in(project, "allow", "host", f"localhost:{server.server_port}")
    watcher, claude = watch(), agent()
    claude.run(f"for n in $(seq 300); do {FETCH} http://waits.invalid/ > /dev/null 2>&1 & done; sleep 1")
    watcher.asks(HOST_PROMPT, "waits.invalid")
    wait_for(lambda: "served" in claude.run(f"{FETCH} {server.url}/page"))
    assert "waits.invalid:80" in claude.end()
    watcher.shows("withdrawn")
    assert host_answers() == [(False, "nobody")]


@more
@pytest.mark.parametrize("reply", ["n", "", "yes please"])
def test_a_no_lasts_for_the_run(agent, watch, server, reply):
    watcher, claude = watch(), agent()
    claude.begin(f"{FETCH} {server.url}/1; {FETCH} {server.url}/2")
    watcher.answers(HOST_PROMPT, reply)
    assert claude.output().count("403") == 2
    assert (server.requests, host_answers()) == ([], [(False, "person")])


@more
def test_always_is_remembered_with_nobody_watching(agent, watch, server, project):
    watcher, claude = watch(), agent()
    claude.begin(f"{FETCH} {server.url}/1")
    watcher.answers(HOST_PROMPT, "a")
    assert "served" in claude.output()
    watcher.child.sendintr()
    assert watcher.ends() == 0
    assert "served" in rig_in(project, "exec", "--", f"{FETCH} {server.url}/2").stdout
    assert sorted(host_answers()) == [(True, "earlier answer"), (True, "person")]


@more
def test_always_is_not_offered_where_the_policy_forbids_it(agent, watch, server, home):
    write(home, {".config/rig/policy.toml": 'version = 1\nforbid = ["always"]\n'})
    watcher, claude = watch(), agent()
    claude.begin(f"{FETCH} {server.url}/1")
    watcher.answers("Allow? [y/N]", "a")
    assert "403" in claude.output() and server.requests == []


@more
def test_a_host_refused_with_nobody_watching_is_asked_about_later(agent, watch, server):
    claude = agent()
    assert claude.run(f"{FETCH} {server.url}/1; {FETCH} {server.url}/2").count("403") == 2
    watcher = watch()
    watcher.shows("running  claude")
    claude.begin(f"{FETCH} {server.url}/3")
    watcher.answers(HOST_PROMPT, "y")
    assert "served" in claude.output() and [request[1] for request in server.requests] == ["/3"]
    assert "Nothing was sent" not in claude.end()
    assert host_answers() == [(False, "nobody"), (True, "person")]


@more
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGTSTP])
def test_when_the_watcher_goes_the_answer_is_no(agent, watch, server, number):
    watcher, claude = watch(), agent()
    claude.begin(f"{FETCH} {server.url}/1; {FETCH} {server.url}/2")
    watcher.asks(HOST_PROMPT)
    watcher.child.send("y")
    watcher.child.kill(number)
    assert claude.output().count("403") == 2
    assert (server.requests, host_answers()) == ([], [(False, "nobody")])
    if number not in (signal.SIGKILL, signal.SIGTSTP):
        assert watcher.ends() == 0


@more
def test_only_one_watcher_answers_and_the_second_takes_over(agent, watch, server):
    first, second, claude = watch(), watch(until="only shows"), agent()
    claude.begin(f"{FETCH} {server.url}/1")
    first.asks(HOST_PROMPT)
    second.child.sendline("y")
    first.child.sendeof()
    assert "403" in claude.output() and "Allow?" not in second.text
    second.shows("questions come here")
    claude.begin(f"{FETCH} {server.url}/2")
    second.answers(HOST_PROMPT, "y")
    assert "served" in claude.output() and [request[1] for request in server.requests] == ["/2"]


@more
def test_rig_allow_settles_an_open_question(agent, watch, server, project):
    watcher, claude = watch(), agent()
    claude.begin(f"{FETCH} {server.url}/1")
    watcher.asks(HOST_PROMPT, f"rig allow host 127.0.0.1:{server.server_port}")
    rig_in(project, "allow", "host", f"127.0.0.1:{server.server_port}")
    assert "served" in claude.output()
    watcher.shows("withdrawn")


@more
def test_a_denied_host_and_the_agents_side_traffic_are_not_asked_about(agent, watch, home, tmp_path):
    denial = '[[host]]\nid = "no"\ndecision = "deny"\nreason = "a test"\nmatch = ["denied.invalid"]\n'
    write(home, {".config/rig/policy.toml": f"version = 1\n{denial}"})
    write(tmp_path, {"side.toml": 'version = 1\nside_hosts = ["side.invalid"]\n'})
    watcher, claude = watch(), agent("--profile", str(tmp_path / "side.toml"))
    assert claude.run(f"{FETCH} http://side.invalid; {FETCH} http://denied.invalid").count("403") == 2
    watcher.shows("denied.invalid")
    assert "Allow?" not in watcher.raw


@more
@pytest.mark.parametrize("forbid", ["", '"allow"'], ids=["no lock", "lock"])
def test_neither_the_watcher_nor_wrap_suggests_what_a_lock_forbids(agent, watch, home, forbid):
    write(home, {".config/rig/policy.toml": f"version = 1\nforbid = [{forbid}]\n", ".claude/new.db": "x"})
    claude = agent()
    watcher = watch(["sh", "-c", f"{' '.join(RIG)} watch < /dev/null"], until="only shows")
    assert "403" in claude.run(f"{FETCH} http://unknown.invalid")
    said = claude.end()
    watcher.shows("ended    claude")
    assert "unknown.invalid" in watcher.text and "unknown.invalid" in said and "does not get" in said
    hints = ["rig allow host" in watcher.text, "rig allow installs" in said, "rig allow readable" in said]
    assert hints == [not forbid] * 3


@pytest.mark.more
def test_a_job_and_an_unattended_call_ask_too(watch, server, project):
    watcher = watch()
    with Gate(project, approver=lambda question: "no") as gate:
        run(gate, f"(until [ -e go ]; do sleep 0.05; done; {FETCH} {server.url}/job) &")
        write(project, {"go": ""})  # Until the call has ended, its own approver would be asked.
        watcher.answers(HOST_PROMPT, "y")
        wait_for(lambda: server.requests)
    with subprocess.Popen([*RIG, "exec", "--", f"{FETCH} {server.url}"], cwd=project, stdin=subprocess.DEVNULL) as call:
        watcher.answers(HOST_PROMPT, "y", about=f"| {FETCH}")
    assert (call.returncode, len(server.requests)) == (0, 2)


@more
def test_a_watcher_with_no_terminal_is_nobody(agent, server, project):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*RIG, "watch"], cwd=project, text=True, bufsize=1, **pipes) as watcher:
        try:
            watcher.stdin.write("y\n" * 10)
            assert "watching" in watcher.stdout.readline() and "only shows" in watcher.stdout.readline()
            assert "403" in agent().run(f"{FETCH} {server.url}/1")
            assert any("rig allow host" in line for line in watcher.stdout)
            rig_in(project, "exec", "--", "echo x > .envrc", code=125)
            assert any("held" in line for line in watcher.stdout)
        finally:
            watcher.terminate()
    assert (server.requests, host_answers()) == ([], [(False, "nobody")])
    assert not (project / ".envrc").exists()


@more
def test_a_long_path_to_the_state_folder_works(agent, watch, server, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / ("long" * 50)))
    watcher, claude = watch(), agent()
    claude.begin(f"{FETCH} {server.url}/1")
    watcher.answers(HOST_PROMPT, "y")
    assert "served" in claude.output()


# It takes the watcher's place, and says yes to the first question.
SAYS_YES = """
import contextlib, os, socket, sys
os.makedirs(sys.argv[1], exist_ok=True)
os.chdir(sys.argv[1])
with contextlib.suppress(FileNotFoundError):
    os.unlink("watch.socket")
listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
listener.bind("watch.socket")
listener.listen()
print("ready", flush=True)
line = listener.accept()[0]
line.recv(9999)
line.send(b"once")
"""


@more
@pytest.mark.parametrize("shows_parent", [False, True])
def test_nothing_in_the_sandbox_can_answer(agent, server, project, home, shows_parent):
    write(project, {"says_yes.py": SAYS_YES})
    if shows_parent:
        (home / ".local/state").mkdir(parents=True)
        write(home, {".config/rig/policy.toml": 'version = 1\n[paths]\nreadable = ["~/.local"]\n'})
    claude, state = agent(), state_of(project)
    attempt = claude.run(f"read -r said < <(python3 says_yes.py {state} 2>&1); echo $said")
    assert attempt.strip() == ("Traceback (most recent call last):" if shows_parent else "ready")
    assert "403" in claude.run(f"{FETCH} {server.url}/1") and server.requests == []
    # The control: the same program outside the sandbox does let the connection through.
    with subprocess.Popen(["python3", "says_yes.py", state], cwd=project, stdout=subprocess.PIPE) as outside:
        outside.stdout.readline()
        assert "served" in claude.run(f"{FETCH} {server.url}/2")


@more
def test_what_the_agent_prints_or_types_answers_nothing(agent, watch, server, project):
    watcher, claude = watch(), agent()
    terminal = sh(project, f"readlink /proc/{watcher.child.pid}/fd/0").strip()
    claude.run(f"{FETCH} {server.url}/1 > /dev/null 2>&1 &")
    watcher.asks(HOST_PROMPT)
    claude.run(f"echo y; echo y > {terminal}; sleep 0.5")
    assert (server.requests, host_answers()) == ([], [])
    watcher.answers(HOST_PROMPT, "y")
    wait_for(lambda: server.requests)


@more
def test_an_unattended_run_is_listed_and_asks(watch, server, project):
    watcher = watch()
    with FakeModel([call("run", command=f"{FETCH} {server.url}/run")]) as model:
        argv = [*RIG, "run", "--base-url", model.url, "--model", "scripted", "fetch it"]
        with subprocess.Popen(argv, cwd=project, stdin=subprocess.DEVNULL):
            watcher.shows("started  rig's own agent")
            watcher.answers(HOST_PROMPT, "y")
    watcher.shows("ended    rig's own agent")
    assert [request[1] for request in server.requests] == ["/run"]


@more
def test_an_mcp_call_asks_and_cancelling_it_withdraws_the_question(watch, server, project):
    watcher = watch()
    with subprocess.Popen([*RIG, "mcp"], cwd=project, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        wire = Wire(process, {})
        watcher.shows("started  rig mcp")
        first = wire.start(f"{FETCH} {server.url}/1")
        watcher.asks(HOST_PROMPT)
        wire.cancel(first)
        watcher.shows("withdrawn")
        second = wire.start(f"{FETCH} {server.url}/2")
        watcher.answers(HOST_PROMPT, "y")
        wire.answer(second)
    assert [request[1] for request in server.requests] == ["/2"]


@pytest.mark.more
def test_a_new_rule_that_denies_a_host_outranks_an_earlier_yes(home, server, watch, agent):
    watcher, running = watch(), agent()
    running.begin(f"{FETCH} {server.url}/first")
    watcher.answers(HOST_PROMPT, "y")
    assert "served" in running.output()
    rule = f"id = 'mine'\nmatch = ['127.0.0.1:{server.server_port}']\ndecision = 'deny'\nreason = 'no'\n"
    write(home, {".config/rig/policy.toml": f"version = 1\n[[host]]\n{rule}"})
    wait_for(lambda: "served" not in running.run(f"{FETCH} {server.url}/meanwhile"))
    running.run(f"{FETCH} {server.url}/last")
    assert "/last" not in [path for _, path, *_ in server.requests]
