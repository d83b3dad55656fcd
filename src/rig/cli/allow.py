"""`rig allow`: allow something in this work tree from now on, with no policy file."""

import contextlib
import os
import textwrap
from collections.abc import Iterator
from pathlib import Path

import click
from msgspec.structs import replace

from rig.api import load_policy
from rig.core.basics.errors import RigError, UsageError
from rig.core.basics.repository import Repository, passes_through
from rig.core.basics.state import locked, open_state, state_root
from rig.core.basics.text import visible
from rig.core.door.addresses import SEARCH
from rig.core.policy import globs, hosts
from rig.core.policy.allowances import Allowances, read_allowances, write_allowances
from rig.core.sandbox.box import OWN
from rig.core.sandbox.devices import gpu_devices
from rig.core.sandbox.view import SYSTEM_SECRETS, caches

remove_option = click.option("--remove", is_flag=True, help="Take it back.")
WHAT_AN_INDEX_RECEIVES = (
    "Any command in the sandbox can now send these hosts anything that it can read, your source included: in the "
    "name of a package that it asks for, or as an upload with a token of its own. rig does not look inside the "
    "connections. It passes on none of your credentials, and switches npm's audit off. A package's install scripts "
    "run in the sandbox, but what lands runs with your rights once you use it outside."
)


class _Stored:
    """The current work tree's allowances. Taking one back works under a lock too."""

    def __init__(self, remove: bool) -> None:
        if os.path.ismount(OWN):
            raise RigError("this is rig's sandbox, where nothing can be allowed. Ask the user to run that command.")
        self.repository, self.policy = Repository(Path.cwd().resolve()), load_policy(Path.cwd())
        if self.policy.lock_on_allowing and not remove:
            raise RigError(f"{self.policy.lock_on_allowing} forbids `rig allow`. Nothing was changed.")
        self.now = Allowances()

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        file = self.policy.allowances_file
        with locked(open_state(self.repository.top, self.repository.trees) / "allowed.lock"):
            self.now = read_allowances(file)
            yield
            write_allowances(file, self.now)

    def change_list(self, kind: str, value: str, remove: bool) -> None:
        if value != value.encode(errors="replace").decode():
            raise UsageError(f"{value} has a name that is not UTF-8, which rig cannot store. Rename it first.")
        with self.changing():
            values = getattr(self.now, kind)
            if remove and value not in values:
                raise UsageError(f"{value} is not among what you have allowed. `rig policy` lists that.")
            others = tuple(each for each in values if each != value)
            self.now = replace(self.now, **{kind: others if remove else (*others, value)})

    def report(self, what: str, remove: bool) -> None:
        _say(f"{'No longer allowed' if remove else 'Allowed'} in {self.repository.top}: {what}.")


def _say(text: str, indent: str = "") -> None:
    """A command in backquotes stays on one line, so that it can be copied."""
    parts = visible(text).split("`")
    parts[1::2] = [part.replace(" ", "\0") for part in parts[1::2]]
    lines = textwrap.wrap(
        "`".join(parts),
        100,
        initial_indent=indent,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
    click.echo("\n".join(lines).replace("\0", " "))


@click.group("allow")
def command() -> None:
    """Allow something in this project from now on, so that rig stops asking about it.

    It is stored outside the project, and an agent that is running has it from its next call. `rig policy` lists
    it. To take it back, give the same command with --remove.
    """


@command.command()
@remove_option
def installs(remove: bool) -> None:
    """Let pip, uv, npm and cargo install packages into the project.

    They can reach the package indexes that your own settings name. Run this again when those change.
    """
    from rig.tools.installs import combined, discover

    stored = _Stored(remove)
    setups = [] if remove else discover(stored.repository.trees)
    for setup in setups:
        click.echo(setup.name)
        for index in setup.indexes:
            downloads = f", with downloads from {', '.join(index.hosts[1:])}" if index.hosts[1:] else ""
            _say(index.url + downloads, "  ")
            for host in index.hosts:
                _warn_of_stricter_rule(stored, host, "  ")
        for line in (*setup.folders, *setup.notes):
            _say(line, "  ")
    found = combined(setups)
    if not remove and not found.hosts and not found.folders:
        raise RigError("found no package index. Nothing was changed. `rig allow host HOST` allows one by name.")
    with stored.changing():
        stored.now = replace(stored.now, installs=None if remove else found)
    stored.report("installs into the workspace", remove)
    if found.hosts:
        click.echo()
        _say(WHAT_AN_INDEX_RECEIVES)


@command.command()
@remove_option
def gpu(remove: bool) -> None:
    """Let commands use the GPU: the NVIDIA, AMD and DRI devices."""
    stored = _Stored(remove)
    with stored.changing():
        stored.now = replace(stored.now, gpu=not remove)
    stored.report("the GPU", remove)
    if not remove:
        devices = gpu_devices()
        _say(f"Commands see {', '.join(devices)}." if devices else "This machine has no GPU device at the moment.")
        _say("A command can then call the GPU's driver in the kernel, and rig does not limit the GPU's memory.")


@command.command()
@click.argument("name", metavar="HOST[:PORT]")
@remove_option
def host(name: str, remove: bool) -> None:
    """Let commands connect to HOST.

    With no port, a name means ports 80 and 443, and an address or localhost means every port. *.example.org covers
    the names below example.org.
    """
    try:
        hostname, port = hosts.split(name)
    except ValueError as error:
        raise UsageError(str(error)) from error
    if hostname == "*":
        raise UsageError("that would allow every host. Name one, or write the rule in your policy file.")
    name = f"[{hostname}]" if ":" in hostname else hostname
    if port:
        name += f":{port}"
    stored = _Stored(remove)
    stored.change_list("hosts", name, remove)
    stored.report(f"connections to {name}", remove)
    if not remove:
        _say("Any command in the sandbox can now send it anything that it can read, your source included.")
        _warn_of_stricter_rule(stored, name)


@command.command()
@remove_option
def search(remove: bool) -> None:
    """Let a wrapped agent use its provider's web search and fetch.

    These run at the provider, as Claude Code's WebSearch and Codex's web search do, and can reach any site.
    """
    stored = _Stored(remove)
    stored.change_list("hosts", SEARCH, remove)
    stored.report("the provider's web search and fetch", remove)
    if not remove:
        _say("Any command of a wrapped agent can now have the provider send what it can read to any site.")
        _warn_of_stricter_rule(stored, SEARCH)


def _warn_of_stricter_rule(stored: _Stored, pattern: str, indent: str = "") -> None:
    name, port = hosts.split(pattern)
    verdict = stored.policy.host_verdict(name.replace("*", "any"), int(port) if port.isdigit() else 443)
    if verdict.decision != "allow" and verdict.rule != "host.unknown":
        _say(f"The rule {verdict.rule} still says {verdict.decision} for {pattern}, and it wins.", indent)


@command.command()
@click.argument("path")
@remove_option
def disposable(path: str, remove: bool) -> None:
    """Let commands remove or wipe PATH with no question.

    PATH is a file or folder of the project.
    """
    stored = _Stored(remove)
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
        _say("There is no such path at the moment. It is taken as written, with no wildcards.")


@command.command()
@click.argument("path")
@remove_option
def readable(path: str, remove: bool) -> None:
    """Let commands read PATH, a file or folder outside the project.

    A wrapped agent or a background job that is running has it within a second. Secret files near the top of a folder,
    such as .env, stay hidden.
    """
    stored = _Stored(remove)
    given = Path(os.path.abspath(os.path.expanduser(path)))
    if not remove and (problem := _why_not_readable(given, stored)):
        raise UsageError(f"{given} {problem}.")
    stored.change_list("readable", str(given), remove)
    stored.report(f"reading {given}", remove)
    trees = stored.repository.trees
    if remove:
        _say("A wrapped agent or a background job that is running can read it until it ends. Restart it to stop that.")
    elif any(each.is_relative_to(given.resolve()) for each in [*trees, *map(Path, caches(trees, os.environ, []))]):
        _say(
            "This folder holds the project or a tool's cache, so a wrapped agent or a background job that is running "
            "does not get it. Restart that, or allow the file or folder in it that is needed."
        )


def _why_not_readable(path: Path, stored: _Stored) -> str:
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
        return "is a secret folder" if stored.policy.is_secret(f"{str(real).lstrip('/')}/_") else ""
    is_of_system = any(each.match(pattern) for each in (real, *real.parents) for pattern in SYSTEM_SECRETS.split())
    if is_of_system or any(stored.policy.is_secret(str(each).lstrip("/")) for each in (path, real)):
        return "is a secret file. If it holds no secret, allow a copy of it that has another name"
    return ""
