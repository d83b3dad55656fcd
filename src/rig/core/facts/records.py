"""All that the policy is told about a change set."""

from msgspec import Struct, field

from rig.core.basics.changes import Change, GitChange, LedgerUpdate, Owner, Taken

POLICY_FILE, INSTALLATION = "a policy file", "rig's own installation"


class Evidence(Struct, frozen=True, forbid_unknown_fields=True):
    """One way to know that a folder, which the user's git ignores, is a tool's output."""

    id: str
    # Patterns for the folder's name.
    folders: tuple[str, ...] = ("*",)
    # The tool's own mark in the folder. It counts if it is the user's, or if rig made the folder beside a manifest.
    mark: str = ""
    # Manifests of the user's, of which one has to stand beside the folder, and words of which it has to hold one.
    manifests: tuple[str, ...] = ()
    mentions: tuple[str, ...] = ()
    # Patterns for the files in it that count. Others keep their class.
    files: tuple[str, ...] = ("*",)


class PathUses(Struct, frozen=True):
    # Paths that are protected for what they are used as, whatever their name, each with the reason.
    guarded: dict[str, str] = {}
    # Paths that links lead to, each with the secret or protected names that it goes by.
    aliases: dict[str, list[str]] = {}


class Recorded(Struct, frozen=True):
    """A secret or protected path that changes in the index or in a commit, other than as the user had it."""

    path: str
    is_link: bool
    place: str


class GitFacts(Struct, frozen=True):
    # Paths in git directories, each with its name there. Outside `.git` they are ordinary files as well.
    names: dict[str, str] = {}
    in_dot_git: set[str] = set()
    # The files of a git directory that rig made and now removes.
    rigs_own: set[str] = set()
    # Unchanged files that become part of a new git directory, each with its name there. A link has no name.
    newly_active: dict[str, str] = {}
    # The new text of the files that tell a rebase or a cherry-pick what to run.
    scripts: dict[str, bytes] = {}
    # These five go by git directory.
    new_repositories: set[str] = set()
    changed_settings: dict[str, list[tuple[str, str]]] = {}
    lost_commits: dict[str, list[str]] = {}
    doubts: set[str] = set()
    changed_refs: dict[str, list[str]] = {}
    # The git directories of other work trees whose HEAD, branch or index changes, each with that tree's place.
    other_work_trees: dict[str, str] = {}

    recorded: list[Recorded] = []
    # Paths that change on disk only because HEAD moves to, or merges, commits that have been accepted.
    follows_head: set[str] = set()
    # Paths whose staged edits existed nowhere else, and are lost.
    lost_staged: set[str] = set()
    # For the diff: what happens to branches and commits, and the changes that no file on disk shows.
    events: list[str] = []
    changes: list[GitChange] = []
    taken_from_disk: list[Taken] = []
    # For undo: the tips of the branches that HEAD leaves and goes to, by the path of each one's file.
    switched_between: dict[str, str] = {}
    # Also for undo: by branch or tag, the branches that had each old commit which it newly reaches, with their tips.
    builds_on: dict[str, list[dict[str, str]]] = {}
    # Also for undo: by path, the blob id of the user's uncommitted work that it stages or commits.
    given_to_git: dict[str, str] = {}


class Losses(Struct, frozen=True):
    """What happens to files that are not rig's own, and that no tool can rebuild."""

    owners: dict[str, Owner] = {}
    # Removed, emptied or replaced by another kind of thing. A file that moves, or goes into a stash, is not here.
    gone: set[str] = set()
    moves: dict[str, str] = {}
    # Uncommitted edits that give way to committed text, or whose stash or commit is dropped.
    reverted: set[str] = set()
    # Files and databases that lose most of what the user had in them.
    wiped: set[str] = set()
    wiped_databases: set[str] = set()
    # Folders that lose all of their files.
    emptied: set[str] = set()

    def counted(self) -> list[str]:
        """The removals that add to the running count."""
        return sorted(path for path in self.gone if self.owners[path] == "restorable")


class Facts(Struct, frozen=True):
    changes: list[Change]
    uses: PathUses = field(default_factory=PathUses)
    git: GitFacts = field(default_factory=GitFacts)
    losses: Losses = field(default_factory=Losses)
    # The paths that a tool can rebuild, each with the folder that makes it so, and those folders that are mere caches.
    rebuildable: dict[str, str] = {}
    caches: set[str] = set()

    # Secrets whose stand-in would go into git, and files whose hidden text would give way to a stand-in or a marker.
    committed_stand_ins: list[str] = []
    overwritten_secrets: list[str] = []
    # Paths that were changed outside meanwhile, and files that another program has open for writing.
    clashes: list[str] = []
    open_elsewhere: list[str] = []
    # Whether it only changes files of rig's own, or adds to the end of others that git does not track.
    only_adds_to_logs: bool = False
    removed_so_far: int = 0
    can_be_undone: bool = True

    # The files that get text of the user's out of a stash or a branch, each with its new content.
    borrowed: dict[str, str] = {}
    # For the store: the blob id of each text that the user wrote and that is replaced, the content that only git has,
    # and what the ledger learns on landing.
    only_copies: dict[str, str] = {}
    committed_copies: dict[str, str] = {}
    from_git: dict[str, bytes] = {}
    learned: LedgerUpdate = field(default_factory=LedgerUpdate)
