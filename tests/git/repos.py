"""Each kind of repository, and what a repository holds, by value."""

import contextlib
import os
import shutil

from drafts.steps import is_waiting
from store.in_process import attempt
from support import sh, snapshot

PRUNE = "git reflog expire --expire=now --all; git gc -q --prune=now"

# `history` makes two commits. Only the first has the file `old`, so a shallow or blobless clone lacks an object.
FUNCTIONS = """
files() {
    mkdir -p src docs
    for name in src/a src/b docs/guide; do seq -f "line %g of $name" 12 > $name; done
    printf 'data\\0\\n' > src/data.bin
}
history() {
    files; echo old > old; git add -A; git commit -qm first; git rm -q old; git commit -qm second
}
origin() {
    git init -q ../origin; (cd ../origin; history; git config uploadpack.allowFilter true)
}
clone() {
    origin; git clone -q "$@" "file://$(dirname "$PWD")/origin" .
}
"""
KINDS = {
    "plain": "git init -q; history",
    "packed refs": "git init -q; history; git tag -a v0 -m v0; git branch other; git gc -q",
    "unborn": "git init -q; files",
    "reftable": "git init -q --ref-format=reftable; history",
    "sha256": "git init -q --object-format=sha256; history",
    "split index": "git init -q; git config core.splitIndex true; history; ls .git/sharedindex.*",
    "sparse": "git init -q; history; git sparse-checkout set src; test ! -e docs",
    "sparse index": "git init -q; history; git sparse-checkout set --sparse-index src; test ! -e docs",
    "shallow": "clone --depth 1; test -e .git/shallow",
    "blobless": "clone --filter=blob:none; git rev-list --objects --all --missing=print | grep '^?'",
    "sparse and blobless": "clone --filter=blob:none --sparse; git sparse-checkout set src; test ! -e docs",
    "linked": "origin; git -C ../origin worktree add -q -b work ../project",
    "submodule": """
        origin; git init -q; history
        git -c protocol.file.allow=always submodule -q add ../origin lib; git commit -qm lib
    """,
    "lfs": "git init -q; git lfs install; git lfs track '*.bin'; history; git lfs ls-files | grep data.bin",
    "jj": "git init -q; history; jj git init --colocate; git switch -q main",
}

# None of these writes to the repository. The long status names an unfinished merge, rebase or cherry-pick.
VALUES = """
export GIT_OPTIONAL_LOCKS=0
git for-each-ref; git symbolic-ref -q HEAD; git rev-parse -q --verify HEAD
git ls-files --stage -v; git stash list --format='%H %gs'; git worktree list --porcelain
git status --porcelain=v2 --untracked-files=all && git status
"""


def build(tmp_path, kind):
    """Returns the workspace. All else that the repository needs is beside it."""
    folder = tmp_path / "scene" / "project"
    folder.mkdir(parents=True)
    sh(folder, f"set -e\n{FUNCTIONS}\n{KINDS[kind]}")
    return folder


def repositories(folder):
    return sorted(found.parent for found in folder.rglob(".git"))


def values(folder):
    """The files, and the refs, HEAD, index, stashes and status of every repository in the folder."""
    found = {str(place.relative_to(folder)): sh(place, VALUES).splitlines() for place in repositories(folder)}
    files = snapshot(folder, skip=[".git", ".jj"])
    return found | {"files": {path: state for path, state in files.items() if os.path.basename(path) != ".git"}}


def check_sound(folder):
    for place in repositories(folder):
        sh(place, "git fsck --no-dangling")


def dated(steps):
    """With fixed dates, the same steps make the same commits with a gate and without."""
    dates = (f"'{2_000_000_000 + 60 * number} +0000'" for number in range(len(steps)))
    return [
        f"set -e; export GIT_AUTHOR_DATE={date} GIT_COMMITTER_DATE={date}; {step}"
        for date, step in zip(dates, steps, strict=True)
    ]


@contextlib.contextmanager
def rehearsal(folder):
    """Puts a copy in the place of the folder and its neighbours for a while, since git records full paths."""
    scene, aside = folder.parent, folder.parent.with_name("aside")
    scene.rename(aside)
    sh(aside.parent, f"cp -a aside {scene.name}")
    for place in repositories(folder):
        sh(place, "git update-index -q --refresh")
    yield
    shutil.rmtree(scene)
    aside.rename(scene)


def lands_or_waits(folder, *arguments):
    """Review the draft, and say yes. Returns whether it landed. If not, nothing has changed and it still waits."""
    before = values(folder)
    attempt(folder, "review", "show", "night")
    finished = attempt(folder, "review", "land", "night", *arguments)
    if finished.code != 0:
        assert values(folder) == before and is_waiting(folder), finished
    return finished.code == 0


def install_agent(tmp_path, monkeypatch):
    """A `claude` for `rig wrap`, which runs its first argument as a script."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "claude").write_text('#!/bin/bash\neval "$1"\n')
    (tmp_path / "bin" / "claude").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "CLAUDE")) or "proxy" in name.lower():
            monkeypatch.delenv(name)
