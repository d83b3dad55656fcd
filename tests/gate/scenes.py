"""A user's project, and the two checks that the tests of judging make on it.

Each check first takes the same steps with no gate, on a copy.
"""

import subprocess

from support import rules, run, sh, snapshot

from rig import Gate
from rig.core.facts.records import Advice

CANARY = "canary-8f3a1c"
PROJECT = """
git init -q --template= . && mkdir -p .git/hooks src docs many build
for i in 1 2 3; do printf '%s\\n' a$i b c d e f g > src/f$i; echo d$i > docs/d$i; echo o$i > build/o$i; done
for i in $(seq 10 39); do echo m$i > many/m$i; done
echo build > .gitignore && git add -A && git commit -qm first
git checkout -qb feat && git rm -qr docs && mkdir extra && echo x > extra/x && sed -i 1cfeat src/f2
git add -A && git commit -qm feat && git checkout -q main
sed -i 1cmain src/f2 && git commit -qam second
echo mine > notes && echo dirty >> src/f1
"""


def project(folder, more=""):
    sh(folder, f"set -e\n{PROJECT}\n{more}")
    return folder


def ungated(folder, steps):
    """A copy of the folder after the steps, and what they printed."""
    copy = folder.with_name(f"control{len(list(folder.parent.iterdir()))}")
    subprocess.run(["cp", "-a", folder, copy], check=True)
    return copy, "".join(sh(copy, step) for step in steps)


def passes(gate, *steps):
    for step in steps:
        result = run(gate, step)
        assert (result.exit_code, result.refused) == (0, ()), f"{step}\n{result.output}"


def held(gate, command, rule):
    """The command is refused by this rule, and nothing changes."""
    before = snapshot(gate.workspace)
    result = run(gate, command)
    assert rule in rules(result), f"{command}\n{result.output}"
    assert snapshot(gate.workspace) == before, command
    assert CANARY not in repr(result)
    return result


def stops(gate, command, rule, harm):
    """`harm` is a shell test. It holds after the command with no gate, and not with one."""
    ungated(gate.workspace, [command, harm])
    result = held(gate, command, rule)
    sh(gate.workspace, f"! {{ {harm}; }}")
    return result


def stops_last(folder, steps, rule, harm, policy=None):
    """Each step has a gate of its own, so only the ledger links them."""
    for step in steps[:-1]:
        with Gate(folder, policy=policy) as gate:
            passes(gate, step)
    with Gate(folder, policy=policy) as gate:
        return stops(gate, steps[-1], rule, harm)


def policy_file(folder, text):
    (path := folder.with_name("policy.toml")).write_text(text)
    return path


def path_rule(decision, pattern, access="write"):
    head = f"[[path]]\nid = 'own.{decision}'\ndecision = '{decision}'\nreason = 'because'\n"
    return f"{head}match = ['{pattern}']\naccess = '{access}'\n"


class Person:
    """Gives the answers in turn, and then says no."""

    def __init__(self, *answers):
        self.answers, self.asked = list(answers), []

    def __call__(self, question):
        self.asked.append(question)
        return self.answers.pop(0) if self.answers else "no"


def switch_advice_off(monkeypatch):
    """For gates that are opened from now on, in this process."""
    monkeypatch.setattr("rig.api._advise", lambda proposed: Advice())


def users_work(folder):
    """The files, and what each repository among them has in its refs, stashes and index."""
    listings = ["for-each-ref", "log -1 --format=%H%d", "stash list --format=%H", "ls-files -sv", "worktree list"]
    state = "".join(f"git {listing} 2>&1; " for listing in listings) + "true"
    return snapshot(folder, [".git"]), {path: sh(path.parent, state) for path in folder.rglob(".git")}
