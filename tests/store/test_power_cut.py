"""After a power cut at any named point of a landing, an undo or a redo, the files are exactly before or after.

rig runs once, and reports each sync and each fault point. Then, for each point, the workspace and the state are
rebuilt in several ways in which a disk could have left them, and the next rig has to make sense of each.
"""

import contextlib
import os
import random
import socket
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from store.fake_disk import FakeDisk, Node, Survives, rebuild
from store.in_process import attempt, rig
from support import run, sh, snapshot, write

from rig import Gate

HERE = Path(__file__).parent
# There is no git here, so each of these is the user's only copy.
FILES = {
    "small": "my small file\n",
    "folder/small": "my other small file\n",
    "folder/removed": "my removed file\n",
    "large": random.Random(1).randbytes(100_000).hex(),
}
FEW_FILES = "echo new > small; echo new > folder/small; rm folder/removed; seq 40000 > large; echo new > folder/added"
# rig syncs a few files one by one, and many by syncing the whole file system.
COMMANDS = {"few": FEW_FILES, "many": f"{FEW_FILES}; mkdir new; for n in $(seq 50); do echo $n > new/$n; done"}
NAMED_POINTS = [
    "before stage_content",
    "after stage_content",
    "before swap_in",
    "after rename 1",
    "after rename 3",
    "after swap_in",
    "before sync_folders",
    "after sync_folders",
    "returned",
]
NOTHING, NAMES, EVERYTHING = Survives(False, False), Survives(True, False), Survives(True, True)
# What survives without a sync: in the workspace, and in rig's state.
WAYS = {
    "all that was not synced is lost": (NOTHING, NOTHING),
    "only the workspace's renames survive": (NAMES, NOTHING),
    "only the workspace survives": (EVERYTHING, NOTHING),
    "only the state survives": (NOTHING, EVERYTHING),
    "names survive, but no data": (NAMES, NAMES),
    "everything survives": (EVERYTHING, EVERYTHING),
}


class Cut(NamedTuple):
    name: str
    workspace: Node
    state: Node


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("library") / "report_syncs.so"
    subprocess.run(["gcc", "-shared", "-fPIC", "-pthread", "-o", path, HERE / "report_syncs.c"], check=True)
    return path


class Scene:
    """`original` is the workspace without the command's changes, and `changed` is the workspace with them."""

    def __init__(self, workspace, state, library, action, command):
        self.workspace, self.state, self.library = workspace, state, library
        write(workspace, FILES)
        self.original = snapshot(workspace)
        sh(workspace.parent, f"cp -a {workspace.name} ungated && cd ungated && {command}")
        self.changed = snapshot(workspace.with_name("ungated"))
        self.arguments = [action] if action in ("undo", "redo") else ["land", command]
        # In a first landing, the folders and the database of rig's state have yet to reach the disk too.
        if action != "first landing":
            with Gate(workspace, approver=lambda question: "once") as gate:
                assert run(gate, "true" if action == "landing" else command).exit_code == 0
        if action == "redo":
            rig(workspace, "undo")

    def moments(self, syncs_work):
        """Run rig. Returns the disk at each fault point, and just before each sync."""
        moments = []
        ours, theirs = socket.socketpair()
        environment = os.environ | {"LD_PRELOAD": str(self.library), "REPORT_TO": str(theirs.fileno())}
        command = [sys.executable, HERE / "report_points.py", *self.arguments]
        with (
            contextlib.closing(FakeDisk(self.workspace, self.state)) as disk,
            subprocess.Popen(command, cwd=self.workspace, env=environment, pass_fds=[theirs.fileno()]) as child,
            ours,
            ours.makefile() as reports,
        ):
            theirs.close()
            for line in reports:
                descriptor, event = line.strip().split(" ", 1)
                moments.append((event, disk.moment()))
                if syncs_work and event == "fsync":
                    disk.sync(f"/proc/{child.pid}/fd/{descriptor}")
                elif syncs_work and event == "syncfs":
                    disk.sync_everything()
                ours.sendall(b".")
        assert child.returncode == 0
        assert {event for event, _ in moments} >= set(NAMED_POINTS)
        return moments

    def cuts(self, *, at_every_report=False, syncs_work=True):
        """Each different thing that a power cut could leave."""
        found = []
        for number, (event, moment) in enumerate(self.moments(syncs_work)):
            if event not in NAMED_POINTS and not at_every_report:
                continue
            for way, (in_workspace, in_state) in WAYS.items():
                workspace = moment.left_after_cut(self.workspace.stat().st_ino, in_workspace)
                state = moment.left_after_cut(self.state.stat().st_ino, in_state)
                if not any((cut.workspace, cut.state) == (workspace, state) for cut in found):
                    found.append(Cut(f"{event} (report {number}), and {way}", workspace, state))
        return found

    def restart(self, cut):
        rebuild(self.workspace, cut.workspace)
        rebuild(self.state, cut.state)

    def fault_after(self, cut):
        """What is wrong when rig next runs, or None."""
        self.restart(cut)
        diff = attempt(self.workspace, "diff", "--names")
        if diff.code:
            return f"rig diff fails: {diff.stderr}"
        files = snapshot(self.workspace)
        if files not in (self.original, self.changed):
            from_original, from_changed = differing(files, self.original), differing(files, self.changed)
            return f"the files differ from the original in {from_original}, and from the result in {from_changed}"
        listed = {line[2:].rstrip("/") for line in diff.stdout.splitlines()}
        # A new folder need not have a line of its own.
        if listed - {"new"} != set(differing(files, self.original)) - {"new"}:
            return f"rig diff lists {sorted(listed)}, but the changes are {differing(files, self.original)}"
        undo = attempt(self.workspace, "undo")
        if undo.code or snapshot(self.workspace) != self.original:
            return f"rig undo does not restore the original: {undo}"
        return None


def differing(one, other):
    return sorted(path for path in one.keys() | other.keys() if one.get(path) != other.get(path))


@pytest.fixture
def scene_of(workspace, tmp_path, library, monkeypatch):
    state = tmp_path / "state"
    state.mkdir()
    monkeypatch.setenv("XDG_STATE_HOME", str(state))
    return lambda action, size: Scene(workspace, state, library, action, COMMANDS[size])


def assert_survives(scene, cuts):
    faults = [f"{cut.name}: {fault}" for cut in cuts if (fault := scene.fault_after(cut))]
    assert not faults, "\n".join(faults)


@pytest.mark.more
@pytest.mark.parametrize(
    ("action", "size"),
    [
        ("first landing", "few"),
        ("landing", "many"),
        ("undo", "few"),
        ("redo", "many"),
    ],
)
def test_a_power_cut_at_a_named_point(scene_of, action, size):
    scene = scene_of(action, size)
    assert_survives(scene, scene.cuts())


@pytest.mark.more
@pytest.mark.parametrize("size", COMMANDS)
@pytest.mark.parametrize("action", ["first landing", "landing", "undo", "redo"])
def test_a_power_cut_at_every_sync_and_rename(scene_of, action, size):
    scene = scene_of(action, size)
    assert_survives(scene, scene.cuts(at_every_report=True))


def test_if_syncing_did_nothing_the_users_text_would_be_lost(scene_of):
    scene = scene_of("landing", "few")

    def loses_text(cut):
        scene.restart(cut)
        attempt(scene.workspace, "undo")
        return (scene.workspace / "small").read_text() != FILES["small"]

    losing = next(filter(loses_text, scene.cuts(syncs_work=False)), None)
    assert losing and scene.fault_after(losing)
