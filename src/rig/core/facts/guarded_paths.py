"""Paths that are protected for what they are used as: hooks, included settings, link targets and rig itself."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from msgspec import Struct

from rig.core.basics.repository import Repository, git_folders, git_settings, global_settings_files, stamp_of, text_of
from rig.core.facts.linked_settings import SettingsLinks
from rig.core.facts.records import INSTALLATION, POLICY_FILE, PathUses
from rig.core.facts.survey import Survey

# Settings whose value is a command that git starts unasked.
_PROGRAMS = r"fsmonitor|pager|editor|sshcommand|askpass|clean|smudge|process|textconv|command|external|driver|helper"
_MAX_LINKS = 40
_GIT_SETTINGS = "a git hook or git settings"


class _UsedByGit(Struct, frozen=True):
    # The files of settings that were read, each with its text then.
    settings_files: dict[Path, str]
    paths: list[Path]


class GuardedPaths:
    def __init__(
        self,
        repository: Repository,
        survey: Survey,
        git: str | None,
        policy_files: Iterable[Path],
        is_protected: Callable[[str], bool],
    ) -> None:
        self._repository, self._survey, self._git, self._is_protected = repository, survey, git, is_protected
        self._used_by_git: dict[Path, _UsedByGit] = {}
        installed = {Path(sys.prefix), Path(sys.base_prefix), Path(__file__).parents[2]}
        self._rigs_own = {str(path): POLICY_FILE for path in policy_files}
        self._git_files = list(map(str, global_settings_files()))
        self._settings_files = [*self._rigs_own, *self._git_files]
        self._rigs_own |= {
            str(path): INSTALLATION for path in installed if not repository.workspace.is_relative_to(path)
        }
        self._follow_links()

    def _follow_links(self) -> None:
        """The user can link any of their settings into the work tree while rig runs."""
        self._stamps, self._links = list(map(stamp_of, self._settings_files)), SettingsLinks(self._is_protected)
        home = f"{Path.home()}/"
        linked = {link: f"in use as your {link.replace(home, '~/', 1)}" for link in self._links.paths}
        self._fixed = self._in_work_tree(dict.fromkeys(self._git_files, _GIT_SETTINGS) | linked | self._rigs_own)

    def find(self, secret_files: Mapping[str, list[str]]) -> PathUses:
        if self._links.may_have_changed() or list(map(stamp_of, self._settings_files)) != self._stamps:
            self._follow_links()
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


def _hops(path: str) -> Iterator[str]:
    for _ in range(_MAX_LINKS):
        yield os.path.normpath(path)
        path = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
        yield os.path.normpath(path)
        if not os.path.islink(path):
            return
        path = os.path.join(os.path.dirname(path), os.readlink(path))
