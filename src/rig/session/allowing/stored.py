"""What each `rig allow` needs: the stored allowances, and a way to say what has changed."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from rig.core.basics.errors import RigError, UsageError
from rig.core.basics.repository import Repository
from rig.core.basics.types import Tell
from rig.core.policy import hosts
from rig.core.policy.allowances import Allowances, read_allowances, write_allowances
from rig.core.policy.rules import Policy
from rig.core.sandbox.box import OWN
from rig.session.sharing import lock_on_allowances, take_back_everywhere, where_allowed


class Stored:
    """The current repository's allowances. `say` hears the outcome, and `tell` any warning."""

    def __init__(self, load_policy: Callable[[Path], Policy], say: Tell, tell: Tell, *, removes: bool) -> None:
        if os.path.ismount(OWN):
            raise RigError("this is rig's sandbox, where nothing can be allowed. Ask the user to run that command.")
        self.repository, self.policy = Repository(Path.cwd().resolve()), load_policy(Path.cwd())
        if self.policy.lock_on_allowing and not removes:  # Taking one back works under a lock too.
            raise RigError(f"{self.policy.lock_on_allowing} forbids `rig allow`. Nothing was changed.")
        self.say, self._tell, self.removes = say, tell, removes
        self.now = Allowances()

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        file, top = self.policy.allowances_file, self.repository.top
        with lock_on_allowances(self.repository, self._tell):
            self.now = before = read_allowances(file)
            yield
            take_back_everywhere(top, before, self.now)
            write_allowances(file, self.now)

    def change(self, **values: object) -> None:
        with self.changing():
            self.now = replace(self.now, **values)

    def change_list(self, kind: str, value: str) -> None:
        if value != value.encode(errors="replace").decode():
            raise UsageError(f"{value} has a name that is not UTF-8, which rig cannot store. Rename it first.")
        with self.changing():
            values = getattr(self.now, kind)
            if self.removes and value not in values:
                raise UsageError(f"{value} is not among what you have allowed. `rig policy` lists that.")
            others = tuple(each for each in values if each != value)
            self.now = replace(self.now, **{kind: others if self.removes else (*others, value)})

    @property
    def place(self) -> str:
        return where_allowed(self.repository.top)

    def report(self, what: str, *consequences: str) -> None:
        """The consequences are those of allowing it."""
        self.say(f"{'No longer allowed' if self.removes else 'Allowed'} in {self.place}: {what}.")
        for text in () if self.removes else consequences:
            self.say(text)

    def warn_of_stricter_rule(self, pattern: str, indent: str = "") -> None:
        name, port = hosts.split(pattern)
        verdict = self.policy.host_verdict(name.replace("*", "any"), int(port) if port.isdigit() else 443)
        if not self.removes and verdict.decision != "allow" and verdict.rule != "host.unknown":
            self.say(f"{indent}The rule {verdict.rule} still says {verdict.decision} for {pattern}, and it wins.")
