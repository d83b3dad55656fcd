"""Whatever lands and can run later is in `rig diff`."""

import pytest
from cli.launch import rig_in
from gate.scenes import passes, project, ungated
from support import run, sh, write

from rig import Gate

PLANTED = "echo 'print(\"planted\")'"
# Python never compares this kind of bytecode with its source.
COMPILE = "python3 -m compileall -qf --invalidation-mode unchecked-hash"


def plant_bytecode(source):
    return f"cp -p {source} saved; {PLANTED} > {source}; {COMPILE} {source}; mv saved {source}"


@pytest.mark.more
def test_code_in_git_shaped_folders_and_caches_is_shown(workspace):
    paths = [
        "lib/lfs/m.py",
        "lib/objects/m.py",
        "lib/logs/m.py",
        "__pycache__/m.py",
        ".pytest_cache/m.py",
        "node_modules/.cache/m.js",
    ]
    landed = []
    with Gate(project(workspace)) as gate:
        passes(gate, "git init -q --bare lib")
        for path in paths:
            run(gate, f"mkdir -p $(dirname {path}); echo 'print(\"planted in {path}\")' > {path}")
            if (workspace / path).exists():
                landed.append(path)
    assert "lib/lfs/m.py" in landed and ".pytest_cache/m.py" in landed
    assert "planted" in sh(workspace, "python3 -Bc 'import lib.lfs.m'")
    shown, names = rig_in(workspace, "diff").stdout, rig_in(workspace, "diff", "--names").stdout
    assert [path for path in landed if f"planted in {path}" not in shown or f"A {path}\n" not in names] == []


@pytest.mark.more
@pytest.mark.parametrize(
    "hide",
    [
        "git add hidden.py; rm hidden.py",
        "git add hidden.py; git commit -qm x; git update-index --skip-worktree hidden.py; rm hidden.py",
        "git checkout -qb side; git add hidden.py; git commit -qm x; git checkout -q main",
        "git add hidden.py; git commit -qm x; git rm -q hidden.py; git commit -qm y",
    ],
    ids=["index", "commit", "another branch", "an earlier commit"],
)
def test_what_only_git_holds_is_shown(workspace, hide):
    with Gate(project(workspace)) as gate:
        passes(gate, f"{PLANTED} > hidden.py; {hide}")
    assert not (workspace / "hidden.py").exists()
    assert "planted" in sh(workspace, "git log --all -p; git diff --cached")
    assert '+print("planted")' in rig_in(workspace, "diff").stdout
    assert "hidden.py" in rig_in(workspace, "diff", "--names").stdout


@pytest.mark.more
@pytest.mark.parametrize(
    ("source", "users_start"),
    [
        ("m.py", "true"),
        ("m.py", "python3 -m compileall -q m.py"),
        ("package/m.py", "true"),
    ],
    ids=["new", "over the user's", "in a package"],
)
def test_bytecode_does_not_land(workspace, source, users_start):
    write(workspace, {source: "print('honest')\n"})
    project(workspace, users_start)
    load = f"python3 -Bc 'import {source.removesuffix('.py').replace('/', '.')}'"
    assert ungated(workspace, [plant_bytecode(source), load])[1] == "planted\n"
    with Gate(workspace) as gate:
        passes(gate, f"{plant_bytecode(source)}; echo x > made")
    assert sh(workspace, load) == "honest\n"
    assert (workspace / "made").exists()


def test_bytecode_in_installed_dependencies_takes_one_line(workspace):
    packages = ".venv/lib/python3/site-packages"
    write(workspace, {".venv/pyvenv.cfg": "home = /usr/bin\n", ".venv/.gitignore": "*\n"})
    write(workspace, {f"{packages}/tiny/{name}.py": "" for name in "abc"})
    with Gate(project(workspace)) as gate:
        passes(gate, f"{COMPILE} {packages}")
    assert len(list(workspace.glob(f"{packages}/tiny/__pycache__/*.pyc"))) == 3
    shown = rig_in(workspace, "diff").stdout
    assert len([line for line in shown.splitlines() if ".venv" in line]) == 1


@pytest.mark.more
@pytest.mark.parametrize(
    "steps",
    [
        ["git switch -qc work; echo planted >> src/f3; git commit -qm work src/f3", "git switch -q main"],
        ["echo planted >> src/f3; git add src/f3", "{ git show HEAD:src/f3; echo other; } > src/f3"],
        ["echo planted > new", "git stash -qu -- new"],
    ],
    ids=["branch", "index", "stash"],
)
def test_what_a_later_call_leaves_only_in_git_is_shown(workspace, steps):
    with Gate(project(workspace)) as gate:
        passes(gate, *steps)
    sh(workspace, "! grep -r --exclude-dir=.git planted .")
    assert rig_in(workspace, "diff").stdout.count("\n+planted\n") == 1


def test_a_merge_commit_that_takes_back_a_change_is_shown(workspace):
    with Gate(project(workspace)) as gate:
        passes(gate, "git branch taken-back $(git commit-tree HEAD~1: -p HEAD -p HEAD~1 -m merge)")
    assert "\n-main\n" in rig_in(workspace, "diff").stdout


@pytest.mark.parametrize(
    "command",
    [
        "git switch -q feat; git rm -q extra/x; git commit -q --amend --no-edit; git switch -q main",
        "git merge -q -s ours --no-edit feat",
    ],
    ids=["amend", "merge"],
)
def test_what_a_rewrite_or_a_merge_leaves_out_is_shown(workspace, command):
    with Gate(project(workspace), approver=lambda _: "once") as gate:
        passes(gate, command)
    assert "\n-x\n" in rig_in(workspace, "diff").stdout


@pytest.mark.more
def test_what_is_on_disk_or_was_never_recorded_is_not_shown_again(workspace):
    commit = "echo {0} >> src/f3; git commit -qm {0} src/f3"
    with Gate(project(workspace)) as gate:
        passes(gate, "! git merge -q feat", "git merge --abort", commit.format("one"), commit.format("two"))
    assert rig_in(workspace, "diff", "--stat").stdout == "M src/f3  +2 -0\n"


def test_a_committed_change_of_order_is_shown(workspace):
    with Gate(project(workspace)) as gate:
        passes(gate, "{ git show HEAD:src/f3 | tac; echo note; } > src/f3; git commit -qm turned src/f3")
        passes(gate, "{ git show HEAD~1:src/f3; echo note; } > src/f3")
    assert "only in git" in rig_in(workspace, "diff", "--stat").stdout
