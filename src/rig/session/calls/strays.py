"""Finds what a command has written outside the project, where the sandbox's own home and /tmp took it in.

Scratch files and caches belong there. What looks meant for the real machine is named, and is kept when its folder
goes: the home with the run, and /tmp with a draft. A command can plant links in those folders at any time, so they are
read through `Files`.
"""

import contextlib
import heapq
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from rig.core.basics.changes import child, name_of, parent, parents
from rig.core.basics.errors import RigError
from rig.core.basics.files import FILES_CLOCK, Files
from rig.core.basics.repository import Repository, text_of
from rig.core.basics.state import locked, new_id, private_folder, remove_tree
from rig.core.sandbox.box import OWN
from rig.core.sandbox.toolchains import LASTING_CACHES
from rig.session.places import live_scratch_folders

_AREA_NAMES = {"/tmp": "tmp", "/var/tmp": "var-tmp"}
# In the home folder, hidden names are tools' own business, apart from these and the ones that a command names.
_MEANT_TO_LAST = (
    ".local/bin .local/lib .local/include .cargo/bin go/bin .bun/bin .deno/bin .npm-global .gem/ruby "
    ".local/share/gem/ruby .dotnet/tools .bashrc .bash_profile .bash_aliases .profile .zshrc .zshenv .zprofile "
    ".config/fish/config.fish .gitconfig .npmrc .vimrc .ssh/config .config/systemd .config/autostart "
    ".pip/pip.conf .pypirc .condarc .yarnrc.yml .cargo/config.toml .m2/settings.xml .gradle/gradle.properties "
    ".cache/pypoetry/virtualenvs .local/share/virtualenvs .local/share/hatch/env .local/share/uv/python"
)
# What people have an agent write for itself, by the folder that it is in.
_AGENTS_FOLDERS = ".claude .codex .qwen .config/opencode .agents"
_AGENTS_SET_UP = re.compile(r"[A-Z]+\.md|settings\.json|config\.toml|(agent|command|hook|prompt|rule|skill)s?")
# In a program's folder in ~/.config. What programs save there for themselves is mostly JSON.
_SETTINGS_FILE = re.compile(r"[^.].*\.(conf|cfg|ini|toml)|config(\.ya?ml)?|\w*rc|env|ignore")
_SCRATCH_IN_HOME = re.compile(r"\.cache|\.npm|\.cargo|\.rustup|\.gradle|\.m2|\.local|go|snap|tmp")
_SCRATCH_IN_TMP = re.compile(r"(?i)^\.|cache|te?mp|pytest-of-|hsperfdata|\d{3}|-\d+$")
_NAMED_IN_HOME = re.compile(r"(?:~|\$HOME|\$\{HOME\})\"?/((?:\.config/)?\.?\w[\w.-]*)")
# A folder from an earlier conversation may be large, and every call would pay for searching all of it.
_MAX_SEARCHED = 500
# For a folder of the sandbox's: where a command sees it, and the name that it is kept under if it will not last.
_Sources = dict[Path, tuple[Path, str]]


class Stray(NamedTuple):
    """`folder` is the file or folder that is named once, and `written` is what is new in it."""

    folder: Path
    written: Path
    kept: Path
    was_kept: bool


class _Folder(Files):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder, folder)

    def _locate(self, path: str) -> tuple[str, ...]:
        return () if path == "." else tuple(path.split("/"))

    def _note(self, names: tuple[str, ...], status: os.stat_result, gained: int) -> None:
        """It is rig's own, so its modes need no notes."""


class Strays:
    """With `keeps_tmp`, /tmp will not last. A run's home never does."""

    def __init__(self, repository: Repository, state: Path, *, keeps_tmp: bool = False) -> None:
        self._repository, self._state, self._home = repository, state, Path.home().resolve()
        self._since, self._keeps_tmp = time.clock_gettime_ns(FILES_CLOCK), keeps_tmp
        # The inode of each path in a folder, when that was last kept.
        self._kept: dict[Path, dict[str, int]] = {}
        self._work_trees: list[Path] = []

    def begin_guest(self, run: Path) -> None:
        """Until now it was rig that wrote in the agent's home."""
        self._since, self._keeps_tmp = time.time_ns(), True
        (run / "began").write_text(str(self._since))  # For whoever clears the run away, which may be a later rig.

    def note_work_trees(self, files: Files) -> None:
        """The linked ones that git names in these files. The real git may not know of one, as when it is held."""
        records = child(self._repository.relative(self._repository.common), "worktrees")
        with contextlib.suppress(OSError):
            pointers = (os.fsdecode(files.read(child(each, "gitdir"), 4096)) for each in files.children(records))
            paths = (text.strip() for text in pointers if text.startswith("/") and "\0" not in text)
            self._work_trees += [Path(parent(os.path.normpath(path))) for path in paths]

    def find(self, private: Path, run: Path, command: str) -> list[Stray]:
        """Those with something new since last time."""
        with Files(self._repository.top) as real:
            self.note_work_trees(real)
        since, self._since = self._since, time.clock_gettime_ns(FILES_CLOCK)
        sources = {private / name: (Path(area), name if self._keeps_tmp else "") for area, name in _AREA_NAMES.items()}
        found = self._search(private, sources | self._sources_of(run), since, command)
        self._work_trees.clear()
        return found

    def keep_all(self, private: Path) -> None:
        """Also what no call has seen, because a job wrote it later or rig was killed."""
        sources = {private / name: (Path(area), name) for area, name in _AREA_NAMES.items()}
        # A draft that an earlier release made has one home for all of its runs.
        self._search(private, sources | {private / "home": (self._home, "home")}, 0)
        self.clear_ended_runs(private)

    def clear_ended_runs(self, private: Path) -> list[Stray]:
        """Removes their homes, once what is meant to last there is kept. Returns what no call had named."""
        found = list[Stray]()
        with contextlib.suppress(OSError), locked(private.parent / "homes/lock"):
            runs = sorted(private.parent.glob("homes/*-*"))
            live = {folder.name for folder in live_scratch_folders(self._state)}
            for run in (each for each in runs if each.name not in live):
                since = int(text_of(run / "began") or 0)
                found += self._search(private, self._sources_of(run), since)
                remove_tree(run)
        return [stray for stray in found if not stray.was_kept]

    def _sources_of(self, run: Path) -> _Sources:
        areas = {run / name: (Path(area), f"{name}-{run.name}") for area, name in _AREA_NAMES.items()}
        return areas | dict.fromkeys([run / "home", run / "memory"], (self._home, f"home-{run.name}"))

    def _search(self, private: Path, sources: _Sources, since: int, command: str = "") -> list[Stray]:
        links, found = {f"{self._home}/{cache}" for cache in LASTING_CACHES}, []
        for source, (area, kept_as) in sources.items():
            with contextlib.suppress(OSError, RigError), _Folder(source) as files:
                if source.name == "memory":  # The agent's own notes, each of which is meant to last.
                    paths = (path for top in files.children(".") for path in files.walk(top))
                    suspects = {path for path in islice(paths, _MAX_SEARCHED) if files.read(path, 1)}
                else:
                    others = [str(path.relative_to(area)) for path in self._work_trees if area in path.parents]
                    if source.parent != private:  # After a kill, nothing else may know of a work tree here.
                        others += [path for path in files.children(".") if files.is_file(child(path, ".git"))]
                    suspects = {*self._suspects(area, files, command), *others}
                for path in sorted(each for each in suspects if suspects.isdisjoint(parents(each))):
                    with contextlib.suppress(OSError, RigError):  # One that cannot be read must not hide the rest.
                        new = [each for each in _new_files(files, path, since) if not _is_rigs_link(files, each, area)]
                        new, kept = [each for each in new if f"{area}/{each}" not in links], source
                        was_kept = bool(kept_as) and os.path.lexists(self._place(private) / kept_as / path)
                        if was_kept or (kept_as and new):
                            self._keep(files, path, kept := self._place(private) / kept_as)
                        if new:
                            written = new[0] if len(new) == 1 else path
                            found.append(Stray(area / path, area / written, kept / written, was_kept))
        return found

    def kept_from(self, private: Path) -> Path | None:
        """The folder with all that is kept of these private folders, if anything is."""
        name = text_of(private / "kept-as")
        return folder if name and any((folder := self._state / "outside" / name).glob("*/*")) else None

    def _suspects(self, area: Path, files: Files, command: str) -> Iterator[str]:
        trees = [str(tree.relative_to(area)) for tree in self._repository.trees if area in tree.parents]
        ways = {folder for tree in trees for folder in parents(tree)} - {"."}
        beside = [path for folder in ways if files.is_folder(folder) for path in files.children(folder)]
        if area == self._home:
            top = files.children(".")
            beside += [name for name in top if name[0] != "." and not _SCRATCH_IN_HOME.fullmatch(name)]
            named = _NAMED_IN_HOME.findall(command.replace(f"{area}/", "~/"))
            named = [path for path in named if path != ".config" and not _SCRATCH_IN_HOME.fullmatch(path)]
            beside += [path for path in (*_MEANT_TO_LAST.split(), *named) if path.partition("/")[0] in top]
            beside += [*_agents_set_up(files), *_settings_files(files)]
        elif any("/" not in tree for tree in trees):
            beside += [name for name in files.children(".") if _is_neighbour(area / name, command)]
        return (path for path in beside if path not in ways and path not in trees)

    def _place(self, private: Path) -> Path:
        """Where all is kept of one draft, or of the runs in the project itself."""
        if not (name := text_of(private / "kept-as")):
            (private_folder(private) / "kept-as").write_text(name := new_id())
        return self._state / "outside" / name

    def _keep(self, files: Files, top: str, place: Path) -> None:
        """With hard links, so that it takes no room for as long as the sandbox has it too."""
        if not files.status(top):
            return
        statuses = {path: status for path in files.walk(top) if (status := files.status(path))}
        inodes = {path: status.st_ino for path, status in statuses.items()}
        if inodes != self._kept.get(place / top):
            with _Folder(private_folder(place)) as target:
                _make_folders(target, sorted(set(parents(top)) - {"."}))
                if target.is_folder(top):
                    remove_tree(place / top)
                elif target.status(top):
                    (place / top).unlink()
                _make_folders(target, (path for path, status in statuses.items() if stat.S_ISDIR(status.st_mode)))
                for path in (path for path, status in statuses.items() if not stat.S_ISDIR(status.st_mode)):
                    with contextlib.suppress(FileNotFoundError):  # A job has removed it.
                        ours, theirs, name = files.at(path)[0], target.at(path)[0], name_of(path)
                        os.link(name, name, src_dir_fd=ours, dst_dir_fd=theirs, follow_symlinks=False)
            self._kept[place / top] = inodes


def _settings_files(home: Files) -> Iterator[str]:
    """No command names them if it is a wrapped agent that writes, or a tool, as with `pip config set`."""
    for folder in filter(home.is_folder, home.children(".config") if home.is_folder(".config") else ()):
        yield from (each for each in home.children(folder)[:_MAX_SEARCHED] if _SETTINGS_FILE.fullmatch(name_of(each)))


def _agents_set_up(home: Files) -> Iterator[str]:
    """Hidden names in those folders are the agent's own business."""
    for folder in filter(home.is_folder, _AGENTS_FOLDERS.split()):
        for path in (each for each in home.children(folder) if _AGENTS_SET_UP.fullmatch(name_of(each))):
            below = home.children(path) if home.is_folder(path) else [path]
            yield from (each for each in below[:_MAX_SEARCHED] if not name_of(each).startswith("."))


def _is_neighbour(path: Path, command: str) -> bool:
    """For a project that lies in /tmp itself, where most of what is beside it is scratch."""
    return f"../{path.name}" in command or (not _SCRATCH_IN_TMP.search(path.name) and os.path.isdir(path))


def _is_rigs_link(files: Files, path: str, area: Path) -> bool:
    """rig's links lead to its own files, or to where the same path leads on the real machine."""
    if not (status := files.status(path)) or not stat.S_ISLNK(status.st_mode):
        return False
    folder, name = files.at(path)
    target = os.readlink(name, dir_fd=folder)
    return target.startswith(f"{OWN}/") or target == os.path.realpath(area / path)


def _new_files(files: Files, top: str, since: int) -> Iterator[str]:
    """Folders do not count, and nor do empty files with no rights: rig mounts on those."""
    paths, folders, searched = [top], list[tuple[int, str]](), 0
    while True:
        for path in paths:
            if not (status := files.status(path)):
                continue
            if stat.S_ISDIR(status.st_mode):
                heapq.heappush(folders, (-status.st_ctime_ns, path))
            elif status.st_ctime_ns >= since and stat.S_IMODE(status.st_mode) and not stat.S_ISSOCK(status.st_mode):
                yield path
        if not folders or (searched := searched + len(paths)) > _MAX_SEARCHED:
            return
        paths = files.children(heapq.heappop(folders)[1])  # The one that changed last.


def _make_folders(target: Files, folders: Iterable[str]) -> None:
    for path in folders:
        with contextlib.suppress(FileExistsError):
            folder, name = target.at(path)
            os.mkdir(name, dir_fd=folder)
