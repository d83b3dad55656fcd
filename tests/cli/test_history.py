import json
import re

import pytest
from support import repository, sh, snapshot, write

from rig.core.basics.state import short_id


def held(rig, command):
    return re.search(r"review show (\d+)", rig("exec", command, code=125).stderr.decode())[1]


def events(home):
    return [json.loads(line)["event"] for file in home.rglob("*.jsonl") for line in file.read_text().splitlines()]


@pytest.mark.more
def test_diff_is_the_net_effect_without_the_users_edits(rig, workspace):
    write(workspace, {"a": "one\n"})
    rig("exec", r"echo two > a; touch gone; mkdir d; printf '\033[2J\n' > d/b")
    write(workspace, {"a": "two\nmine\n"})
    rig("exec", "rm gone; echo three >> a")
    shown = rig("diff").stdout
    assert b"-one\n+two\n" in shown and b"+three\n" in shown and b"+\\x1b[2J\n" in shown
    assert b"+mine" not in shown and b"gone" not in shown
    assert rig("diff", "--names").stdout == b"M a\nA d/b\n"
    assert rig("diff", "--names", "--last").stdout == b"M a\nD gone\n"


@pytest.mark.more
def test_undo_goes_past_what_nobody_would_notice(rig, workspace, home):
    repository(workspace, {"a": "one\n", "b": "b\n"})
    assert rig("undo").stdout == b"Nothing to undo.\n"
    rig("exec", "echo two > a")
    rig("exec", "echo three > a")
    rig("exec", "touch -d 2020-01-01 b; git status; mkdir __pycache__; touch __pycache__/x")
    rig("undo")
    assert (workspace / "a").read_text() == "two\n"
    assert events(home).count("undo") == 2


@pytest.mark.more
def test_undo_all_restores_files_and_commits(rig, workspace):
    repository(workspace, {"a": "one\n"})
    before = snapshot(workspace, [".git"]), sh(workspace, "git log")
    for command in ("mkdir d; echo x > d/x; git add -A", "git commit -qm x", "git mv d e; git status"):
        rig("exec", command)
    rig("undo", "--all")
    assert (snapshot(workspace, [".git"]), sh(workspace, "git log")) == before
    assert not sh(workspace, "git status --short")


@pytest.mark.more
def test_a_conflict_in_any_step_changes_nothing(rig, workspace):
    rig("exec", "echo 1 > first")
    rig("exec", "echo 2 > second")
    write(workspace, {"first": "mine\n"})
    before = snapshot(workspace)
    message = rig("undo", "--all", code=1).stderr
    assert b"first" in message and b"--keep-edited" in message
    assert snapshot(workspace) == before
    rig("undo", "--all", "--keep-edited")
    assert snapshot(workspace) == {"first": before["first"]}


@pytest.mark.more
def test_review_lists_shows_lands_and_drops(rig, workspace, home):
    write(workspace, {"a": "mine\n", "b": "b\n"})
    first, second = held(rig, "rm a"), held(rig, "rm b")
    assert first.encode() in rig("review").stdout
    assert b"-mine" in rig("review", "show", first).stdout
    rig("review", "land", first)
    assert not (workspace / "a").exists()
    write(workspace, {"b": "edited\n"})
    assert b"b: changed meanwhile" in rig("review", "land", second, code=1).stderr
    rig("review", "drop", "--all")
    assert b"Nothing is held" in rig("review", "list").stdout
    rig("undo")
    assert [(workspace / name).read_text() for name in "ab"] == ["mine\n", "edited\n"]
    assert {"land", "drop", "undo"} <= set(events(home))


@pytest.mark.more
@pytest.mark.parametrize(("kind", "match"), [("path", "a"), ("command", "rm")])
def test_what_todays_policy_denies_cannot_land(rig, workspace, kind, match):
    write(workspace, {"a": "mine\n"})
    name = held(rig, "rm a")
    write(workspace, {"rig.toml": f'[[{kind}]]\nid = "no"\ndecision = "deny"\nreason = "r"\nmatch = ["{match}"]\n'})
    assert b"denied by the rule no" in rig("review", "land", name, code=1).stderr
    assert (workspace / "a").exists()
    (workspace / "rig.toml").unlink()
    rig("review", "land", name)
    assert not (workspace / "a").exists()


def test_nothing_is_undone_without_the_journal(rig, workspace, home):
    rig("exec", "touch made")
    [journal] = home.rglob("journal")
    journal.rename(journal.with_name("moved"))
    journal.touch()
    rig("undo", code=1)
    assert (workspace / "made").exists()


@pytest.mark.parametrize(("args", "code"), [(["land"], 2), (["land", "--all"], 2), (["show", "../x"], 1)])
def test_review_names_the_fix(rig, args, code):
    assert b"`rig review" in rig("review", *args, code=code).stderr


def test_short_ids_grow_until_they_differ():
    assert short_id("1-123456789") == "456789"
    assert short_id("1-123456789", ["1-123456789", "2-000456789"]) == "3456789"
