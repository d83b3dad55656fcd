"""Allows what is on this machine: variables, the GPU, and paths."""

import contextlib
import os
import re
from pathlib import Path

from rig.core.basics.errors import UsageError
from rig.core.basics.files import Files
from rig.core.basics.repository import passes_through
from rig.core.basics.state import state_root
from rig.core.facts import env_files
from rig.core.facts.survey import Survey
from rig.core.policy import globs
from rig.core.sandbox.devices import gpu_devices
from rig.core.sandbox.view import SYSTEM_SECRETS, caches, is_cache
from rig.core.secret_settings import holds_secret
from rig.session.allowing.stored import Stored


def env(stored: Stored, name: str) -> None:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        # What was given is not repeated, since it may be the value.
        raise UsageError("give one variable's name, with no `$`, value or wildcard: `rig allow env DATABASE_URL`.")
    if name == "RIG_API_KEY" and not stored.removes:
        raise UsageError("RIG_API_KEY is the key to rig's model, and no command ever gets it.")
    stored.change_list("env", name)
    stored.report(f"the variable {name}")
    if stored.removes:
        stored.say("A wrapped agent or a background job that is running has it until it ends. Restart it to stop that.")
        return
    stored.policy.catch_up()
    if name not in stored.policy.allowed_variables():
        stored.say(
            f"An `env.deny` or `env.set` in your policy still covers {name}, and it wins. `rig policy` shows where."
        )
        return
    stored.say(_source(stored, name))
    stored.say("Any command can now read it, and send it to a host that you have allowed.")


def _source(stored: Stored, name: str) -> str:
    if name in os.environ:
        return "Commands get the value that it has in the shell that starts rig."
    with contextlib.closing(Survey(stored.repository, stored.policy)) as survey, Files(stored.repository.top) as real:
        survey.refresh(real)
        shown = env_files.as_shown(real, {path: [] for path in survey.secrets if real.is_file(path)}, stored.policy)
    values = env_files.values_by_file(shown, name, stored.policy.environment(os.environ))
    files = ", ".join(sorted(map(stored.repository.from_workspace, values)))
    if not values:
        return (
            "It is not set in this shell or in an env file of the project. Files for production or staging, backups "
            "and files under a rule on reading do not count."
        )
    if len(set(values.values())) > 1:
        return (
            f"{files} give it different values, so a program gets the one in the file that it loads. "
            f"For ${name} itself, export it in the shell that starts rig."
        )
    if not all(map(env_files.is_usable, values.values())):
        return (
            f"Its value in {files} is made from a command or from a variable that is hidden, so ${name} stays unset. "
            "Allow that variable too, or export this one in the shell that starts rig."
        )
    return f"Commands get the value that it has in {files}."


def gpu(stored: Stored) -> None:
    stored.change(gpu=not stored.removes)
    stored.report("the GPU")
    if not stored.removes:
        devices = gpu_devices()
        stored.say(
            f"Commands see {', '.join(devices)}." if devices else "This machine has no GPU device at the moment."
        )
        stored.say("A command can then call the GPU's driver in the kernel, and rig does not limit the GPU's memory.")


def disposable(stored: Stored, path: str) -> None:
    # The last name is not resolved, since it is a link itself that would be removed.
    given = Path(os.path.abspath(os.path.expanduser(path)))
    relative = stored.repository.relative(given.parent.resolve() / given.name)
    names = relative.split("/")
    if not path or names[0] in (".", ".."):
        raise UsageError(f"{path!r} is not a file or folder inside the project, {stored.repository.top}.")
    if ".git" in names:
        raise UsageError("git's own files cannot be disposable.")
    if not stored.removes and (verdict := stored.policy.write_verdict(relative)):
        raise UsageError(f"{path} is {verdict.reason} ({verdict.rule}), so it would still ask.")
    stored.change_list("disposable", "/" + globs.literal(relative))
    stored.report(f"removing or wiping {relative}")
    if not stored.removes and not os.path.lexists(given):
        stored.say("There is no such path at the moment. It is taken as written, with no wildcards.")


def readable(stored: Stored, path: str) -> None:
    given = Path(os.path.abspath(os.path.expanduser(path)))
    if not stored.removes and (problem := _why_not_readable(given, stored)):
        raise UsageError(f"{given} {problem}.")
    stored.change_list("readable", str(given))
    stored.report(f"reading {given}")
    trees = stored.repository.trees
    if stored.removes:
        stored.say(
            "A wrapped agent or a background job that is running can read it until it ends. Restart it to stop that."
        )
    elif is_cache(given.resolve(), [state_root(), *trees]):
        stored.say(
            "It is a cache, so commands may write there too. Your copy never changes, and what they write lasts for "
            "one run. Restart a wrapped agent or a background job that needs it."
        )
    elif any(each.is_relative_to(given.resolve()) for each in [*trees, *map(Path, caches(trees, os.environ, []))]):
        stored.say(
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
