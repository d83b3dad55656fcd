"""Finds what a project needs apart from services: indexes, its remotes, and tools' caches."""

import os
from collections.abc import Iterator
from pathlib import Path

from rig.cli.commands.init.project import ProjectFiles
from rig.cli.commands.init.rows import KNOWN, Need
from rig.cli.terminal.screen import some
from rig.core.basics.credentials import hide_in_text
from rig.core.basics.repository import Repository, git_settings
from rig.core.basics.users_machine import UsersMachine
from rig.core.policy.rules import Policy
from rig.core.remote.depot import without_login
from rig.core.sandbox.tool_state import ToolState
from rig.session.fittings.remotes import remotes_of
from rig.tools.installs import combined, discover


def installs(project: ProjectFiles, repository: Repository) -> Iterator[Need]:
    """The indexes come from the user's own settings. The project only shows that it installs something."""
    if not (manifests := project.named(KNOWN.manifests)):
        return
    setups = discover(repository.trees)
    found = combined(setups)
    if not found.hosts and not found.folders:
        return
    about = [f"For {some(manifests, 3)}, from the indexes that your own settings name:"]
    for setup in setups:
        if places := [*(host for index in setup.indexes for host in index.hosts), *setup.folders]:
            about.append(f"{setup.name}: {', '.join(place.removesuffix(':443') for place in dict.fromkeys(places))}")
            for origin, login in (pair for index in setup.indexes for pair in index.logins.items()):
                about.append(f"Commands can read from {origin} with your login in {login.places[-1].source}.")
            about += setup.notes
    yield Need("installs", "", tuple(dict.fromkeys(about)), installs=found)


def fetch(repository: Repository, policy: Policy) -> Iterator[Need]:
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


def caches(project: ProjectFiles) -> Iterator[Need]:
    """No file of a project gets a folder of the home into the one yes."""
    for name, marks in KNOWN.caches.items():
        if os.path.isdir(Path.home() / name) and (files := project.named(marks)):
            about = f"A cache for {files[0]}. It saves time, but may hold logins, or parts of your other projects."
            yield Need("readable", str(Path.home() / name), (about,), is_offered=False)


def shown_anyway(repository: Repository) -> list[str]:
    state, home = ToolState(repository.trees), Path.home().resolve()
    folders = [*state.stores(), *(folder for _, folder, _, _ in state.installed())]
    return [f"~/{folder.relative_to(home)}" if home in folder.parents else str(folder) for folder in folders]
