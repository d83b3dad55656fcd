"""Paths that are protected for what they are used as: hooks, included settings, link targets and rig itself."""

import contextlib
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from rig.core.basics.repository import (
    Repository,
    git_folders,
    git_settings,
    global_settings_files,
    stamp_of,
    steps_to,
    text_of,
)
from rig.core.basics.state import xdg_folder
from rig.core.facts.records import INSTALLATION, POLICY_FILE, PathUses
from rig.core.facts.survey import Survey

if TYPE_CHECKING:
    from rig.core.policy.rules import Policy

# Settings whose value is a command that git starts unasked.
_PROGRAMS = r"fsmonitor|pager|editor|sshcommand|askpass|clean|smudge|process|textconv|command|external|driver|helper"
_GIT_SETTINGS = "a git hook or git settings"


class _UsedByGit(Struct, frozen=True):
    # The files of settings that were read, each with its text then.
    settings_files: dict[Path, str]
    paths: list[Path]


class GuardedPaths:
    def __init__(self, repository: Repository, survey: Survey, git: str | None, policy: "Policy") -> None:
        self._repository, self._survey, self._git, self._policy = repository, survey, git, policy
        self._used_by_git: dict[Path, _UsedByGit] = {}
        self._find_users_settings()

    def _find_users_settings(self) -> None:
        """The user can link any of them into the work tree while rig runs, so `_stamps` has all that was looked at."""
        self._stamps = {str(file): stamp_of(file) for file in (*self._policy.files, *global_settings_files())}
        installed, home = {sys.prefix, sys.base_prefix, str(Path(__file__).parents[2])}, f"{Path.home()}/"
        self._fixed = self._in_work_tree(
            dict.fromkeys(map(str, global_settings_files()), _GIT_SETTINGS)
            | {link: f"in use as your {link.replace(home, '~/', 1)}" for link in self._links_in_home()}
            | dict.fromkeys(map(str, self._policy.files), POLICY_FILE)
            | {path: INSTALLATION for path in installed if not self._repository.workspace.is_relative_to(path)}
        )

    def _links_in_home(self) -> list[str]:
        """People keep settings in a repository by such links as ~/.bashrc and ~/.config/NAME/FILE."""
        hidden = [each for each in self._entries(str(Path.home())) if each.name.startswith(".")]
        folders = {each.path for each in hidden if self._policy.write_verdict(each.name)}
        folders.add(str(xdg_folder("XDG_CONFIG_HOME", ".config").parent))
        inside = [each for folder in folders for each in self._entries(folder)]
        deeper = [each for folder in inside if os.path.isdir(folder) for each in self._entries(folder.path)]
        return [each.path for each in (*hidden, *inside, *deeper) if each.is_symlink()]

    def _entries(self, folder: str) -> list[os.DirEntry[str]]:
        self._stamps[folder] = stamp_of(folder)
        with contextlib.suppress(OSError):
            return list(os.scandir(folder))
        return []

    def find(self, secret_files: Mapping[str, list[str]]) -> PathUses:
        if any(stamp_of(path) != stamp for path, stamp in self._stamps.items()):
            self._find_users_settings()
        repository, survey = self._repository, self._survey
        found: dict[str, str] = {}
        aliases = {path: list(names) for path, names in secret_files.items() if names != [path]}
        for link in sorted(survey.links | survey.links_within):
            place = repository.absolute(link)
            if os.path.islink(place):
                found[str(place)] = "the target of a protected link"
            aliases.setdefault(repository.relative(os.path.realpath(place)), []).append(link)
        # The survey still names the repositories that have gone.
        for top in filter(os.path.isdir, {repository.top, *map(repository.absolute, survey.repositories)}):
            found |= {str(path): _GIT_SETTINGS for path in self._hooks_and_settings(top)}
        return PathUses(self._in_work_tree(found) | self._fixed, aliases)

    def _in_work_tree(self, reasons: dict[str, str]) -> dict[str, str]:
        """Each path that decides where one of these leads, with the reason. All that lies below one is guarded too."""
        repository = self._repository
        return {
            repository.relative(step): reason
            for path, reason in reasons.items()
            for step in _hops(path)
            if step.startswith(f"{repository.top}/") and not step.startswith(f"{repository.common}/")
        }

    def _hooks_and_settings(self, top: Path) -> list[Path]:
        used = self._used_by_git.get(top)
        if not used or any(text_of(file) != text for file, text in used.settings_files.items()):
            used = self._used_by_git[top] = self._read_settings(top)
        links = [Path(e.path) for path in used.paths if os.path.isdir(path) for e in os.scandir(path) if e.is_symlink()]
        return [*used.paths, *links]

    def _read_settings(self, top: Path) -> _UsedByGit:
        folders = git_folders(top)
        files = [folders.common / "config", folders.own / "config.worktree", *global_settings_files()]
        paths = [folders.common / "hooks", folders.common / "config"]
        is_worth_asking = re.search(rf"(?i)hookspath|include|{_PROGRAMS}", "".join(map(text_of, files)))
        settings = git_settings(self._git if is_worth_asking or top == self._repository.top else None, top)
        read_for_branches: set[Path] = set()
        while settings:
            setting = settings.pop()
            if setting.key == "core.hookspath":
                paths.append(top / os.path.expanduser(setting.value))
            elif re.fullmatch(r"include(if\..*)?\.path", setting.key):
                file = setting.file.parent / os.path.expanduser(setting.value)
                # A command can switch branches, so the settings for every branch count.
                is_for_a_branch = setting.key.startswith("includeif.onbranch:")
                if is_for_a_branch and os.path.isfile(file) and file.resolve() not in read_for_branches:
                    read_for_branches.add(file.resolve())
                    settings += git_settings(self._git, top, only_in=file)
                files.append(file)
                paths.append(file)
            elif re.search(rf"\.({_PROGRAMS})$", setting.key):
                words = re.findall(r"""[^\s'"!;|&]+""", setting.value)
                paths += [top / word for word in words if os.path.isfile(top / word)]
        return _UsedByGit({file: text_of(file) for file in files}, paths)


def _hops(path: str) -> list[str]:
    """The links on the way, and the path that they lead to."""
    links = (step for step in steps_to(Path(path).absolute()) if step and os.path.islink(step))
    return [*links, os.path.realpath(path)]
