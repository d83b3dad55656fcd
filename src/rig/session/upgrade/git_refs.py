"""Has git list the refs and stashes on the two sides of an old change set.

A change set has only the files that it changed. So a ref that got its first file may have been new, or packed.
"""

from rig.core.basics.changes import Entry, child
from rig.core.basics.errors import GitError
from rig.core.git.program import Git
from rig.core.git.reading import read_refs
from rig.core.git.values import COMMIT, HEAD, STASHES, Place, Values
from rig.session.upgrade.git_files import Touched, write

PACKED, _STASH, _STASH_LOG, _TABLES = "packed-refs", "refs/stash", "logs/refs/stash", "reftable/tables.list"
_LOOSE = r"(?s)refs/(?!stash\Z).+(?<!\.lock)"
BothSides = tuple[Values, Values]


def ref_sides(touched: Touched, time: int, packed: Entry | None, given_later: set[tuple[str, str]]) -> BothSides:
    """They have at least the names that differ.

    `time` is the change set's, in nanoseconds. `packed` is the nearest known version of packed-refs that it did not
    write. `given_later` are names with the values that later landings set.
    """
    if touched.edited(_TABLES):
        return _from_tables(touched, after=False), _from_tables(touched, after=True)
    if not touched.edited(f"{_LOOSE}|{HEAD}|{PACKED}|{_STASH_LOG}"):
        return {}, {}
    loose, packed = touched.edited(_LOOSE), None if touched.is_new else packed
    packed_then = packed if packed and packed.mtime <= time else None
    before, after = _from_files(touched, packed_then, after=False), _from_files(touched, packed_then, after=True)
    if touched.edited(PACKED):
        for name in (each for each in {*before, *after} if each.startswith("refs/") and each not in loose):
            # What packed-refs says of a ref does not count if that had a file of its own.
            if (status := touched.files.real.status(child(touched.folder, name))) and status.st_mtime_ns <= time:
                before.pop(name, None)
                after.pop(name, None)
    elif packed and not packed_then:
        for name in (each for each in loose if each in after and each not in before):
            before[name] = _packed_value(touched, name, packed, given_later | {(name, after[name])})
    return before, after


def _list(git: Git, *, is_reftable: bool = False) -> Values:
    values = read_refs(git, Place("", ""), is_reftable=is_reftable).values
    if HEAD not in values:
        raise GitError("HEAD names a commit that git no longer has")
    values.pop(COMMIT, None)
    return values


def _from_tables(touched: Touched, *, after: bool) -> Values:
    if not (listing := touched.file(_TABLES, after=after)):
        return {}
    tables = touched.files.lasting_files(touched.folder, r"reftable/.+\.(ref|log)")
    with touched.copy({**tables, _TABLES: listing}) as git:
        git.run("config", "extensions.refstorage", "reftable")
        return _list(git, is_reftable=True)


def _from_files(touched: Touched, packed: Entry | None, *, after: bool) -> Values:
    edited = {name: touched.file(name, after=after) for name in touched.edited(f"{_LOOSE}|{HEAD}|{PACKED}")}
    with touched.copy(entries := {PACKED: packed} | edited) as git:
        if entries[PACKED]:
            git.run("update-ref", "-d", _STASH)  # Git packs this ref too, though its log is what counts.
        values = _list(git)
        # Git does not list a symbolic ref whose target is not among these files.
        for name in (each for each in touched.edited(_LOOSE) if entries[each] and each not in values):
            values[name] = f"ref: {''.join(git.lines('symbolic-ref', '--', name))}"
    if not entries.get(HEAD):
        del values[HEAD]
    return values | _stashes(touched, after=after)


def _stashes(touched: Touched, *, after: bool) -> Values:
    """They are all in the log. Git only wants the ref to name some commit."""
    log = touched.file(_STASH_LOG, after=after) if touched.edited(_STASH_LOG) else None
    if not log or not log.size:
        return {}
    with touched.copy({_STASH_LOG: log}) as git:
        author = ("-c", "user.name=rig", "-c", "user.email=rig@localhost")
        write(git, _STASH, [git.run(*author, "commit-tree", "-m", "any", *git.lines("mktree"))])
        if len(git.lines("rev-list", "-g", _STASH, "--")) != touched.read(_STASH_LOG, after=after).count(b"\n"):
            raise GitError("git no longer has one of the stashes")
        return {STASHES: _list(git)[STASHES]}


def _packed_value(touched: Touched, name: str, packed: Entry, given: set[tuple[str, str]]) -> str:
    """Refs have been packed again since. The ref's log tells best what it was before."""
    earlier = touched.file(log := f"logs/{name}", after=False)
    added = touched.read(log, after=True)[earlier.size if earlier else 0 :]
    with touched.copy({name: touched.file(name, after=True)} if added else {PACKED: packed}) as git:
        write(git, log, [added])
        count = added.count(b"\n")
        wanted = f"{name}@{{{count}}}" if added else name
        value = "".join(git.lines("rev-parse", "-q", "--verify", wanted, fine=(0, 1, 128)))
    return value if added or (name, value) not in given else ""


def branch_logged_with_head(touched: Touched, shared: Touched) -> str:
    """Git adds the same line to both logs when the branch that is checked out moves. `shared` has the branches."""
    of_head = touched.read("logs/HEAD", after=True).splitlines()[-1:] if touched.edited("logs/HEAD") else []
    logs = shared.edited("logs/refs/heads/.+") if of_head else []
    alike = (name for name in logs if shared.read(name, after=True).splitlines()[-1:] == of_head)
    return next(alike, "").removeprefix("logs/")
