"""`rig allow disposable` and `rig allow readable`."""

import os
from pathlib import Path

import click

from rig.cli.commands.allow.stored import Stored, remove_option, say
from rig.core.basics.errors import UsageError
from rig.core.basics.repository import passes_through
from rig.core.basics.state import state_root
from rig.core.policy import globs
from rig.core.sandbox.view import SYSTEM_SECRETS, caches, is_cache
from rig.core.secret_settings import holds_secret


@click.command()
@click.argument("path")
@remove_option
def disposable(path: str, remove: bool) -> None:
    """Let commands remove or wipe PATH with no question.

    PATH is a file or folder of the project.
    """
    stored = Stored(remove)
    # The last name is not resolved, since it is a link itself that would be removed.
    given = Path(os.path.abspath(os.path.expanduser(path)))
    relative = stored.repository.relative(given.parent.resolve() / given.name)
    names = relative.split("/")
    if not path or names[0] in (".", ".."):
        raise UsageError(f"{path!r} is not a file or folder inside the project, {stored.repository.top}.")
    if ".git" in names:
        raise UsageError("git's own files cannot be disposable.")
    if not remove and (verdict := stored.policy.write_verdict(relative)):
        raise UsageError(f"{path} is {verdict.reason} ({verdict.rule}), so it would still ask.")
    stored.change_list("disposable", "/" + globs.literal(relative), remove)
    stored.report(f"removing or wiping {relative}", remove)
    if not remove and not os.path.lexists(given):
        say("There is no such path at the moment. It is taken as written, with no wildcards.")


@click.command()
@click.argument("path")
@remove_option
def readable(path: str, remove: bool) -> None:
    """Let commands read PATH, a file or folder outside the project.

    A wrapped agent or a background job that is running has it within a second. Secret files near the top of a folder,
    such as .env, stay hidden.
    """
    stored = Stored(remove)
    given = Path(os.path.abspath(os.path.expanduser(path)))
    if not remove and (problem := _why_not_readable(given, stored)):
        raise UsageError(f"{given} {problem}.")
    stored.change_list("readable", str(given), remove)
    stored.report(f"reading {given}", remove)
    trees = stored.repository.trees
    if remove:
        say("A wrapped agent or a background job that is running can read it until it ends. Restart it to stop that.")
    elif is_cache(given.resolve(), [state_root(), *trees]):
        say(
            "It is a cache, so commands may write there too. Your copy never changes, and what they write lasts for "
            "one run. Restart a wrapped agent or a background job that needs it."
        )
    elif any(each.is_relative_to(given.resolve()) for each in [*trees, *map(Path, caches(trees, os.environ, []))]):
        say(
            "This folder holds the project or a tool's cache, so a wrapped agent or a background job that is running "
            "does not get it. Restart that, or allow the file or folder in it that is needed."
        )


def _why_not_readable(path: Path, stored: Stored) -> str:
    if not os.path.exists(path):
        return "does not exist"
    real = path.resolve()
    private = (Path.home().resolve(), *map(Path, ("/tmp", "/var/tmp", "/run", "/dev", "/proc")))
    if not path.is_dir() and not path.is_file():
        return "is neither a file nor a folder"
    if passes_through(path, stored.repository.trees):
        return "is in the project, or is reached through it. Name something outside by its real path"
    if any(each.is_relative_to(real) for each in private):
        return "is too wide. Name a file or folder inside it"
    if real.is_relative_to(state_root()) or real.is_relative_to("/proc") or real.is_relative_to("/dev"):
        return "is never shown to a command"
    if path.is_dir():
        return "is a secret folder" if stored.policy.is_secret_elsewhere(f"{str(real).lstrip('/')}/_") else ""
    is_of_system = any(each.match(pattern) for each in (real, *real.parents) for pattern in SYSTEM_SECRETS.split())
    if is_of_system or any(stored.policy.is_secret_elsewhere(str(each).lstrip("/")) for each in (path, real)):
        return "is a secret file. If it holds no secret, allow a copy of it that has another name"
    if holds_secret(stored.policy, real.name, str(real)):
        return "holds a secret. Allow a copy of it without that"
    return ""
