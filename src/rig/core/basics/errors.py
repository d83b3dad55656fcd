"""Errors that are shown as one line, without a traceback."""

from pathlib import Path


class RigError(Exception):
    """Something that the user can mend. The message names the cause and the fix."""


class UsageError(RigError):
    """The command was called wrongly."""


class Forbidden(RigError):
    """A lock in the policy keeps rig from starting."""

    def __init__(self, rule: str, message: str) -> None:
        super().__init__(message)
        self.rule = rule


class DiskFull(RigError):
    def __init__(self, place: Path) -> None:
        super().__init__(f"the disk is full at {place}. Free some space, and try again")


class Conflict(RigError):
    """The files are not as a change set expects them to be, so nothing was changed."""

    why = "you cannot write there"

    def __init__(self, paths: list[str]) -> None:
        more = f" and {len(paths) - 5} more" if len(paths) > 5 else ""
        super().__init__(f"{', '.join(paths[:5])}{more}: {self.why}")
        self.paths = paths


class EditedOutside(Conflict):
    why = "changed outside rig"


class OpenElsewhere(Conflict):
    why = "open for writing in another program"


class GitIsBusy(Conflict):
    why = "locked by a git that is still running, or that has crashed"


class UnderWay(Conflict):
    why = "you are part of the way through a merge, a rebase or the like"


class NotKept(Conflict):
    why = "rig no longer has the version that it replaced"


class Barred(RigError):
    """No yes can land the change set."""


class SecretExposed(RigError):
    """A secret shows in a draft's view, so nothing may run there."""


class LockTaken(RigError):
    """Another rig has the repository's lock, and the caller would not wait."""


class SandboxError(RigError):
    """The sandbox could not start, or broke."""


class GitError(Exception):
    """Git could not answer, so what it was asked is in doubt. Its words can quote any file, so no model sees them."""


class GitFailed(RigError):
    def __init__(self, words: str) -> None:
        super().__init__("git could not change the repository, so nothing was changed. Check it with `git status`")
        # For a person, and not for a model.
        self.words = words


class ToolError(Exception):
    """A call that cannot work as given. The message tells the model what to try next."""


class PathError(ToolError):
    """The path names no file. The model is also told which one it may have meant."""
