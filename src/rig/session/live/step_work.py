"""A step that the user's own edits have overtaken, as work to merge."""

from collections.abc import Iterable

from msgspec.structs import replace

from rig.core.basics.changes import Change, Entry, is_file
from rig.core.basics.files import Files, blob_id
from rig.core.sandbox.reader import Reader
from rig.core.store.records import ChangeSet
from rig.core.workspace import Workspace
from rig.session.late_landing import HeldWork
from rig.session.live.bases import Base, Bases
from rig.session.live.behind import Behind
from rig.session.merging.files import mode_of_both
from rig.session.merging.work import Work


def _mode_at_start(change: Change, base: Base) -> int:
    """Git's index knows only whether a file can be run. The rest comes from a side that agrees with it on that."""
    known = base.look[0] & 0o7777
    modes = [entry.mode for entry in (change.after, change.before) if entry and is_file(entry)]
    if len(base.look) > 1 or known in modes:
        return known
    return next((mode for mode in modes if mode & 0o100 == known & 0o100), known)


class StepWork(HeldWork):
    """It was judged against the user's files as they are. As work to merge, it starts from the bases."""

    def __init__(self, workspace: Workspace, held: ChangeSet, reader: Reader, behind: Behind, bases: Bases) -> None:
        super().__init__(workspace, held, reader)
        self._behind, self._bases, self._texts = behind, bases, dict[str, bytes]()

    def work(self) -> Work:
        work = super().work()
        with Files(self._workspace.repository.top) as real:
            self._behind.refresh(real)
            contested = {change.path for change in work.changes if self._behind.has(real, change.path)}
            bases = self._bases.of(contested)
            rebased = {c.path: self._from_base(c, bases.get(c.path), real) for c in work.changes if c.path in contested}
        changes = [rebased.get(change.path) or change for change in work.changes]
        baseless = {path for path, change in rebased.items() if not change}
        return replace(work, changes=[change for change in changes if change.matters], baseless=baseless)

    def _from_base(self, change: Change, base: Base | None, real: Files) -> Change | None:
        """None if it is not known what the two sides started from."""
        if not base:
            return None
        if joined := self._with_both_additions(change, base, real):
            return joined
        if base.text is None:
            return Change(change.path, None, change.after) if change.after else None
        return Change(change.path, self._entry(base.text, Entry("file", _mode_at_start(change, base))), change.after)

    def _with_both_additions(self, change: Change, base: Base, real: Files) -> Change | None:
        """Git takes two additions at the end for a conflict. With no sandbox, each would simply be there."""
        before, after, start = change.before, change.after, base.text
        if not (before and after and is_file(before) and is_file(after) and before.content != after.content):
            return None
        if base.look:
            after = replace(after, mode=mode_of_both(_mode_at_start(change, base), before.mode, after.mode))
        yours, agents = real.read(change.path), b"".join(self.content(change.path, after, after=True) or ())
        if blob_id(yours) != before.content or blob_id(agents) != after.content:
            return None
        if agents.startswith(yours):
            has_your_addition = not (start or b"").startswith(yours)
            later = replace(after, mtime=after.mtime + 1)
            return Change(change.path, before, self._entry(agents, later)) if has_your_addition else None
        if start is None or not (yours.startswith(start) and agents.startswith(start)):
            return None
        if not yours.endswith(b"\n") or (start and not start.endswith(b"\n")):
            return None
        return Change(change.path, before, self._entry(yours + agents[len(start) :], after))

    def _entry(self, text: bytes, like: Entry) -> Entry:
        self._texts[blob := blob_id(text)] = text
        return replace(like, content=blob, size=len(text))

    def content(self, path: str, entry: Entry, *, after: bool) -> Iterable[bytes] | None:
        if entry.content in self._texts:
            return [self._texts[entry.content]]
        return super().content(path, entry, after=after)

    def added_by_user(self) -> Iterable[str]:
        return sorted(self._behind.paths - self._bases.known.keys())
