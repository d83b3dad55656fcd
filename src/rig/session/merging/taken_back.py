"""Finds edits of the user's that the work committed, and that they have since taken back.

`git commit -a` takes in whatever was uncommitted when the work began. To replay that commit would put such an edit
into HEAD again, and git would see no conflict. An edit still stands if the user's HEAD has it. It also stands if their
file has it, unless they have committed that path and then taken that back, as with `git rm --cached`.
"""

from collections import Counter

from rig.core.basics.changes import child
from rig.core.git.history import Tree
from rig.core.git.values import SUBMODULE
from rig.session.merging.commits import Commits
from rig.session.merging.heads import Head
from rig.session.merging.late import Committed, WorkTree
from rig.session.merging.snapshots import Disk, Snapshots
from rig.session.merging.trees import Objects, part, without
from rig.session.merging.work import Work


def taken_back(work: Work, disk: Disk, objects: Objects, commits: Commits, head: Head, tip: str) -> list[str]:
    """The names of the files at which `tip`, which goes on from where the work began, has such an edit."""
    began, now, ended, at_tip = map(objects.tree, (head.began.commit, head.now.commit, head.ended.commit, tip))
    written = commits.written([tip], commits.never_copied)
    names = {name for name, version in written if not version or version.mode != SUBMODULE}
    by_user = {name for name, _ in commits.written([head.now.commit], [head.began.commit])}
    withdrawn = {name for name in by_user if now.get(name) == began.get(name)}

    paths = {child(head.place.work_tree, name): name for name in names if at_tip.get(name) != now.get(name)}
    suspects = {name for path, name in paths.items() if name in withdrawn or _is_touched(disk, path, work.began)}
    changes = (change for change in work.changes if paths.get(change.path) in suspects)
    snapshots = Snapshots(work, disk, WorkTree(head.place, objects, Committed()), changes)
    # A file that the work left alone was, at the start, as the work committed it.
    start = without(ended, snapshots.changes) | snapshots.start
    dirty = [name for name in sorted(suspects) if start.get(name) != began.get(name)]
    files = snapshots.at(dirty)
    sides = (part(tree, dirty) for tree in (began, start, at_tip, now, files))
    texts = objects.contents(version.id for side in sides for version in side.values())

    def lines(tree: Tree, name: str) -> Counter[bytes]:
        """Content that cannot be had counts as one line."""
        return Counter(texts.get(tree[name].id, tree[name].id.encode()).splitlines() if name in tree else ())

    def edit(tree: Tree, name: str) -> Counter[bytes]:
        before, after = lines(began, name), lines(tree, name)
        added, removed = (after - before).elements(), (before - after).elements()
        return Counter([*(b"+" + line for line in added), *(b"-" + line for line in removed)])

    def is_taken_back(name: str) -> bool:
        standing = edit(now, name) if name in withdrawn else edit(now, name) | edit(files, name)
        return not edit(start, name) & edit(at_tip, name) <= standing

    return list(filter(is_taken_back, dirty))


def _is_touched(disk: Disk, path: str, since: int) -> bool:
    """Content would not tell: a file that has a filter, or is partly staged, differs from its commit anyway."""
    status = disk.real.status(path)
    return not status or status.st_ctime_ns > since
