"""Leads git and gh in the sandbox to rig for the repository's remotes.

No promise rests on this: a program that goes its own way has no login, and reaches only allowed hosts.
"""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from rig.core.basics.repository import GitSetting, Repository, passes_through
from rig.core.policy import globs
from rig.core.sandbox.box import OWN
from rig.session.fittings.git import REMOTES_FILE, sections

_PROGRAMS = Path(__file__).parents[2] / "inside"


def _command(module: str) -> str:
    code = f"import sys; sys.path.append('{OWN}/python'); from rig.inside.{module} import main; main()"
    return shlex.join([os.path.realpath(sys.executable), "-ISB", "-X", "utf8", "-c", code])


def in_place_of_gh(environment: Mapping[str, str]) -> dict[str, bytes]:
    """A link to a program of another name is a version manager's. With a token, commands use the real gh."""
    program = os.path.realpath(shutil.which("gh", path=environment.get("PATH", "")) or "/")
    if not program.endswith("/gh") or environment.keys() & {"GH_TOKEN", "GITHUB_TOKEN"}:
        return {}
    return {program: os.fsencode(f'#!/bin/sh\nexec {_command("gh")} "$@"\n')}


def remotes_of(repository: Repository, settings: list[GitSetting]) -> dict[str, list[str]]:
    """The addresses of each remote that is not a folder in the project."""
    found: dict[str, list[str]] = {}
    for each in settings:
        if key := re.fullmatch(r"remote\.(.+)\.url", each.key):
            found.setdefault(key[1], []).append(each.value)
    return {name: urls for name, urls in found.items() if not _is_in_project(urls[0], repository)}


def _is_in_project(url: str, repository: Repository) -> bool:
    path = os.path.expanduser(url.removeprefix("file://"))
    whole = Path(os.path.normpath(repository.top / path))
    return not re.match(r"[^/]+:", path) and passes_through(whole, repository.trees)


def write_settings(own: Path, repository: Repository, settings: list[GitSetting], *, is_forbidden: bool) -> None:
    """They hold in this repository alone. Another that a command clones has remotes of the same names."""
    keys, inner = {each.key for each in settings}, [("alias.remote-rig", "!" + _command("remote_helper"))]
    for name, urls in {} if is_forbidden else remotes_of(repository, settings).items():
        inner.append((f"remote.{name}.vcs", "rig"))
        for url in (each for each in urls if not re.search(r"://[^/]*@", each) or each.startswith("ssh://")):
            # For a push to the address itself. With a pushurl, `git remote -v` does not show the rewriting.
            inner.append((f"url.rig::{name}::{url}.pushinsteadof", url))
            if f"remote.{name}.pushurl" not in keys:
                inner.append((f"remote.{name}.pushurl", url))
    common = globs.literal(str(repository.common))
    outer = [(f"includeif.gitdir:{x}.path", f"{REMOTES_FILE}-here") for x in (common, f"{common}/worktrees/*")]
    (package := own / "python/rig/inside").mkdir(parents=True, exist_ok=True)
    for program in ("asking.py", "remote_helper.py", "gh.py"):
        shutil.copyfile(_PROGRAMS / program, package / program)
    (own / f"{REMOTES_FILE}-here").write_bytes(sections(inner))
    (own / REMOTES_FILE).write_bytes(sections(outer if len(inner) > 1 else []))
