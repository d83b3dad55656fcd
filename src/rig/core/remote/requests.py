"""What a command can ask for: one line of JSON. Nothing else of a command's reaches git's or gh's arguments."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

ObjectId = Annotated[str, Meta(pattern=r"\A([0-9a-f]{40}|[0-9a-f]{64})\Z")]
Ref = Annotated[str, Meta(pattern=r"\Arefs/[^\x00-\x20\x7f:*?\[\\^~]+\Z", max_length=250)]


class ToRemote(Struct, frozen=True, tag=True):
    # These only choose among the remotes that the real repository has.
    remote: str
    url: str


class ListRefs(ToRemote, frozen=True):
    for_push: bool
    # Before a push: commits that the command would leave out of its pack, if the real repository has them.
    had: list[ObjectId]


class Fetch(ToRemote, frozen=True):
    wanted: Annotated[list[ObjectId], Meta(min_length=1)]
    had: list[ObjectId]


class Update(Struct, frozen=True):
    ref: Ref
    # None deletes it.
    new: ObjectId | None
    force: bool = False
    # What it has to be at the remote, as with `--force-with-lease`. Empty for a ref that must not exist.
    lease: Annotated[str, Meta(pattern=r"\A[0-9a-f]*\Z")] | None = None


class Push(ToRemote, frozen=True):
    """A pack follows the line."""

    updates: Annotated[list[Update], Meta(min_length=1, max_length=1000)]
    # Commits that the remote is thought to have. Only those that it confirms spare a commit from being judged.
    known: list[ObjectId]
    # The remote's refs that the command follows.
    followed: list[Ref]
    switches: list[Literal["--dry-run", "--atomic"]] = []
    options: list[Annotated[str, Meta(pattern=r"\A[^\x00\n]*\Z", max_length=200)]] = []


class Gh(Struct, frozen=True, tag=True):
    remote: str
    command: str
    # A number or a branch, and no address, which could be another repository's.
    target: Annotated[str, Meta(pattern=r"\A(([\w-]+:)?\w[\w./+@-]*)?\Z")]
    options: list[tuple[str, Annotated[str, Meta(pattern=r"\A[^\x00]*\Z", max_length=65_536)]]]


Request = ListRefs | Fetch | Push | Gh
