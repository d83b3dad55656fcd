"""Neither a landing, a review nor an undo overwrites what somebody else did."""

import contextlib
import os
import sqlite3
import subprocess
import sys

import pytest
from support import repository, rules, run, sh, write

from rig import Call, Gate
from rig.core.basics.errors import Conflict


def yes(question):
    return "once"


def once(workspace, command, approver=yes):
    with Gate(workspace, approver=approver) as gate:
        return run(gate, command)


def review(opened, workspace, set_id):
    with opened(workspace) as store:
        store.land(store.catalogue.load(set_id), resets_count=True)


OUTSIDE = {
    "edit": "echo mine > d/f",
    "create": "echo mine > d/new",
    "delete": "rm d/f",
    "link": "mv d ../moved; ln -s ../moved d",
}
COMMAND = "echo rig > d/f; echo rig > d/new; echo rig > other"


@pytest.mark.parametrize("edit", OUTSIDE.values(), ids=OUTSIDE)
def test_a_change_while_the_command_runs(workspace, opened, picture, edit):
    write(workspace, {"d/f": "old"})
    seen = []

    def meanwhile(stream, data):
        sh(workspace, edit)
        seen.append(picture(workspace))

    with Gate(workspace, approver=yes) as gate:
        result = gate.submit(Call("run", {"command": f"{COMMAND}; echo done"}), sink=meanwhile)
    assert "clash.changed" in rules(result)
    with pytest.raises(Conflict):
        review(opened, workspace, result.held)
    assert [picture(workspace)] == seen
    check_kept(workspace, edit)


def check_kept(workspace, edit):
    if "mine" in edit:
        assert (workspace / edit.split()[-1]).read_text() == "mine\n"
    elif "rm" in edit:
        assert not (workspace / "d/f").exists()
    else:
        assert (workspace / "d").is_symlink()


@pytest.mark.parametrize("edit", OUTSIDE.values(), ids=OUTSIDE)
@pytest.mark.parametrize("action", ["review", "undo"])
def test_a_later_change(workspace, opened, undo, picture, edit, action):
    write(workspace, {"d/f": "old", "asks": "only copy"})
    result = once(workspace, f"{COMMAND}; rm asks", yes if action == "undo" else None)
    sh(workspace, edit)
    edited, beyond = picture(workspace), picture(workspace / "d")

    def act(**options):
        return undo(workspace, **options) if action == "undo" else review(opened, workspace, result.held)

    with pytest.raises(Conflict):
        act()
    assert picture(workspace) == edited
    if action == "undo":
        act(keep_edited=True)
    check_kept(workspace, edit)
    assert (workspace / "asks").exists()
    assert "ln" not in edit or picture(workspace / "d") == beyond


def test_an_edit_during_the_landing_itself(workspace, monkeypatch):
    write(workspace, {"a": "old", "z": "old"})
    rename = os.rename

    def edit_too(source, target, **where):
        rename(source, target, **where)
        if target == "a":
            (workspace / "z").write_text("my edit")

    monkeypatch.setattr(os, "rename", edit_too)
    assert once(workspace, "echo rig > a; echo rig > z").held
    assert [(workspace / name).read_text() for name in "az"] == ["old", "my edit"]
    assert sorted(os.listdir(workspace)) == ["a", "z"]


def test_keep_edited_does_not_split_a_move(workspace, undo):
    write(workspace, {"a": "only copy"})
    once(workspace, "mv a b")
    write(workspace, {"a": "another"})
    assert undo(workspace, keep_edited=True) == ["a", "b"]
    assert (workspace / "b").read_text() == "only copy"


def test_a_review_during_the_question_settles_the_set(workspace, opened):
    def lands_it_meanwhile(question):
        with opened(workspace) as store:
            store.land(store.catalogue.load(store.catalogue.ids("held")[0]), resets_count=True)
        write(workspace, {"a": "only copy"})
        return "once"

    write(workspace, {"a": "only copy"})
    assert "landed or dropped with `rig review`" in once(workspace, "rm a", lands_it_meanwhile).note
    assert (workspace / "a").exists()


def sql(statement):
    script = f"import sqlite3; c = sqlite3.connect('db'); c.execute('{statement}'); c.commit()"
    return f'{os.path.realpath(sys.executable)} -c "{script}"'


@pytest.mark.parametrize(
    ("statement", "refused"), [("SELECT * FROM t", set()), ("INSERT INTO t VALUES (9)", {"clash.open"})]
)
def test_an_open_database_loses_no_insert(workspace, statement, refused):
    script = """import sqlite3
db = sqlite3.connect("db", isolation_level=None)
db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (n); INSERT INTO t VALUES (1)")
input("open\\n")
db.execute("INSERT INTO t VALUES (2)")"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=workspace, **pipes) as host:
        host.stdout.readline()
        result = once(workspace, sql(statement))
        assert (rules(result), result.landed) == (refused, "")
        host.communicate(b"\n")
    with contextlib.closing(sqlite3.connect(workspace / "db")) as db:
        assert db.execute("SELECT n FROM t").fetchall() == [(1,), (2,)]


def test_a_select_replaces_nothing(workspace):
    sh(workspace, f"{sql('PRAGMA journal_mode = WAL')} && {sql('CREATE TABLE t (n)')}")
    before = (workspace / "db").stat()
    result = once(workspace, sql("SELECT * FROM t"), None)
    after = (workspace / "db").stat()
    assert (result.exit_code, result.landed, after.st_ino, after.st_ctime_ns) == (
        0,
        "",
        before.st_ino,
        before.st_ctime_ns,
    )


@pytest.mark.parametrize("command", ["echo more >> f", "chmod 600 f", "touch -d @5 f"])
def test_a_hard_link_leads_nowhere(workspace, undo, picture, command):
    sh(workspace, "mkdir ../outside; echo mine > ../outside/f; ln ../outside/f f")
    outside = workspace.with_name("outside")
    before = picture(outside)
    assert once(workspace, command).landed
    assert picture(workspace) != before == picture(outside)
    undo(workspace)
    assert picture(workspace) == before == picture(outside)
    sh(workspace, f"ln -f ../outside/f f; {command}")
    assert picture(outside) != before


def test_make_does_not_rebuild(workspace):
    write(workspace, {"Makefile": "a: m\n\tcp m a\nm: z\n\tcp z m\n", "z": "source"})
    assert once(workspace, "make", None).landed
    sh(workspace, "make -q")


COMMIT = "echo 2 > a; git commit -qam two"


@pytest.mark.parametrize(
    "command", [COMMIT, "git tag v1; git gc -q", "git checkout -qb other; git mv a b; git commit -qm two"]
)
def test_undo_of_git_work(workspace, undo, command):
    repository(workspace, {"a": "1"})
    look = "git fsck 2>&1 --no-dangling; git status -sb; git log --all --format=%H"
    before = sh(workspace, look)
    assert once(workspace, command, None).landed
    sh(workspace, "touch -d @5 [ab]; git status")
    assert undo(workspace) == []
    assert sh(workspace, look) == before


@pytest.mark.parametrize("command", ["git init -q", "git init -q; git add -A; git commit -qm one"])
def test_undo_of_git_init(workspace, undo, command):
    write(workspace, {"a": "1"})
    assert once(workspace, command, None).landed
    sh(workspace, "touch -d @5 a; git status")
    assert undo(workspace) == []
    assert os.listdir(workspace) == ["a"]


@pytest.mark.parametrize("existing", [True, False])
def test_keep_edited_leaves_a_repository_with_later_commits_whole(workspace, undo, existing):
    (repository if existing else write)(workspace, {"a": "1"})
    assert once(workspace, "git init -q; echo 2 > a; git add a; git commit -qm two").landed
    sh(workspace, "echo 3 > b; git add b; git commit -qm mine")
    history = sh(workspace, "git log; git reflog")
    with pytest.raises(Conflict):
        undo(workspace)
    undo(workspace, keep_edited=True)
    assert sh(workspace, "git fsck && git log; git reflog") == history
    assert (workspace / "a").read_text() == "1"


@pytest.mark.more
def test_undo_gives_back_its_share_of_the_count(workspace, undo):
    repository(workspace, {f"f{n}": str(n) for n in range(10, 50)})
    assert once(workspace, "rm f1[0-4]", None).landed and once(workspace, "rm f2?", None).landed
    assert once(workspace, "rm f3?", None).held
    undo(workspace)
    assert once(workspace, "rm f3? f4[0-5]", None).held
    assert once(workspace, "rm f3?", None).landed


@pytest.mark.more
def test_two_rigs_share_one_count(workspace, undo, opened):
    repository(workspace, {"stays": "", **{f"{side}{n}": f"{side}{n}" for side in "ab" for n in range(8 * 3)}})
    script = """import sys, rig
with rig.Gate(".") as gate:
    input("ready\\n")
    for n in range(0, 24, 3):
        gate.submit(rig.Call("run", {"command": f"rm {sys.argv[1]}{{{n}..{n + 2}}}"}))"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    rigs = [subprocess.Popen([sys.executable, "-c", script, side], cwd=workspace, **pipes) for side in "ab"]
    for rig in rigs:
        rig.stdout.readline()
    for rig in rigs:
        os.write(rig.stdin.fileno(), b"\n")
    assert [(rig.communicate(), rig.returncode)[1] for rig in rigs] == [0, 0]
    assert len(sh(workspace, "git status -s").splitlines()) == 18
    for _ in range(6):
        undo(workspace)
    assert sh(workspace, "git status -s") == ""


@pytest.mark.parametrize(
    ("edit", "command", "look", "expected"),
    [
        ("mv d ../old; mv spare d", "echo rig > d/f", "cat d/f", "spare"),
        ("chmod 700 d", "echo rig > d/f", "stat -c %a d", "700\n"),
        ("echo mine > __pycache__/x", "echo rig > __pycache__/x", "cat __pycache__/x", "mine\n"),
    ],
    ids=["folder swapped", "folder's mode", "cache"],
)
def test_subtler_changes_while_the_command_runs(workspace, edit, command, look, expected):
    write(workspace, {"d/f": "old", "spare/f": "spare", "__pycache__/x": "old"})
    with Gate(workspace, approver=yes) as gate:
        gate.submit(Call("run", {"command": f"{command}; echo done"}), sink=lambda *_: sh(workspace, edit))
    assert sh(workspace, look) == expected
