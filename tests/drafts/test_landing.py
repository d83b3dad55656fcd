"""A draft lands whole or not at all, merged with what the user did meanwhile, and one undo takes it back."""

import time

import pytest
from drafts.steps import (
    CI,
    install,
    is_waiting,
    land,
    lands_nothing,
    lines,
    more,
    output,
    picture,
    project,
    status,
    subjects,
    work,
)
from gate.scenes import passes, ungated
from store.in_process import attempt, rig
from support import sh, snapshot, write

from rig import Gate

FIRST, LAST = "sed -i 1cdraft", "sed -i '$cuser'"
GC = "git reflog expire --expire=now --all; git gc -q --prune=now"


def ends(file):
    """The draft edits first lines, and the user edits last ones."""
    rows = file.read_text().splitlines()
    return rows[0], rows[-1]


def lands_and_is_undone(folder, *arguments):
    """It is left landed, by a redo."""
    before = picture(folder)
    said = land(folder, *arguments)
    after = picture(folder)
    rig(folder, "undo")
    assert picture(folder) == before != after
    rig(folder, "redo")
    assert picture(folder) == after
    return said


@pytest.mark.more
def test_landing_gives_what_running_would_have(workspace):
    install(project(workspace))
    steps = [
        "export GIT_AUTHOR_DATE='@1000000000 +0000' GIT_COMMITTER_DATE='@1000000000 +0000'",
        "git mv docs manual; chmod +x src/a; ln -s a src/link; git add -A; git commit -qm one; git tag v1",
        "rm src/b; mkdir src/b empty; echo x > src/b/$'odd \\n name'; rm package.json; ln -s src package.json",
        "echo x >> node_modules/pad/1.js; rm node_modules/pad/2.js; mv node_modules/pad node_modules/moved",
    ]
    wanted = picture(ungated(workspace, ["; ".join(steps)])[0])
    work(workspace, "; ".join(steps))
    lands_and_is_undone(workspace)
    assert picture(workspace) == wanted and not is_waiting(workspace)


@pytest.mark.more
def test_commits_are_replayed_and_the_users_edits_stay_as_they_were(workspace):
    sh(project(workspace), "echo early >> package.json")
    work(
        workspace, f"{FIRST} src/a; git commit -qm one src/a", f"{FIRST} src/b docs/guide; git commit -qm two src docs"
    )
    sh(workspace, f"{LAST} src/a; git commit -qm mine src/a; {LAST} src/b docs/guide; git add src/b; echo x > notes")
    lands_and_is_undone(workspace, "--allowed")
    assert subjects(workspace) == ["two", "one", "mine", "first"]
    assert status(workspace) == [" M docs/guide", " M package.json", "M  src/b", "?? notes"]
    assert {ends(workspace / name) for name in ("src/a", "src/b", "docs/guide")} == {("draft", "user")}
    assert "user" not in sh(workspace, "git show HEAD:src/b HEAD:docs/guide")


@pytest.mark.more
def test_two_drafts_land_one_after_the_other(workspace):
    project(workspace)
    work(workspace, f"{FIRST} src/a; git commit -qam one", name="one")
    work(workspace, f"{LAST} src/a; git commit -qam two", name="two")
    for name in ("two", "one"):
        land(workspace, "--allowed", name=name)
    assert subjects(workspace) == ["one", "two", "first"] and not status(workspace)
    assert ends(workspace / "src/a") == ("draft", "user")


@pytest.mark.more
@pytest.mark.parametrize("is_packed", [False, True])
def test_the_users_gc_cannot_take_what_the_draft_needs(workspace, is_packed):
    sh(project(workspace), f"{LAST} src/b; git commit -qam base; {GC if is_packed else 'true'}")
    base = sh(workspace, "git rev-parse HEAD").strip()
    work(workspace, f"{FIRST} src/a; git commit -qam one; git branch side")
    sh(workspace, f"echo more >> src/b; git commit -qa --amend -m amended; {GC}; ! git cat-file -e {base}")
    work(workspace, "git fsck; git log -p")
    lands_and_is_undone(workspace)
    assert subjects(workspace) == ["one", "amended", "first"] and not status(workspace)
    assert subjects(workspace, "side") == subjects(workspace)


@pytest.mark.more
def test_a_branch_that_the_draft_starts_stands_on_the_users_commits(workspace):
    project(workspace)
    work(workspace, f"{LAST} src/b; git stash -q; git switch -qc fix; {FIRST} src/a; git commit -qam one")
    sh(workspace, f"{LAST} src/a; git commit -qam mine; {LAST} docs/guide; git stash -q")
    sh(workspace, "git update-index --skip-worktree package.json; echo x > planned; git add -N planned")
    lands_and_is_undone(workspace)
    assert (subjects(workspace, "fix"), subjects(workspace, "main")) == (["one", "mine", "first"], ["mine", "first"])
    assert sh(workspace, "git branch --show-current; git stash list | wc -l") == "fix\n2\n"
    assert sh(workspace, "git ls-files -v package.json") == "S package.json\n" and status(workspace) == [" A planned"]


@pytest.mark.more
def test_history_that_the_draft_rewrote_does_not_replace_the_users_commits(workspace):
    project(workspace)
    work(workspace, f"{FIRST} src/a; git commit -qa --amend -m amended")
    sh(workspace, f"{LAST} src/b; git commit -qam mine")
    assert "did not just add commits" in lands_nothing(workspace)
    land(workspace, "--keep-both")
    assert (subjects(workspace), subjects(workspace, "rig/night")) == (["mine", "first"], ["amended"])
    assert status(workspace) == [" M src/a"]


@pytest.mark.more
def test_a_gc_in_the_draft_takes_nothing_of_the_users(workspace):
    project(workspace)
    work(workspace, f"{FIRST} src/a; git commit -qam one; git gc -q --prune=now")
    sh(workspace, f"{LAST} src/a; git commit -qam mine; git branch side")
    lands_and_is_undone(workspace)
    assert subjects(workspace) == ["one", "mine", "first"] and subjects(workspace, "side") == ["mine", "first"]


@pytest.mark.more
@pytest.mark.parametrize("commit", ["true", "git commit -qam both"], ids=["on disk", "committed"])
def test_a_true_conflict_lands_nothing_until_both_sides_are_kept(workspace, commit):
    project(workspace, {"image": "\0base"})
    work(workspace, f"{FIRST} src/a src/b docs/guide; printf '\\0draft' > image; {commit}")
    sh(workspace, f"sed -i 1cuser src/a; rm docs/guide; printf '\\0user' > image; {commit}")
    said = lands_nothing(workspace)
    assert all(word in said for word in ("src/a", "docs/guide", "image", "--keep-both")) and "src/b" not in said
    lands_and_is_undone(workspace, "--keep-both")
    assert {"user", "draft", "======="} <= set((workspace / "src/a").read_text().splitlines())
    assert sh(workspace, "cat image image.rig-version; head -qn1 src/b docs/guide.rig-version") == (
        "\0user\0draftdraft\ndraft\n"
    )
    if commit != "true":
        assert sh(workspace, "git show rig/night:image main:image") == "\0draft\0user"


@pytest.mark.more
def test_keeping_both_again_overwrites_nothing_that_was_kept(workspace):
    project(workspace, {"image": "\0base"})
    for number in "12":
        work(workspace, f"printf '\\0draft{number}' > image; git commit -qm draft{number} image")
        sh(workspace, f"printf '\\0user{number}' > image; git commit -qm user{number} image")
        land(workspace, "--keep-both")
    assert sorted(file.read_text() for file in workspace.glob("image*")) == ["\0draft1", "\0draft2", "\0user2"]
    assert {"draft1", "draft2"} <= set(subjects(workspace, "--branches"))


MOVES = {
    "a file": ("mv src/a src/c", "src/c"),
    "a folder": ("mv src lib", "lib/a"),
    "with an edit": ("mv src/a docs/c; sed -i 6cmoved docs/c; chmod +x docs/c", "docs/c"),
}


@pytest.mark.more
@pytest.mark.parametrize("mover", ["draft", "user"])
@pytest.mark.parametrize(("move", "commits"), [("a file", False), ("a folder", True), ("with an edit", True)])
def test_an_edit_follows_a_file_that_the_other_side_moved(workspace, mover, move, commits):
    project(workspace)
    (moving, place), commit = MOVES[move], "git add -A; git commit -qm step" if commits else "true"
    wanted = snapshot(ungated(workspace, [f"{LAST} src/a; {moving}"])[0], skip=[".git"])
    in_draft, outside = (moving, f"{LAST} src/a") if mover == "draft" else (f"{LAST} src/a", moving)
    work(workspace, f"{in_draft}; {commit}")
    sh(workspace, f"{outside}; {commit}")
    lands_and_is_undone(workspace, "--allowed")
    assert snapshot(workspace, skip=[".git"]) == wanted and ends(workspace / place)[1] == "user"
    assert not commits or (not status(workspace) and len(subjects(workspace)) == 3)


@pytest.mark.more
def test_a_moved_file_with_clashing_edits_keeps_both(workspace):
    project(workspace)
    work(workspace, f"mv src/a src/c; {FIRST} src/c")
    sh(workspace, "sed -i 1cuser src/a")
    assert "src/c" in lands_nothing(workspace)
    land(workspace, "--keep-both")
    assert {"user", "draft"} <= set((workspace / "src/c").read_text().splitlines())


@pytest.mark.more
def test_an_unrelated_new_file_is_not_taken_for_a_move(workspace):
    project(workspace)
    work(workspace, "rm src/a; echo other > src/c")
    sh(workspace, f"{LAST} src/a")
    assert "src/a" in lands_nothing(workspace)


def test_a_copy_that_the_user_had_all_along_is_not_taken_for_a_move(workspace):
    project(workspace, {"src/twin": lines("src/a")})
    work(workspace, f"{FIRST} src/a")
    sh(workspace, "rm src/a")
    assert "src/a" in lands_nothing(workspace)


@pytest.mark.more
def test_a_file_that_the_user_adds_to_a_removed_folder_stays(workspace):
    project(workspace)
    work(workspace, "rm -r src")
    sh(workspace, "echo mine > src/new")
    land(workspace)
    assert sh(workspace, "ls src; cat src/new") == "new\nmine\n"


def test_a_read_only_file_is_merged(workspace):
    sh(project(workspace), "chmod 444 src/a")
    work(workspace, f"{FIRST} src/a")
    sh(workspace, f"{LAST} src/a")
    land(workspace)
    assert ends(workspace / "src/a") == ("draft", "user") and (workspace / "src/a").stat().st_mode & 0o777 == 0o444


@pytest.mark.more
def test_some_paths_land_and_then_the_rest(workspace):
    project(workspace)
    work(workspace, f"{FIRST} src/a docs/guide; mkdir -p new/deep; echo x > new/deep/x; git add -A; git commit -qm one")
    assert "no file at" in lands_nothing(workspace, "src/b")
    land(workspace, "src", "new/deep/x")
    assert status(workspace) == [" M src/a", "?? new/"] and subjects(workspace) == ["first"]
    sh(workspace, "sed -i 1cuser src/a")
    lands_and_is_undone(workspace)
    assert status(workspace) == [" M src/a"] and subjects(workspace) == ["one", "first"]
    assert ends(workspace / "src/a")[0] == "user" and ends(workspace / "docs/guide")[0] == "draft"


@pytest.mark.more
def test_paths_whose_landing_was_undone_land_with_the_rest(workspace):
    before = picture(project(workspace))
    work(workspace, f"{FIRST} src/a docs/guide; rm src/b")
    land(workspace, "src")
    rig(workspace, "undo")
    assert picture(workspace) == before
    land(workspace)
    assert status(workspace) == [" M docs/guide", " M src/a", " D src/b"]


@pytest.mark.more
def test_paths_that_were_undone_and_redone_do_not_land_twice(workspace):
    project(workspace)
    work(workspace, f"{FIRST} src/a docs/guide")
    land(workspace, "src")
    for command in ("undo", "review", "redo"):
        rig(workspace, command)
    sh(workspace, "sed -i 1cuser src/a")
    land(workspace)
    assert ends(workspace / "src/a")[0] == "user"


@pytest.mark.more
def test_undone_paths_still_land_when_rig_has_forgotten_the_undo(workspace, monkeypatch):
    project(workspace)
    work(workspace, f"{FIRST} src/a docs/guide")
    land(workspace, "src")
    rig(workspace, "undo")
    later = time.time() + 400 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    assert "Nothing to redo" in attempt(workspace, "redo").stdout
    land(workspace)
    assert status(workspace) == [" M docs/guide", " M src/a"]


@pytest.mark.more
def test_dropped_paths_do_not_land(workspace):
    project(workspace)
    work(workspace, f"{FIRST} src/a {CI}")
    rig(workspace, "review", "drop", "night", CI)
    land(workspace, "--allowed")
    assert status(workspace) == [" M src/a"]


@pytest.mark.parametrize("user_commits", [False, True])
@pytest.mark.more
def test_it_lands_while_in_use_and_then_again(workspace, user_commits):
    project(workspace)
    mine = ["mine"] if user_commits else []
    with Gate(workspace, draft="night") as gate:
        passes(gate, f"{FIRST} src/a; git commit -qam one")
        if user_commits:
            sh(workspace, f"{LAST} src/a; git commit -qam mine")
        assert "stays" in land(workspace)
        assert subjects(workspace) == ["one", *mine, "first"]
        assert attempt(workspace, "review", "drop", "night").code == 1
        assert output(gate, "sed -i 1cagain src/a; git commit -qam two; git log --format=%s") == "two\none\nfirst"
    lands_and_is_undone(workspace)
    assert subjects(workspace) == ["two", "one", *mine, "first"] and not status(workspace)
    assert ends(workspace / "src/a")[0] == "again" and not is_waiting(workspace)


@pytest.mark.more
def test_an_object_that_landed_and_was_pruned_lands_again(workspace):
    project(workspace)
    with Gate(workspace, draft="night") as gate:
        passes(gate, f"{FIRST} src/a; git add src/a")
        land(workspace)
        sh(workspace, f"git reset -q; {GC}")
        passes(gate, "git commit -qm one")
    land(workspace)
    assert sh(workspace, "git fsck --no-dangling && git show HEAD:src/a").startswith("draft\n")


NEEDS_A_YES = {
    "on disk": f"{FIRST} {CI}",
    "only in a commit": f"{FIRST} {CI}; git commit -qam ci; git show HEAD~:{CI} > {CI}",
    "only on a branch": f"git switch -qc side; {FIRST} {CI}; git commit -qam ci; git switch -q main",
    "a hook": "echo 'touch ran' > .git/hooks/post-commit; chmod +x .git/hooks/post-commit",
    "an only copy": "rm notes",
}


@pytest.mark.more
@pytest.mark.parametrize("case", [*list(NEEDS_A_YES)[:2], *map(more, list(NEEDS_A_YES)[2:])])
def test_allowed_lands_nothing_that_needs_a_yes(workspace, case):
    write(project(workspace), {"notes": lines("notes")})
    work(workspace, NEEDS_A_YES[case], f"{FIRST} src/a")
    lands_nothing(workspace, "--allowed")
    sh(workspace, f"{LAST} src/b; git commit -qam mine")
    lands_nothing(workspace, "--allowed")
    land(workspace, "src/a", "--allowed")
    assert status(workspace) == [" M src/a", "?? notes"]
    assert "nothing changed" not in land(workspace) and not (workspace / "ran").exists()


@pytest.mark.more
def test_a_yes_is_to_what_was_shown(workspace):
    project(workspace)
    work(workspace, f"{FIRST} {CI}")
    rig(workspace, "review", "show", "night")
    work(workspace, f"echo unseen >> {CI}")
    assert "changed since you looked" in lands_nothing(workspace)
    assert "unseen" in rig(workspace, "review", "show", "night")
    work(workspace, f"{FIRST} src/a")
    land(workspace)
    assert status(workspace) == [f" M {CI}", " M src/a"]


@pytest.mark.more
def test_a_yes_does_not_cover_a_commit_that_was_swapped_since(workspace):
    project(workspace)
    hide = f"git commit -qam ci; git show HEAD~:{CI} > {CI}"
    work(workspace, f"{FIRST} {CI}; {hide}")
    rig(workspace, "review", "show", "night")
    work(workspace, f"git reset -q --hard HEAD~; echo unseen >> {CI}; {hide}")
    assert "changed since you looked" in lands_nothing(workspace)


def test_caches_and_dependencies_that_both_changed_do_not_clash(workspace):
    write(install(project(workspace, {"src/m.py": ""})), {"src/__pycache__/m.cpython-312.pyc": "\0old"})
    rebuild = "printf '\\0{}' | tee src/__pycache__/{{m,n}}.cpython-312.pyc node_modules/pad/1.js"
    work(workspace, f"{FIRST} src/a; {rebuild.format('draft')}")
    sh(workspace, rebuild.format("user"))
    said = land(workspace, "--allowed")
    assert sh(workspace, "cat src/__pycache__/* node_modules/pad/1.js; head -1 src/a") == "\0user" * 3 + "draft\n"
    assert "node_modules" in said and "rebuild" in said and "__pycache__" not in said


def test_what_the_user_adds_to_an_ignored_folder_outlives_its_removal_in_the_draft(workspace):
    install(project(workspace))
    work(workspace, "rm -r node_modules")
    write(workspace, {"node_modules/later/x.js": "later"})
    assert "yours stays" in land(workspace)
    assert sh(workspace, "cat node_modules/later/x.js") == "later"


def test_an_install_in_another_project_is_no_edit_of_this_ones_dependencies(workspace, tmp_path):
    install(project(workspace))
    work(workspace, "echo upgraded > node_modules/pad/1.js")
    (tmp_path / "in-another-project").hardlink_to(workspace / "node_modules/pad/1.js")
    land(workspace)
    assert sh(workspace, "cat node_modules/pad/1.js ../in-another-project") == "upgraded\n1\n"


@pytest.mark.more
def test_a_linked_work_tree(workspace, tmp_path):
    sh(project(workspace), "git worktree add -q -b side ../linked")
    linked, before = tmp_path / "linked", snapshot(workspace)
    work(linked, f"{FIRST} src/a; git commit -qam one")
    assert snapshot(workspace) == before
    sh(linked, f"{LAST} src/a; git commit -qam mine")
    sh(workspace, f"{LAST} src/b; git commit -qam elsewhere")
    lands_and_is_undone(linked, "--allowed")
    assert subjects(linked) == ["one", "mine", "first"] and subjects(workspace) == ["elsewhere", "first"]
    assert not status(linked) and not status(workspace)


@pytest.mark.more
def test_a_draft_made_in_a_subfolder_is_judged_from_there(workspace):
    project(workspace)
    work(workspace / "src", f"{FIRST} a b ../docs/guide")
    assert "docs/guide" in lands_nothing(workspace, "--allowed")
    land(workspace / "src", "a", "--allowed")
    assert status(workspace) == [" M src/a"]
    rig(workspace, "review", "show", "night")
    work(workspace / "src", "echo unseen >> ../docs/guide")
    assert "changed since you looked" in lands_nothing(workspace)


def test_a_folder_without_git(workspace):
    write(install(workspace), {"a": lines("a")})
    work(workspace, f"{FIRST} a; cp node_modules/pad/1.js b")
    sh(workspace, f"{LAST} a")
    before = snapshot(workspace)
    land(workspace)
    assert ends(workspace / "a") == ("draft", "user") and (workspace / "b").read_text() == "1\n"
    rig(workspace, "undo")
    assert snapshot(workspace) == before


@pytest.mark.more
def test_a_draft_that_starts_a_repository(workspace):
    write(workspace, {"a": lines("a")})
    work(workspace, "git init -q; git add a; git commit -qm one")
    sh(workspace, f"{LAST} a")
    land(workspace)
    assert subjects(workspace) == ["one"] and status(workspace) == [" M a"]


@pytest.mark.more
@pytest.mark.parametrize("meanwhile", ["true", "git add b"])
def test_a_repository_with_no_commit_yet(workspace, meanwhile):
    sh(workspace, "git init -q; echo a > a; echo b > b")
    work(workspace, "git add a; git commit -qm one")
    sh(workspace, meanwhile)
    lands_and_is_undone(workspace)
    assert subjects(workspace) == ["one"]
    assert sh(workspace, "git ls-files").split() == (["a"] if meanwhile == "true" else ["a", "b"])


@pytest.mark.more
def test_two_first_commits_are_a_conflict(workspace):
    sh(workspace, "git init -q; echo a > a; echo b > b")
    work(workspace, "git add a; git commit -qm one")
    sh(workspace, "git add b; git commit -qm mine")
    lands_nothing(workspace)
    land(workspace, "--keep-both")
    assert (subjects(workspace), subjects(workspace, "rig/night")) == (["mine"], ["one"])


@pytest.mark.more
def test_each_permission_is_that_of_the_side_which_changed_it(workspace):
    work(project(workspace), f"chmod u+x src/a; chmod o-r src/b; {FIRST} docs/guide")
    sh(workspace, f"chmod go-r src/a docs/guide; {LAST} src/b")
    land(workspace)
    assert sh(workspace, "stat -c %a src/a src/b docs/guide").split() == ["700", "640", "600"]


IN_THE_WAY = {
    "a link": ("echo draft > docs/new", "mv docs manual; ln -s manual docs", "docs", "new"),
    "a new folder": ("mkdir -p out/deep; echo draft > out/deep/new", "echo user > out", "out", "deep/new"),
    "an edit": ("echo draft > docs/guide", "rm -r docs; echo user > docs", "docs", "guide"),
    "a former file": ("rm src/a; mkdir src/a; echo draft > src/a/new", f"{LAST} src/a", "src/a", "new"),
}


@pytest.mark.more
@pytest.mark.parametrize("case", [*list(IN_THE_WAY)[:2], *map(more, list(IN_THE_WAY)[2:])])
def test_what_the_user_put_where_the_draft_needs_a_folder_stays(workspace, case):
    in_draft, outside, folder, file = IN_THE_WAY[case]
    work(project(workspace), in_draft)
    sh(workspace, outside)
    users = snapshot(workspace, skip=[".git"])
    assert f"{folder}: changed meanwhile" in lands_nothing(workspace)
    lands_and_is_undone(workspace, "--keep-both", "--allowed")
    assert snapshot(workspace, skip=[".git"]).items() >= users.items()
    assert (workspace / f"{folder}.rig-version" / file).read_text() == "draft\n"


@pytest.mark.parametrize("name", ["link.txt", "link.xml"])
def test_a_link_with_the_name_of_a_test_report_lands(workspace, name):
    sh(workspace, "git init -q; echo a > a; git add a; git commit -qm a")
    work(workspace, f"ln -s a {name}")
    land(workspace, "--allowed")
    assert (workspace / name).readlink().name == "a"
