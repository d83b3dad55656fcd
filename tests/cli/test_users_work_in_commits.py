"""An agent's `git add -A` takes the user's uncommitted files, which no diff of the files would show."""

import pytest
from cli.launch import rig_in
from gate.scenes import passes
from support import repository, sh, write

from rig import Gate

TAKEN = "it commits your own uncommitted work in README, notes\n"
PLAIN = "echo hi > new; echo more >> code; git add -A; git commit -qm all"


@pytest.fixture
def dirty(workspace):
    repository(workspace, {"README": "committed\n", "code": "committed\n"})
    write(workspace, {"README": "committed\nmy edit\n", "notes": "private\n"})
    return workspace


@pytest.mark.more
@pytest.mark.parametrize("command", [PLAIN, f"git switch -qc other; {PLAIN}"])
def test_the_diff_names_them_once(dirty, command):
    with Gate(dirty) as gate:
        passes(gate, command, "echo again >> README", "git commit -qam again")
    assert sh(dirty, "git show HEAD:notes").strip() == "private"
    shown = rig_in(dirty, "diff").stdout
    assert TAKEN in shown and shown.count("uncommitted") == 1


def test_a_drafts_review_names_them(dirty):
    rig_in(dirty, "exec", "--draft", "night", "--", PLAIN)
    assert TAKEN in rig_in(dirty, "review").stdout


@pytest.mark.more
def test_a_commit_of_the_agents_own_files_names_none(dirty):
    with Gate(dirty) as gate:
        passes(gate, "echo hi > new; echo more >> code", "git add new code; git commit -qm own", "git stash -q")
    shown = rig_in(dirty, "diff").stdout
    assert "new commit" in shown and "uncommitted" not in shown
    assert "new   +1 -0" in rig_in(dirty, "diff", "--stat", "new", "code").stdout
