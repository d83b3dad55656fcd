"""The limits on what rig stores, who can read it, and what happens when it is damaged."""

import os
import time

import pytest
from support import rules, run, sh, write

from rig import Gate, RigError
from rig.core.state import folder_size, scratch_folder, state_root, workspace_state


@pytest.fixture
def small(tmp_path):
    write(tmp_path, {"policy.toml": "[limits]\nstate_mb = 1\n"})
    return tmp_path / "policy.toml"


def fill(name, kilobytes):
    return f"head -c {kilobytes}K /dev/urandom > {name}"


def test_a_flood_cannot_push_out_the_only_copy(workspace, small, opened):
    write(workspace, {"notes": "only copy"})
    with Gate(workspace, policy=small) as gate:
        first = run(gate, "echo new > notes").landed
        for command in [fill("flood", 300)] * 6 + [f"{fill('a', 900)}; {fill('b', 900)}"]:
            assert run(gate, command).landed
            assert folder_size(gate.state / "sets") <= 1 << 20
    with opened(workspace) as store:
        assert len(store.ids("landed")) < 8
        store.undo(store.load(first))
    assert (workspace / "notes").read_text() == "only copy"


def test_what_is_too_large_to_keep_asks_once(workspace, small):
    sh(workspace, fill("big", 2000))
    with Gate(workspace, policy=small) as gate:
        assert rules(run(gate, "echo x > big")) == {"undo.no-room"}
    assert (workspace / "big").stat().st_size == 2000 << 10
    with Gate(workspace, policy=small, approver=lambda question: "once") as gate:
        assert run(gate, "echo x > big").landed
    with Gate(workspace, policy=small) as gate:
        assert run(gate, "touch small").landed
        assert folder_size(gate.state / "sets") <= 1 << 20


def test_held_sets_count(workspace, small):
    write(workspace, {"mine": "only copy"})
    with Gate(workspace, policy=small) as gate:
        held = [bool(run(gate, f"rm mine; {fill('new', 400)}").held) for _ in range(3)]
        assert held == [True, True, False]
        assert folder_size(gate.state / "sets") <= 1 << 20


def test_old_sets_go(workspace, monkeypatch):
    write(workspace, {"mine": "only copy"})
    with Gate(workspace) as gate:
        assert run(gate, "rm mine").held and run(gate, "echo x > mine").landed
    now = time.time()
    for days, left in ((13, 2), (15, 0)):
        monkeypatch.setattr(time, "time", lambda days=days: now + days * 86400)
        Gate(workspace).close()
        assert len(os.listdir(gate.state / "sets")) == left


def test_only_a_dead_processs_scratch_goes(workspace):
    state = workspace_state(workspace)
    with scratch_folder(state) as live:
        sh(state, "mkdir -p scratch/1-1/locked/in; chmod 0 scratch/1-1/locked")
        with scratch_folder(state):
            assert live.exists() and not (state / "scratch/1-1").exists()
    assert os.listdir(state / "scratch") == ["lock"]


def test_state_is_owner_only(workspace):
    write(workspace, {"a": "1", "b": "2"})
    state_root().mkdir(0o755, parents=True)
    umask = os.umask(0)
    try:
        with Gate(workspace) as gate:
            assert run(gate, "echo x > a").landed and run(gate, "rm b").held
            own = r"\( -name private -o -name scratch \) -prune"  # These hold commands' files, with their modes.
            assert sh(state_root(), f"find . -perm /077 -print -o {own}") == ""
    finally:
        os.umask(umask)


@pytest.mark.parametrize(
    "damage",
    [
        "yes | head -c 9000 > ledger.sqlite",
        ": > ledger.sqlite",
        "yes | dd of=ledger.sqlite bs=4096 seek=1 count=12 iflag=fullblock conv=notrunc",
        "rm sets/*/landed.json",
        "truncate -s 20 sets/*/landed.json",
        "echo [] | tee sets/*/landed.json",
        'sed -i \'s/"version": 1/"version": 2/\' sets/*/landed.json',
        "echo wrong | tee sets/*/????????????????????*",
        "rm sets/*/????????????????????*",
    ],
)
def test_damage_gives_a_clear_error(workspace, undo, damage):
    write(workspace, {"a": "old"})
    with Gate(workspace) as gate:
        assert run(gate, "echo new > a; touch b").landed
    sh(gate.state, damage)
    with pytest.raises(RigError, match=r"damaged|newer rig"):
        undo(workspace)
    assert (workspace / "a").read_text() == "new\n" and (workspace / "b").exists()
