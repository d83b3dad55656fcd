"""Errors that are shown to a person as one line, without a traceback."""


class RigError(Exception):
    """Something that the user can mend. The message names the cause and the fix."""


class UsageError(RigError):
    """The command was called wrongly."""
