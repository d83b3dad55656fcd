"""A user's built project, and the steps that the tests of drafts take in it."""

import pytest
from gate.scenes import passes
from store.in_process import attempt, rig
from support import repository, run, sh, snapshot, write

from rig import Gate

CANARY = "canary-5d20b7"
CI = ".github/workflows/ci.yml"


def more(*values):
    """A further case, which `make test` leaves to `make test-more`."""
    return pytest.param(*values, marks=pytest.mark.more)


def lines(name):
    return "".join(f"line {number} of {name}\n" for number in range(1, 13))


def project(folder, more=None):
    files = {name: lines(name) for name in ("src/a", "src/b", "docs/guide", CI)}
    repository(
        folder, files | {".gitignore": "node_modules/\n__pycache__/\n.env\n", "package.json": "{}"} | (more or {})
    )
    return folder


def install(folder):
    """Adds an ignored folder that is too large to be copied into a draft."""
    write(folder, {f"node_modules/pad/{number}.js": f"{number}\n" for number in range(310)})
    return folder


def work(folder, *commands, name="night", policy=None):
    with Gate(folder, draft=name, policy=policy) as gate:
        passes(gate, *commands)


def output(gate, command):
    result = run(gate, command)
    assert (result.exit_code, result.refused) == (0, ()), f"{command}\n{result.output}"
    return result.output.removesuffix(f"[rig] {result.note}").strip()


def land(folder, *arguments, name="night"):
    return rig(folder, "review", "land", name, *arguments)


def lands_nothing(folder, *arguments):
    """Returns what rig said. The draft is still there."""
    before = snapshot(folder)
    finished = attempt(folder, "review", "land", "night", *arguments)
    assert finished.code != 0 and snapshot(folder) == before, finished
    assert is_waiting(folder)
    return finished.stdout + finished.stderr


def is_waiting(folder):
    return attempt(folder, "review", "show", "night", "--stat").code == 0


def picture(folder):
    """The files, and what git's state means."""
    state = "git ls-files --stage; git for-each-ref; git symbolic-ref HEAD; git fsck --no-dangling"
    return snapshot(folder, skip=[".git"]), sh(folder, state)


def subjects(folder, ref="HEAD"):
    return sh(folder, f"git log --format=%s {ref}").splitlines()


def status(folder):
    return sh(folder, "git status --porcelain").splitlines()
