"""Git finds the hunks, the moves and the patch, and what only a commit, a stash or the index has."""

import re

import pytest
from cli.launch import rig_in
from gate.scenes import passes, project
from support import repository, run, sh, snapshot, write

from rig import Gate
from rig.api import open_workspace
from rig.core.basics.errors import GitError
from rig.core.sandbox.reader import Reader, Readers
from rig.session.diff import Diff

more = pytest.mark.more
HIDE = "echo planted > hidden.py; git add hidden.py; git commit -qm x; git rm -q hidden.py; git commit -qm y"


def after(folder, *steps, options=()):
    with Gate(folder) as gate:
        passes(gate, *steps)
    return rig_in(folder, "diff", *options).stdout


@pytest.fixture
def landed(workspace):
    """Gives the diff of all that has landed, in this process."""
    opened = open_workspace(workspace)

    def diff():
        catalogue = opened.store.catalogue
        return Diff(opened, list(catalogue.each(catalogue.ids("landed"))))

    yield diff
    opened.store.close()


def test_nothing_in_the_repository_hides_or_forges_a_line(workspace):
    script = "# a comment\n" * 10 + "\0\n"
    repository(workspace, {".gitattributes": "* -diff\n", "script": script, "one\ndiff a": "old\n"})
    sh(workspace, "git config diff.noprefix true; git config diff.context 0; git config diff.external true")
    forged = r"printf 'diff --git a/0/0 b/0/0\n@@ -1 +1 @@\nlast' >> one*"
    shown = after(workspace, f"echo planted >> script; {forged}")
    assert shown.split("diff a/script")[0] == (
        "diff a/one\\ndiff a b/one\\ndiff a\n--- a/one\\ndiff a\n+++ b/one\\ndiff a\n@@ -1 +1,4 @@\n"
        " old\n+diff --git a/0/0 b/0/0\n+@@ -1 +1 @@\n+last\n\\ No newline at end of file\n"
    )
    assert shown.endswith("@@ -9,3 +9,4 @@\n # a comment\n # a comment\n \\x00\n+planted\n")


def test_equal_files_are_paired_by_name_and_a_large_one_moves_too(workspace):
    repository(workspace, {"old/a": "same\n", "old/b": "same\n", "large": "x" * (2 << 20), "private": "p\n"})
    moves = "mkdir new; mv old/b new/b; mv old/a a; mv large moved; mv private public; chmod 600 public"
    rows = [row.split("  ")[0] for row in after(workspace, moves, options=["--stat"]).splitlines()]
    assert rows == ["R old/a -> a", "R large -> moved", "R old/b -> new/b", "D private", "A public"]


@pytest.mark.more
def test_the_runs_of_git_do_not_grow_with_the_files(workspace, landed, monkeypatch):
    repository(workspace, {f"f{number}": f"{number}\n" for number in range(300)})
    with Gate(workspace) as gate:
        passes(gate, "sed -i '$aplanted' f*; git commit -qam all; sed -i s/planted/other/ f*")
    runs, run_one = [], Reader.run
    monkeypatch.setattr(Reader, "run", lambda *args, **named: runs.append(args) or run_one(*args, **named))
    assert len(landed().paths()) == 300 and not runs
    shown = landed().unified()
    assert shown.count("\n+planted\n") == shown.count("\n+other\n") == 300
    assert len(runs) < 20


def test_with_no_sandbox_all_lines_are_shown(workspace, landed, monkeypatch):
    repository(workspace, {"a": "one\ntwo\n", "b": "b\n"})
    with Gate(workspace) as gate:
        passes(gate, "echo three >> a; git mv b c")

    def refuse(_):
        raise GitError("no sandbox")

    monkeypatch.setattr(Readers, "sandbox", refuse)
    shown = landed().unified()
    assert "@@ -1,2 +1,3 @@\n-one\n-two\n+one\n+two\n+three\n" in shown and "\n-b\n" in shown and "\n+b\n" in shown
    assert "since git cannot run: no sandbox" in shown and "the index cannot be shown" in shown


@pytest.mark.more
@pytest.mark.parametrize("hash_name", ["sha1", "sha256"])
def test_a_patch_changes_binary_files_and_kinds(workspace, tmp_path, hash_name):
    sh(workspace, f"git init -q --object-format={hash_name}; printf 'a\\0' > data; echo x | tee kind folder > z.sh")
    sh(workspace, "git add -A; git commit -qm first")
    edits = "printf b >> data; echo y >> z.sh; ln -sf data kind; rm folder; mkdir folder; echo x > folder/inner"
    rig_in(workspace, "exec", "--draft", "d", "--", edits)
    patch = rig_in(workspace, "review", "show", "d", "--patch").stdout
    assert patch.startswith("diff --git a/z.sh b/z.sh\n")
    (tmp_path / "patch").write_text(patch)
    sh(tmp_path, f"git clone -q {workspace} copy && cd copy && git apply ../patch")
    rig_in(workspace, "review", "land", "d")
    assert snapshot(tmp_path / "copy", skip={".git"}) == snapshot(workspace, skip={".git"})


def test_a_held_change_set_shows_what_only_its_pack_has(workspace):
    with Gate(project(workspace)) as gate:
        held = run(gate, f"{HIDE}; rm notes").held
    assert held and "planted" not in sh(workspace, "git cat-file --batch --batch-all-objects | grep -a plant || true")
    assert "\n+planted\n" in rig_in(workspace, "review", "show", held).stdout


@pytest.mark.more
@pytest.mark.parametrize("start", ["true", "git init -q inner; cd inner"], ids=["own", "new repository"])
def test_a_draft_shows_what_only_its_pack_has(workspace, start):
    rig_in(project(workspace), "exec", "--draft", "d", "--", f"{start}; {HIDE}")
    shown = rig_in(workspace, "review", "show", "d").stdout
    assert re.search(r"\ndiff a/(inner/)?hidden.py \S+ \(in the commit \w{10}\)\n", shown) and "\n+planted\n" in shown


@more
def test_it_is_shown_after_git_has_pruned_it(workspace):
    after(project(workspace), HIDE)
    sh(workspace, "git reset -q --soft HEAD~2; rm .git/ORIG_HEAD; git reflog expire --expire=now --all")
    sh(workspace, "git gc -q --prune=now")
    assert "\n+planted\n" in rig_in(workspace, "diff").stdout


@more
def test_what_was_staged_is_still_shown_once_the_user_has_committed_it(workspace):
    after(project(workspace), "echo planted > hidden.py; git add hidden.py; rm hidden.py")
    sh(workspace, "git commit -qm mine")
    assert "\n+planted\n" in after(workspace, "git commit -q --allow-empty -m more")


@pytest.mark.parametrize(
    "steps",
    [
        ["git switch -q topic", "git rebase -q main"],
        ["git rebase -q main topic; git switch -q main"],
        ["git switch -q topic; git merge -q --no-edit main; git switch -q main"],
        ["git merge -q --no-edit topic"],
        ["git switch -q topic"],
        ["echo mine >> f; echo mine > g; git stash -qu", "git stash pop -q"],
        ["git worktree add -q inner topic", "cd inner; echo x >> f; git commit -qam x; echo y >> f"],
    ],
    ids=["rebase", "rebase elsewhere", "merge elsewhere", "merge", "checkout", "stash", "work tree"],
)
def test_old_content_is_not_shown_as_new(workspace, steps):
    repository(workspace, {"f": "".join(f"{number}\n" for number in range(20))})
    sh(workspace, "git switch -qc topic; for word in first second; do sed -i 2c$word f; git commit -qam $word; done")
    sh(workspace, "git switch -q main; sed -i 18cmain f; git commit -qam main")
    shown = after(workspace, *steps, options=["--stat"])
    assert "only in git" not in shown and "note:" not in shown


def test_the_users_work_in_a_commit_or_a_stash_is_not_shown(workspace):
    shown = after(project(workspace), "git add notes; git commit -qm notes; git stash -q")
    assert "(in " not in shown and "+mine" not in shown


def test_a_line_that_a_commit_has_in_another_place_is_shown(workspace):
    commit = "sed -i 1aplanted src/f3; git commit -qm x src/f3"
    assert "(in the commit" in after(project(workspace), f"{commit}; sed -i -e 2d -e '$aplanted' src/f3")


def test_a_rebuildable_file_is_shown_if_it_is_staged(workspace):
    repository(workspace, {".gitignore": "node_modules\n", "package.json": "{}\n"})
    install = "mkdir -p node_modules/x; for i in $(seq 20); do echo code $i > node_modules/x/$i.js; done"
    shown = after(workspace, f"{install}; git add -f node_modules/x/7.js")
    assert "+code 7\n" in shown and "+code 8\n" not in shown and "rebuildable node_modules/" in shown


@more
def test_a_flood_of_history_is_counted_and_can_be_named(workspace):
    flood = "git switch -qc side; mkdir n; for i in $(seq 1100 2199); do echo $i > n/$i; done; git add n"
    shown = after(project(workspace), f"{flood}; git commit -qm flood; git switch -q main")
    assert "100 more changes in git" in shown and "+2199" not in shown
    assert "A n/2199\n" in rig_in(workspace, "diff", "--names").stdout
    assert "\n+2199\n" in rig_in(workspace, "diff", "n").stdout


@pytest.mark.more
def test_ignored_output_files_get_a_line_each_or_one_for_all(workspace):
    repository(workspace, {".gitignore": "*.o\n*.log\n"})
    assert after(workspace, "echo text > dev.log") == "rebuildable dev.log: added. To see it, name the file\n"
    assert "\n+text\n" in rig_in(workspace, "diff", "dev.log").stdout
    shown = after(workspace, "for i in $(seq 12); do echo $i > m$i.o; done")
    assert shown == "rebuildable dev.log and 12 other files changed. To see one, name it\n"
    assert len(rig_in(workspace, "diff", "--stat").stdout.splitlines()) == 1


@pytest.mark.parametrize(("clone", "folder"), [("", "inner/.git"), ("--bare", "inner")])
def test_a_removed_git_directory_shows_only_its_hooks_and_settings(workspace, clone, folder):
    repository(workspace, {"a": "a\n"})
    sh(workspace, f"git clone -q {clone} --no-hardlinks --template= . inner; git -C inner branch other")
    write(workspace, {f"{folder}/hooks/pre-commit": "true\n"})
    with Gate(workspace, approver=lambda _: "once") as gate:
        passes(gate, f"rm -rf {folder}")
    assert set(rig_in(workspace, "diff", "--names").stdout.splitlines()) == {
        f"D {folder}/config",
        f"D {folder}/hooks/pre-commit",
    }
