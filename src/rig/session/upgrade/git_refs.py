"""Has git list the refs and stashes on the two sides of an old change set.

A change set has only the files that it changed. So a ref that got its first file may have been new, or packed.
"""

import re

from rig.core.basics.changes import Entry, child
from rig.core.basics.errors import GitError
from rig.core.git.program import Git
from rig.core.git.reading import read_refs
from rig.core.git.values import COMMIT, HEAD, STASHES, Place, Values
from rig.session.upgrade.git_copies import Copies
from rig.session.upgrade.git_files import Touched

_PACKED, _STASH, _STASH_LOG, _TABLES = "packed-refs", "refs/stash", "logs/refs/stash", "reftable/tables.list"
_LOOSE = r"(?s)refs/.+(?<!\.lock)"


class OldRefs:
    """`time` is the change set's. `packed` is the nearest known version of packed-refs that it did not write."""

    def __init__(self, copies: Copies, touched: Touched, time: float, packed: Entry | None) -> None:
        self._copies, self._files, self._touched = copies, copies.files, touched
        self._nanoseconds, self._packed = time * 1e9, packed
        self._loose = [name for name in touched.edited(_LOOSE) if name != _STASH]

    def sides(self, given_later: set[tuple[str, str]]) -> tuple[Values, Values]:
        """They have at least the names that differ. `given_later` are names with the values that later landings set."""
        touched = self._touched
        if touched.edited(_TABLES):
            return self._from_tables(after=False), self._from_tables(after=True)
        if not (self._loose or touched.edited(f"{HEAD}|{_PACKED}|{_STASH_LOG}")):
            return {}, {}
        before, after = self._from_files(after=False), self._from_files(after=True)
        if touched.edited(_PACKED):
            for name in filter(self._had_own_file, before.keys() | after.keys()):
                before.pop(name, None)
                after.pop(name, None)
        elif self._packed and not self._packed_then() and not touched.is_new:
            for name in (each for each in self._loose if each in after and each not in before):
                before[name] = self._packed_value(name, given_later | {(name, after[name])})
        return before, after

    def _packed_then(self) -> Entry | None:
        is_as_it_was = self._packed and self._packed.mtime <= self._nanoseconds
        return self._packed if is_as_it_was and not self._touched.is_new else None

    def _had_own_file(self, name: str) -> bool:
        """What packed-refs says of such a ref does not count."""
        status = self._files.real.status(child(self._touched.folder, name)) if name.startswith("refs/") else None
        return name not in self._loose and status is not None and status.st_mtime_ns <= self._nanoseconds

    def _list(self, git: Git, *, is_reftable: bool = False) -> Values:
        values = read_refs(git, Place("", ""), is_reftable=is_reftable).values
        if HEAD not in values:
            raise GitError("HEAD names a commit that git no longer has")
        values.pop(COMMIT, None)
        return values

    def _from_tables(self, *, after: bool) -> Values:
        touched = self._touched
        if not (listing := touched.file(_TABLES, after=after)):
            return {}
        entries = {**self._copies.lasting_files(touched.folder, r"reftable/.+\.(ref|log)"), _TABLES: listing}
        with self._copies.of(touched.folder, touched.common, entries) as git:
            git.run("config", "extensions.refstorage", "reftable")
            return self._list(git, is_reftable=True)

    def _from_files(self, *, after: bool) -> Values:
        touched = self._touched
        entries = {name: touched.file(name, after=after) for name in (*self._loose, *touched.edited(HEAD))}
        entries[_PACKED] = touched.file(_PACKED, after=after) if touched.edited(_PACKED) else self._packed_then()
        with self._copies.of(touched.folder, touched.common, entries) as git:
            if entries[_PACKED]:
                git.run("update-ref", "-d", _STASH)  # Git packs this ref too, though its log is what counts.
            values = self._list(git)
            # Git does not list a symbolic ref whose target is not among these files.
            for name in (each for each in self._loose if entries[each] and each not in values):
                values[name] = f"ref: {''.join(git.lines('symbolic-ref', '--', name))}"
        if not entries.get(HEAD):
            del values[HEAD]
        return values | self._stashes(after=after)

    def _stashes(self, *, after: bool) -> Values:
        """They are all in the log. Git only wants the ref to name some commit."""
        touched = self._touched
        log = touched.file(_STASH_LOG, after=after) if touched.edited(_STASH_LOG) else None
        if not log or not log.size:
            return {}
        with self._copies.of(touched.folder, touched.common, {_STASH_LOG: log}) as git:
            author = ("-c", "user.name=rig", "-c", "user.email=rig@localhost")
            self._copies.write(git, _STASH, [git.run(*author, "commit-tree", "-m", "any", *git.lines("mktree"))])
            readable, stashes = git.lines("rev-list", "-g", _STASH, "--"), self._list(git)[STASHES]
        count = self._files.read(child(touched.folder, _STASH_LOG), log).count(b"\n")
        if len(readable) != count:
            raise GitError("git no longer has one of the stashes")
        return {STASHES: stashes}

    def _packed_value(self, name: str, given: set[tuple[str, str]]) -> str:
        """Refs have been packed again since. The ref's log tells best what it was before."""
        touched, log = self._touched, f"logs/{name}"
        earlier = touched.file(log, after=False)
        added = self._files.read(child(touched.folder, log), touched.file(log, after=True))[
            earlier.size if earlier else 0 :
        ]
        entries = {name: touched.file(name, after=True)} if added else {_PACKED: self._packed}
        with self._copies.of(touched.folder, touched.common, entries) as git:
            self._copies.write(git, log, [added])
            count = added.count(b"\n")
            wanted = f"{name}@{{{count}}}" if added else name
            value = "".join(git.lines("rev-parse", "-q", "--verify", wanted, fine=(0, 1, 128)))
        return value if added or (name, value) not in given else ""

    def branch_logged_with_head(self, shared: Touched) -> str:
        """Git adds the same line to both logs when the branch that is checked out moves. `shared` has the branches."""
        if not (of_head := self._last_line(self._touched, "logs/HEAD")):
            return ""
        logs = (name for name in shared.edited("logs/refs/heads/.+") if self._last_line(shared, name) == of_head)
        return next(logs, "").removeprefix("logs/")

    def _last_line(self, touched: Touched, name: str) -> list[bytes]:
        entry = touched.file(name, after=True) if touched.edited(re.escape(name)) else None
        return self._files.read(child(touched.folder, name), entry).splitlines()[-1:]
