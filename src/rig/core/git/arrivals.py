"""Looks at what a proposal brings to one repository, in a scratch repository that borrows the real objects.

Git names each object of a pack by its content as it reads it in. So what is judged here is what would land, whatever
a command has forged in its own copy.
"""

import os
from collections.abc import Iterable, Iterator

from msgspec import Struct

from rig.core.basics.changes import child
from rig.core.basics.errors import GitError
from rig.core.basics.files import Files
from rig.core.basics.sides import Sides
from rig.core.git.program import RAW, Git, new_repository
from rig.core.git.proposal import NewPack
from rig.core.git.reading import Refs, read_refs
from rig.core.git.values import HEAD, JOTTINGS, SUBMODULE, GitChange, Place, Values, Version, applied, staged, tips


class Difference(Struct, frozen=True, gc=False):
    name: str
    old: Version | None
    new: Version | None


class Commit(Struct, frozen=True):
    id: str
    parents: list[str]
    # Its author's date.
    written: str
    subject: str
    # From each of its parents.
    differences: list[list[Difference]]


class Arrival(Struct, frozen=True):
    common: str
    changes: list[GitChange]
    # It has the objects of both sides, and no refs.
    objects: Git
    # What the refs and stashes name, before and after.
    tips_before: set[str]
    tips_after: set[str]
    # Those that no ref led to before, newest first.
    commits: list[Commit]
    # The branches that some work tree has checked out now.
    checked_out: set[str]
    refs_after: Values
    # The objects that its pack is said to hold.
    brought: set[str]

    def paths(self) -> set[str]:
        """Those that change in an index or in a new commit, as paths of the work trees that are in view."""
        names = {name for change in self.changes if not change.is_removal for name in change.index()}
        names.update(each.name for commit in self.commits for differences in commit.differences for each in differences)
        work_trees = {change.place.work_tree for change in self.changes} - {""} or {"."}
        return {child(work_tree, name) for work_tree in work_trees for name in names}

    def stands_on(self) -> list[str]:
        moves = (m for each in self.changes for name, m in each.refs().items() if name.startswith("refs/heads/"))
        named = {*(move.new for move in moves), *(parent for commit in self.commits for parent in commit.parents)}
        return sorted(filter(str.isalnum, named - {commit.id for commit in self.commits}))

    def head_after(self, change: GitChange) -> str:
        """The commit that one of its work trees will have checked out. Empty if there is none, or it stays."""
        head = change.moves[HEAD].new if HEAD in change.moves else ""
        return self.refs_after.get(head.removeprefix("ref: "), "") if head.startswith("ref: ") else head


def arrival_of(real: Git, common: str, changes: list[GitChange], pack: NewPack | None, sides: Sides) -> Arrival:
    """`real` is the repository as it is now. Raises GitError unless git has all that the changes name."""
    existed, refs = sides.exists(child(common, "HEAD"), after=False), Refs({}, set())
    if existed:
        refs = read_refs(real, Place(common, common), is_reftable=sides.real.is_folder(child(common, "reftable")))
    own = [change for change in changes if change.place.folder == common]
    refs_after, before, named, blobs = applied(refs.values, own), _lasting_tips(refs.values), set[str](), set[str]()
    after = _lasting_tips(refs_after)
    for change in changes:
        new_values = {name: move.new for name, move in change.moves.items()}
        named |= tips(new_values)
        after |= _lasting_tips(new_values)
        if change.place.folder != common:
            before |= _lasting_tips({name: move.old for name, move in change.moves.items()})
        blobs.update(each.id for move in change.index().values() for each in staged(move.new) if each.mode != SUBMODULE)
    brought = pack.ids if pack else []
    objects = new_repository(
        real.programs,
        is_sha256=any(len(each) == 64 for each in (*before, *named, *blobs, *brought[:1])),
        lenders=[f"{real.folder}/objects"] if existed else [],
        shallow=sides.read(child(common, "shallow"), after=True),
    )
    if pack:
        os.link(pack.file, file := real.programs.scratch / pack.file.name)
        objects.run("index-pack", "--stdin", given=file)
    known = [f"^{tip}" for tip in before]
    if is_partial(sides.real, common) or (pack and pack.are_promised):
        require_whole(objects, [*named, *known], is_partial=True)
    else:
        require_whole(objects, [*named, *blobs, *known], is_partial=False)
    commits = list(read_commits(objects, [*named, *brought, *known])) if named - before or brought else []
    return Arrival(common, changes, objects, before, after, commits, refs.checked_out, refs_after, set(brought))


def _lasting_tips(values: Values) -> set[str]:
    """In a reftable, ORIG_HEAD and the like are refs too. They keep no commit for long."""
    return tips({name: value for name, value in values.items() if name not in JOTTINGS})


def is_partial(real: Files, common: str) -> bool:
    packs = child(common, "objects/pack")
    return real.is_folder(packs) and any(path.endswith(".promisor") for path in real.children(packs))


def require_whole(git: Git, revisions: list[str], *, is_partial: bool) -> None:
    """A partial clone may lack any file or folder, but no commit."""
    if any(not revision.startswith("^") for revision in revisions):
        git.lines("rev-list", "--quiet", "--stdin", *([] if is_partial else ["--objects"]), given=revisions)


def read_commits(git: Git, revisions: Iterable[str], *options: str) -> Iterator[Commit]:
    """Git passes over any of the revisions that is no commit."""
    listing = ("log", "--stdin", "-m", "--no-notes", "--format=%H%x00%P%x00%at%x00%s", *RAW, *options)
    fields, commit = iter(git.fields(*listing, given=revisions)), None
    for field in fields:
        if commit and field.lstrip("\n").startswith(":"):
            commit.differences[-1].append(read_difference(field, next(fields)))
            continue
        found = Commit(field.strip(), next(fields).split(), next(fields), next(fields), [])
        if commit and commit.id != found.id:
            yield commit
        # A merge is listed once for each parent that it differs from.
        commit = commit if commit and commit.id == found.id else found
        commit.differences.append([])
    if commit:
        yield commit


def read_difference(about: str, name: str) -> Difference:
    """From git's raw format, as in `:100644 000000 OLD NEW D`."""
    old_mode, new_mode, old, new, _ = about.lstrip(":\n").split()
    if {"", ".", "..", ".git"} & set(name.lower().split("/")):
        raise GitError("a tree names a path that git would never write")
    return Difference(
        name, Version(old_mode, old) if int(old_mode) else None, Version(new_mode, new) if int(new_mode) else None
    )
