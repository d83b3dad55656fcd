"""A draft that lands after the user has moved on undoes nothing of theirs, and is never lost."""

import re
from pathlib import Path

import pytest
from cli.launch import state_folder
from drafts.steps import is_waiting, land, lands_nothing, lines, more, project, status, subjects, work
from git.repos import PRUNE, install_agent, lands_or_waits
from store.in_process import attempt, rig
from support import run, sh, write
from wrap.scene import started

from rig import Gate

COMMIT = "echo draft >> src/b; git commit -qam draft"
MINE = "echo mine >> docs/guide; git commit -qam mine"


def said(finished):
    return finished.stdout + finished.stderr


@pytest.mark.more
@pytest.mark.parametrize("ending", ["echo draft >> src/b", COMMIT], ids=["edits", "commits"])
@pytest.mark.parametrize("sets_aside", ["git stash -qu", "git reset -q --hard", "git clean -qfd"])
def test_work_that_the_draft_set_aside_and_the_user_then_committed_stays(workspace, sets_aside, ending):
    sh(project(workspace), "echo mine >> src/a; echo mine > notes")
    work(workspace, sets_aside, ending)
    sh(workspace, "git add -A; git commit -qm mine")
    landed = lands_or_waits(workspace)
    assert (
        sh(workspace, "cat src/a notes") == sh(workspace, "git show :src/a :notes") == f"{lines('src/a')}mine\nmine\n"
    )
    sh(workspace, "git diff --quiet HEAD src/a notes")
    assert "mine" in subjects(workspace)
    assert ("draft" in (workspace / "src/b").read_text()) == landed


def test_rig_says_so_when_the_users_commit_keeps_a_line_that_the_draft_removed(workspace):
    sh(project(workspace), "echo mine >> src/a")
    work(workspace, "sed -i '$d; 1cdraft' src/a")
    sh(workspace, "git commit -qam mine")
    assert "You have committed src/a since" in land(workspace)
    assert sh(workspace, "grep -v line src/a").split() == ["draft", "mine"]


@pytest.mark.more
def test_to_change_an_uncommitted_line_that_the_user_then_commits_is_a_conflict(workspace):
    """It cannot be told from a reset followed by an edit, which must not revert the commit."""
    sh(project(workspace), "echo mine >> src/a")
    work(workspace, "sed -i s/mine/draft/ src/a")
    sh(workspace, "git commit -qam mine")
    assert "you have since committed" in lands_nothing(workspace)
    land(workspace, "--keep-both")
    assert {"mine", "=======", "draft"} <= set((workspace / "src/a").read_text().splitlines())


@pytest.mark.parametrize("commits", ["true", more("git commit -qam draft")])
def test_a_draft_that_adds_to_edits_which_the_user_then_commits_lands(workspace, commits):
    sh(project(workspace), "echo mine >> src/a; echo mine > notes")
    work(workspace, f"echo draft | tee -a src/a notes; {commits}")
    sh(workspace, "git add -A; git commit -qm mine")
    if commits == "true":
        land(workspace)
    else:  # Both commits add lines at one place, so `git rebase` would stop too.
        lands_nothing(workspace)
        land(workspace, "--keep-both")
    assert sh(workspace, "grep -hv line src/a notes").split() == ["mine", "draft"] * 2


@pytest.mark.more
@pytest.mark.parametrize(
    ("operation", "agents"),
    [
        ("rebase", "echo draft >> src/b"),
        ("rebase", COMMIT),
        ("merge", "echo draft >> src/b; git add src/b"),
        ("cherry-pick", COMMIT),
    ],
)
def test_nothing_lands_into_an_operation_that_the_user_has_under_way(workspace, operation, agents):
    sh(project(workspace), "git switch -qc side; sed -i 1cside src/a; git commit -qam side")
    sh(workspace, "git switch -q main; sed -i 1cmain src/a; git commit -qam main")
    work(workspace, agents)
    sh(workspace, f"! git {operation} side")
    lands_nothing(workspace)
    sh(workspace, f"git {operation} --abort")
    land(workspace)
    assert (workspace / "src/b").read_text().endswith("draft\n")


PROGRAM = {
    ".gitignore": "*.o\nprogram\n",
    "Makefile": "program: m.o\n\tgcc -o program m.o\nm.o: m.c m.h\n\tgcc -c m.c\n",
    "m.h": '#define WORD "old"\n',
    "m.c": '#include <stdio.h>\n#include "m.h"\nint main(void) {\nputs("old");\n\n\n\n\nputs(WORD);\n\n\n\n\n}\n',
}


@pytest.mark.parametrize(
    ("edited", "agents"),
    [("m.c", "make -B CFLAGS=-g"), ("m.h", "sed -i s/old/draft/ m.c; make"), more("m.c", "sed -i 1i//draft m.c; make")],
    ids=["the source", "a header", "both edit the source"],
)
def test_output_never_looks_newer_than_source_that_it_was_not_built_from(workspace, edited, agents):
    project(workspace, PROGRAM)
    work(workspace, "true")
    sh(workspace, f"sed -i s/old/mine/ {edited}")
    work(workspace, agents)
    land(workspace)
    assert "mine" in sh(workspace, "make -s && ./program")


def test_what_the_user_built_does_not_look_newer_than_held_source(workspace):
    project(workspace, PROGRAM)
    with Gate(workspace) as gate:
        held = run(gate, "sed -i s/old/held/ m.c; touch .envrc").held
    sh(workspace, "make -sB")
    rig(workspace, "review", "land", held)
    assert "held" in sh(workspace, "make -s && ./program")


@pytest.mark.parametrize(
    "swap",
    [
        "mv data ../old; mv ../other data",
        more("rm -r data; cp -a ../other data"),
        more("mv data/set ../old; mv ../other/set data/set"),
    ],
)
def test_a_large_ignored_folder_that_the_user_swapped_is_a_conflict(workspace, swap):
    project(workspace, {".gitignore": "data/\n"})
    for folder, text in [(workspace / "data", "first\n"), (workspace.with_name("other"), "the user's other\n")]:
        write(folder, {f"set/{number}.txt": text for number in range(310)})
    work(workspace, "echo draft >> data/set/1.txt")
    sh(workspace, swap)
    lands_nothing(workspace)
    assert (workspace / "data/set/1.txt").read_text() == "the user's other\n"


def names_the_place(text, old):
    """Whether rig names the project's old path, or a folder of its own that has the work."""
    paths = [Path(word).expanduser() for word in re.findall(r"~?/[\w./-]*\w", text)]
    state = Path.home() / ".local/state/rig"
    return old in paths or any(path.is_relative_to(state) and path.exists() for path in paths)


@pytest.mark.more
@pytest.mark.parametrize("new_name", ["renamed", "elsewhere/project"])
def test_a_draft_is_found_after_the_project_is_renamed(workspace, new_name):
    work(project(workspace), COMMIT)
    moved = workspace.parent / new_name
    moved.parent.mkdir(exist_ok=True)
    workspace.rename(moved)
    listed = attempt(moved, "review")
    if is_waiting(moved):
        land(moved)
        assert (subjects(moved), status(moved)) == (["draft", "first"], [])
    else:
        assert names_the_place(said(listed), workspace), listed


def test_a_wrapped_agents_work_is_found_after_the_project_is_renamed_under_it(workspace, tmp_path, monkeypatch):
    install_agent(tmp_path, monkeypatch)
    with started(project(workspace), "echo agent > made; echo ready; read") as process:
        moved = workspace.rename(workspace.with_name("renamed"))
        _, errors = process.communicate("\n", timeout=60)
    assert "Traceback" not in errors
    if not (moved / "made").exists():
        assert process.returncode != 0, errors
        listed = said(attempt(moved, "review"))
        assert "claude-" in listed or names_the_place(errors + listed, workspace), errors + listed


@pytest.mark.parametrize("damage", ["yes | head -c 9000 > $file", more("truncate -s 5000 $file")])
def test_a_draft_outlives_a_damaged_database_or_the_message_speaks_of_drafts(workspace, damage):
    work(project(workspace), COMMIT)
    sh(state_folder(), f"set -e; ls *.sqlite; rm -f *.sqlite-*; for file in *.sqlite; do {damage}; done")
    finished = attempt(workspace, "review", "land", "night")
    if finished.code == 0:
        assert subjects(workspace) == ["draft", "first"]
    else:
        assert "draft" in re.sub(r"/\S+", "", said(finished)).lower(), finished


@pytest.mark.more
@pytest.mark.parametrize(
    "agents",
    [
        f"git switch -qc side; {COMMIT}; git switch -q main; git merge -q --no-ff side -m merged; git branch -qd side",
        f"git switch -qc side; {COMMIT}; git switch -q main; git merge -q --no-ff side -m merged",
        COMMIT,
    ],
    ids=["a merge", "a merge whose branch stays", "a commit"],
)
def test_what_the_user_amended_away_does_not_come_back_on_their_branch(workspace, agents):
    sh(project(workspace), "echo hunter2 > leaked; echo more >> src/a; git add -A; git commit -qm base")
    leaked = sh(workspace, "git rev-parse HEAD:leaked").strip()
    work(workspace, agents)
    sh(workspace, f"git rm -q leaked; git commit -q --amend -m base; {PRUNE}; ! git cat-file -e {leaked}")
    amended = sh(workspace, "git rev-parse HEAD").strip()
    if lands_or_waits(workspace):
        assert "draft" in subjects(workspace, "--all")
    history = sh(workspace, "git rev-list --objects main")
    assert amended in history and leaked not in history and not (workspace / "leaked").exists()


@pytest.mark.more
def test_what_the_user_amended_away_does_not_come_back_by_way_of_their_other_branch(workspace):
    sh(project(workspace), f"{MINE}; git switch -qc f; git commit -q --allow-empty -m feature; git switch -q main")
    work(workspace, "git merge -q --no-ff --no-edit f")
    sh(workspace, "git commit -q --amend -m amended")
    assert "you have rewritten it" in lands_nothing(workspace)


@pytest.mark.more
def test_a_commit_that_is_on_a_remote_keeps_its_id(workspace):
    work(project(workspace), f"{COMMIT}; git update-ref refs/remotes/origin/main HEAD")
    sh(workspace, MINE)
    land(workspace)
    sh(workspace, "git merge-base --is-ancestor origin/main main")
    assert (subjects(workspace).count("draft"), status(workspace)) == (1, [])


@pytest.mark.more
def test_files_that_git_stores_with_other_line_ends_are_merged(workspace):
    project(workspace, {".gitattributes": "dos text eol=crlf\n", "dos": lines("dos").replace("\n", "\r\n")})
    work(workspace, "sed -i '1s/line/draft/' dos; git commit -qam draft")
    sh(workspace, "sed -i '$s/line/mine/' dos; git commit -qam mine")
    land(workspace)
    text = (workspace / "dos").read_bytes()
    assert (text.count(b"\r\n"), b"draft" in text, b"mine" in text, status(workspace)) == (12, True, True, [])


@pytest.mark.parametrize(("script", "is_empty"), [("git read-tree HEAD", True), ("git rm --cached src/a", False)])
def test_a_wrap_that_only_refreshed_the_index_changed_nothing(workspace, tmp_path, monkeypatch, script, is_empty):
    install_agent(tmp_path, monkeypatch)
    with started(project(workspace), f"echo ready; {script}") as process:
        _, errors = process.communicate("", timeout=60)
    assert ("It changed no file" in errors, status(workspace) == []) == (is_empty, is_empty), errors


def test_a_replayed_merge_keeps_its_shape_and_an_edit_made_in_it(workspace):
    merge = "git merge -q --no-ff --no-commit side; echo in the merge >> src/a; git commit -qam merged"
    work(project(workspace), f"git switch -qc side; {COMMIT}; git switch -q main; {merge}")
    sh(workspace, MINE)
    land(workspace, "--allowed")
    assert subjects(workspace, "--first-parent") == ["merged", "mine", "first"]
    assert subjects(workspace, "HEAD^2") == ["draft", "mine", "first"]
    assert sh(workspace, "git show HEAD:src/a").endswith("in the merge\n") and status(workspace) == []


@pytest.mark.parametrize(
    "tag", ["git tag v1", "git tag -a v1 -m notes", more("git tag v1; git commit -q --allow-empty -m later")]
)
def test_a_tag_follows_its_replayed_commit_or_rig_says_so(workspace, tag):
    work(project(workspace), f"{COMMIT}; {tag}")
    sh(workspace, MINE)
    finished = attempt(workspace, "review", "land", "night")
    assert finished.code == 0 and subjects(workspace, "v1")[0] == "draft"
    assert sh(workspace, "git cat-file -t v1").strip() == ("tag" if "tag -a" in tag else "commit")
    follows = "v1" in sh(workspace, "git tag --merged main")
    assert follows or re.search(r"v1.*branch|branch.*v1", said(finished)), finished


@pytest.mark.parametrize(
    ("agents", "users", "expected"),
    [
        ("git mv src/a src/c; sed -i 1cdraft src/c", "git mv src/a src/c; sed -i 12cmine src/c", {"src/c"}),
        more(
            "git mv src/a src/c; sed -i 1cdraft src/c src/b",
            "git mv src/b src/d; sed -i 12cmine src/a src/d",
            {"src/c", "src/d"},
        ),
    ],
    ids=["to one name", "of two files"],
)
def test_renames_on_both_sides_are_merged(workspace, agents, users, expected):
    work(project(workspace), f"{agents}; git commit -qam draft")
    sh(workspace, f"{users}; git commit -qam mine")
    land(workspace, "--allowed")
    assert (subjects(workspace), status(workspace)) == (["draft", "mine", "first"], [])
    assert set(sh(workspace, "git grep -l --all-match -e draft -e mine").split()) == expected
    assert not (workspace / "src/a").exists()


def test_one_file_renamed_two_ways_is_a_conflict(workspace):
    work(project(workspace), "git mv src/a src/c; git commit -qm draft")
    sh(workspace, "git mv src/a src/d; git commit -qm mine")
    lands_nothing(workspace)


@pytest.mark.parametrize(
    ("rename", "sets_aside"), [("git mv", "git stash -q"), ("mv", "git stash -qu"), more("git mv", "git reset --hard")]
)
def test_a_rename_that_the_draft_set_aside_and_the_user_then_committed_stays(workspace, rename, sets_aside):
    sh(project(workspace), f"{rename} src/a src/z")
    work(workspace, f"{sets_aside}; echo draft > new")
    sh(workspace, "git add -A; git commit -qm mine")
    land(workspace)
    assert ((workspace / "src/z").read_text(), status(workspace)) == (lines("src/a"), ["?? new"])


REVERT = "git commit -qam oops; git revert --no-edit HEAD"
UNTRACK = "git add -A; git commit -qm oops; git rm -q --cached notes; git commit -qm untrack"
AMEND_OUT = f"git commit -qam oops; git checkout HEAD~ src/a; git commit -q --amend --allow-empty -m mine; {PRUNE}"


@pytest.mark.more
@pytest.mark.parametrize(
    ("edit", "agents", "takes_back"),
    [
        ("echo oops >> src/a", "true", REVERT),
        ("echo oops > notes", "true", UNTRACK),
        ("echo oops >> src/a", "sed -i 1cdraft src/a", AMEND_OUT),
        ("sed -i 5d src/a", "true", f"git checkout src/a; {MINE}"),
        ("rm src/a", "true", REVERT),
        ("echo oops > notes", "true", f"rm notes; {MINE}"),
        ("echo oops >> src/a", "git switch -qc fix", REVERT),
    ],
)
def test_a_replay_does_not_bring_back_an_edit_that_the_user_took_back(workspace, edit, agents, takes_back):
    sh(project(workspace), edit)
    work(workspace, f"{agents}; git add -A; {COMMIT}")
    sh(workspace, takes_back)
    head = sh(workspace, "git rev-parse HEAD")
    assert "taken back" in lands_nothing(workspace)
    land(workspace, "--keep-both")
    assert (sh(workspace, "git rev-parse HEAD"), subjects(workspace, "rig/night")) == (head, ["draft", "first"])


@pytest.mark.parametrize(
    "users",
    [
        "sed -i 1cmore src/a; git commit -q --allow-empty -m mine",
        more("sed -i 1cmore src/a; git commit -qam mine"),
        more("git commit -q --allow-empty -m mine"),
    ],
)
def test_an_edit_of_the_users_that_still_stands_is_replayed(workspace, users):
    sh(project(workspace), "echo edit >> src/a")
    work(workspace, COMMIT)
    sh(workspace, users)
    land(workspace)
    assert subjects(workspace) == ["draft", "mine", "first"] and "edit" in sh(workspace, "git show HEAD:src/a")
