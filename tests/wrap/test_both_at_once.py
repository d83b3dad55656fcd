"""A wrapped shell and the user edit and commit at once, while rig or the agent is killed and the user reviews.

1. Every line that the user wrote, and did not remove themselves, can be had back.
2. No landing undoes what the user did: such a line is still in a file or in git, unless the agent removed that file.
3. Every line that the agent wrote, and that nobody removed or dropped, is in a file, in git, or in rig's store.
4. Once both are quiet and nothing waits, the view and the real tree are the same, and the repository is sound.

BOTH_EXAMPLES, BOTH_STEPS and BOTH_SEED choose a longer or another campaign. A seed fixes the commands and the pauses,
but not how the two sides interleave. A failure prints what happened, in order.
"""

import contextlib
import os
import random
import re
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from cli.launch import command_line, state_folder
from store.oracles import git
from support import sh, write
from wrap.scene import LiveAgent, held

from rig.api import open_workspace

FIRST_SEED = int(os.environ.get("BOTH_SEED", "1"))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("BOTH_EXAMPLES", "3")))
STEPS = int(os.environ.get("BOTH_STEPS", "20"))

LINE = re.compile(r"\b(?:user|agent)-\d+-line\b")
FILES, FOLDERS = ["a", "b", "one/c", "one/d", "two/e", "AGENTS.md"], ["one", "two", "three"]
# A command that succeeds has written its {line}. What it removes goes to its side's trash, which tells what that was.
EDITS = [
    "echo {line} >> {file}",
    "mkdir -p one two; echo {line} >> {file}",
    "mkdir -p {folder}; echo {line} > {folder}/new-{name}",
    "test -s {file} && sed -i '1i {line}' {file}",
    "{{ echo {line}; cat {file}; }} > {name}.new && mv {name}.new {file}",
    "mv {file} {trash}/{name}",
    "mv {folder} {trash}/{name}",
    "mv -n {file} {other}",
    "mv -nT {folder} {other_folder}",
    "mkdir -p {folder}/{name}",
    "chmod +x {file}",
    "ln -s {file} link-{name}",
]
GIT = [
    "git add {file}",
    "git add -A",
    "git add -A && git commit -qm {line}",
    "git add -A && git commit -qm {line}",
    "git commit -qam {line}",
    "git checkout -qb {name}",
    "git checkout -q main",
    "git stash -q",
    "git stash pop -q",
    "git status --short",
]
REVIEWS = ["undo", "review land", "review land --keep-both", "review drop"]
STATE = (
    "find . -name .git -prune -o -printf '%p %y %m %l\\n' | sort; grep -r '' --exclude-dir=.git . | sort; "
    "git --no-optional-locks status -sb; git log --all --format='%H %d' | sort; git stash list --format=%H"
)


def random_commands(chance, side, trash):
    for number in range(STEPS):
        (file, other), (folder, other_folder) = chance.sample(FILES, 2), chance.sample(FOLDERS, 2)
        paths = {"file": file, "other": other, "folder": folder, "other_folder": other_folder, "trash": trash}
        command = chance.choice(chance.choice([EDITS, EDITS, GIT]))
        if side == "user" and chance.random() < 0.12:
            command = f"rig {chance.choice(REVIEWS)}"
        pause = chance.choice([0, 0, 0.02, 0.1, 0.3, 0.6])
        yield pause, command.format(line=f"{side}-{number}-line", name=f"{side}{number}", **paths)


def lines_under(folder):
    files = (path for path in folder.rglob("*") if ".git" not in path.parts and path.is_file())
    return {line for path in files if not path.is_symlink() for line in LINE.findall(path.read_text("latin-1"))}


def lines_in_git(top):
    roots = git(top, "stash", "list", "--format=%H").split()
    objects = git(top, "rev-list", "--objects", "--no-object-names", "--all", "--indexed-objects", *roots)
    return set(LINE.findall(git(top, "cat-file", "--batch", stdin=objects.encode())))


def lines_in_objects(top):
    return set(LINE.findall(git(top, "cat-file", "--batch-all-objects", "--batch")))


def lines_in_store(top, name=""):
    """Of the change sets whose id or state has `name` in it."""
    statement = "SELECT DISTINCT blob FROM uses JOIN change_sets ON id = change_set WHERE instr(id || state, ?)"
    with contextlib.closing(open_workspace(top)) as workspace, workspace.store.lock():
        blobs = workspace.store.database.column(statement, name)
        contents = [b"".join(workspace.store.blobs.blocks(blob)) for blob in blobs]
    with tempfile.TemporaryDirectory() as scratch:
        git(scratch, "init", "-q", "--bare", "--template=")
        for pack in (each for each in contents if each.startswith(b"PACK")):
            git(scratch, "index-pack", "--stdin", stdin=pack)
        return lines_in_objects(scratch).union(LINE.findall(b"\n".join(contents).decode("latin-1")))


class Play:
    def __init__(self, top, trash):
        self.top, self.trash = top, trash
        self.written, self.dropped, self.removed_by_agent = set(), set(), set()
        self.agent = LiveAgent(top)
        self.agent.run("mkdir -p /var/tmp/trash")

    def note(self, who, command, code, output=""):
        print(f"{time.time() % 1000:7.2f} {who}: {command} -> {code} {output[:300]!r}")
        self.written.update(LINE.findall(command) if code == 0 else ())
        assert "Traceback" not in output, output

    def as_user(self, commands):
        for pause, command in commands:
            time.sleep(pause)
            if command.startswith("rig "):
                self.review(command.split()[1:])
            else:
                done = subprocess.run(["bash", "-c", command], cwd=self.top, capture_output=True, text=True)
                self.note("user", command, done.returncode, done.stderr)

    def review(self, words):
        names = list(held(self.top))[:1] if words[0] == "review" else []
        if words[0] == "review" and not names:
            return None
        if "drop" in words:  # Its objects may have landed ahead of the refs that waited.
            self.dropped |= lines_in_store(self.top, names[0]) | (lines_in_objects(self.top) - lines_in_git(self.top))
        argv = command_line(*words, *names)
        done = subprocess.run(argv, cwd=self.top, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        self.note("user", " ".join(["rig", *words, *names]), done.returncode, done.stdout + done.stderr)
        return done.returncode

    def as_agent(self, commands):
        """Whenever it is killed, it is started again."""
        for pause, command in commands:
            time.sleep(pause)
            try:
                self.agent.send(command)
                output, code = self.agent.answer()
            except (AssertionError, OSError):
                self.restart()
            else:
                self.note("agent", command, code, output)

    def restart(self):
        self.agent.process.wait()
        self.note("rig", "ended", self.agent.process.returncode, self.agent.process.stderr.read())
        self.removed_by_agent |= lines_under(state_folder() / "private/var-tmp/trash")
        self.agent = LiveAgent(self.top)
        self.agent.run("mkdir -p /var/tmp/trash")

    def kill_rig(self):
        self.agent.process.kill()

    def settle(self):
        """Returns the two sides' states, once they are the same and nothing waits, or else after a while."""
        deadline = time.monotonic() + 60
        while True:
            time.sleep(0.3)
            if self.review(["review", "land", "--keep-both"]):
                self.review(["review", "drop"])
            states = self.agent.run(f"{{ {STATE}; }} 2> /dev/null"), sh(self.top, STATE)
            if (states[0] == states[1] and not held(self.top)) or time.monotonic() > deadline:
                return states


@pytest.mark.more
@pytest.mark.parametrize("seed", SEEDS)
def test_nothing_is_lost_and_both_end_with_the_same(project, tmp_path, seed):
    write(project, {name: "".join(f"{name} {row}\n" for row in range(8)) for name in FILES[:-1]})
    sh(project, f"git add -A; git commit -qm files; mkdir {tmp_path}/trash")
    chance, play = random.Random(seed), Play(project, tmp_path / "trash")
    users, agents = (
        list(random_commands(chance, "user", play.trash)),
        list(random_commands(chance, "agent", "/var/tmp/trash")),
    )
    killer = threading.Timer(chance.uniform(0, sum(pause for pause, _ in agents)), play.kill_rig)
    if seed % 3 == 1:
        killer.start()
    elif seed % 3 == 2:
        agents.insert(chance.randrange(STEPS), (0, f"(sleep {chance.random():.2f}; kill -9 $$) &"))
    try:
        with ThreadPoolExecutor() as pool:
            for side in [pool.submit(play.as_user, users), pool.submit(play.as_agent, agents)]:
                side.result()
        killer.cancel()
        play.as_agent([(0, "wait"), (0, "true")])
        in_view, in_tree = play.settle()
        assert in_view.splitlines() == in_tree.splitlines(), set(in_view.splitlines()) ^ set(in_tree.splitlines())
        play.agent.end()
    finally:
        play.agent.process.kill()
    assert sh(project, STATE) == in_tree
    git(project, "fsck", "--full")

    owed = play.written - lines_under(play.trash)
    removed = play.removed_by_agent | lines_under(state_folder() / "private/var-tmp/trash")
    in_project, in_store = lines_under(project) | lines_in_git(project), lines_in_store(project)
    users_lines = {line for line in owed if line.startswith("user")}
    print("only in the store:", sorted(owed - in_project - removed - play.dropped - lines_in_store(project, "undone")))
    assert users_lines - in_project - in_store == set()
    assert users_lines - in_project - removed == set()
    assert owed - users_lines - in_project - in_store - removed - play.dropped == set()
