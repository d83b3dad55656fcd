"""Puts together the facts about a change set."""

from msgspec import Struct

from rig.core.basics.changes import LedgerUpdate, Origin, child
from rig.core.basics.errors import GitError
from rig.core.basics.files import blob_id
from rig.core.basics.repository import Repository
from rig.core.facts.edits import Edits
from rig.core.facts.git import Git
from rig.core.facts.ignores import UsersIgnores
from rig.core.facts.losses import UsersFiles
from rig.core.facts.owners import Owners
from rig.core.facts.rebuildable import OutputRules, Rebuildable
from rig.core.facts.recorded import IsWatched
from rig.core.facts.records import Facts
from rig.core.facts.repositories import Repositories
from rig.core.facts.sources import KeptContent, Programs, Remembered, Sides
from rig.core.facts.wiping import Wiping


class Project(Struct, frozen=True):
    """What is known about the work tree before any change set is looked at."""

    repository: Repository
    ledger: Remembered
    kept: KeptContent
    # The folders that have a `.git`.
    work_trees: set[str]
    # The text of the user's own git files.
    global_ignores: str
    global_attributes: str
    output_rules: OutputRules


def _users_ignores(project: Project, sides: Sides, owners: Owners, git: Git) -> UsersIgnores | None:
    has_git = sides.exists(child(git.folder, "HEAD"), after=False)
    return UsersIgnores(owners, _exclude_file(project.repository), project.global_ignores) if has_git else None


def _exclude_file(repository: Repository) -> str:
    return child(repository.relative(repository.common), "info/exclude")


def find_outputs(project: Project, sides: Sides, git: Git) -> Rebuildable:
    owners = Owners(sides, project.ledger, project.kept, git)
    return Rebuildable(sides, owners, _users_ignores(project, sides, owners, git), project.output_rules)


def gather_facts(project: Project, sides: Sides, git: Git, programs: Programs, is_watched: IsWatched) -> Facts:
    """The facts about files and git. The caller adds those about secrets, clashes and room."""
    repository, ledger = project.repository, project.ledger
    owners = Owners(sides, ledger, project.kept, git)
    exclude_file, ignores = _exclude_file(repository), _users_ignores(project, sides, owners, git)

    outputs = Rebuildable(sides, owners, ignores, project.output_rules)
    repositories = Repositories(
        repository, sides, ledger, owners, git, is_watched, project.work_trees, outputs.may_be_folded
    )
    rebuildable, ordinary = {}, []
    for path, change in sides.changes.items():
        if path not in repositories.facts.names and (folder := outputs.folder_of(path)):
            rebuildable[path] = folder
        elif path not in repositories.facts.in_dot_git and change.matters:
            ordinary.append(change)

    users_files = UsersFiles(ordinary, sides, owners, repositories, ledger)
    edits = Edits(repository, sides, git, owners, repositories.history, project.global_attributes)
    try:
        users_files.find_losses(edits, Wiping(sides, owners, ignores, git, repositories.head_stays), programs)
    except GitError:
        repositories.facts.doubts.add(git.folder)

    displaced = {f"{path}.staged": text for each in repositories.shelves for path, text in each.displaced.items()}
    # A file of the user's does not become rig's by lying in a git directory that rig made.
    origins = repositories.origins | outputs.learned | users_files.origins_after()
    origins |= dict.fromkeys(edits.keepers)
    excludes = sides.changes.get(exclude_file)
    if excludes and excludes.after and exclude_file not in origins:
        # It is one of git's own files, but rig's patterns in it must not pass for the user's.
        versions = owners.of(exclude_file, excludes.before).versions if excludes.before else ()
        origins[exclude_file] = Origin("other", excludes.after.content, versions)
    committed = users_files.replaced_texts("restorable")
    baseline_ids = {owners.baseline[path].id for path in committed if path in owners.baseline}
    return Facts(
        changes=list(sides.changes.values()),
        git=repositories.facts,
        losses=users_files.losses,
        rebuildable=rebuildable,
        caches=outputs.caches,
        only_copies=users_files.replaced_texts("other") | {path: blob_id(text) for path, text in displaced.items()},
        committed_copies={path: blob for path, blob in committed.items() if blob in baseline_ids},
        borrowed=users_files.borrowed(),
        only_adds_to_logs=not repositories.facts.names and users_files.only_add_to_logs(),
        from_git=repositories.contents | {blob_id(text): text for text in displaced.values()},
        learned=LedgerUpdate(origins, repositories.commits, users_files.shelved, repositories.staged),
    )
