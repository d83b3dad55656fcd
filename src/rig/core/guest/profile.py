"""A profile says where one agent keeps its settings, its model endpoints and their keys."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from rig.core.basics.errors import RigError, UsageError
from rig.core.basics.repository import passes_through
from rig.core.basics.state import xdg_folder
from rig.core.basics.tomlfile import explained, read_toml
from rig.core.policy import hosts

BUILT_IN = Path(__file__).with_name("profiles")
SYSTEM_PROFILES = Path("/etc/rig/profiles")
_MAX_BYTES = 64 << 10
# No other key of a profile is known to give the agent nothing. `[model] hosts` in a policy has the say on addresses.
_FREE_KEYS = ("programs", "install", "endpoint_advice", "home_advice", "gate_off", "gate_advice")
_FREE_ENDPOINT_KEYS = ("name", "url", "usual", "when", "unless", "keys", "key_variables")

InHome = Annotated[str, Meta(pattern=r"\A~(/(?!\.\.?(/|\Z))[^/\x00]+)+\Z")]
InEtc = Annotated[str, Meta(pattern=r"\A/etc(/[\w*][\w.*-]*)+\Z")]
VariableName = Annotated[str, Meta(pattern=r"\A[A-Za-z_][A-Za-z0-9_]*\Z")]
# Where a value is: `$VARIABLE`, `--option`, or `settings:a.b`, in which `*` stands for any one name.
PlaceText = Annotated[str, Meta(pattern=r"\A(\$[A-Za-z_]\w*|--?[\w-]+|\w+:[^.]+(\.[^.]+)*)\Z")]
RequestText = Annotated[str, Meta(pattern=r"\A(GET|POST) /\S+\Z")]

# What the usual interfaces take to answer with a model, below an endpoint's address.
MODEL_REQUESTS = (
    "POST /chat/completions",
    "POST /completions",
    "POST /responses",
    "POST /responses/compact",
    "POST /messages",
    "POST /messages/count_tokens",
    "GET /models",
)


class ProfileTable(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class SettingsFiles(ProfileTable, frozen=True):
    """Settings of one kind. Where two of them give the same thing, the first counts."""

    format: Literal["json", "json5", "toml"]
    # A variable that holds such settings as its text.
    variable: VariableName | None = None
    files: tuple[InHome, ...] = ()
    # An organisation's files: those that win over all else, and those that count last. `*` is for any name.
    managed: tuple[InEtc, ...] = ()
    system: tuple[InEtc, ...] = ()
    # The options that take such settings as their text, and those that take one as `a.b=VALUE`. They count first.
    options: tuple[str, ...] = ()
    assigning_options: tuple[str, ...] = ()
    # The options whose value takes the place of `*` in a file's name.
    named_by: tuple[str, ...] = ()
    # If it is given, the agent gets only these keys. Of the table `by_project`, it gets only this project's entries.
    only: tuple[str, ...] = ()
    by_project: str = ""
    # Whether every text in them is hidden, apart from those at the profile's `plain` places.
    secret: bool = False
    # Settings for the agent to have where the user has chosen nothing.
    defaults: dict[str, Any] = {}


class EndpointPlaces(ProfileTable, frozen=True):
    name: Annotated[str, Meta(pattern=r"\A[\w-]+\Z")]
    # The places that may hold its address. With `*`, there is one endpoint for each name found.
    url: tuple[PlaceText, ...] = ()
    # The address if no place gives one and a key is found. The agent has the `usual` one built in, and `{$NAME}` in it
    # is a variable. A `default` one is given to the agent, in the first place.
    usual: str = ""
    default: str = ""
    # The entry counts only if this place is set, and none of those. A place is set by `true`, or by a text but 0.
    # `settings:a.b=TEXT` asks for that text. An entry with `when` has its `usual` address even with no key.
    when: PlaceText | None = None
    unless: tuple[PlaceText, ...] = ()
    keys: tuple[PlaceText, ...] = ()
    # The places that hold the name of a variable, which holds a key.
    key_variables: tuple[PlaceText, ...] = ()
    # A variable that holds `Name: value` lines. The agent does not get it, and the door adds those headers.
    header_variable: VariableName | None = None
    # What the door lets through, in place of the usual requests and beside them. `*` stands for part of one name.
    requests: tuple[RequestText, ...] = MODEL_REQUESTS
    more_requests: tuple[RequestText, ...] = ()
    # The parts of a login that the agent only reads. Their stand-ins are never swapped.
    withheld: tuple[PlaceText, ...] = ()
    # Where the time is at which the login ends, in milliseconds since 1970. The agent is given a distant one.
    ends: PlaceText | None = None
    # What the agent gets at these places, whatever the user has there.
    gives: dict[PlaceText, Any] = {}

    def __post_init__(self) -> None:
        if not self.url and not self.usual:
            raise ValueError("an endpoint needs `url`, the places that may hold its address, or a `usual` address")


class UncarriedLogin(ProfileTable, frozen=True):
    """A kind of login that the door cannot carry. The user is told if `when` is set, and none of `unless`."""

    when: PlaceText
    kind: str
    unless: tuple[PlaceText, ...] = ()


class HookPlace(ProfileTable, frozen=True):
    file: Annotated[str, Meta(pattern=r"\A/etc(/\w[\w.-]*){2,}\Z")]
    # The variables with which the agent looks elsewhere, and the text for this place if it differs.
    unless: tuple[VariableName, ...] = ()
    text: str = ""


class HookSettings(ProfileTable, frozen=True):
    """Settings that have it report each tool call, through `{{command}}` or `{{plugin}}`. See docs/wrap.md.

    `{{command}}` is a program that reads `tool_name` and `tool_input` as JSON, and refuses with exit code 2.
    """

    # They go in the first of these at which the machine has no file.
    place: tuple[HookPlace, ...] = ()
    text: str = ""
    # A list in the user's settings that also gets the text's entries, for an agent that may pass over the system's.
    also_at: Annotated[str, Meta(pattern=r"\A\w+:\w+(\.\w+)*\Z")] | None = None
    # The tools that run a command, each with the argument that holds it.
    commands: dict[str, str] = {}

    def __post_init__(self) -> None:
        for text in (each.text or self.text for each in self.place if self.also_at):
            node = json.loads(text)
            for key in str(self.also_at).partition(":")[2].split("."):
                node = node.get(key) if isinstance(node, dict) else None
            if not isinstance(node, list):
                raise ValueError(f"the hook's text needs a list at {self.also_at}")


class HistoryPlace(ProfileTable, frozen=True):
    """What lasts from run to run. It must be nothing that the agent takes settings or instructions from."""

    path: InHome
    # A folder also gets the user's own conversations. A file, or an SQLite database, has only those of wrapped runs.
    kind: Literal["folder", "file", "database"] = "folder"
    # If a folder is for all projects: the text near the start of a file which shows that it is about `{path}`.
    marked_by: str = ""
    # The tables of a database that are history. The others are emptied at each start.
    tables: tuple[str, ...] = ()


class Profile(ProfileTable, frozen=True):
    version: Literal[1]
    # The programs that it is for, beside the one of its own name.
    programs: tuple[str, ...] = ()
    # The command to suggest if its program is missing.
    install: str = ""
    # Further files and folders that its program needs.
    shows: tuple[str, ...] = ()
    settings: dict[str, SettingsFiles] = {}
    # The name of a file that marks the top folder of its installation.
    installation_mark: str = ""
    # The user's files and folders to copy into its home, and the text of files to put there if the user has none.
    copies: tuple[InHome, ...] = ()
    files: dict[InHome, str] = {}
    # Folders that are too large to copy, such as plugins. It sees them copy-on-write.
    overlays: tuple[InHome, ...] = ()
    # What it reads in each folder above the project.
    above: tuple[Annotated[str, Meta(pattern=r"\A(?!.*\.\.)[^/]")], ...] = ()
    # How its instructions name a further file. The first group is the path.
    import_reference: str = ""
    # The names in its settings under which there are commands, whose scripts it gets, and paths, which it gets whole.
    command_keys: tuple[str, ...] = ()
    path_keys: tuple[str, ...] = ()
    # Its own folders. What is in them and is not given is named at the start, unless it is `withheld`.
    folders: tuple[InHome, ...] = ()
    # Patterns for the names in those that no link or setting can lead to: logins, other projects, and its own state.
    withheld: tuple[str, ...] = ()
    # In these two, `{folder}` is where it starts and `{repository}` the main work tree, with `-` for all but letters
    # and digits. It gets the user's `memory`, and what it writes there does not last.
    history: tuple[HistoryPlace, ...] = ()
    memory: tuple[InHome, ...] = ()
    # Such a name is cut to this length, and then gets a hash.
    longest_name: Annotated[int, Meta(ge=1, le=248)] = 248
    # What to tell the user at each start about what the agent does not get.
    home_advice: str = ""
    # The variable with which the user may have moved each of these files and folders.
    moved: dict[InHome, VariableName] = {}
    # The variables to pass on, as patterns, and those to set.
    variables: tuple[str, ...] = ()
    set: dict[VariableName, str] = {}
    # Files of NAME=value lines, which count where the environment does not have the name.
    variable_files: tuple[InHome, ...] = ()
    # A table of variables in its settings, and whether that wins over the environment.
    variable_table: PlaceText | None = None
    variable_table_wins: bool = False
    # How its settings refer to a variable, and to a file. The first group that matches is the name.
    variable_reference: str = ""
    file_reference: str = ""
    # The places that hold no secret, whatever they look like.
    plain: tuple[PlaceText, ...] = ()
    endpoint: tuple[EndpointPlaces, ...] = ()
    cannot_carry: tuple[UncarriedLogin, ...] = ()
    # Lists in which the agent remembers keys by their last 20 characters.
    key_endings: tuple[PlaceText, ...] = ()
    # Where its own settings name a proxy. Variables need no entry.
    proxy: tuple[PlaceText, ...] = ()
    # What to tell a user for whom no endpoint is found.
    endpoint_advice: str = ""
    # The hosts of its own traffic, such as telemetry. A refusal of one is only journalled.
    side_hosts: tuple[str, ...] = ()
    # Those that it calls as it starts, and that its commands may need later. They are side hosts until its first call.
    start_hosts: tuple[str, ...] = ()
    # Patterns for the untracked files that it keeps for itself in the project. Those never land.
    own_files: tuple[str, ...] = ()
    hook: HookSettings = HookSettings()
    # What to tell a user who has given none of the arguments that switch the agent's own gate off.
    gate_off: tuple[str, ...] = ()
    gate_advice: str = ""

    def __post_init__(self) -> None:
        for host in (*self.side_hosts, *self.start_hosts):
            hosts.split(host)
        for pattern in filter(None, (self.variable_reference, self.file_reference, self.import_reference)):
            try:
                groups = re.compile(pattern).groups
            except re.error as error:
                raise ValueError(f"{pattern!r} is no regular expression: {error}") from None
            if not groups:
                raise ValueError(f"{pattern!r} needs a group, for the name that it refers to")
        places = [*self.plain, *self.key_endings, *self.proxy, self.variable_table, self.hook.also_at]
        for each in self.endpoint:
            places += [*each.url, *each.keys, *each.key_variables, *each.withheld, *each.gives]
            places += [each.when, each.ends, *each.unless]
        places += [place for kind in self.cannot_carry for place in (kind.when, *kind.unless)]
        for place in filter(None, places):
            if ":" in place and (name := place.partition(":")[0]) not in self.settings:
                raise ValueError(f"{place!r} is in the settings {name!r}: add a table [settings.{name}] for them")


def users_folder() -> Path:
    return xdg_folder("XDG_CONFIG_HOME", ".config") / "profiles"


def choose_profile(program: str, choice: str | None, trees: Sequence[Path]) -> tuple[str, Profile | None]:
    """Its name, and the profile if there is one. `choice` is `--profile`. The user's own come first."""
    if choice and ("/" in choice or choice.lower().endswith(".toml")):
        file = Path(os.path.abspath(os.path.expanduser(choice)))
        return file.stem, load_profile(file, trees)
    name = choice or os.path.basename(program)
    files = _files_in(users_folder(), SYSTEM_PROFILES, BUILT_IN)
    if found := _named(name, files, trees):
        return found
    if choice:
        names = ", ".join(dict.fromkeys(file.stem for file in files))
        raise UsageError(f"there is no profile {choice!r}. Give --profile one of {names}, or a .toml file.")
    return name, None


def loosening_keys(profile: Profile, program: str, choice: str | None, trees: Sequence[Path]) -> list[str]:
    """Those in which it differs from the profile that the administrator or rig has for this agent, or from none."""
    files = _files_in(SYSTEM_PROFILES, BUILT_IN)
    found = _named(os.path.basename(program), files, trees) or _named(choice or "", files, trees)
    own, usual, empty = map(msgspec.structs.asdict, (profile, found[1] if found else Profile(1), Profile(1)))
    known = [_granted(each) for each in (*usual["endpoint"], EndpointPlaces("any", usual="any"))]
    if all(_granted(each) in known for each in profile.endpoint):
        own["endpoint"] = usual["endpoint"]
    differing = (key for key in own if key not in _FREE_KEYS and own[key] != usual[key])
    return sorted(differing, key=lambda key: own[key] == empty[key])  # What it adds comes before what it leaves out.


def _granted(endpoint: EndpointPlaces) -> list[object]:
    return [value for key, value in msgspec.structs.asdict(endpoint).items() if key not in _FREE_ENDPOINT_KEYS]


def _files_in(*folders: Path) -> list[Path]:
    return [file for folder in folders for file in sorted(folder.glob("*.[tT][oO][mM][lL]"))]


def _named(name: str, files: list[Path], trees: Sequence[Path]) -> tuple[str, Profile] | None:
    for file in files:
        if file.stem.lower() == name.lower():
            return file.stem, load_profile(file, trees)
    for file in files:
        if name in (profile := load_profile(file, trees)).programs:
            return file.stem, profile
    return None


def load_profile(file: Path, trees: Sequence[Path]) -> Profile:
    # rig may itself be installed in the workspace, and then its own files are protected there.
    if file.parent != BUILT_IN and passes_through(file, trees):
        raise UsageError(
            f"the profile {file} is in the workspace, where an agent could point your key at another host. "
            f"Move it to {users_folder()}."
        )
    try:
        data = read_toml(file, _MAX_BYTES)
        if data.get("version") != 1:
            is_newer = isinstance(data.get("version"), int) and data["version"] > 1
            raise ValueError(
                "it is for a newer rig. Upgrade rig" if is_newer else "its first line must be `version = 1`"
            )
        if "history" not in data and (built_in := BUILT_IN / file.name).is_file():
            usual = read_toml(built_in, _MAX_BYTES)
            data = {key: usual[key] for key in ("history", "memory", "longest_name") if key in usual} | data
            for name, theirs in usual.get("settings", {}).items() if isinstance(data.get("settings"), dict) else ():
                in_etc = {key: theirs[key] for key in ("managed", "system") if key in theirs}
                if in_etc and isinstance(own := data["settings"].get(name, {"format": theirs["format"]}), dict):
                    data["settings"][name] = in_etc | own
        return msgspec.convert(data, Profile)
    except OSError as error:
        raise RigError(f"cannot read the profile {file}: {error.strerror}.") from error
    except (ValueError, msgspec.ValidationError) as error:
        raise RigError(f"the profile {file} cannot be used: {explained(str(error), Profile)}.") from error
