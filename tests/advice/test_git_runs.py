"""Judging starts no git for most edits, and no more of it for many files than for a few."""

import pytest
from gate.scenes import passes, project
from support import repository, run, sh

from rig import Call, Gate
from rig.core.sandbox.reader import Reader


@pytest.fixture
def launches(monkeypatch):
    found, launch = [], Reader.run
    monkeypatch.setattr(Reader, "run", lambda *args, **more: found.append(args[1]) or launch(*args, **more))
    return found


def test_plain_edits_start_no_git(workspace, launches):
    with Gate(project(workspace, "echo A=b > .env")) as gate:
        passes(gate, "true")
        launches.clear()
        passes(gate, "echo n > new", "echo other > new", "echo 1 >> src/f1", "sed -i 2ione src/f2")
        assert launches == []
        passes(gate, "sed -i 1d src/f2")  # This lists the user's last commit.
        assert launches
        launches.clear()
        passes(gate, "rm new", "rm docs/d1")
        assert gate.submit(Call("write_file", {"path": "src/f3", "content": "3"})).changed == ("src/f3",)
        assert launches == []


EDIT = "sed -i 's/$/ with some words of my own/' many/*"


@pytest.mark.more
@pytest.mark.parametrize(
    ("users_step", "command"),
    [
        ("true", "rm -r many"),
        (EDIT, "rm -r many"),
        (EDIT, "sed -i s/some/more/ many/*"),
        (EDIT, "git stash -q"),
        (EDIT, "git commit -qam all"),
        (f"{EDIT}; git stash -q", "git stash pop -q"),
        (f"{EDIT}; git add -u", "git reset -q --hard"),
        ("true", "git rm -qr many .github; git commit -q --amend --allow-empty -m x"),
    ],
)
def test_many_files_take_as_many_runs_as_a_few(workspace, launches, users_step, command):
    counts = []
    for size in (30, 300):
        folder = workspace / str(size)
        repository(folder, {f"{top}/{n}": f"file{n}\n" for n in range(size) for top in ("many", ".github")})
        sh(folder, users_step)
        with Gate(folder) as gate:
            launches.clear()
            result = run(gate, command)
        assert result.landed or result.held, result.output
        counts.append(len(launches))
    assert 0 < counts[1] <= counts[0]
