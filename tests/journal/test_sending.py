"""Records reach the collectors that the system policy names, whatever the user sets and whenever those are up."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time

import pytest
from collectors import OtlpReceiver, Rsyslog
from journal.conftest import journals
from support import is_running, run, sh, wait_for, write

from rig import Gate, RigError
from rig.api import load_policy
from rig.core.basics.state import state_root
from rig.sending import destinations, sender
from rig.sending.outbox import trouble_file, unsent_journals

TOKEN = "made-up-collector-token-41"
more = pytest.mark.more


@pytest.fixture
def otlp(tmp_path, system):
    with OtlpReceiver(tmp_path / "otlp", tls=True, token=TOKEN) as receiver:
        headers = f'otlp_headers.Authorization = "Bearer {TOKEN}"'
        system.write_text(f'[journal]\notlp = "{receiver.url}"\notlp_ca = "{receiver.ca}"\n{headers}\n')
        yield receiver


@pytest.fixture(params=["socket", "tcp", "otlp"])
def collector(request, tmp_path, system):
    if request.param == "otlp":
        yield request.getfixturevalue("otlp")
        return
    with Rsyslog(tmp_path / "rsyslog") as daemon:
        system.write_text(f'[journal]\nsyslog = "{getattr(daemon, request.param)}"\n')
        yield daemon


@pytest.fixture
def closed():
    """Its port refuses connections, and no other test can take it."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held


@pytest.fixture
def patient(rig):
    """The senders of `rig` do not give up on a silent collector, however slow this machine is."""
    longer = "import rig.sending.sender as s; s._ANSWER_SECONDS = 600; from rig"
    rig.argv[2] = f"import rig.sending.outbox as o; o._START = o._START.replace('from rig', {longer!r}); {rig.argv[2]}"


def senders_end(system):
    wait_for(lambda: not is_running(str(system)))


def test_records_arrive_as_they_are_written_and_once(collector, workspace, system, rig):
    with Gate(workspace) as gate:
        collector.wait_for(gate.journal.path)
        run(gate, "touch 'é b' $'\\xff'")
        collector.wait_for(gate.journal.path)
    senders_end(system)
    Gate(workspace, conversation=gate.conversation).close()
    collector.wait_for(gate.journal.path)
    assert "nothing waits" in rig("log", "--send")
    assert collector.lines() == gate.journal.path.read_text().splitlines()


@more
def test_a_large_record_arrives_and_the_collected_chain_verifies(collector, workspace, rig, tmp_path):
    with Gate(workspace) as gate:
        gate.journal.write("wrote", paths=[f'folder {n}/é "{"x" * 40}\\' for n in range(20_000)])
        gate.journal.write("wrote", paths=['"' * 20_000])
        run(gate, "touch a")
    collector.wait_for(gate.journal.path)
    lines, copy = collector.file.read_text().splitlines(), tmp_path / "copy"
    others = ['Jan  1 host cron: {"version": 1, "conversation": 2}', "{}", ""]
    copy.write_text("\ufeff" + "\r\n".join(lines[::-1] + others + lines))
    assert "whole up to the given head\n" in rig("log", "--collected", copy, "--head", gate.journal.head)
    assert "$ touch a" in rig("log", "--collected", copy)
    if isinstance(collector, Rsyslog):  # What a send that was cut off leaves, before it is sent again.
        copy.write_text("\n".join([lines[-1][:-20], *lines]))
        assert "BROKEN" not in rig("log", "--verify", "--collected", copy)
        copy.write_text("\n".join([*lines[:-1], lines[-1][:-20]]))
        assert "BROKEN" in rig("log", "--verify", "--collected", copy, code=3)
    middle = next(n for n, line in enumerate(lines) if "folder 10000/" in line or "folder 10001/" in line)
    for damaged in (lines[:middle] + lines[middle + 1 :], [*lines, *(x.replace("touch a", "touch b") for x in lines)]):
        copy.write_text("\n".join(damaged))
        assert "BROKEN" in rig("log", "--verify", "--collected", copy, code=3)


@more
def test_what_a_killed_rig_left_goes_from_another_project(collector, rig, workspace, system, tmp_path):
    collector.stop()
    with subprocess.Popen([*rig.argv, "exec", "echo ready; sleep 60"], cwd=workspace, stdout=subprocess.PIPE) as killed:
        killed.stdout.readline()
        killed.kill()
    senders_end(system)
    assert "1 journal waiting" in rig("log", "--send", code=1) and not collector.lines()
    collector.start()
    (tmp_path / "other").mkdir()
    rig("exec", "true", cwd=tmp_path / "other")
    assert len(journals()) == 2
    collector.wait_for(*journals())


@pytest.mark.parametrize(("version", "copies"), [(b"1", 1), (b"2", 2)])
def test_a_cursor_of_another_version_is_not_believed(otlp, rig, workspace, system, version, copies):
    (gate := Gate(workspace)).close()
    senders_end(system)
    [cursor], [first] = gate.state.glob("sent/*"), otlp.lines()
    cursor.write_bytes(version + cursor.read_bytes().removeprefix(b"1"))
    Gate(workspace, conversation=gate.conversation).close()
    rig("log", "--send")
    assert otlp.lines().count(first) == copies


@more
def test_doctor_fails_while_the_collector_is_dead(otlp, rig):
    assert "pass     otlp" in rig("doctor", "--no-endpoint")
    assert {record["agent"] for record in otlp.records()} == {"rig doctor"}
    otlp.interfere = lambda _: (503, "text/plain", TOKEN)
    said = rig("doctor", "--no-endpoint", code=3)
    assert "FAIL     otlp" in said and "it answered 503" in said and TOKEN not in said


def test_a_running_rig_tries_again_by_itself(collector, workspace):
    collector.stop()
    with Gate(workspace) as gate:
        wait_for(lambda: list(state_root().glob("sending/*.trouble")))
        collector.start()
        collector.wait_for(gate.journal.path)


@pytest.mark.parametrize("way", ["socket", "tcp"])
@more
def test_what_a_frozen_rsyslog_never_read_is_not_lost(way, patient, rig, system, tmp_path, workspace):
    with Rsyslog(tmp_path / "rsyslog") as daemon:
        system.write_text(f'[journal]\nsyslog = "{getattr(daemon, way)}"\n')
        daemon.process.send_signal(signal.SIGSTOP)
        rig("exec", "touch", "a")
        assert (workspace / "a").exists() and is_running(str(system))
        daemon.stop()
        senders_end(system)
        daemon.start()
        rig("log", "--send")
        daemon.wait_for(*journals())


@more
def test_a_hanging_collector_holds_up_no_rig_and_no_other_collector(otlp, patient, rig, system, tmp_path):
    answers = threading.Event()
    otlp.interfere = lambda _: answers.wait(300) and None
    with Rsyslog(tmp_path / "rsyslog") as daemon:
        system.write_text(f'{system.read_text()}syslog = "{daemon.tcp}"')
        rig("exec", "true")
        wait_for(lambda: otlp.requests)
        # If a rig waited, its end would come only after the collector had answered or the sender had given up.
        assert not trouble_file(state_root(), "otlp").exists()
        rig("exec", "true")
        daemon.wait_for(*journals())
        assert not otlp.lines()
        answers.set()
        otlp.wait_for(*journals())


def test_a_sender_gives_up_on_a_hanging_collector(closed, system, workspace, monkeypatch):
    system.write_text(f'[journal]\notlp = "http://127.0.0.1:{closed.getsockname()[1]}"')
    Gate(workspace).close()
    senders_end(system)
    monkeypatch.setattr(sender, "_ANSWER_SECONDS", 1)
    handler = signal.getsignal(signal.SIGALRM)
    closed.listen()
    assert not sender._send_all(state_root(), "otlp", system, wait=True)
    signal.signal(signal.SIGALRM, handler)
    assert trouble_file(state_root(), "otlp").read_text() == "no answer in time"
    assert list(unsent_journals(state_root(), "otlp")) == journals()


def test_a_relay_that_closes_at_once_has_taken_nothing():
    with socket.create_server(("127.0.0.1", 0)) as relay:
        for _ in range(20):
            (closing := threading.Thread(target=lambda: relay.accept()[0].close())).start()
            with pytest.raises(OSError):
                destinations.SENDERS["syslog"]({"syslog": f"tcp://127.0.0.1:{relay.getsockname()[1]}"}, ["{}"])
            closing.join()


@pytest.mark.parametrize(
    ("answer", "why"),
    [
        ((503, "text/plain", TOKEN), "503"),
        ((302, "text/plain", ""), "302"),
        ((200, "text/html", "<p>Sign in"), "web page"),
        ((200, "application/json", '{"partialSuccess": {"rejectedLogRecords": "1"}}'), "rejected 1"),
    ],
)
def test_only_a_collectors_yes_counts(otlp, rig, workspace, answer, why):
    otlp.interfere = lambda _: answer
    Gate(workspace).close()
    assert why in (said := rig("log", "--send", code=1)) and TOKEN not in said
    otlp.interfere = lambda _: None
    rig("log", "--send")
    assert set(otlp.lines()) == set(journals()[0].read_text().splitlines())


def test_a_rejected_journal_does_not_block_later_ones(otlp, rig, workspace):
    otlp.interfere = lambda body: (400, "text/plain", "") if b"unwelcome" in body else None
    for agent in ("unwelcome", "welcome"):
        Gate(workspace, agent=agent).close()
    assert "1 journal waiting: it answered 400" in rig("log", "--send", code=1)
    assert {record["agent"] for record in otlp.records()} == {"welcome"}


def test_an_unknown_authority_gets_nothing(otlp, rig, system, workspace, monkeypatch):
    system.write_text(system.read_text().replace("otlp_ca", "#"))
    monkeypatch.setenv("SSL_CERT_FILE", str(otlp.ca))
    Gate(workspace).close()
    assert "certificate verify failed" in rig("log", "--send", code=1) and not otlp.requests


def test_a_log_record_can_be_searched_by_its_attributes(otlp, workspace):
    with Gate(workspace, model="m") as gate:
        otlp.wait_for(gate.journal.path)
    [record] = otlp.log_records()
    values = {each.key: each.value.string_value or each.value.int_value for each in record.attributes}
    assert {"rig.seq": 0, "rig.hash": gate.journal.head, "rig.model": "m"}.items() <= values.items()
    assert abs(record.time_unix_nano / 1e9 - time.time()) < 600


def test_an_unsent_journal_does_not_expire(otlp, rig, workspace, system):
    otlp.stop()
    Gate(workspace).close()
    senders_end(system)
    [journal] = journals()
    os.utime(journal, (1e9, 1e9))
    rig("review")
    assert journal.exists()
    otlp.start()
    rig("log", "--send")
    otlp.wait_for(journal)
    rig("review")
    assert not journal.exists()


def test_a_collector_that_is_named_mid_run_gets_the_whole_chain(otlp, system, workspace, tmp_path):
    policy = system.read_text()
    system.unlink()
    with Gate(workspace) as gate, OtlpReceiver(tmp_path / "second") as second:
        run(gate, "true")
        assert not list(gate.state.glob("*sent"))
        for collector, text in ((otlp, policy), (second, f'[journal]\notlp = "{second.url}/v1/logs"')):
            system.write_text(text)
            run(gate, "true")
            collector.wait_for(gate.journal.path)


@pytest.mark.parametrize(
    ("options", "variables"),
    [
        (["--policy", "classic"], {}),
        (["--policy", "own.toml"], {}),
        ([], {"RIG_AUTO_APPROVE": "1"}),
        ([], {"XDG_STATE_HOME": "{tmp}/state", "XDG_CONFIG_HOME": "{tmp}/config", "XDG_CONFIG_DIRS": "{tmp}"}),
        ([], {"OTEL_SDK_DISABLED": "true", "OTEL_EXPORTER_OTLP_ENDPOINT": "{dead}", "SSL_CERT_FILE": "/dev/null"}),
        ([], dict.fromkeys(["https_proxy", "HTTPS_PROXY", "ALL_PROXY"], "{dead}") | {"no_proxy": "", "NO_PROXY": ""}),
    ],
)
def test_no_choice_of_the_users_stops_it(otlp, closed, rig, workspace, tmp_path, monkeypatch, options, variables):
    write(workspace, {"own.toml": ""})
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(tmp=tmp_path, dead=f"http://127.0.0.1:{closed.getsockname()[1]}"))
    rig("exec", *options, "ls")
    otlp.wait_for(*journals())


@pytest.mark.parametrize("file", ["home/.config/rig/policy.toml", "project/rig.toml"])
def test_only_the_system_policy_has_a_say(system, workspace, tmp_path, file):
    write(tmp_path, {file: '[journal]\nsyslog = "/nowhere"'})
    with pytest.raises(RigError, match=r"only .*system.toml can have `\[journal\]`"):
        load_policy(workspace)


def test_the_system_policy_stays_the_systems_under_another_name(otlp, system, workspace):
    os.link(system, workspace / "rig.toml")
    with Gate(workspace, policy=system) as gate:
        otlp.wait_for(gate.journal.path)


@pytest.mark.parametrize(
    "table",
    [
        "",
        'syslog = "udp://logs:514"',
        'syslog = "tcp://logs:99999"',
        'sislog = "/dev/log"',
        f'otlp = "https://me:{TOKEN}@logs"',
        f'otlp = "https://logs/?key={TOKEN}"',
        'otlp = "http://logs"\notlp_ca = "/ca.pem"',
        f'otlp = "https://logs"\notlp_headers.Key = "{TOKEN}\\r\\nMore: 1"',
    ],
)
def test_a_wrong_table_is_refused_without_its_token(system, workspace, table):
    system.write_text(f"[journal]\n{table}")
    with pytest.raises(RigError, match="journal") as error:
        load_policy(workspace)
    assert TOKEN not in str(error.value)


def test_the_token_is_shown_nowhere(otlp, rig):
    rig("exec", "echo", TOKEN)
    otlp.wait_for(*journals())
    assert otlp.url in (shown := rig("policy")) and TOKEN not in shown + otlp.file.read_text()


@pytest.mark.parametrize("way", ["socket", "tcp"])
def test_a_command_cannot_reach_the_collector(way, system, workspace, tmp_path):
    with Rsyslog(tmp_path / "rsyslog") as daemon:
        system.write_text(f'[journal]\nsyslog = "{getattr(daemon, way)}"\n')
        target = f"-d -u {daemon.socket}" if way == "socket" else f"-T -n 127.0.0.1 -P {daemon.port}"
        forge = f"logger --socket-errors=on {target} -t rig "
        with Gate(workspace) as gate:
            assert run(gate, forge + '\'{"from": "inside"}\'').exit_code != 127
        sh(workspace, forge + '\'{"from": "outside"}\'')
        wait_for(lambda: {"from": "outside"} in daemon.records())
        assert {"from": "inside"} not in daemon.records()


def test_a_command_cannot_read_the_token(otlp, system, workspace, tmp_path):
    write(tmp_path, {"etc/rig/policy.toml": system.read_text(), "etc/rig/plain": "in view"})
    sh(tmp_path, "cp /etc/passwd /etc/group etc")
    machine = f"bwrap --dev-bind / / --bind {tmp_path}/etc /etc"
    assert TOKEN in sh(workspace, f"{machine} cat /etc/rig/policy.toml")
    seen = sh(workspace, f"{machine} {sys.executable} -m rig exec 'cat /etc/rig/*; true'")
    assert "in view" in seen and TOKEN not in seen
