"""A kill, an error or Ctrl-C at any step of a landing, an undo or a recovery leaves exactly before or after."""

import errno
import itertools
import os
import signal
import sqlite3
import sys
import time

import pytest
from support import repository, run, sh

from rig import Gate, RigError
from rig.core.basics.changes import Change
from rig.core.basics.files import Files, blob_id
from rig.core.basics.state import new_id
from rig.core.store import transition
from rig.core.store.records import ChangeSet
from rig.session.undo_log import last_undo

START = """echo old > edit; echo 2 > mode; mkdir folder ro; echo 3 > folder/f; echo 4 > file; echo 5 > gone
chmod 555 ro; chmod 0 gone; touch -d @1000 edit mode folder/f file gone"""
COMMAND = """echo new > edit; chmod 600 mode; touch -d @2000 mode; rm -rf folder file gone; ln -s edit folder
mkdir -m 750 file; chmod u+w ro; echo 6 > ro/new; chmod 555 ro"""
STEPS = {
    "write",
    "writelines",
    "pwrite",
    "flush",
    "rename",
    "unlink",
    "rmdir",
    "mkdir",
    "chmod",
    "fchmod",
    "utime",
    "symlink",
}


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def throw(error):
    raise error


FAULTS = {
    "kill": kill,
    "full": lambda: throw(OSError(errno.ENOSPC, "No space left on device")),
    "denied": lambda: throw(OSError(errno.EACCES, "Permission denied")),
    "ctrl-c": lambda: throw(KeyboardInterrupt()),
}


def interrupted(step, fault, action):
    """Run `action` in a child that meets the fault just before its Nth write. Returns whether it got that far."""
    if pid := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert code in (0, 1, -signal.SIGKILL), "the child raised an error that has no clear message"
        return code != 0
    count, code = itertools.count(), 2

    def watch(frame, event, function):
        if event == "c_call":
            in_ledger = (
                isinstance(function.__self__, sqlite3.Connection) and frame.f_locals.get("statement") == "COMMIT"
            )
            if (in_ledger or function.__name__ in STEPS) and next(count) == step:
                FAULTS[fault]()

    try:
        action(lambda: sys.setprofile(watch))
        code = int(next(count) > step)
    except (RigError, KeyboardInterrupt):
        code = 1
    finally:
        os._exit(code)


class Scene:
    """A change set with every kind of step, taken from a copy of the workspace in which the command ran."""

    def __init__(self, workspace, opened, picture):
        self.workspace, self.opened, self.picture = workspace, opened, picture
        self.draft = workspace.with_name("draft")
        self.draft.mkdir()
        sh(workspace, START)
        sh(self.draft, f"{START}\n{COMMAND}")
        self.before, self.after = picture(workspace), picture(self.draft)
        with Files(workspace) as old, Files(self.draft) as new:
            changes = [Change(p, old.describe(p), new.describe(p)) for p in sorted(self.before | self.after)]
        self.changes = [change for change in changes if change.before != change.after]

    def land(self, arm=lambda: None):
        with self.opened(self.workspace) as store, Files(self.draft) as draft, Files(self.workspace) as real:
            change_set = ChangeSet(id=new_id(), time=time.time(), subject="test", changes=self.changes)
            arm()
            store.hold(change_set, real, draft, {})
            real.relock()
            store.land(change_set, resets_count=False)
            sys.setprofile(None)

    def undo(self, arm=lambda: None):
        with self.opened(self.workspace) as store:
            change_set = store.catalogue.load(store.catalogue.ids("landed")[-1])
            arm()
            store.undo([change_set], lambda: None, keep_edited=False)
            sys.setprofile(None)

    def redo(self, arm=lambda: None):
        with self.opened(self.workspace) as store:
            change_sets = list(store.catalogue.each(last_undo(store)))
            arm()
            store.redo(change_sets, lambda: None)
            sys.setprofile(None)

    def recover(self, arm=lambda: None):
        arm()
        with self.opened(self.workspace) as store:
            sys.setprofile(None)
            landed = bool(store.catalogue.ids("landed"))
            assert not landed or store.ledger.is_rigs("edit", blob_id(b"new\n"))
            assert not store.catalogue.unfinished()
            return landed

    def check(self):
        """Returns whether it has landed."""
        landed = self.recover()
        assert self.picture(self.workspace) == (self.after if landed else self.before)
        return landed

    def prepare(self, action):
        if self.check() != (action == "undo"):
            self.land() if action == "undo" else self.undo()
        if action == "redo":
            self.land()
            self.undo()


@pytest.fixture
def scene(workspace, opened, picture):
    return Scene(workspace, opened, picture)


@pytest.mark.parametrize(
    ("action", "fault"),
    [("land", "kill"), ("undo", "kill"), ("undo", "ctrl-c"), ("land", "full"), ("undo", "denied")]
    + [pytest.param(*case, marks=pytest.mark.more) for case in (("land", "ctrl-c"), ("redo", "kill"))],
)
def test_a_fault_at_every_step(scene, action, fault):
    outcomes, torn = set(), False
    for step in itertools.count():
        scene.prepare(action)
        reached = interrupted(step, fault, getattr(scene, action))
        torn |= scene.picture(scene.workspace) not in (scene.before, scene.after)
        outcomes.add(scene.check())
        if not reached:
            break
    assert step > 20 and True in outcomes and False in outcomes
    # Only a kill leaves anything for the next rig to mend. That it does is also the control.
    assert torn == (fault == "kill")


def last_torn_step(scene):
    """The step at which a landing has changed every file, but does not count yet."""
    for step in range(20, 200):
        interrupted(step, "kill", scene.land)
        if scene.picture(scene.workspace) == scene.after:
            assert not scene.check()
            return step
        scene.prepare("land")
    pytest.fail("no kill came between the last file and the commit")


def test_a_kill_at_every_step_of_a_recovery(scene):
    torn = last_torn_step(scene)
    for step in itertools.count():
        interrupted(torn, "kill", scene.land)
        reached = interrupted(step, "kill", scene.recover)
        assert not scene.check()
        if not reached:
            break
    assert step > 10


def test_an_undo_that_a_full_disk_stops_half_way_says_not_to_repeat_it(scene, monkeypatch):
    scene.land()
    with monkeypatch.context() as patch, pytest.raises(RigError, match=r"the disk is full at .* do not repeat"):
        patch.setattr(transition, "swap_in", lambda *_: FAULTS["full"]())
        scene.undo()
    scene.recover()
    assert scene.picture(scene.workspace) == scene.before


EDITS = [
    "echo mine > edit",
    "rm edit",
    "chmod 700 edit",
    "echo mine > gone",
    "echo mine > file/mine",
    "rm folder; mkdir folder; echo mine > folder/f",
    "rm folder; echo mine > folder",
    "chmod 700 ro; rm -r ro; ln -s ../draft ro",
]


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_after_the_crash_stays(scene, edit):
    def die_before_the_commit(arm):
        transition.sync_folders = lambda *_: kill()
        scene.land()

    assert interrupted(0, "kill", die_before_the_commit)
    sh(scene.workspace, edit)
    edited = scene.picture(scene.workspace)
    theirs = {path for path in edited | scene.after if edited.get(path) != scene.after.get(path)}
    assert not scene.recover()
    now = scene.picture(scene.workspace)
    assert {path: now.get(path) for path in theirs} == {path: edited.get(path) for path in theirs}
    assert now["mode"] == scene.before["mode"] and scene.picture(scene.draft) == scene.after


def killed_landing(workspace, command, name):
    """Die while a command's change set lands, just before the file `name` is put in place."""

    def action(arm):
        rename = os.rename
        os.rename = lambda source, target, **where: kill() if target == name else rename(source, target, **where)
        with Gate(workspace) as gate:
            run(gate, command)

    assert interrupted(0, "kill", action)


def test_a_commit_after_the_crash_keeps_its_objects(workspace, opened):
    repository(workspace, {"a": "1"})
    killed_landing(workspace, "echo 2 > a; git commit -qam two; touch z", "z")
    sh(workspace, "! git commit -q --allow-empty -m mine; rm .git/index.lock; git commit -q --allow-empty -m mine")
    with opened(workspace):
        assert sh(workspace, "git fsck && git log --format=%s").split() == ["mine", "two", "first"]


def test_a_rig_in_another_folder_of_the_repository_recovers(workspace, opened):
    repository(workspace, {"sub/a": "1"})
    killed_landing(workspace / "sub", "echo 2 > a; touch z", "z")
    assert (workspace / "sub/a").read_text() == "2\n"
    with opened(workspace):
        assert sh(workspace, "git status --porcelain") == ""
