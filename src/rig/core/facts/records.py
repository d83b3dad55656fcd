"""All that the policy is told about a change set."""

from msgspec import Struct, field

from rig.core.basics.changes import Change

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


class PlainOutput(Struct, frozen=True, forbid_unknown_fields=True):
    """How to know that a single file, which the user's git ignores, is a tool's output."""

    # Patterns for its name, and regular expressions for the first bytes of a program or an XML file.
    names: tuple[str, ...]
    starts: tuple[str, ...]


class PathUses(Struct, frozen=True):
    # Paths that are protected for what they are used as, whatever their name, each with the reason.
    guarded: dict[str, str] = {}
    # Paths that links lead to, each with the secret or protected names that it goes by.
    aliases: dict[str, list[str]] = {}
    # The files that hold a secret now.
    secrets: set[str] = set()
    # The linked work trees of this repository that lie inside its own.
    checkouts: set[str] = set()


class Recorded(Struct, frozen=True):
    """A secret or protected path that takes, in the index or in a commit, what the user does not have there."""

    path: str
    is_link: bool
    place: str


class GitFacts(Struct, frozen=True):
    # The files of git directories that land as files, each with its name there. Outside `.git` they are ordinary too.
    names: dict[str, str] = {}
    in_dot_git: set[str] = set()
    # Those that were checked for what they hold, or that go with their whole git directory.
    checked: set[str] = set()
    # Unchanged files that would become part of a new git directory.
    newly_active: list[str] = []
    # The new text of the files that tell a rebase or a cherry-pick what to run.
    scripts: dict[str, bytes] = {}
    # By file: the settings that come or go. Those of a new repository are judged less strictly.
    changed_settings: dict[str, list[tuple[str, str]]] = {}
    new_settings: set[str] = set()
    # The rest go by git directory.
    removed: list[str] = []
    doubts: set[str] = set()
    changed_refs: dict[str, list[str]] = {}


class Concern(Struct, frozen=True):
    """A question that the advice wants asked."""

    rule: str
    reason: str
    paths: tuple[str, ...] = ()
    # What an answer of "always" covers.
    scope: str = ""


class Advice(Struct, frozen=True):
    concerns: list[Concern] = []
    # How many files it adds to the count of removals, and what it wants to be reminded of.
    removals: int = 0
    notes: dict[str, str] = {}
    # For the diff.
    remarks: list[str] = []
    # The branches that it has asked about moving under another work tree.
    moved_under_others: list[str] = []
    # The paths that would run by themselves, and that are named wherever the change set is.
    self_running: list[str] = []


class Facts(Struct, frozen=True):
    changes: list[Change]
    git: GitFacts = field(default_factory=GitFacts)
    recorded: list[Recorded] = []
    # The secret or protected paths that only take, on disk, what the user has there in git.
    from_git: set[str] = set()
    # The paths that a tool can rebuild, each with the folder or file that makes it so, and the mere caches among those.
    rebuildable: dict[str, str] = {}
    caches: set[str] = set()
    # The files whose hidden text would give way to a stand-in or a marker.
    overwritten_secrets: list[str] = []
    # Paths that were changed outside meanwhile, and files that another program has open for writing.
    clashes: list[str] = []
    open_elsewhere: list[str] = []
    can_be_undone: bool = True
    advice: Advice = field(default_factory=Advice)
