"""Finds out what a push would send. Git reads the commits, in the depot."""

import os
import tempfile
from collections.abc import Callable, Iterator

from rig.core.policy.remotes import HEADS, NewCommits
from rig.core.remote.depot import Depot
from rig.core.remote.requests import Push, Update

_EACH_COMMIT = ("log", "--stdin", "--root", "--no-ext-diff", "--no-textconv", "--ignore-submodules=none")


def present(depot: Depot, objects: list[str]) -> list[str]:
    """Those that the depot has. In a partial clone, most other ways to ask would fetch the rest."""
    return depot.git("rev-list", "--no-walk", "--ignore-missing", "--missing=allow-any", "--stdin", given=objects)


def is_forward(depot: Depot, update: Update, old: str | None) -> bool:
    if update.new is None or old is None:
        return update.new is not None
    return depot.run("git", "merge-base", "--is-ancestor", old, update.new).returncode == 0


def outgoing(
    depot: Depot, push: Push, theirs: list[str], users: list[str], is_secret: Callable[[str], bool]
) -> NewCommits:
    """`theirs` are commits that the remote has, and `users` the tips of the user's own branches."""
    tips = [update.new for update in push.updates if update.new]
    new = [*tips, *(f"^{commit}" for commit in present(depot, theirs))]
    commits = depot.git("rev-list", "--stdin", given=new) if tips else []
    tags = [update.new for update in push.updates if update.new and not update.ref.startswith(HEADS)]
    messages = depot.git("cat-file", "--batch", given=tags) if tags else []
    words = "\n".join([*(update.ref for update in push.updates), *push.options, *messages])
    if not commits:
        return NewCommits(set(), set(), is_secret(words))
    holds_secret = is_secret(words) or any(map(is_secret, _added_text(depot, new)))
    not_users = [*new, *(f"^{commit}" for commit in users)]
    return NewCommits(set(_changed(depot, new)), set(_changed(depot, not_users)), holds_secret)


def _changed(depot: Depot, commits: list[str]) -> Iterator[tuple[str, bool]]:
    """Each path that some commit changes, and whether it is a link. A merge changes what it takes from no parent."""
    rows = depot.git(*_EACH_COMMIT, "-c", "--format=", "--raw", "--no-renames", "-z", given=commits)
    fields = iter("\n".join(rows).split("\0"))
    for field in fields:
        if field.lstrip("\n").startswith(":"):
            yield next(fields), "120000" in field.replace(":", " ").split()


def _added_text(depot: Depot, commits: list[str]) -> Iterator[str]:
    """The commits' headers and messages, the files' names, and the lines that they gain."""
    with tempfile.TemporaryFile(dir=depot.folder) as patch:
        whole = ("--format=raw", "--encoding=none", "--patch", "--text", "--unified=0", "--find-renames")
        depot.git(*_EACH_COMMIT, "--diff-merges=first-parent", *whole, given=commits, into=patch)
        patch.seek(0)
        while lines := patch.readlines(1 << 20):
            yield os.fsdecode(b"".join(line for line in lines if not line.startswith((b"-", b"@@"))))
