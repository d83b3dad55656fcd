"""rig opens up a locked folder to read it. That must leave no trace. Only an ordinary user's run can tell."""

import stat

from gate.scenes import passes

from rig import Gate


def test_a_new_folder_that_cannot_be_listed_lands_with_its_mode(workspace):
    with Gate(workspace) as gate:
        passes(gate, "mkdir box; echo text > box/file; chmod 300 box")
    assert stat.S_IMODE((workspace / "box").stat().st_mode) == 0o300


def test_keeping_a_job_up_to_date_leaves_a_folder_locked(workspace):
    with Gate(workspace) as gate:
        passes(gate, "mkdir -p outer/box; echo text > outer/box/file", "chmod 000 outer/box")
        passes(gate, "(sleep 0.5; echo text > log; sleep 600) &", "sleep 0.8; touch one", "touch two")
    assert stat.S_IMODE((workspace / "outer/box").stat().st_mode) == 0
