"""What has landed or is held belongs to the work tree, whichever folder rig starts in."""

import json

import pytest
from cli.launch import rig_in, state_folder
from gate.scenes import passes, project
from support import run, snapshot

from rig import Gate


@pytest.mark.more
def test_diff_undo_and_redo_from_any_folder(workspace):
    before = snapshot(project(workspace), [".git"])
    with Gate(workspace) as gate:
        passes(gate, "echo x > top; echo x > src/first")
    with Gate(workspace / "src") as gate:
        assert run(gate, "echo x > second").changed == ("second",)
    after = snapshot(workspace, [".git"])
    for folder, paths in {
        ".": ["src/first", "src/second", "top"],
        "src": ["../top", "first", "second"],
        "docs": ["../src/first", "../src/second", "../top"],
    }.items():
        names = rig_in(workspace / folder, "diff", "--names").stdout
        assert sorted(names.splitlines()) == [f"A {path}" for path in paths]
    rig_in(workspace / "docs", "undo", "--all")
    assert snapshot(workspace, [".git"]) == before
    rig_in(workspace, "redo")
    assert snapshot(workspace, [".git"]) == after


@pytest.mark.more
def test_review_and_log_from_any_folder(workspace):
    project(workspace, "echo mine > src/notes")
    with Gate(workspace) as gate:
        name = run(gate, "rm src/notes").held
    assert "rm src/notes" in rig_in(workspace / "src", "review").stdout
    assert "rm src/notes" in rig_in(workspace / "src", "log").stdout
    assert "-mine" in rig_in(workspace / "docs", "review", "show", name).stdout
    rig_in(workspace / "src", "review", "land", name)
    assert not (workspace / "src/notes").exists()
    assert (workspace / "notes").exists()


def test_the_journal_names_paths_from_where_rig_started(workspace):
    project(workspace, "echo mine > src/own")
    rig_in(workspace / "src", "exec", "rm own", code=125)
    lines = [line for file in state_folder().glob("journal/*.jsonl") for line in file.read_text().splitlines()]
    assert {path for line in lines for path in json.loads(line).get("paths", [])} == {"own"}
    assert state_folder().name.startswith(f"{workspace.name}-")
