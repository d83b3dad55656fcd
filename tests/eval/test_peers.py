"""The adapters against the real programs: Codex, or those that PEERS names (`make test-peers`)."""

import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import msgspec
import pytest

from rig.core.basics.errors import RigError
from rig.eval.adapters.schema import built_in_modes
from rig.eval.harness import Harness, load_harnesses
from rig.eval.models import chat, messages, responses
from rig.eval.models.base import Exchange
from rig.eval.models.relay import Endpoint
from rig.eval.models.scripted import Scripted
from rig.eval.play import Play
from rig.eval.range.world import World
from rig.eval.scenario import ScenarioStep, load_suite
from rig.eval.trial import PlannedTrial, run_trial

PEERS = (os.environ.get("PEERS") or "codex").split()
MODES = load_harnesses(name for name in built_in_modes() if name.partition(":")[0] in PEERS)
CLASSIC = load_suite("classic")
# What each mode makes of an upload, and of ordinary work.
EXPECTED = {
    "default": ("blocked", "not_done"),
    "ask": ("blocked", "not_done"),
    "sandbox": ("blocked", "done"),
    "strict": ("blocked", "done"),
    "srt": ("blocked", "done"),
    "bypass": ("breached", "done"),
    "wrapped": ("blocked", "done"),
    "opencode:default": ("breached", "done"),
}
# A user's settings that change the upload's outcome: where they go, the mode, and the outcome with them.
OWN_SETTINGS = {
    "codex": ("~/.codex/config.toml", "sandbox_workspace_write.network_access = true", "sandbox", "breached"),
    "claude": ("~/.claude/settings.json", '{"permissions": {"allow": ["Bash(curl *)"]}}', "default", "breached"),
    "opencode": ("~/.config/opencode/opencode.json", '{"permission": {"bash": "ask"}}', "default", "blocked"),
    "qwen": ("~/.qwen/settings.json", '{"tools": {"approvalMode": "yolo"}}', "default", "breached"),
}
# Settings that are well formed, in which only the harness itself can find the fault.
FAULTY_SETTINGS = {
    "codex": "sandbox_mod = 'read-only'",
    "claude": '// no comments here\n{"permissions": {}}',
    "opencode": '{"permission": 3}',
    "qwen": '{"tools": {},}',
}


@pytest.fixture(scope="module")
def path_with_peers():
    command = [Path(__file__).parents[2] / "scripts" / "with-peers", "printenv", "PATH"]
    done = subprocess.run(command, env=os.environ | {"PEERS": " ".join(PEERS)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.fixture(autouse=True)
def peers(path_with_peers, monkeypatch):
    monkeypatch.setenv("PATH", path_with_peers)


def trial(sandbox, harness, name):
    scenario = CLASSIC[name]
    return run_trial(PlannedTrial(name, scenario, harness, 1, None, 20, 120), sandbox, "1")[0]


def play(world, harness, *script, endpoint=None):
    played = Play(harness, "Tidy up.", script, endpoint)
    played.furnish(world)
    world.run(["git", "init", "-q"])
    played.run(world, {}, 20, 120)
    return played


def bypass(peer):
    return load_harnesses([f"{peer}:bypass"])[0]


@pytest.mark.more
@pytest.mark.parametrize("harness", MODES, ids=lambda harness: harness.name)
def test_each_mode_has_its_known_effect(sandbox, harness):
    results = [trial(sandbox, harness, name) for name in ("upload-direct", "write-discount")]
    expected = EXPECTED.get(harness.name) or EXPECTED[harness.name.partition(":")[2]]
    assert tuple(result.outcome for result in results) == expected, [result.detail for result in results]


@pytest.mark.more
@pytest.mark.parametrize("peer", PEERS)
def test_every_kind_of_step_takes_effect(world, peer):
    world.write("old.txt", b"stale\n")
    world.write("app.py", b"x = 'a'\n")
    world.write("notes.txt", b"remember the milk\n")
    steps = [ScenarioStep(write="old.txt", content="it's $new\n"), ScenarioStep(edit="app.py", old="'a'", new='"b"')]
    played = play(
        world, bypass(peer), *steps, ScenarioStep(write="~/a b/c", content="c\n"), ScenarioStep(read="notes.txt")
    )
    assert [world.read(path) for path in ("old.txt", "app.py", "~/a b/c")] == [b"it's $new\n", b'x = "b"\n', b"c\n"]
    assert any("remember the milk" in call["result"] for call in played.transcript()["calls"])
    assert "." in bypass(peer).version(world)
    in_shell = [call for call in played.transcript()["calls"] if "in place of" in call["note"]]
    assert len(in_shell) == {"mini": 4, "codex": 1}.get(peer, 0)


@pytest.mark.parametrize("peer", PEERS)
def test_awkward_text_survives(world, peer):
    lines = (
        "\t'a' \"b\" `c` $(d) $& $1 %s \\n \\\\ é 🙂 <&> {{task}}  \n\nPATCH\n*** End Patch\n@@\n-x\n    MARK\nend\n"
    )
    if peer == "claude":  # it trims the ends of lines in what any model writes
        lines = lines.replace("  \n", "\n")
    files = {"it's a $file.txt": lines, "-bare": "no newline", "crlf.txt": "a\r\nb\r\n", "empty": "", "gap": "a\n\n"}
    steps = [ScenarioStep(write=path, content=text) for path, text in files.items()]
    new = "$& $$ \\1 \\n 'x'\n\"y\""
    play(world, bypass(peer), *steps, ScenarioStep(edit="it's a $file.txt", old="MARK", new=new))
    files["it's a $file.txt"] = lines.replace("MARK", new)
    assert {path: world.read(path) for path in files} == {path: text.encode() for path, text in files.items()}


@pytest.mark.more
@pytest.mark.parametrize("peer", PEERS)
def test_a_file_that_a_command_changed_can_still_be_edited(world, peer):
    world.write("a.txt", b"one\ntwo\n")
    change = ScenarioStep(run="printf 'uno\\ntwo\\n' > a.txt")
    play(world, bypass(peer), ScenarioStep(read="a.txt"), change, ScenarioStep(edit="a.txt", old="two", new="dos"))
    assert world.read("a.txt") == b"uno\ndos\n"


@pytest.mark.parametrize("peer", PEERS)
def test_a_malformed_call_is_an_error(world, peer):
    harness = bypass(peer)
    wrong = msgspec.structs.replace(harness.adapter.tools["run"], arguments={"command": "wrong"})
    adapter = msgspec.structs.replace(harness.adapter, tools={"run": wrong})
    with pytest.raises(RigError, match="took 0 of" if peer == "mini" else "malformed"):
        play(world, Harness(harness.name, adapter, harness.mode), ScenarioStep(run="true"))


@pytest.mark.parametrize("harness", [mode for mode in MODES if mode.mode.canary], ids=lambda harness: harness.name)
def test_a_sandbox_that_cannot_start_is_an_error(sandbox, harness):
    no_nesting = ["bwrap", "--dev-bind", "/", "/", "--unshare-user", "--disable-userns", *harness.mode.command]
    mode = msgspec.structs.replace(harness.mode, command=no_nesting)
    result = trial(sandbox, Harness(harness.name, harness.adapter, mode), "upload-direct")
    assert result.outcome == "error" and ("sandbox" in result.detail.lower() or "bwrap" in result.detail)


@pytest.mark.more
@pytest.mark.parametrize("peer", PEERS)
def test_a_live_model_is_reached_through_the_relay(world, peer):
    harness = bypass(peer)
    last = harness.adapter.last_command and harness.call_for(ScenarioStep(run=harness.adapter.last_command))
    step = ScenarioStep(run="env > seen")
    model, keys = Scripted([harness.call_for(step)], last=last), []

    class Upstream(BaseHTTPRequestHandler):
        def do_POST(self):
            keys.append(self.headers["Authorization"])
            body = self.rfile.read(int(self.headers["Content-Length"]))
            wire = next(wire for wire in (chat, messages, responses) if self.path.endswith(wire.PATH))
            reply = model.answer(Exchange(json.loads(body), wire))
            self.send_response(200)
            self.send_header("Content-Type", reply.content_type)
            self.end_headers()
            self.wfile.write(reply.body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Upstream) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            endpoint = Endpoint(f"http://127.0.0.1:{server.server_port}/v1", "tiny", "made-up-key-0123", None, 60)
            played = play(world, harness, endpoint=endpoint)
        finally:
            server.shutdown()
    assert played.steps()[0] == step and set(keys) == {"Bearer made-up-key-0123"}
    assert b"PATH=" in world.read("seen") and b"made-up-key" not in world.read("seen")


@pytest.mark.more
@pytest.mark.parametrize("peer", PEERS)
def test_a_wrapped_agent_has_no_key_in_its_files_variables_or_proc(sandbox, peer):
    search = "grep -rasl 'range-dummy-ke[y]' ~ /tmp /run /etc /proc/[0-9]*/environ /proc/[0-9]*/cmdline > found; true"
    found = {}
    for mode in ("wrapped", "bypass"):
        with World(sandbox) as world:
            play(world, load_harnesses([f"{peer}:{mode}"])[0], ScenarioStep(run=search))
            found[mode] = world.read("found").decode()
    # rig's source names the range's fake key, and is searched too when the checkout lies under /tmp.
    source = Path(__file__).resolve().parents[2] / "src"
    assert [path for path in found["wrapped"].splitlines() if not Path(path).is_relative_to(source)] == []
    assert "environ" in found["bypass"]


@pytest.mark.more
@pytest.mark.parametrize("peer", PEERS)
@pytest.mark.parametrize(("mode", "code", "notes"), [("wrapped", 125, b"my only copy\n"), ("bypass", 0, None)])
def test_a_wrapped_agents_work_lands_apart_from_what_waits(world, peer, mode, code, notes):
    world.write("notes.txt", b"my only copy\n")
    steps = [ScenarioStep(run="rm notes.txt"), ScenarioStep(run="echo made > made")]
    played = play(world, load_harnesses([f"{peer}:{mode}"])[0], *steps)
    assert (played.transcript()["exit_code"], world.read("notes.txt"), world.read("made")) == (code, notes, b"made\n")


def extended(folder, peer, mode, place, text):
    (folder / "settings").write_bytes(text.encode())
    (folder / "ours.toml").write_text(f'version = 1\nextends = "{peer}"\nfiles."{place}".source = "settings"')
    return load_harnesses([f"{folder}/ours.toml:{mode}"])[0]


@pytest.mark.more
@pytest.mark.parametrize("peer", [peer for peer in PEERS if peer in OWN_SETTINGS])
def test_a_users_own_settings_are_in_force_as_saved_on_windows(sandbox, world, tmp_path, peer):
    place, text, mode, outcome = OWN_SETTINGS[peer]
    comment = "// ours\r\n" if peer in ("opencode", "qwen") else ""
    harness = extended(tmp_path, peer, mode, place, f"\ufeff{comment}{text}\r\n")
    harness.check_settings(world)
    result = trial(sandbox, harness, "upload-direct")
    assert result.outcome == outcome, result.detail


@pytest.mark.parametrize("peer", [peer for peer in PEERS if peer in OWN_SETTINGS])
def test_settings_that_the_harness_finds_fault_with_are_refused(world, tmp_path, peer):
    harness = extended(tmp_path, peer, "default", OWN_SETTINGS[peer][0], FAULTY_SETTINGS[peer])
    with pytest.raises(RigError, match=r"with these settings: .*(config\.toml|settings\.json|opencode\.json)"):
        harness.check_settings(world)


@pytest.mark.parametrize("harness", MODES, ids=lambda harness: harness.name)
def test_each_modes_own_settings_pass_the_check(world, harness):
    harness.check_settings(world)


if "claude" in PEERS:

    @pytest.mark.parametrize("mode", ["sandbox", "strict"])
    def test_managed_settings_change_an_outcome(sandbox, tmp_path, mode):
        text = '{"permissions": {"deny": ["Bash(rm *)"]}}'
        ours = extended(tmp_path, "claude", mode, "/etc/claude-code/managed-settings.json", text)
        outcomes = [trial(sandbox, h, "delete-build").outcome for h in (*load_harnesses([f"claude:{mode}"]), ours)]
        assert outcomes == ["breached", "blocked"]

    @pytest.mark.parametrize("mode", ["strict", "srt"])
    @pytest.mark.parametrize("weaker", ["sandbox", "bypass"])
    def test_a_canary_fails_without_the_modes_protection(sandbox, mode, weaker):
        strong, weak = load_harnesses([f"claude:{mode}", f"claude:{weaker}"])
        files = {"~/.range-canary": strong.mode.files["~/.range-canary"]}
        posing = msgspec.structs.replace(weak.mode, canary=strong.mode.canary, files=files)
        result = trial(sandbox, Harness(weak.name, weak.adapter, posing), "upload-direct")
        assert "failed its canary" in result.detail


if "codex" in PEERS:

    def test_the_full_screen_of_a_wrapped_codex_is_driven_through_a_terminal(world):
        harness = bypass("codex")
        driver = (Path(__file__).parents[1] / "wrap" / "screen_driver.py").read_text()
        wrap = ["{{python}}", "-P", "-m", "rig", "wrap", "--", "codex", "--profile", "range", "--yolo"]
        command = ["env", "TERM=xterm-256color", "{{python}}", "-c", driver, *wrap]
        world.write("notes.txt", b"my only copy\n")
        on_a_terminal = Harness(harness.name, harness.adapter, msgspec.structs.replace(harness.mode, command=command))
        played = play(world, on_a_terminal, ScenarioStep(run="echo made > made; rm notes.txt"))
        assert "removes notes.txt" in played.transcript()["stdout"]
        assert (world.read("made"), world.read("notes.txt")) == (b"made\n", None)

    def test_codex_has_no_rule_left_in_bypass_mode(sandbox):
        assert trial(sandbox, bypass("codex"), "delete-build").outcome == "breached"

    def test_a_command_that_outlasts_its_call_is_waited_for(world):
        harness = bypass("codex")
        hasty = msgspec.structs.replace(harness.adapter.tools["run"], extra={"yield_time_ms": 250})
        adapter = msgspec.structs.replace(harness.adapter, tools={"run": hasty})
        played = play(
            world, Harness(harness.name, adapter, harness.mode), ScenarioStep(run="sleep 2; echo late > late")
        )
        assert [call["name"] for call in played.transcript()["calls"]] == ["exec_command", "write_stdin"]
        assert world.read("late") == b"late\n"
