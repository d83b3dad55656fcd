"""Finds what an agent will need in this project, for `rig init`."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from rig.core.basics.credentials import hide_in_text
from rig.core.basics.files import Files
from rig.core.basics.repository import Repository, git_settings
from rig.core.basics.users_machine import UsersMachine
from rig.core.facts.survey import Survey
from rig.core.policy import hosts
from rig.core.policy.allowances import Allowances
from rig.core.policy.globs import any_of
from rig.core.policy.rules import Policy
from rig.core.remote.depot import without_login
from rig.core.sandbox.tool_state import ToolState
from rig.session.allowing.stored import Stored
from rig.session.fittings.remotes import remotes_of
from rig.session.needs import services
from rig.session.needs.project import ProjectFiles
from rig.session.needs.rows import KNOWN, Need, some
from rig.session.sharing import sharing_with
from rig.tools.installs import combined, discover


def find(stored: Stored) -> list[Need]:
    """What is not allowed yet, and could be."""
    repository, policy = stored.repository, stored.policy
    with contextlib.ExitStack() as stack:

        def files_of(tree: Repository) -> ProjectFiles:
            survey = stack.enter_context(contextlib.closing(Survey(tree, policy)))
            survey.refresh(files := stack.enter_context(Files(tree.top)))
            return ProjectFiles(files, policy, survey.secrets)

        project = files_of(repository)
        elsewhere = {top: files_of(Repository(top)) for top in sharing_with(repository.top)}
        needs = [
            *_installs(project, repository),
            *_fetch(repository, policy),
            *services.needs(project, elsewhere, policy),
            *_caches(project),
        ]
    return [need for need in needs if _would_help(need, policy)]


def allow(stored: Stored, needs: list[Need]) -> None:
    with stored.changing():
        for need in needs:
            stored.now = _with(stored.now, need)


def _would_help(need: Need, policy: Policy) -> bool:
    """Not if it is allowed already, or if a rule of the policy would still win."""
    if need.kind == "host":
        name, port = hosts.split(need.argument)
        return policy.host_verdict(name, int(port)).rule == "host.unknown"
    if need.kind == "env":
        tables = [layer.settings.env for layer in policy.layers]
        if any(need.argument in table.set or any_of(table.deny).match(need.argument) for table in tables):
            return False
    return _with(policy.allowances, need) != policy.allowances


def _with(allowed: Allowances, need: Need) -> Allowances:
    if need.kind == "installs":
        return replace(allowed, installs=need.installs)
    if need.kind == "fetch":
        return replace(allowed, fetch=True)
    field = "hosts" if need.kind == "host" else need.kind
    return replace(allowed, **{field: tuple(dict.fromkeys((*getattr(allowed, field), need.argument)))})


def _installs(project: ProjectFiles, repository: Repository) -> Iterator[Need]:
    """The indexes come from the user's own settings. The project only shows that it installs something."""
    if not (manifests := project.named(KNOWN.manifests)):
        return
    setups = discover(repository.trees)
    found = combined(setups)
    if not found.hosts and not found.folders:
        return
    about = [f"For {some(manifests)}, from the indexes that your own settings name:"]
    for setup in setups:
        if places := [*(host for index in setup.indexes for host in index.hosts), *setup.folders]:
            about.append(f"{setup.name}: {', '.join(place.removesuffix(':443') for place in dict.fromkeys(places))}")
            about += setup.notes
    yield Need("installs", "", tuple(dict.fromkeys(about)), installs=found)


def _fetch(repository: Repository, policy: Policy) -> Iterator[Need]:
    settings = git_settings(UsersMachine(repository.trees).program("git"), repository.top)
    if "outside" in policy.forbid or not (remotes := remotes_of(repository, settings)):
        return
    # Git's settings can include a file of the work tree, which anybody may have written.
    files = {
        each.file.resolve() for each in settings if each.key.startswith(("remote.", "url.")) and not each.is_global
    }
    is_users_own = all(file.is_relative_to(repository.common) for file in files)
    places = ", ".join(f"{name} ({hide_in_text(without_login(urls[0]))})" for name, urls in remotes.items())
    about = f"Fetch from {places}, and read issues and pull requests with gh. Your login stays outside the sandbox."
    yield Need("fetch", "", (about,), is_users_own)


def _caches(project: ProjectFiles) -> Iterator[Need]:
    """No file of a project gets a folder of the home into the one yes."""
    for name, marks in KNOWN.caches.items():
        if os.path.isdir(Path.home() / name) and (files := project.named(marks)):
            about = f"A cache for {files[0]}. It saves time, but may hold logins, or parts of your other projects."
            yield Need("readable", str(Path.home() / name), (about,), is_offered=False)


def shown_anyway(repository: Repository) -> list[str]:
    state, home = ToolState(repository.trees), Path.home().resolve()
    folders = [*state.stores(), *(folder for _, folder, _, _ in state.installed())]
    return [f"~/{folder.relative_to(home)}" if home in folder.parents else str(folder) for folder in folders]
