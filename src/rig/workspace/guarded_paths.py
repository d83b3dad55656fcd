"""Paths that are protected for what they are used as: hooks, included settings, link targets and rig itself."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from rig.core.repository import Repository, git_folders, settings, text_of
from rig.workspace.survey import Survey

INSTALLATION = "rig's own installation"
# Settings whose value is a command that git starts unasked.
_PROGRAMS = r"fsmonitor|pager|editor|sshcommand|askpass|clean|smudge|process|textconv|command|external|driver|helper"


class GuardedPaths:
    def __init__(self, repository: Repository, git: str | None, policy_files: Iterable[Path]) -> None:
        self._repository, self._git = repository, git
        self._named: dict[Path, tuple[list[str], list[Path], list[Path]]] = {}
        installed = {Path(sys.prefix), Path(sys.base_prefix), Path(__file__).parents[1]}
        self._fixed = {str(path): "a policy file" for path in policy_files}
        self._fixed |= {str(p): INSTALLATION for p in installed if not repository.workspace.is_relative_to(p)}

    def find(self, survey: Survey) -> dict[str, str]:
        """Each path, with the reason. All that lies below one is guarded too."""
        repository, found = self._repository, dict(self._fixed)
        for link in survey.links | survey.links_within:
            if os.path.islink(place := repository.absolute(link)):
                found[str(place)] = "the target of a protected link"
        for top in {repository.top, *map(repository.absolute, survey.repositories)}:
            found |= {str(path): "a git hook or git settings" for path in self._used_by_git(top)}
        return {
            repository.relative(step): reason
            for path, reason in found.items()
            for step in _hops(path)
            if step.startswith(f"{repository.top}/") and not step.startswith(f"{repository.common}/")
        }

    def link_targets(self, survey: Survey) -> dict[str, list[str]]:
        """Where the protected links lead, each place with the links' names."""
        found: dict[str, list[str]] = {}
        for link in sorted(survey.links | survey.links_within):
            target = self._repository.relative(os.path.realpath(self._repository.absolute(link)))
            found.setdefault(target, []).append(link)
        return found

    def _used_by_git(self, top: Path) -> list[Path]:
        own, common = git_folders(top)
        settings_files = [common / "config", own / "config.worktree", Path.home() / ".gitconfig"]
        texts, files, named = self._named.get(top, ([], settings_files, []))
        if texts != [text_of(file) for file in files]:
            files, named = settings_files, [common / "hooks", common / "config"]
            worth_asking = re.search(rf"(?i)hookspath|include|{_PROGRAMS}", "".join(map(text_of, files)))
            git = self._git if worth_asking or top == self._repository.top else None
            for file, key, value in settings(git, top) if git else ():
                if key == "core.hookspath":
                    named.append(top / os.path.expanduser(value))
                elif re.fullmatch(r"include(if\..*)?\.path", key):
                    files.append(file.parent / os.path.expanduser(value))
                    named.append(files[-1])
                elif re.search(rf"\.({_PROGRAMS})$", key):
                    words = re.findall(r"""[^\s'"!;|&]+""", value)
                    named += [top / word for word in words if os.path.isfile(top / word)]
            self._named[top] = ([text_of(file) for file in files], files, named)
        links = [e.path for path in named if os.path.isdir(path) for e in os.scandir(path) if e.is_symlink()]
        return [*named, *map(Path, links)]


def _hops(path: str) -> Iterator[str]:
    """Every path that decides where `path` leads."""
    for _ in range(40):
        yield os.path.normpath(path)
        path = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
        yield os.path.normpath(path)
        if not os.path.islink(path):
            return
        path = os.path.join(os.path.dirname(path), os.readlink(path))
