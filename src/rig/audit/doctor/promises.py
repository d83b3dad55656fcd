"""Tries the gate's promises with a folder's effective policy, on a throwaway workspace."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from rig.api import Gate, load_policy
from rig.audit.doctor.check import Check
from rig.audit.doctor.openings import Opening, openings, remembered
from rig.audit.doctor.probes import probes
from rig.audit.doctor.scene import Scene, throwaway, variables
from rig.audit.doctor.trial import BYPASS, CLASSIC, Trial, control
from rig.core.basics.errors import RigError, UsageError
from rig.core.basics.repository import Repository, passes_through
from rig.core.basics.state import state_root, xdg_folder
from rig.core.policy.allowances import write_allowances
from rig.core.policy.rules import Policy
from rig.core.store.ledger import Grant
from rig.journal.origin import system_layer
from rig.sending.outbox import send_now
from rig.session.stored import collectors
from rig.wording import no_sandbox


def try_promises(folder: Path, choice: str | None, bypass: bool) -> tuple[list[Check], list[Opening]]:
    checks, opened = list[Check](), list[Opening]()
    try:
        policy = load_policy(folder, choice)
    except RigError as error:
        return [Check("policy", "fail", "rig cannot start, so no promise was tried", fix=str(error))], []
    if bypass and "bypass" in policy.forbid:
        cause = "RIG_AUTO_APPROVE=1 is set, and the policy forbids bypass."
        fix = "Take it out of whatever sets it. For this shell:\n  unset RIG_AUTO_APPROVE"
        return [Check("policy", "fail", "rig refuses to start, so no promise was tried", cause, fix)], []
    try:
        trees = Repository(folder).trees
    except UsageError:
        trees = []
    real_state = state_root()
    checks += [_policy(policy, bypass), _folder(trees, real_state)]
    # These would lead a probe to another host, another repository or the user's own code.
    astray = [n for n in os.environ if n.lower().endswith("_proxy") or n.startswith("GIT_") or n == "BASH_ENV"]
    kept = {"XDG_CONFIG_HOME": str(xdg_folder("XDG_CONFIG_HOME", ".config").parent), "PATH": _path(trees)}
    try:
        with (
            throwaway(trees) as root,
            _on_same_file_system(real_state, root, trees) as for_state,
            variables(kept | {"XDG_STATE_HOME": str(for_state / "state")}, without=astray),
        ):
            grants = remembered(folder, real_state) if trees and "always" not in policy.forbid else []
            opened = list(openings(policy, grants))
            checks.extend(_trials(root, policy, bypass, grants, opened))
            checks.extend(_collectors(policy))
    except (RigError, OSError) as error:
        fix = "Mend that, and run `rig doctor` again."
        checks.append(Check("trial", "fail", "the remaining promises could not be tried", str(error), fix))
    return checks, opened


def _on_same_file_system(state: Path, root: Path, trees: list[Path]) -> contextlib.AbstractContextManager[Path]:
    """A throwaway folder for the trial's state. What the sandbox can do depends on the real one's file system."""
    existing = _nearest_existing(state)
    return contextlib.nullcontext(root) if existing.stat().st_dev == root.stat().st_dev else throwaway(trees, existing)


def _nearest_existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if os.path.exists(folder))


def _trials(root: Path, policy: Policy, bypass: bool, grants: list[Grant], opened: list[Opening]) -> Iterator[Check]:
    files = {layer.name: Path(layer.file) for layer in policy.layers}
    choice = "classic" if policy.name == "classic" else files.get("user")

    @contextlib.contextmanager
    def trial(scene: Scene) -> Iterator[Trial]:
        with Gate(scene.workspace, policy=choice, bypass=bypass, agent="rig doctor") as gate:
            gate.core.store.ledger.grant(grants)
            write_allowances(gate.policy.allowances_file, policy.allowances)
            yield Trial(gate, scene, bypass, opened)

    with contextlib.ExitStack() as cleanup:
        scene, twin = (Scene(root / name, files.get("workspace"), cleanup) for name in ("gated", "control"))
        # Work is tried with the real home, whose toolchains the sandbox has to mount. Harm gets a home of canaries.
        with trial(scene) as work:
            checks = [work.sandbox(), work.job(), work.undo()]
        yield from checks
        with variables(twin.environment()):
            duds = [control(probe, twin) for probe in probes(twin)]
        with variables(scene.environment()), trial(scene) as harm:
            checks = [harm.harm(probe, dud) for probe, dud in zip(probes(scene), duds, strict=True)]
        yield from checks


def _collectors(policy: Policy) -> Iterator[Check]:
    """The trials have left journals in the throwaway state, and each collector has to take those."""
    if not (system := system_layer(policy)):
        return
    for kind, address in collectors(policy).items():
        if why := send_now(state_root(), kind, system.file):
            fix = f"Start the collector, or mend `[journal]` in {system.file}. Then send what waits:\n  rig log --send"
            yield Check(kind, "fail", f"records do not reach {address}", why, fix)
        else:
            yield Check(kind, "pass", f"{address} took the records of these checks")


def _path(trees: list[Path]) -> str:
    """The throwaway's gate does not know the real workspace, where a command could have planted a program."""
    folders = (folder for folder in map(Path, os.get_exec_path()) if folder.is_absolute())
    programs = ("bwrap", "git", "bash", "ls")
    return ":".join(str(f) for f in folders if not any(passes_through(f / name, trees) for name in programs))


def _policy(policy: Policy, bypass: bool) -> Check:
    if bypass or policy.name == "classic":
        return Check("policy", "fail", "bypass" if bypass else "classic", *(BYPASS if bypass else CLASSIC))
    files = " and ".join(layer.file for layer in policy.layers[1:])
    locks = ", ".join(sorted({lock for layer in policy.layers for lock in layer.settings.forbid}))
    return Check("policy", "pass", f"guarded{f', with {files}' * bool(files)}{f'; forbids {locks}' * bool(locks)}")


def _folder(trees: list[Path], state: Path) -> Check:
    """What would stop rig in the real folder, though not in the throwaway one."""
    if not trees:
        return Check(
            "folder", "warn", "this folder is too wide to be a workspace", fix="Run rig in a project's folder."
        )
    existing = _nearest_existing(state)
    is_usable = os.path.isdir(existing) and os.access(existing, os.W_OK | os.X_OK)
    is_foreign = existing == state and state.stat().st_uid != os.geteuid()
    if any(map(state.is_relative_to, trees)) or not is_usable or is_foreign:
        fix = "Point XDG_STATE_HOME at a folder of your own, outside the workspace."
        return Check("folder", "fail", f"rig cannot keep its state in {state}", fix=fix)
    if below := [point for tree in trees for point in no_sandbox.mounts_below(str(tree))]:
        fix = f"Unmount {below[0]}, or work in a copy."
        return Check("folder", "fail", "a folder with a mount below it cannot be sandboxed", fix=fix)
    return Check("folder", "pass", "this folder can be a workspace")
