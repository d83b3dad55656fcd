"""Keeps up with the real files, and reads a draft into the facts that the policy judges."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

from msgspec.structs import replace

from rig.core.basics.changes import Change, child, is_file, is_leaf
from rig.core.basics.errors import GitError
from rig.core.basics.files import Files
from rig.core.basics.repository import GitSetting, git_settings, global_git_file
from rig.core.basics.sides import Sides
from rig.core.basics.state import new_id
from rig.core.facts.advising import Known, Proposed, advice_on
from rig.core.facts.git_files import git_facts
from rig.core.facts.guarded_paths import GuardedPaths
from rig.core.facts.outside import Start
from rig.core.facts.protected_in_git import recorded_anew, taken_from_git
from rig.core.facts.rebuildable import Outputs, Rebuildable
from rig.core.facts.records import Facts
from rig.core.facts.secrets import SecretIndex, overwritten_secrets
from rig.core.facts.survey import Survey
from rig.core.facts.users_own import UsersOwn
from rig.core.git.arrivals import Arrival, arrival_of
from rig.core.git.folders import GitDirectories
from rig.core.git.history import History, Memo
from rig.core.git.program import Git
from rig.core.git.proposal import GitProposal, NewPack, checked
from rig.core.git.values import Place
from rig.core.policy.paths import PathJudge
from rig.core.sandbox.draft import NOW, START, Draft
from rig.core.sandbox.reader import Reader
from rig.core.secret_settings import find_secret_settings
from rig.core.store.blobs import Rank
from rig.core.store.keeping import replaced_by
from rig.core.store.records import ChangeSet
from rig.core.store.transition import open_elsewhere
from rig.core.workspace import Workspace


class Inspected(NamedTuple):
    facts: Facts
    paths: PathJudge
    # It has no verdicts yet.
    change_set: ChangeSet
    packs: dict[str, NewPack]


class Inspector:
    """Call it inside `with store.lock()`, so that it never sees half of another rig's landing."""

    def __init__(self, workspace: Workspace, survey: Survey) -> None:
        self._repository, self._policy, self._store = workspace.repository, workspace.policy, workspace.store
        self._survey, self._helpers, self._readers = survey, workspace.helpers, workspace.store.git.readers
        self._common = self._repository.relative(self._repository.common)
        find = partial(find_secret_settings, workspace, survey)
        self.secrets = SecretIndex(self._repository, survey, self._policy, self._store.ledger, find)
        self._guarded_paths = GuardedPaths(self._repository, survey, self._readers.git, self._policy)
        self._memo = Memo()

    @cached_property
    def git_settings(self) -> list[GitSetting]:
        return git_settings(self._readers.git, self._repository.top)

    @cached_property
    def global_ignores(self) -> str:
        return global_git_file(self.git_settings, "core.excludesfile", "ignore")

    def start(self, real: Files) -> Start:
        """From now on, a change to the real files is a change made outside."""
        start = Start()
        self._survey.refresh(real)
        self._survey.gone = set()
        if self.secrets.may_have_test_keys():
            with contextlib.closing(self._readers.on_real_files()) as reader:
                place = Place(self._repository.relative(self._repository.git_folder), self._common)
                history = self._history(real, reader, "")
                self.secrets.baseline_id = history.baseline(place)
                self.secrets.baseline = history.baseline_tree(place)
        return start

    def inspect(self, draft: Draft, start: Start, real: Files, git: GitProposal | None) -> Inspected | None:
        """None if it changes nothing. Without `git`, that is read from the draft's private git directories."""
        changes = draft.read_changes(real)
        if not changes and git is None:
            return None
        self._survey.refresh(real)
        run_script = partial(self._run_script, draft)
        only_read = self._helpers.only_read(Sides(changes, real, draft.files), run_script)
        changes = [change for change in changes if change.path not in only_read]
        folders = GitDirectories(Sides(changes, real, draft.files), self._repository, self._survey.repositories)
        secret_files = self.secrets.files(real)
        uses = replace(self._guarded_paths.find(secret_files), secrets=set(secret_files), checkouts=folders.checkouts())
        paths = PathJudge(self._policy, uses, self._repository.folder, self._common)
        clashes = start.clashes(folders.files, real, self._survey.gone)
        changes = paths.worth_landing(folders.files, clashes)
        with draft.reader(self._readers) as reader:
            known = self._known(Sides(changes, real, draft.files), folders, reader, NOW)
            git = checked(git or self._read_git(draft, folders, reader), folders)
            # A refreshed index is no change. But git's plumbing needs one after a file has been rewritten.
            is_rewritten = any(is_file(c.before) and is_file(c.after) and ".git/" not in c.path for c in changes)
            git = replace(git, changes=[change for change in git.changes if change.moves or is_rewritten])
            if not (changes or git.changes or git.packs or git.doubts):
                return None
            arrivals = list(self._arrivals(known, git))
            facts = self._facts(known, paths, git, arrivals, reader)
            ordinary = [
                c for c in changes if c.matters and c.path not in facts.rebuildable and c.path not in facts.git.names
            ]
            with_tokens = draft.masks.with_tokens
            proposed = Proposed(known, ordinary, arrivals, run_script, secret_files, with_tokens, self._policy.limits)
            advice = advice_on(proposed, self._helpers.advisor)
        busy = open_elsewhere(real, changes)
        facts = replace(
            facts,
            advice=advice,
            overwritten_secrets=overwritten_secrets(known.sides, draft.stand_ins_seen(), secret_files),
            clashes=[c.path for c in changes if c.path in clashes]
            + [path for path in busy if path in facts.rebuildable],
            open_elsewhere=[path for path in busy if path not in facts.rebuildable],
        )
        sound = [each for each in arrivals if each.common not in facts.git.doubts]
        change_set = _written_down(facts, start, sound, folders)
        if not self._can_be_undone(change_set, draft, real):
            facts, change_set = replace(facts, can_be_undone=False), replace(change_set, lacks_room=True)
        packs = {each.common: git.packs[each.common] for each in sound if each.common in git.packs}
        return Inspected(facts, paths, change_set, packs)

    def _facts(
        self, known: Known, paths: PathJudge, git: GitProposal, arrivals: list[Arrival], reader: Reader
    ) -> Facts:
        changes = list(known.sides.changes.values())
        in_git = git_facts(known, self._common, arrivals, git.doubts, Git(reader, "/nowhere"))
        ordinary = [change for change in changes if change.path not in in_git.in_dot_git]
        outputs = self._outputs(known, (change for change in ordinary if change.path not in in_git.names))
        facts = Facts(changes, in_git, rebuildable=outputs.rebuildable, caches=outputs.caches)
        for arrival in arrivals:
            try:
                facts.recorded.extend(recorded_anew(known, arrival, paths.by_name))
            except GitError:
                in_git.doubts.add(arrival.common)
        watched = [c for c in ordinary if c.matters and (is_leaf(c.before) or is_leaf(c.after)) and paths.on_names(c)]
        with contextlib.suppress(GitError):
            facts.from_git.update(taken_from_git(known, watched, arrivals))
        return facts

    def _known(self, sides: Sides, folders: GitDirectories, reader: Reader, prefix: str) -> Known:
        return Known(sides, folders, self._history(sides.real, reader, prefix), self._store.ledger, self._store.blobs)

    def _history(self, real: Files, reader: Reader, prefix: str) -> History:
        return History(real, partial(self._git, reader, prefix), self._store.ledger.rigs_commits, self._memo)

    def _git(self, reader: Reader, prefix: str, folder: str) -> Git:
        return Git(reader, f"{prefix}{self._repository.absolute(folder)}")

    def _read_git(self, draft: Draft, folders: GitDirectories, reader: Reader) -> GitProposal:
        def git_at(folder: str, after: bool) -> Git:
            return self._git(reader, "" if after else START, folder)

        skipped = draft.private.skipped
        return self._helpers.read_git(folders.touched, folders.sides, git_at, skipped, draft.files.path)

    def _arrivals(self, known: Known, git: GitProposal) -> Iterator[Arrival]:
        for common in sorted({*git.packs, *(change.place.common for change in git.changes)} - git.doubts):
            changes = [change for change in git.changes if change.place.common == common]
            try:
                yield arrival_of(known.history.git_at(common), common, changes, git.packs.get(common), known.sides)
            except GitError:
                git.doubts.add(common)

    def _run_script(self, draft: Draft, script: str, paths: Sequence[str]) -> list[str]:
        """It has a sandbox to itself, where a hostile file can forge no other answer."""
        places = [f"{prefix}{self._repository.absolute(path)}" for prefix, path in zip((NOW, ""), paths, strict=True)]
        with draft.reader(self._readers) as reader:
            return reader.run([os.path.realpath(sys.executable), "-ISB", "-c", script, *places]).decode().splitlines()

    def _outputs(self, known: Known, changes: Iterator[Change]) -> Outputs:
        users = UsersOwn(known, child(self._common, "info/exclude"), self.global_ignores)
        return Rebuildable(known, users, self._policy).among(changes)

    def _can_be_undone(self, change_set: ChangeSet, draft: Draft, real: Files) -> bool:
        if any(change.before and change.before.kind == "special" and change.edits for change in change_set.changes):
            return False
        replaced = replaced_by(change_set.changes, change_set, self._store.ledger, draft.content)
        return self._store.retention.could_keep(real, replaced, Rank.NEEDED)

    def work_trees(self) -> set[str]:
        return self._survey.repositories

    def rebuildable(self, changes: list[Change], real: Files, files: Files) -> Outputs:
        sides = Sides(changes, real, files)
        with contextlib.closing(self._readers.on_real_files()) as reader:
            folders = GitDirectories(sides, self._repository, self._survey.repositories)
            in_git = {change.path for each in folders.touched for change in each.changes.values()}
            return self._outputs(self._known(sides, folders, reader, ""), (c for c in changes if c.path not in in_git))


def _written_down(facts: Facts, start: Start, arrivals: list[Arrival], folders: GitDirectories) -> ChangeSet:
    git, advice = [change for each in arrivals for change in each.changes], facts.advice
    return ChangeSet(
        id=new_id(),
        time=time.time(),
        began=start.began,
        subject="",
        is_foreground=start.is_foreground,
        is_routine=not git and start.is_routine(facts),
        changes=facts.changes,
        git_folders=sorted({each.path for each in folders.touched} | {change.place.folder for change in git}),
        git=git,
        stands_on={each.common: each.stands_on() for each in arrivals},
        commits={each.common: {c.id: c.subject[:200] for c in each.commits} for each in arrivals if each.commits},
        recorded=sorted({path for each in arrivals for path in each.paths()}),
        clashes=facts.clashes,
        rebuildable=facts.rebuildable,
        caches=facts.caches,
        moved_under_others=advice.moved_under_others,
        remarks=advice.remarks,
        self_running=advice.self_running,
        removals=advice.removals,
        notes=advice.notes,
    )
