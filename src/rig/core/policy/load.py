"""Reads the layers of a policy, and refuses any that is wrong or that loosens what it may not."""

import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import asdict, replace

from rig.core.basics.errors import Forbidden, RigError
from rig.core.basics.repository import git_folders, stamp_of, text_of
from rig.core.basics.state import state_of, xdg_folder
from rig.core.basics.types import Limits
from rig.core.policy import allowances
from rig.core.policy.reading import read_layer
from rig.core.policy.rules import Policy, TextChecks, limits_of, lock_on_loosening
from rig.core.policy.schema import Builtin, PolicyLayer, Settings

BUILTIN_POLICY = Path(__file__).with_name("guarded.toml")
SYSTEM_POLICY = Path("/etc/rig/policy.toml")


def load_layers(workspace: Path, top: Path, choice: str | None, text: TextChecks) -> Policy:
    """`choice` is "guarded", "classic", or a file to read in place of the user's."""
    folders = [folder for folder in (*reversed(workspace.parents), workspace) if folder.is_relative_to(top)]
    own_files = [folder / "rig.toml" for folder in folders]
    user = xdg_folder("XDG_CONFIG_HOME", ".config") / "policy.toml"
    files = [BUILTIN_POLICY, SYSTEM_POLICY, user, *own_files]
    if choice not in (None, "guarded", "classic"):
        chosen = Path(os.path.expanduser(str(choice))).absolute()
        if not os.path.lexists(chosen):
            raise RigError(f"there is no policy {choice!r}. Choose guarded, classic or a TOML file.")
        files.append(chosen)
        # Naming the workspace's own file gives it no more say, and leaves the user's rules in force.
        if not any(_same_file(chosen, own) for own in own_files):
            user = chosen

    stamps = {file: stamp_of(file) for file in files}
    data = tomllib.loads(BUILTIN_POLICY.read_text("utf-8"))
    builtin = msgspec.convert(data.pop("builtin"), Builtin)
    layers = [PolicyLayer("built-in", str(BUILTIN_POLICY), msgspec.convert(data, Settings))]

    def add(name: Literal["system", "user", "workspace"], file: Path, anchors: list[Path]) -> None:
        if layer := read_layer(name, file, lambda each: text.proofread(each, builtin)):
            _refuse_what_it_may_not_say(layer, layers)
            layers.append(replace(layer, anchors=tuple(sorted({os.path.relpath(each, top) for each in anchors}))))

    # Version 1 took these files' patterns from the workspace, so they start there as well as at the top.
    add("system", SYSTEM_POLICY, [top, workspace])
    if not any(_same_file(user, own) for own in own_files):
        add("user", user, [top, workspace])
    for own in own_files:
        add("workspace", own, [own.parent])
    for layer in layers:
        if choice == "classic" and "classic" in layer.settings.forbid:
            raise Forbidden("forbid.classic", f"the {layer.name} policy {layer.file} forbids classic. Use guarded.")
    name = "classic" if choice == "classic" else "guarded"
    return Policy(name, layers, builtin, stamps, text, state_of(holder_of_allowances(top)) / allowances.FILE_NAME)


def holder_of_allowances(top: Path) -> Path:
    """For a linked work tree, its repository's main one, or the git directory if that names none. Otherwise itself.

    Whoever can write a folder can make its `.git` name any repository. So each side has to name the other.
    """
    folders = git_folders(top)
    own, common = folders.own, folders.common
    is_linked = own.parent == common / "worktrees" and not common.is_relative_to(top)
    if not is_linked or (own / text_of(own / "gitdir")).resolve() != top / ".git":
        return top
    of_submodule = re.findall(r"(?m)^\s*worktree = (.+)$", text_of(common / "config"))
    mains = ((common / path).resolve() for path in (*of_submodule, ".."))
    return next((main for main in mains if git_folders(main).own == common), common)


def _same_file(one: Path, other: Path) -> bool:
    return os.path.exists(one) and os.path.exists(other) and one.samefile(other)


def _refuse_what_it_may_not_say(layer: PolicyLayer, earlier: list[PolicyLayer]) -> None:
    if layer.settings.journal and not _same_file(Path(layer.file), SYSTEM_POLICY):
        raise RigError(f"{layer.file}: only {SYSTEM_POLICY} can have `[journal]`. Remove it from this file.")
    lock = lock_on_loosening(earlier)
    if (lock or layer.name == "workspace") and (key := next(_loosening_keys(layer.settings, limits_of(earlier)), None)):
        why = f"{lock} forbids that" if lock else "a workspace can only tighten it"
        raise RigError(f"{layer.file}: {key} would loosen the policy, and {why}. Remove it from this file.")


def _loosening_keys(settings: Settings, limits: Limits) -> Iterator[str]:
    for kind, rules in settings.rules().items():
        yield from (f'`{kind}.decision = "allow"` in rule {x.id!r}' for x in rules if x.decision == "allow")
    # All but the keys known to tighten, so that a key added later is refused until it is listed here.
    for name, tightening in (("paths", ("secret", "protected", "not_rebuildable")), ("env", ("deny",))):
        for key, value in asdict(getattr(settings, name)).items():
            if value and key not in tightening:
                yield f"`{name}.{key}`"
    for key, value in settings.limits.items():
        if _is_looser(key, value, now := getattr(limits, key)):
            yield f"`limits.{key} = {value}` (it is {now})"


def _is_looser(limit: str, value: int, now: int) -> bool:
    if limit == "state_mb":
        return value != now  # Less state means less undo, and more takes the user's disk. Neither way tightens.
    if limit.endswith(("_days", "_minutes")):
        return value < now
    return value > now
