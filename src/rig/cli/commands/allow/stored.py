"""What each `rig allow` needs: the stored allowances, and a way to say what has changed."""

import contextlib
import os
import textwrap
from collections.abc import Iterator
from pathlib import Path

import click
from msgspec.structs import replace

from rig.api import load_policy
from rig.cli.terminal.live import tell
from rig.core.basics.errors import RigError, UsageError
from rig.core.basics.repository import Repository
from rig.core.basics.text import visible
from rig.core.policy import hosts
from rig.core.policy.allowances import Allowances, read_allowances, write_allowances
from rig.core.sandbox.box import OWN
from rig.session.sharing import lock_on_allowances, take_back_everywhere, where_allowed

remove_option = click.option("--remove", is_flag=True, help="Take it back.")


class Stored:
    """The current repository's allowances. Taking one back works under a lock too."""

    def __init__(self, remove: bool) -> None:
        if os.path.ismount(OWN):
            raise RigError("this is rig's sandbox, where nothing can be allowed. Ask the user to run that command.")
        self.repository, self.policy = Repository(Path.cwd().resolve()), load_policy(Path.cwd())
        if self.policy.lock_on_allowing and not remove:
            raise RigError(f"{self.policy.lock_on_allowing} forbids `rig allow`. Nothing was changed.")
        self.now = Allowances()

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        file, top = self.policy.allowances_file, self.repository.top
        with lock_on_allowances(self.repository, tell):
            self.now = before = read_allowances(file)
            yield
            take_back_everywhere(top, before, self.now)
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
        say(f"{'No longer allowed' if remove else 'Allowed'} in {where_allowed(self.repository.top)}: {what}.")


def say(text: str, indent: str = "") -> None:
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


def warn_of_stricter_rule(stored: Stored, pattern: str, indent: str = "") -> None:
    name, port = hosts.split(pattern)
    verdict = stored.policy.host_verdict(name.replace("*", "any"), int(port) if port.isdigit() else 443)
    if verdict.decision != "allow" and verdict.rule != "host.unknown":
        say(f"The rule {verdict.rule} still says {verdict.decision} for {pattern}, and it wins.", indent)
