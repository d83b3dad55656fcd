"""The property of store/test_nothing_is_lost.py, with a draft at work beside the user, and three more.

A draft's commands change nothing real. A landing that fails changes nothing. One that works brings all that the draft
wrote. LOSS_EXAMPLES, LOSS_STEPS and LOSS_SEED choose a longer or another campaign.
"""

import contextlib
import os
import random
import re

import pytest
from drafts.steps import more
from store.in_process import attempt
from store.test_nothing_is_lost import (
    COMMITTED,
    FILE_COMMANDS,
    GIT_COMMANDS,
    POLICY,
    SEEDS,
    STEPS,
    UNDO_COMMANDS,
    UNTRACKED,
    Project,
    Step,
)
from support import rules, run, snapshot, write

from rig import Gate

WEIGHTS = {"edit": 12, "stage": 3, "commit": 5, "move": 3, "prune": 3, "drafted": 46, "land": 16, "rig": 8, "leave": 4}
LANDINGS = ["", "", "--keep-both", "--keep-both", "{path}", "{path} --keep-both"]
WRITTEN = re.compile(rb"(?m)^rig \d+$")


def random_steps(seed):
    chance = random.Random(seed)
    paths = [chance.choice(COMMITTED), *chance.sample(COMMITTED + UNTRACKED, 2)]
    # Commands that lose the user's work need a yes, after which nothing would land. So most only add to a file.
    commands = [FILE_COMMANDS, GIT_COMMANDS, ["echo rig {number} >> {path}", "git commit -qam 'rig {number}.'"]]
    templates = {"drafted": commands, "land": [LANDINGS], "rig": [UNDO_COMMANDS]}
    steps = []
    for number, kind in enumerate(chance.choices(list(WEIGHTS), list(WEIGHTS.values()), k=STEPS)):
        template = chance.choice(chance.choice(templates.get(kind, [["{path}"]])))
        steps.append(Step(kind, template.format(number=number, path=chance.choice(paths), other=chance.choice(paths))))
    return [*steps, Step("leave"), Step("land", "--keep-both")]


class ProjectWithDraft(Project):
    """Every landing is with `--allowed`, so nobody ever says yes."""

    def __init__(self, top, monkeypatch, has_gate):
        super().__init__(top, monkeypatch, has_gate)
        self.landings, self._in_draft, self._delivered = 0, None, set()

    def drafted(self, step):
        if not self.has_gate:
            return self._try(step.subject, ".")
        before = snapshot(self.top)
        self._in_draft = self._in_draft or Gate(self.top, draft="night")
        result = run(self._in_draft, step.subject)
        assert not rules(result) & {"gate.error", "sandbox.unavailable"}, self._story(result.output)
        assert snapshot(self.top) == before, self._story(step)
        return f"exit {result.exit_code}"

    def leave(self, step):
        """A draft that is not in use goes when all of it lands."""
        if self._in_draft:
            self._in_draft.close()
        self._in_draft = None

    def land(self, step):
        files, before = self.state / "drafts/night/work/0", snapshot(self.top)
        if not files.exists():
            return "no draft"
        path = step.subject.replace("--keep-both", "").strip()
        written = _written_in(files, path) - self._delivered
        finished = attempt(self.top, "review", "land", "night", "--allowed", *step.subject.split())
        if finished.code:
            assert snapshot(self.top) == before and files.exists(), self._story(step, finished)
            assert not re.search("could not merge|failed|damaged", finished.stderr), self._story(step, finished)
        else:
            assert written <= _written_in(self.top), self._story(step, finished)
            self._delivered |= written
            self.landings += snapshot(self.top) != before
        return repr(finished.stdout + finished.stderr)

    def move(self, step):
        before = self.within_reach()
        self._try(f"mv {step.subject} {step.subject}.moved", ".")
        self.owed -= before - self.within_reach()

    def prune(self, step):
        self._use_git("git commit -qa --amend -m again; git reflog expire --expire=now HEAD; git gc -q --prune=now")

    def close(self):
        self.leave(Step("leave"))
        super().close()

    def _story(self, *last):
        return "\n".join([*self.log, *map(str, last)])


def _written_in(top, only=""):
    """The lines that the draft's commands wrote."""
    files = [top / only] if only else [path for path in top.rglob("*") if ".git" not in path.relative_to(top).parts]
    return {line for path in files if os.path.isfile(path) for line in WRITTEN.findall(path.read_bytes())}


@pytest.fixture
def start(workspace, home, monkeypatch):
    write(home, {".config/rig/policy.toml": POLICY})
    with contextlib.ExitStack() as stack:
        yield lambda has_gate=True: stack.enter_context(
            contextlib.closing(ProjectWithDraft(workspace, monkeypatch, has_gate))
        )


@pytest.mark.parametrize("seed", SEEDS if "LOSS_EXAMPLES" in os.environ else [SEEDS[0], *map(more, SEEDS[1:])])
def test_random_steps_lose_nothing(start, seed):
    project = start()
    project.play(random_steps(seed))
    assert project.lost() == [], "\n".join(project.log)


OVERWRITE, KEEP_BOTH = Step("drafted", "echo rig 1 > notes.txt"), Step("land", "--keep-both")
BEGIN, EDIT = Step("drafted", "true"), Step("edit", "a.txt")
REMOVE = Step("drafted", "rm a.txt; echo rig 1 > new.txt")
KNOWN_WAYS = {
    "a later edit": [BEGIN, Step("edit", "notes.txt"), OVERWRITE, KEEP_BOTH],
    "a removal and old age": [BEGIN, EDIT, REMOVE, KEEP_BOTH, Step("wait")],
}


@pytest.mark.parametrize("has_gate", [True, False])
@pytest.mark.parametrize("way", KNOWN_WAYS)
def test_known_ways_lose_a_version_only_with_no_gate(start, way, has_gate):
    project = start(has_gate)
    project.play(KNOWN_WAYS[way])
    assert (project.landings, len(project.lost())) == ((1, 0) if has_gate else (0, 1)), "\n".join(project.log)
