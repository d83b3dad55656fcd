"""What the user has allowed with `rig allow`. It is stored with the work tree's state, which no command can see."""

from pathlib import Path
from typing import Literal

import msgspec
from msgspec import field
from msgspec.structs import replace

from rig.core.basics.errors import RigError
from rig.core.basics.state import write_whole
from rig.core.door.login_places import Login
from rig.core.policy import globs, hosts
from rig.core.policy.schema import Env, Paths, Rule, Settings, Table, Text, Variable

FILE_NAME, VERSION = "allowed.json", 2
# Each of these forbids `rig allow`, and sets aside what it has stored.
LOCKS = ("allow", "always", "loosening")
INSTALLS = Rule(
    id="allowed.installs",
    decision="allow",
    reason="installs packages into the workspace, which you allowed with `rig allow installs`",
    match=(
        "pip|pip[23]|pip[23].* install",
        "uv add|sync",
        "uv pip install|sync",
        "npm|pnpm|yarn|bun install|i|ci|add|update|upgrade",
        "cargo add",
        "go get",
    ),
)


class Installs(Table, frozen=True):
    """What the user's package managers need in the sandbox. There is no credential in it."""

    # The indexes and their download hosts, each as HOST:PORT.
    hosts: tuple[Text, ...] = ()
    # The indexes that are folders.
    folders: tuple[Text, ...] = ()
    variables: dict[Variable, str] = field(default_factory=dict)
    # The text of settings files and lists of certificate authorities, by name.
    files: dict[str, str] = field(default_factory=dict)
    # The system's settings files that hold a credential.
    hidden: tuple[Text, ...] = ()
    # Where the indexes' logins are kept.
    logins: tuple[Login, ...] = ()


class Allowances(Table, frozen=True):
    version: Literal[1, 2] = 2
    installs: Installs | None = None
    gpu: bool = False
    hosts: tuple[Text, ...] = ()
    # Patterns, from the top of the work tree.
    disposable: tuple[Text, ...] = ()
    readable: tuple[Text, ...] = ()
    # The variables whose real values commands get.
    env: tuple[Variable, ...] = ()
    # Whether commands may read from the repository's remotes, and the patterns of the branches that they may push.
    fetch: bool = False
    push: tuple[Text, ...] = ()
    # From `rig allow login`.
    logins: tuple[Login, ...] = ()

    def all_logins(self) -> tuple[Login, ...]:
        return self.logins + (self.installs.logins if self.installs else ())

    def as_settings(self) -> Settings:
        """The same, as a policy file would say it. So a rule that asks or denies still wins over it."""
        installs, rules = self.installs or Installs(), []
        if self.hosts:
            rules.append(Rule("allowed.host", "allow", "which you allowed with `rig allow host`", self.hosts))
        if installs.hosts:
            rules.append(Rule("allowed.index", "allow", "an index of your package managers", installs.hosts))
        if places := tuple(dict.fromkeys(hosts.of_url(login.origin) for login in self.logins)):
            rules.append(Rule("allowed.login", "allow", "which you let commands read with `rig allow login`", places))
        variables = installs.variables | {login.variable: login.stand_in for login in self.logins}
        return Settings(
            command=(INSTALLS,) if self.installs else (),
            host=tuple(rules),
            paths=Paths(disposable=self.disposable, readable=self.readable + installs.folders),
            env=Env(allow=self.env + (GPU_VARIABLES if self.gpu else ()), set=variables),
        )


GPU_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "HSA_OVERRIDE_GFX_VERSION",
    "ROCM_PATH",
)


def read_allowances(file: Path) -> Allowances:
    try:
        data = msgspec.json.decode(file.read_bytes())
        version = data.get("version") if isinstance(data, dict) else None
        if isinstance(version, int) and version > VERSION:
            raise RigError(f"{file} has version {version}, and this rig reads version {VERSION}. Upgrade rig.")
        allowances = replace(msgspec.convert(data, Allowances), version=VERSION)
        for pattern in allowances.disposable:
            globs.split(pattern)
        for rule in allowances.as_settings().host:
            for pattern in rule.match:
                hosts.split(pattern)
        return allowances
    except (FileNotFoundError, NotADirectoryError):
        return Allowances()
    except (msgspec.DecodeError, ValueError) as error:
        raise RigError(f"{file} is damaged ({error}). Clear it with `rig policy --forget`.") from error


def write_allowances(file: Path, allowances: Allowances) -> None:
    """A gate that is open reads either the old file or the new one, whole."""
    write_whole(file, msgspec.json.format(msgspec.json.encode(allowances)) + b"\n")
