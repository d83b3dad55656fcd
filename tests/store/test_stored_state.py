"""The limits on what rig stores, who can read it, and what happens when it is damaged."""

import contextlib
import os
import shlex
import sqlite3
import sys
import time

import pytest
from support import rules, run, sh, write

from rig import Gate, RigError
from rig.core.basics.state import open_state, scratch_folder, state_root


@pytest.fixture
def small(tmp_path):
    write(tmp_path, {"policy.toml": "[limits]\nstate_mb = 1\n"})
    return tmp_path / "policy.toml"


def stored_size(gate):
    with contextlib.closing(sqlite3.connect(gate.state / "store.sqlite")) as store:
        tables = ("blobs", "blocks")
        return sum(store.execute(f"SELECT total(length(content)) FROM {table}").fetchone()[0] for table in tables)


def fill(name, kilobytes):
    return f"head -c {kilobytes}K /dev/urandom > {name}"


def test_a_flood_cannot_push_out_the_only_copy(workspace, small, opened):
    write(workspace, {"notes": "only copy"})
    with Gate(workspace, policy=small) as gate:
        first = run(gate, "echo new > notes").landed
        for command in [fill("flood", 300)] * 6 + [f"{fill('a', 900)}; {fill('b', 900)}"]:
            assert run(gate, command).landed
            assert stored_size(gate) <= 1 << 20
    with opened(workspace) as store:
        store.undo([store.catalogue.load(first)], lambda: None, keep_edited=False)
    assert (workspace / "notes").read_text() == "only copy"


@pytest.mark.more
def test_what_is_too_large_to_keep_asks_once(workspace, small):
    sh(workspace, fill("big", 2000))
    with Gate(workspace, policy=small) as gate:
        assert "undo.no-room" in rules(run(gate, "echo x > big"))
    assert (workspace / "big").stat().st_size == 2000 << 10
    with Gate(workspace, policy=small, approver=lambda question: "once") as gate:
        assert run(gate, "echo x > big").landed
    with Gate(workspace, policy=small) as gate:
        assert run(gate, "touch small").landed
        assert stored_size(gate) <= 1 << 20


def test_held_sets_count(workspace, small):
    write(workspace, {"mine": "only copy"})
    with Gate(workspace, policy=small) as gate:
        held = [bool(run(gate, f"rm mine; {fill('new', 400)}").held) for _ in range(3)]
        assert held == [True, True, False]
        assert stored_size(gate) <= 1 << 20


def test_old_sets_go(workspace, monkeypatch, opened):
    write(workspace, {"mine": "only copy"})
    with Gate(workspace) as gate:
        assert run(gate, "rm mine").held and run(gate, "echo x > mine").landed
    now = time.time()
    for days, left in ((13, 2), (15, 0)):
        monkeypatch.setattr(time, "time", lambda days=days: now + days * 86400)
        with opened(workspace) as store:
            assert len(store.catalogue.ids("held") + store.catalogue.ids("landed")) == left
    assert [path.read_text() for path in gate.state.glob("kept/*/mine")] == ["only copy"]


def test_only_a_dead_processs_scratch_goes(workspace):
    state = open_state(workspace)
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
            # These hold commands' files, with their modes.
            own = r"\( -name private -o -name homes -o -name scratch \) -prune"
            assert sh(state_root(), f"find . -perm /077 -print -o {own}") == ""
    finally:
        os.umask(umask)


def sql(statement):
    script = "import sqlite3, sys; sqlite3.connect('store.sqlite').executescript(sys.argv[1])"
    return shlex.join([sys.executable, "-c", script, statement])


@pytest.mark.parametrize(
    "damage",
    [
        "yes | head -c 9000 > store.sqlite",
        ": > store.sqlite",
        "yes | dd of=store.sqlite bs=4096 seek=1 count=30 iflag=fullblock conv=notrunc",
        sql("PRAGMA user_version = 99"),
        sql("DELETE FROM records"),
        sql("UPDATE records SET json = substr(json, 1, 20)"),
        sql("UPDATE records SET json = 0"),
        sql("UPDATE blobs SET content = zeroblob(3)"),
        sql("DELETE FROM blobs"),
    ],
    ids=lambda damage: damage[-30:],
)
def test_damage_gives_a_clear_error(workspace, undo, damage):
    write(workspace, {"a": "old"})
    with Gate(workspace) as gate:
        assert run(gate, "echo new > a; touch b").landed
    sh(gate.state, damage)
    with pytest.raises(RigError, match=r"damaged|newer rig|no longer has"):
        undo(workspace)
    assert (workspace / "a").read_text() == "new\n" and (workspace / "b").exists()
