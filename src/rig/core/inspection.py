"""Keeps up with the real files, and reads a draft into the facts that the policy judges."""

import contextlib
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from rig.core.basics.changes import Change, child, parents
from rig.core.basics.errors import GitError
from rig.core.basics.files import Files
from rig.core.basics.repository import GitSetting, git_settings, global_git_file
from rig.core.facts import databases
from rig.core.facts.gather import Project, find_outputs, gather_facts
from rig.core.facts.git import Git, Tree
from rig.core.facts.guarded_paths import GuardedPaths
from rig.core.facts.outside import Start
from rig.core.facts.records import Facts
from rig.core.facts.secrets import SecretIndex, committed_stand_ins, overwritten_secrets
from rig.core.facts.sources import Sides
from rig.core.facts.survey import Survey
from rig.core.policy.paths import PathJudge
from rig.core.sandbox.draft import Draft
from rig.core.sandbox.reader import Reader
from rig.core.sandbox.view import trusted_program
from rig.core.store.transition import open_elsewhere
from rig.core.workspace import Workspace

_MAX_INDEXES = 20


class Inspected(NamedTuple):
    facts: Facts
    paths: PathJudge


class Inspector:
    """Call it inside `with store.lock()`, so that it never sees half of another rig's landing."""

    def __init__(self, workspace: Workspace, survey: Survey) -> None:
        self._repository, self._policy, self._store = workspace.repository, workspace.policy, workspace.store
        self._survey = survey
        self.git_program = trusted_program("git", self._repository.trees)
        self._git_folder = self._repository.relative(self._repository.git_folder)
        self._common = self._repository.relative(self._repository.common)
        self.secrets = SecretIndex(self._repository, survey, self._policy.is_named_secret)
        self._guarded_paths = GuardedPaths(
            self._repository,
            survey,
            self.git_program,
            self._policy.files,
            lambda name: self._policy.write_verdict(name) is not None,
        )
        self._trees: dict[str, Tree] = {}

    @cached_property
    def git_settings(self) -> list[GitSetting]:
        return git_settings(self.git_program, self._repository.top)

    @cached_property
    def _project(self) -> Project:
        ignores = global_git_file(self.git_settings, "core.excludesfile", "ignore")
        attributes = global_git_file(self.git_settings, "core.attributesfile", "attributes")
        store, work_trees = self._store, self._survey.repositories
        return Project(self._repository, store.ledger, store.blobs, work_trees, ignores, attributes, self._policy)

    def start(self, real: Files) -> Start:
        """From now on, a change to the real files is a change made outside."""
        nested = [child(folder, ".git/index") for folder in sorted(self._survey.repositories - {"."})[:_MAX_INDEXES]]
        start = Start(real, [child(self._git_folder, "index"), *nested])
        self._survey.refresh(real)
        self._survey.gone = set()
        return start

    def inspect(self, draft: Draft, start: Start, real: Files) -> Inspected | None:
        """None if the draft changes nothing."""
        changes = draft.read_changes(real)
        if not changes:
            return None
        with draft.reader() as reader:
            return self._inspect(changes, draft, start, real, reader)

    def _inspect(
        self, changes: list[Change], draft: Draft, start: Start, real: Files, reader: Reader
    ) -> Inspected | None:
        self._survey.refresh(real)
        secret_files = self.secrets.files(real)
        uses = self._guarded_paths.find(secret_files)
        paths = PathJudge(self._policy, uses, self._repository.folder, self._common)
        clashes = start.clashes(changes, real, set() if start.is_of_job else self._survey.gone)
        # A database that was only read, and an index that was only refreshed, are no changes.
        unchanged = databases.only_read(Sides(changes, real, draft.files), reader)
        unchanged |= {
            c.path for c in changes if c.path in clashes and c.after and c.after.meaning == start.staged(c.path, real)
        }
        changes = paths.worth_landing((change for change in changes if change.path not in unchanged), clashes)
        if not changes:
            return None

        sides = Sides(changes, real, draft.files)
        git = self._git(reader)
        self._catch_up_with_head(git)
        facts = gather_facts(self._project, sides, git, reader, paths.is_watched)
        replaced = [change.before for change in changes if change.before and change.edits and change.matters]
        has_room = self._store.retention.could_keep(sum(entry.size for entry in replaced))
        facts = replace(
            facts,
            uses=uses,
            committed_stand_ins=committed_stand_ins(sides, draft.masks.hidden),
            overwritten_secrets=overwritten_secrets(
                sides, draft.masks.hidden if draft.saw_stand_ins else {}, secret_files, draft.masks.with_tokens
            ),
            clashes=[change.path for change in changes if change.path in clashes],
            open_elsewhere=open_elsewhere(real, changes),
            removed_so_far=self._store.ledger.removals(self._policy.limits.quiet_minutes).count,
            can_be_undone=has_room and all(entry.kind != "special" for entry in replaced),
        )
        return Inspected(facts, paths)

    def baseline(self, reader: Reader) -> Tree:
        """The files of the user's own last commit. Raises GitError."""
        git = self._git(reader)
        self._catch_up_with_head(git)
        return git.tree(self._store.ledger.baseline(), after=False)

    def _git(self, reader: Reader) -> Git:
        return Git(self.git_program, self._repository, self._git_folder, reader, self._trees)

    def ignored(self, reader: Reader) -> set[str]:
        """The outermost folders and files that git ignores, in nested repositories too. Raises GitError."""
        found: set[str] = set()
        for top in sorted(self._survey.repositories | {"."}, key=len):
            if found.isdisjoint((top, *parents(top))):
                git = self._git(reader).at(child(top, ".git"))
                with contextlib.nullcontext() if top == "." else contextlib.suppress(GitError):
                    found.update(child(top, name.removesuffix("/")) for name in git.ignored(top))
        return found

    def rebuildable(
        self, changes: list[Change], real: Files, files: Files, reader: Reader
    ) -> tuple[dict[str, str], set[str]]:
        """The changed paths that a tool can make again, each with its folder, and the folders that are mere caches."""
        git, sides = self._git(reader), Sides(changes, real, files)
        self._catch_up_with_head(git)
        outputs = find_outputs(self._project, sides, git)
        return {path: folder for path in sides.changes if (folder := outputs.folder_of(path))}, outputs.caches

    def _catch_up_with_head(self, git: Git) -> None:
        """If the user has moved HEAD, that commit is the baseline from now on. It is no fact of the change set."""
        mark = self._repository.head_mark()
        if self._store.ledger.head_mark() == mark:
            return
        try:
            self._store.ledger.set_baseline(mark if mark.isalnum() or not mark else git.head(), mark)
        except GitError:
            self._store.ledger.set_baseline("", "unknown")
