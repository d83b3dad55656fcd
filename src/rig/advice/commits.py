"""Applies rules 1 and 2 to the index, stashes and commits of one repository."""

from collections.abc import Iterator
from typing import NamedTuple

from rig.advice import rules
from rig.advice.memory import Source
from rig.advice.texts import Texts
from rig.core.basics.changes import child
from rig.core.basics.files import blob_id
from rig.core.git.arrivals import Arrival, Commit, read_commits
from rig.core.git.history import Tree
from rig.core.git.values import STASHES, SUBMODULE, Place, Version, staged, tips


class _Leaving(NamedTuple):
    name: str
    # What it was made from, unless that is the user's last commit.
    old: Version | None
    new: Version
    # None for the index.
    commit: Commit | None


class GitLosses:
    def __init__(self, arrival: Arrival, place: Place, texts: Texts) -> None:
        self._arrival, self._place, self._texts, self._memory = arrival, place, texts, texts.memory
        self._work_tree, self._git = place.work_tree or place.folder, arrival.objects
        # The user's commits that go, and the paths whose uncommitted text does: out of the index, or a commit of rig's.
        self.commits: list[str] = []
        self.staged: list[str] = []
        self.reverted: list[str] = []

    def find(self) -> None:
        arrival, rigs = self._arrival, self._texts.rigs_commits(self._place)
        let_go = arrival.tips_before - arrival.tips_after
        kept = [f"^{tip}" for tip in arrival.tips_after]
        dropped = list(read_commits(self._git, [*let_go, *kept])) if let_go and not self._only_moves_on(let_go) else []
        stashes = {
            tip for each in arrival.changes if STASHES in each.moves for tip in tips({STASHES: each.moves[STASHES].old})
        }
        stashes.update(parent for each in dropped if each.id in stashes for parent in each.parents[1:])
        theirs = {each.id for each in dropped if each.id not in rigs} | self._memory.users_commits(
            each.id for each in dropped
        )
        successors = self._successors(dropped, rigs) if dropped else []
        ordinary = [each for each in dropped if each.id in theirs - stashes]
        self.commits = rules.without_successor(
            [(each.id, each.written) for each in ordinary], (c.written for c in successors)
        )
        for commit in (each for each in successors if each.written in {old.written for old in ordinary}):
            self._memory.note_users_commit(commit.id)
        leaving = list(self._out_of_the_index())
        for commit in (
            each for each in dropped if each.id not in self.commits and (len(each.parents) < 2 or each.id in stashes)
        ):
            leaving += [_Leaving(d.name, d.old, d.new, commit) for d in commit.differences[0] if d.new]
        self._judge(leaving, successors, theirs, stashes)
        self._note_what_only_git_gets()

    def _only_moves_on(self, let_go: set[str]) -> bool:
        """This spares a plain commit a run of git."""
        new, reached = {each.id: each.parents for each in self._arrival.commits}, set(self._arrival.tips_after)
        waiting = list(reached)
        while waiting:
            parents = set(new.get(waiting.pop(), ())) - reached
            reached |= parents
            waiting += parents
        return let_go <= reached

    def _successors(self, dropped: list[Commit], rigs: set[str]) -> list[Commit]:
        """A rebase may have made them in earlier calls."""
        moved = {tip for each in self._arrival.changes for tip in tips({n: m.new for n, m in each.changed().items()})}
        found = read_commits(self._git, [*moved, *(f"^{each.id}" for each in dropped)], f"--max-count={len(rigs)}")
        return [commit for commit in found if commit.id in rigs] if moved else []

    def _out_of_the_index(self) -> Iterator[_Leaving]:
        for change in (each for each in self._arrival.changes if each.place == self._place):
            for name, move in change.index().items():
                old, committed = staged(move.old), self._texts.committed(child(self._work_tree, name))
                if move.old.endswith(" 0") and old and old[0] not in staged(move.new) and old[0] != committed:
                    yield _Leaving(name, committed, old[0], None)

    def _judge(self, leaving: list[_Leaving], successors: list[Commit], theirs: set[str], stashes: set[str]) -> None:
        arriving = [(d.name, d.new) for each in successors for some in each.differences for d in some if d.new]
        arriving += [
            (name, v) for each in self._arrival.changes for name, m in each.index().items() for v in staged(m.new)
        ]
        ids = {version.id for _, version in arriving}
        leaving = [each for each in leaving if each.new.mode != SUBMODULE and each.new != each.old]
        leaving = [each for each in leaving if each.new.id not in ids or (each.commit and each.commit.id in stashes)]
        self._memory.look_up(Source(child(self._work_tree, each.name), each.new.id) for each in leaving)
        leaving = [each for each in leaving if (each.commit and each.commit.id in theirs) or self._sources(each)]
        if not leaving:
            return
        names = {each.name for each in leaving}
        trees: list[Tree] = [
            *({name: v} for name, v in arriving if name in names),
            *self._texts.in_refs(self._place, names),
        ]
        needed = [v for each in leaving for v in (each.old, each.new, *(tree.get(each.name) for tree in trees)) if v]
        blobs = self._texts.blobs(self._git, (version.id for version in needed))
        by_commit: dict[str, list[tuple[_Leaving, rules.Loss]]] = {}
        for each in leaving:
            is_theirs = each.commit is not None and each.commit.id in theirs
            found = self._loss(
                each, blobs, [tree[each.name] for tree in trees if each.name in tree], is_theirs, stashes
            )
            if each.commit and is_theirs and each.commit.id not in stashes:
                by_commit.setdefault(each.commit.id, []).append((each, found))
            elif found.is_most and each.commit and is_theirs:
                self.commits.append(each.commit.id)
            elif found.is_most:
                (self.reverted if each.commit else self.staged).append(child(self._work_tree, each.name))
        for commit, losses in by_commit.items():
            removed = (rules.lines(blobs[e.old.id]) - rules.lines(blobs[e.new.id]) for e, _ in losses if e.old)
            if rules.is_left_out([found for _, found in losses], only_added_lines=not any(removed)):
                self.commits.append(commit)

    def _sources(self, leaving: _Leaving) -> list[Source]:
        path, blob = child(self._work_tree, leaving.name), leaving.new.id
        sources = self._memory.sources(Source(path, blob))
        if len(blob) > 40 and sources == [Source(path, blob)]:  # The ledger knows a file by its SHA-1.
            return self._memory.sources(Source(path, blob_id(self._texts.blobs(self._git, [blob])[blob])))
        return sources

    def _loss(
        self, leaving: _Leaving, blobs: dict[str, bytes], others: list[Version], is_theirs: bool, stashes: set[str]
    ) -> rules.Loss:
        texts, path = self._texts, child(self._work_tree, leaving.name)
        edit = rules.Edit(blobs[leaving.old.id] if leaving.old else b"", blobs[leaving.new.id])
        own, entry = Source(path, blob_id(edit.text)), texts.sides.entry(path, after=True)
        sources = [own] if is_theirs else self._sources(leaving)
        users = [edit] if sources == [own] else texts.edits(sources, own, edit.text)
        in_git, on_disk = [blobs[version.id] for version in others], texts.on_disk(path, after=True)
        is_whole = rules.is_binary(edit.text) or not rules.loss(edit, users, []).total
        if is_whole:
            is_there = leaving.new in others or texts.is_version(path, entry, leaving.new, after=True)
            is_merged = not rules.is_binary(edit.text) and (sources != [own] or on_disk != edit.committed)
            return rules.Loss(0 if is_there or is_merged else len(edit.text) + 1, len(edit.text) + 1)
        if (
            entry
            and not rules.loss(edit, users, [on_disk]).is_most
            and (not leaving.commit or not is_theirs or leaving.commit.id in stashes)
        ):
            self._memory.note(Source(path, entry.content), [Source(path, entry.content)] if is_theirs else sources)
        found = rules.loss(edit, users, [on_disk, *in_git])
        return rules.loss(edit, users, [on_disk, *in_git], texts.all_arriving_lines) if found.is_most else found

    def _note_what_only_git_gets(self) -> None:
        """No file had it, so the ledger would take it for the user's."""
        sides = self._texts.sides
        for each in (d for commit in self._arrival.commits for some in commit.differences[:1] for d in some):
            path = child(self._work_tree, each.name)
            if each.new and each.new.id in self._arrival.brought:
                before, after = (sides.entry(path, after=side) for side in (False, True))
                if not any(self._texts.is_version(path, e, each.new, after=e is after) for e in (after, before)):
                    self._memory.note(
                        Source(path, each.new.id), self._memory.sources(Source(path, before.content)) if before else []
                    )
