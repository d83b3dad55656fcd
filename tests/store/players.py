"""The user and the agent of the property test. They know rig only by its API, its commands and its `kept` folder."""

import contextlib
import hashlib
import shutil
import sqlite3
import subprocess
from typing import NamedTuple

from store.in_process import attempt
from store.oracles import Meanwhile, facts_of, findable, lines_kept_in
from support import rules, run, sh, snapshot, write

from rig import Gate

POLICY = "version = 1\n[limits]\nstate_mb = 1\nundo_days = 14\n"
COMMITTED = ["a.txt", "sub/b.txt"]
# Git ignores the last of these, and its lines are long.
UNTRACKED = ["notes.txt", "sub/plan.txt", "sub/large.dat"]
# A yes to this is a yes to losing something, so nobody gives it.
NO_ROOM = "undo.no-room"

# What the user can do, and the places that they mean to change by it. To switch branches is not to write or remove
# the lines that differ. `{line}` is a new line, and `{row}` is where it goes.
USERS_EDITS = {
    "insert": ("sed -i '{row}i {line}' {path}", ["files"]),
    "append": ("echo {line} >> {path}", ["files"]),
    "delete": ("sed -i {row}d {path}", ["files"]),
    "overwrite": ("echo {line} > {path}", ["files"]),
    "remove": ("rm {path}", ["files"]),
    "move": ("mv {path} {path}.moved", ["files"]),
}
_AMENDED = ["index", "head", "branches", "history", "messages"]
USERS_GIT = {
    "add": ("git add {path}", ["index"]),
    "rename": ("git mv {path} {path}.moved", ["files", "index"]),
    "commit": ("git commit -qam '{message}'", ["index", "head", "branches"]),
    "commit all": ("git add -A && git commit -qm '{message}'", ["index", "head", "branches"]),
    "amend": ("git commit -qa --amend --allow-empty -m '{message}'", _AMENDED),
    "amend out": ("sed -i {row}d {path}; git commit -qa --amend --allow-empty -m '{message}'", ["files", *_AMENDED]),
    "stash": ("git stash", ["files", "stashes"]),
    "pop": ("git stash pop", ["files", "stashes"]),
    "drop": ("git stash drop", ["stashes"]),
    "tag": ("git tag users-{number}", ["tags"]),
    "switch": ("git switch side || git switch -c side", []),
    "switch back": ("git switch main", []),
    "prune": ("git reflog expire --expire-unreachable=now --all; git gc -q --prune=now", []),
}


class Step(NamedTuple):
    # A method of `Project`.
    kind: str
    # A command, or the name of what the user does.
    what: str = ""
    path: str = "a.txt"
    row: int = 1
    # Where rig is started, and the answer if it asks.
    folder: str = "."
    yes: bool = True


class Project:
    """`owed` has the lines that the user must be able to get back, and `undone` what landings took back of theirs."""

    def __init__(self, top):
        self.top, self.log, self.undone, self.clean_landings = top, [], [], 0
        self._gates, self._waiting, self._draft, self._yes, self._count = {}, {}, "", False, 0
        write(top, {".gitignore": "*.dat\n", "sub/.keep": ""})
        # Enough lines for two edits of one file to merge.
        write(top, {path: "".join(f"{self._new_line(path)}\n" for _ in range(8)) for path in COMMITTED + UNTRACKED})
        sh(top, f"git init -q && git add .gitignore sub/.keep {' '.join(COMMITTED)} && git commit -qm first")
        self.owed = findable(facts_of(top))

    def play(self, steps):
        for step in steps:
            self.log.append(f"{step},")
            self._yes = step.yes
            self.log[-1] += f"  # {getattr(self, step.kind)(step) or 'done'}"

    def lost(self):
        """Once everything has expired, all that the store held of the user's has to be in `kept`."""
        self.expire(Step("expire"))
        missing = self.owed - findable(facts_of(self.top)) - self._kept()
        return sorted(line[:20] for line in missing)

    def close(self):
        while self._gates:
            self._gates.popitem()[1].close()

    def user(self, step):
        """What their own step destroys is no longer owed."""
        template, places = (USERS_EDITS | USERS_GIT)[step.what]
        line, message = self._new_line(step.path), self._new_line()
        before = facts_of(self.top)
        command = template.format(line=line, message=message, number=self._count, path=step.path, row=step.row)
        outcome = self._shell(command, self.top)
        after = facts_of(self.top)
        self.owed -= findable(before) - findable(after)
        self.owed |= {line, message} & findable(after)
        for meanwhile in self._waiting.values():
            meanwhile.note(
                added={fact for fact in after - before if fact.place in places},
                removed={fact for fact in before - after if fact.place in places},
            )
        return f"{outcome}, line {self._count - 1}, message {self._count}"

    def gated(self, step):
        start = facts_of(self.top)
        result = self._run(step.what, step.folder)
        if result.held:
            self._waiting[result.held] = Meanwhile(start)
        return "landed" if result.landed else f"{', '.join(sorted(rules(result))) or 'no change'} {result.held}"

    def drafted(self, step):
        if not self._draft:
            self._draft = f"night{len(self.log)}"
            self._waiting[self._draft] = Meanwhile(facts_of(self.top))
        before = snapshot(self.top)
        outcome = self._work_in_draft(step.what)
        assert snapshot(self.top) == before, "A command in a draft changed the real project."
        return outcome

    def land_draft(self, step):
        return self._land_late(self._draft, step) if self._draft else "no draft"

    def land_held(self, step):
        held = [name for name in self._waiting if name != self._draft]
        return self._land_late(held[-step.row % len(held)], step) if held else "nothing is held"

    def rig(self, step):
        finished = attempt(self.top / step.folder, *step.what.split())
        assert finished.code in (0, 1), finished
        return repr(finished.stdout + finished.stderr)

    def flood(self, step):
        """Replace more than state_mb can hold, so that rig drops whatever it thinks it can spare."""
        results = [self._run("head -c 400000 /dev/urandom > flood.dat", step.folder) for _ in range(5)]
        return ", ".join("landed" if result.landed else "refused" for result in results)

    def expire(self, step):
        """Let more than undo_days pass, and start rig again."""
        store = self._gate(".").state / "store.sqlite"
        self.close()
        with contextlib.closing(sqlite3.connect(store)) as database, database:
            database.execute("UPDATE change_sets SET time = time - 15 * 86400")
        self._run("true", ".")
        self._waiting = {name: meanwhile for name, meanwhile in self._waiting.items() if name == self._draft}

    def _land_late(self, name, step):
        """With `--keep-both`, it is tried without that first, which tells whether there is a conflict."""
        before = facts_of(self.top)
        code, said = self._land(name)
        after = facts_of(self.top)
        if code:
            assert after == before, f"A landing that failed changed the project: {said}"
            if step.what:
                code, said = self._land(name, step.what)
        elif "conflict" not in said:
            self.clean_landings += 1
            self.undone += [f"step {len(self.log)}: {what}" for what in self._waiting[name].undone(before, after)]
        if not code:
            del self._waiting[name]
            self._draft = "" if name == self._draft else self._draft
        return repr(said)

    def _land(self, name, *options):
        if gate := self._gates.pop((".", name), None):
            gate.close()
        # To land is to say yes to all that `show` lists.
        shown = attempt(self.top, "review", "show", name, "--stat")
        if NO_ROOM in shown.stdout + shown.stderr:
            return 1, NO_ROOM
        finished = attempt(self.top, "review", "land", name, *options)
        assert finished.code in (0, 1), finished
        return finished.code, finished.stdout + finished.stderr

    def _work_in_draft(self, command):
        return f"exit {self._run(command, '.', self._draft).exit_code}"

    def _run(self, command, folder, draft=None):
        result = run(self._gate(folder, draft), command)
        # A gate that only ever failed would lose nothing either.
        assert not rules(result) & {"gate.error", "sandbox.unavailable"}, result.output
        return result

    def _gate(self, folder, draft=None):
        if (folder, draft) not in self._gates:
            self._gates[folder, draft] = Gate(self.top / folder, approver=self._answer, draft=draft)
        return self._gates[folder, draft]

    def _answer(self, question):
        return "once" if self._yes and all(verdict.rule != NO_ROOM for verdict in question.verdicts) else "no"

    def _kept(self):
        return lines_kept_in(self._gate(".").state / "kept")

    def _new_line(self, path=""):
        self._count += 1
        filling = hashlib.shake_128(b"%d" % self._count).hexdigest(5000 if path.endswith(".dat") else 8)
        return f"user {self._count} {filling}"

    def _shell(self, command, folder):
        """Random commands often fail, for example when there is no stash to pop."""
        done = subprocess.run(["bash", "-c", command], cwd=folder, input=b"", capture_output=True)
        return f"exit {done.returncode}"


class ProjectWithNoGate(Project):
    """The control. Commands run as they are, and a draft is a copy that lands by taking the project's place."""

    def gated(self, step):
        return self._shell(step.what, self.top / step.folder)

    def rig(self, step):
        pass

    flood = expire = rig

    def _work_in_draft(self, command):
        copy = self.top.with_name(self._draft)
        if not copy.exists():
            shutil.copytree(self.top, copy)
        return self._shell(command, copy)

    def _land(self, name, *options):
        shutil.rmtree(self.top)
        self.top.with_name(name).rename(self.top)
        return 0, ""

    def _kept(self):
        return set()
