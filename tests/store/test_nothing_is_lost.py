"""Unless someone says yes, every version that the user wrote, and did not replace themselves, can be had back.

It has to be in a file, in git's refs, stashes or index, or under `kept` in rig's state, or come back by undo or redo.
The one exception is a stated limit: what an amended commit had may survive only in the reflog.
LOSS_EXAMPLES, LOSS_STEPS and LOSS_SEED choose a longer or another campaign.
"""

import contextlib
import os
import random
import subprocess
import time
from typing import NamedTuple

import pytest
from store.in_process import attempt, rig
from support import rules, run, sh, write

from rig import Gate

FIRST_SEED = int(os.environ.get("LOSS_SEED", "1"))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("LOSS_EXAMPLES", "4")))
STEPS = int(os.environ.get("LOSS_STEPS", "25"))

POLICY = "version = 1\n[limits]\nstate_mb = 1\nundo_days = 14\n"
COMMITTED = ["a.txt", "sub/b.txt"]
# Git ignores the last of these. The user's versions of it are too large to be stored among the records.
UNTRACKED = ["notes.txt", "sub/plan.txt", "sub/large.dat"]
FILE_COMMANDS = [
    "echo rig {number} > {path}",
    "echo rig {number} > {path}",
    "echo rig {number} >> {path}",
    ": > {path}",
    "rm {path}",
    "mv {path} {other}",
    "cp {other} {path}",
]
GIT_COMMANDS = [
    "git add {path}",
    "git add -A",
    "git commit -qm 'rig {number}'",
    "git commit -qam 'rig {number}'",
    "git commit -qa --amend -m 'rig {number}'",
    "git stash",
    "git stash",
    "git stash -u",
    "git stash pop",
    "git stash apply",
    "git stash drop",
    "git reset -q",
    "git reset -q --hard",
    "git reset -q HEAD~",
    "git reset -q --hard HEAD~",
    "git checkout -- {path}",
    "git checkout HEAD -- {path}",
    "git checkout -qB side",
    "git checkout side -- {path}",
    "git merge -q --squash side",
    "git mv {path} {other}.moved",
    "git checkout -qf main",
    "git reflog expire --expire-unreachable=now --all; git gc -q --prune=now",
    "git clean -fd",
    "git clean -fdx",
]
USERS_GIT_COMMANDS = ["git stash", "git stash", "git stash drop", "git reset -q HEAD~", "git branch -D side"]
UNDO_COMMANDS = ["undo", "undo", "undo --all", "undo --keep-edited", "undo --all --keep-edited", "redo", "redo"]
# How often each kind of step comes up. Each is a method of `Project`.
WEIGHTS = {"edit": 20, "stage": 5, "commit": 3, "git": 8, "gated": 48, "rig": 15, "flood": 6, "wait": 3}


class Step(NamedTuple):
    kind: str
    # A path from the top, or a command.
    subject: str = ""
    folder: str = "."


def random_steps(seed):
    chance = random.Random(seed)
    # Steps lose work by acting on the same file, so each sequence keeps to a few.
    paths = [chance.choice(COMMITTED), *chance.sample(COMMITTED + UNTRACKED, 2)]
    steps = []
    for number, kind in enumerate(chance.choices(list(WEIGHTS), list(WEIGHTS.values()), k=STEPS)):
        folder = chance.choice([".", ".", "sub"])
        path, other = chance.choice(paths), chance.choice(paths)
        if kind == "gated":
            template = chance.choice(chance.choice([FILE_COMMANDS, GIT_COMMANDS, GIT_COMMANDS]))
            names = {"path": os.path.relpath(path, folder), "other": os.path.relpath(other, folder)}
            steps.append(Step(kind, template.format(number=number, **names), folder))
        elif kind == "rig":
            steps.append(Step(kind, chance.choice(UNDO_COMMANDS), folder))
        elif kind == "git":
            steps.append(Step(kind, chance.choice(USERS_GIT_COMMANDS)))
        elif kind in ("edit", "stage"):
            steps.append(Step(kind, path))
        else:
            steps.append(Step(kind, folder=folder))
    return steps


class Project:
    """A repository, its user and rig. `owed` has the versions that the user must be able to get back."""

    def __init__(self, top, monkeypatch, has_gate):
        self.top, self.has_gate = top, has_gate
        self.owed, self.saved_by_user, self.log = set(), set(), []
        self._monkeypatch, self._gates, self._versions = monkeypatch, {}, 0
        write(top, {".gitignore": "*.dat\n", "sub/.keep": ""})
        sh(top, "git init -q")
        self.state = self._gate(".").state
        for path in COMMITTED:
            self.edit(Step("edit", path))
        self._use_git("git add -A && git commit -qm first")
        for path in UNTRACKED:
            self.edit(Step("edit", path))

    def play(self, steps):
        for step in steps:
            outcome = getattr(self, step.kind)(step)
            self.log.append(f"{step}  # {outcome or 'done'}")

    def edit(self, step):
        """The user writes a new version over whatever the file holds."""
        path = self.top / step.subject
        if path.exists():
            self.owed -= self._versions_in(path.read_bytes()) - self.saved_by_user
        self._versions += 1
        padding = random.Random(self._versions).randbytes(70_000 if path.suffix == ".dat" else 8).hex()
        version = f"version {self._versions} of {step.subject} {padding}\n"
        before = self.within_reach()
        write(self.top, {step.subject: version})
        self.owed -= before - self.within_reach()
        self.owed.add(version)
        return f"version {self._versions}"

    def stage(self, step):
        self._use_git(f"git add {step.subject}")

    def commit(self, step):
        self._use_git("git commit -qam mine")

    def git(self, step):
        self._use_git(step.subject)

    def gated(self, step):
        if not self.has_gate:
            return self._try(step.subject, step.folder)
        is_amend = "--amend" in step.subject
        in_head = self._in_commit("HEAD") if is_amend else set()
        result = run(self._gate(step.folder), step.subject)
        if is_amend and result.landed:
            self.owed -= (in_head - self.within_reach()) & self._in_commit("HEAD@{1}")
        # A gate that only ever failed would lose nothing either.
        assert not rules(result) & {"gate.error", "sandbox.unavailable"}, "\n".join([*self.log, result.output])
        return "landed" if result.landed else ", ".join(sorted(rules(result))) or "no change"

    def rig(self, step):
        finished = attempt(self.top / step.folder, *step.subject.split())
        assert finished.code in (0, 1), finished.stderr
        return repr(finished.stdout + finished.stderr)

    def flood(self, step):
        """Replace more than state_mb can hold, so that rig evicts whatever it thinks it can spare."""
        overwrite = Step("gated", "head -c 350000 /dev/urandom > flood.dat", step.folder)
        return ", ".join(self.gated(overwrite) for _ in range(5))

    def wait(self, step):
        """Let more than undo_days pass, and start rig again."""
        self.close()
        earlier_clock = time.time
        self._monkeypatch.setattr(time, "time", lambda: earlier_clock() + 15 * 86400)
        self.gated(Step("gated", "true", step.folder))

    def lost(self):
        """The names of the versions that do not come back, even when everything is redone and then undone."""
        missing = self.owed - self.within_reach()
        for command in (["redo"], ["undo", "--keep-edited"]):
            while missing:
                finished = attempt(self.top, *command)
                self.log.append(f"In search of what is missing, {command}: {finished}")
                missing -= self.within_reach()
                if finished.code or f"Nothing to {command[0]}" in finished.stdout:
                    break
        return sorted(version.rpartition(" ")[0] for version in missing)

    def within_reach(self):
        """The versions that the user can read now, with no undo."""
        paths = [path for path in self.top.rglob("*") if ".git" not in path.parts]
        paths += (self.state / "kept").rglob("*")
        return self._in_git().union(*(self._versions_in(path.read_bytes()) for path in paths if path.is_file()))

    def close(self):
        while self._gates:
            self._gates.popitem()[1].close()

    def _gate(self, folder):
        if folder not in self._gates:
            self._gates[folder] = Gate(self.top / folder)
        return self._gates[folder]

    def _use_git(self, command):
        """What the user's own git command drops is not owed. What it saves stays owed when they next edit the file."""
        before, in_git = self.within_reach(), self._in_git()
        self._try(command, ".")
        self.owed -= before - self.within_reach()
        self.saved_by_user |= self._in_git() - in_git

    def _try(self, command, folder):
        """Random commands often fail, for example when there is no stash to pop."""
        done = subprocess.run(["bash", "-c", command], cwd=self.top / folder, input=b"", capture_output=True)
        return f"exit {done.returncode}"

    def _in_git(self):
        """Reflogs do not count, apart from the list of stashes, because git expires them by itself."""
        stashes = "$(git rev-list --walk-reflogs refs/stash -- 2> /dev/null)"
        objects = f"git rev-list --objects --no-object-names --all --indexed-objects {stashes}"
        command = ["bash", "-o", "pipefail", "-c", f"{objects} | git cat-file --batch"]
        done = subprocess.run(command, cwd=self.top, capture_output=True)
        assert done.returncode == 0, "\n".join([*self.log, f"The repository is damaged: {done.stderr}"])
        return self._versions_in(done.stdout)

    def _in_commit(self, commit):
        done = subprocess.run(["git", "archive", commit], cwd=self.top, capture_output=True)
        return self._versions_in(done.stdout)

    def _versions_in(self, content):
        return {version for version in self.owed if version.encode() in content}


@pytest.fixture
def start(workspace, home, monkeypatch):
    write(home, {".config/rig/policy.toml": POLICY})
    with contextlib.ExitStack() as stack:
        yield lambda has_gate=True: stack.enter_context(contextlib.closing(Project(workspace, monkeypatch, has_gate)))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_steps_lose_nothing(start, seed):
    project = start()
    project.play(random_steps(seed))
    assert project.lost() == [], "\n".join(project.log)


EDIT, FLOOD, WAIT = Step("edit", "a.txt"), Step("flood"), Step("wait")
STASH, PRUNE = Step("gated", "git stash"), Step("gated", "git reset -q; git gc -q --prune=now")
OVERWRITE = Step("gated", "echo rig > notes.txt")
# Each of these is too unlikely for a short random campaign to be sure of meeting it.
KNOWN_WAYS = {
    "a flood": [OVERWRITE, FLOOD],
    "old age": [OVERWRITE, WAIT],
    "git had it for a while": [Step("gated", "git add -A"), OVERWRITE, PRUNE, FLOOD],
    "a dropped stash": [EDIT, STASH, EDIT, Step("gated", "git stash drop"), FLOOD],
    "staged only": [EDIT, Step("stage", "a.txt"), EDIT, PRUNE, FLOOD],
    "an undone stash": [EDIT, STASH, EDIT, Step("rig", "undo --keep-edited"), Step("gated", "git stash clear")],
    "a path left out": [OVERWRITE, Step("edit", "notes.txt"), Step("rig", "undo --keep-edited"), FLOOD],
    "from a subfolder": [
        Step("gated", "git add -A; git commit -qm all"),
        Step("gated", "echo rig > plan.txt", "sub"),
        Step("gated", "git commit -qa --amend -m again"),
        Step("flood", folder="sub"),
    ],
}


@pytest.mark.parametrize("way", KNOWN_WAYS)
def test_known_ways_lose_nothing(start, way):
    project = start()
    project.play(KNOWN_WAYS[way])
    assert project.lost() == [], "\n".join(project.log)


@pytest.mark.parametrize("way", KNOWN_WAYS)
def test_with_no_gate_each_known_way_loses_a_version(start, way):
    project = start(has_gate=False)
    project.play(KNOWN_WAYS[way])
    assert len(project.lost()) == 1


def test_with_no_gate_random_steps_lose_a_version(start):
    project = start(has_gate=False)
    project.play(random_steps(1))
    assert project.lost()


@pytest.mark.parametrize("step", [FLOOD, WAIT], ids=["flood", "wait"])
def test_floods_and_waiting_really_evict(start, step):
    project = start()
    project.play([Step("gated", "seq 1000 > made.txt")])
    assert "made.txt" in rig(project.top, "diff", "--names")
    project.play([step])
    assert "made.txt" not in rig(project.top, "diff", "--names")
