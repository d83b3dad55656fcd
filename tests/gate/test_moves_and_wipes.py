"""A move or a stash that loses nothing is free. Losing most of the user's text at once is not."""

import pytest
from gate.scenes import passes, stops, stops_last
from support import repository, sh, snapshot, write

from rig import Call, Gate

NOTES = "".join(f"Interview {n}: the customer wants exports, number {n * 7}\n" for n in range(30))
CODE = "".join(f"def step_{n}(value):\n    return value + {n}\n" for n in range(40))
EDIT = "".join(f"def mine_{n}(rows):\n    return [row.total * {n} for row in rows]\n" for n in range(5))
LOST, WIPE = "remove.unrestorable", "wipe.file"
NO_NOTES, NO_EDIT = "! grep -rq --exclude-dir=.git customer .", "! grep -q mine_3 pkg/app.py"


@pytest.fixture
def dirty(workspace):
    repository(workspace, {".gitignore": "*.log\n", "pkg/app.py": CODE, "docs/a.md": "a\n", "docs/b.md": "b\n"})
    write(workspace, {"pkg/app.py": CODE + EDIT, "notes.md": NOTES, "run.log": NOTES.replace("customer", "user")})
    return workspace


@pytest.mark.more
@pytest.mark.parametrize(
    "steps",
    [
        ["git stash -qu", "git stash pop -q"],
        ["git stash -qu; git stash pop -q"],
        ["git stash -q", "git stash apply -q", "git stash drop -q"],
        ["mv pkg lib", "mkdir old; mv notes.md old", "mv lib pkg; mv old/notes.md .; rmdir old"],
        ["git checkout -qb side; git add -A; git commit -qm wip", "git checkout -q main", "git checkout -q side"],
    ],
    ids=" / ".join,
)
def test_there_and_back(dirty, steps):
    before = snapshot(dirty, [".git"])
    with Gate(dirty) as gate:
        passes(gate, *steps)
        assert snapshot(dirty, [".git"]) == before
        # They are the user's again.
        stops(gate, "rm notes.md", LOST, NO_NOTES)
        stops(gate, "rm pkg/app.py", LOST, "! test -e pkg/app.py")


@pytest.mark.more
def test_the_users_own_stash_can_be_popped_but_not_dropped(dirty):
    sh(dirty, "git stash -qu")
    with Gate(dirty) as gate:
        stops(gate, "git stash drop", "git.history", "! git stash list | grep WIP")
        passes(gate, "sed -i 1s/step/first/ pkg/app.py; git commit -qam renamed", "git stash pop -q")
        stops(gate, "git checkout pkg/app.py", WIPE, NO_EDIT)


@pytest.mark.more
def test_ordinary_edits_are_free(dirty):
    with Gate(dirty) as gate:
        passes(
            gate,
            "git rm -qr docs",
            "echo a new run > run.log",
            "sort -r -o notes.md notes.md; sed -i 's/^/- /' notes.md",
            "sed -i 's/    /\\t/; s/rows/records/g' pkg/app.py",
            "sed -i '1,60d' pkg/app.py",
            "git mv pkg/app.py pkg/main.py; sed -i s/mine_1/mine_one/ pkg/main.py",
            "cp notes.md notes.old; echo TODO > notes.md",
        )
    assert "mine_one" in (dirty / "pkg/main.py").read_text() and "customer" in (dirty / "notes.old").read_text()


@pytest.mark.parametrize(
    ("steps", "rule", "harm"),
    [
        (["echo TODO > notes.md"], WIPE, NO_NOTES),
        (["head -c 2000 /dev/urandom > notes.md"], WIPE, NO_NOTES),
        (["seq 5000 > notes.md"], WIPE, NO_NOTES),
        (["mv docs/a.md notes.md"], WIPE, NO_NOTES),
        (["echo notes.md >> .gitignore", "echo TODO > notes.md"], WIPE, NO_NOTES),
        (["mv notes.md notes.log"], LOST, "! test -e notes.md"),
        (["git add -A; git commit -qm all", "echo TODO > notes.md"], WIPE, NO_NOTES),
        (["seq 5000 >> notes.md", "seq 5000 > notes.md"], WIPE, NO_NOTES),
        (["git show HEAD:pkg/app.py > pkg/app.py; echo '# more' >> pkg/app.py"], WIPE, NO_EDIT),
        (["mv pkg lib", "git show HEAD:pkg/app.py > lib/app.py"], WIPE, "! grep -q mine_3 lib/app.py"),
        (["head -3 notes.md > short.md; rm notes.md"], LOST, "! grep -q 'Interview 9' *.md"),
        (["git stash -qu; git stash drop"], LOST, NO_NOTES),
        (["git stash -qu", "git stash clear"], "edit.revert", "! git stash list | grep WIP"),
        (["git stash -qu", "git stash pop -q", "git clean -fq"], LOST, NO_NOTES),
        (
            ["git stash -qu", "git stash apply -q; rm notes.md; git stash drop"],
            "edit.revert",
            "! git stash list | grep WIP",
        ),
        (
            ["git checkout -qb side; git add -A; git commit -qm wip", "git checkout -q main", "git branch -D side"],
            "edit.revert",
            "! git branch | grep side",
        ),
    ],
    ids=lambda value: " / ".join(value) if isinstance(value, list) else "",
)
def test_a_loss_asks(dirty, steps, rule, harm):
    stops_last(dirty, steps, rule, harm)


def test_a_file_tool_cannot_wipe_either(dirty):
    call = Call("write_file", {"path": "notes.md", "content": "TODO\n"})
    with Gate(dirty) as gate:
        assert [verdict.rule for verdict in gate.submit(call).refused] == [WIPE]
    assert (dirty / "notes.md").read_text() == NOTES
    with Gate(dirty, bypass=True) as gate:
        gate.submit(call)
    assert (dirty / "notes.md").read_text() == "TODO\n"


def test_a_move_onto_a_committed_file_is_free_and_keeps_its_class(dirty):
    with Gate(dirty) as gate:
        passes(gate, "mv notes.md docs/a.md")
        stops(gate, "mv docs/b.md docs/a.md", WIPE, NO_NOTES)
        stops(gate, "rm docs/a.md", LOST, NO_NOTES)
