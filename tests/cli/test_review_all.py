"""`rig review --all`: what waits in every project."""

import shutil
import sqlite3
import subprocess
import sys

import pytest
from support import repository, run, write

from rig import Gate
from rig.core.basics.state import state_of


def listed(folder):
    done = subprocess.run([sys.executable, "-m", "rig", "review", "--all"], cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def with_draft(folder, name):
    repository(folder, {"a": "1\n"})
    with Gate(folder, draft=name) as gate:
        run(gate, "echo 2 > a")
    return folder


def test_with_nothing_it_says_so_and_stores_nothing(home):
    assert listed(home) == listed("/") == "Nothing is held for review, in any project.\n"
    assert not (home / ".local/state/rig").exists()


@pytest.mark.more
def test_it_lists_each_projects_work_under_its_folder(rig, workspace, tmp_path, home):
    with_draft(workspace, "night")
    rig("review", "check", "night", "--", "exit 3", code=3)
    write(tmp_path, {"other\x1b[2J/notes": "mine\n", "idle/a": ""})
    Gate(tmp_path / "idle").close()
    with Gate(tmp_path / "other\x1b[2J") as gate:
        held = run(gate, "rm notes").held
        with gate.present("claude"), gate.core.store.lock():
            other, project, _ = listed(home).split("\n\n")
    assert other.startswith(f"{tmp_path}/other\\x1b[2J\n  {held[-6:]}")
    assert other.endswith("held: rm notes\n  running: claude")
    assert project.startswith(f"{workspace}\n  night ")
    assert "check:   exit code 3 on" in project


@pytest.mark.more
def test_what_is_moved_damaged_or_cut_off_is_named_and_stops_nothing(tmp_path, home):
    names = ("broken-draft", "broken-store", "cut-off", "moved", "newer")
    broken_draft, broken_store, cut_off, moved, newer = (with_draft(tmp_path / name, f"of-{name}") for name in names)
    write(state_of(broken_draft), {"drafts/of-broken-draft/draft.json": "{"})
    write(state_of(broken_store), {"store.sqlite": "no database" * 100})
    write(state_of(cut_off), {"runs/1/log": ""})
    shutil.move(moved, tmp_path / "elsewhere")
    sqlite3.connect(state_of(newer) / "store.sqlite").execute("PRAGMA user_version = 99").connection.close()
    signs = ("draft.json is damaged", "cannot be read", "1 wrapped run cut off", "has moved or gone", "Upgrade rig")
    for name, sign, entry in zip(names, signs, listed(home).split("\n\n")[:-1], strict=True):
        assert entry.startswith(f"{tmp_path / name}\n")
        assert sign in entry
        assert f"of-{name}" in entry


def test_it_takes_no_name(rig):
    assert b"--all takes no name" in rig("review", "--all", "list", "x", code=2).stderr
