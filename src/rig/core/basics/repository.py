"""Where a workspace's repository is, and what its settings say."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from pathlib import Path

from msgspec import Struct

from rig.core.basics.errors import UsageError

_TOO_WIDE = tuple(map(Path, ("/tmp", "/var/tmp", "/dev/shm", "/usr", "/etc", "/var")))
_MAX_LINKS = 40  # The kernel follows no more than this in one path.
# Every call asks about the same few paths many times.
_relative = lru_cache(256)(os.path.relpath)


class GitFolders(Struct, frozen=True):
    # A work tree's own git directory, and the one that it shares with other work trees. Usually both are `.git`.
    own: Path
    common: Path


class GitSetting(Struct, frozen=True):
    file: Path
    key: str
    value: str
    # Whether it comes from the user's or the system's settings, and not from a repository's or what those include.
    is_global: bool = False
    # Whether no file in the work tree had a say in it. Otherwise a repository could have any file shown to a command.
    may_name_files: bool = False


def text_of(path: Path | str) -> str:
    if os.path.isfile(path):
        with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
            return os.fsdecode(file.readall()).strip()
    return ""


def stamp_of(path: Path | str) -> tuple[int, int, int] | None:
    """It changes when the file or folder does. None if there is none to be seen."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns, status.st_size


def git_folders(top: Path) -> GitFolders:
    pointer = text_of(top / ".git").removeprefix("gitdir: ")
    own = (top / (pointer or ".git")).resolve()
    return GitFolders(own, (own / text_of(own / "commondir")).resolve())


def is_top(folder: Path) -> bool:
    return os.path.isfile(git_folders(folder).own / "HEAD")


def possible_tops(folder: Path) -> list[Path]:
    """A repository of dotfiles in the home folder, or one left in /tmp, must not make a project of all that."""
    home = Path.home().resolve()
    return [p for p in (folder, *folder.parents) if not home.is_relative_to(p) and p not in _TOO_WIDE]


class Repository:
    """`workspace` is the folder that rig was started in, and `top` is the top of its work tree.

    `trees` are the folders that a command may appear to change: the work tree, and a git directory outside it.
    """

    def __init__(self, workspace: Path) -> None:
        self.workspace, candidates = workspace, possible_tops(workspace)
        if workspace not in candidates:
            raise UsageError(f"{workspace} is too wide to be a workspace. Change to a project's folder.")
        self.top = next(filter(is_top, candidates), workspace)
        # The workspace, as a path from the top.
        self.folder = self.relative(workspace)
        folders = git_folders(self.top)
        self.git_folder, self.common = folders.own, folders.common
        self.trees = [self.top]
        if not self.common.is_relative_to(self.top):
            if self._is_ours():
                self.trees.append(self.common)
            else:
                self.git_folder = self.common = self.top / ".git"

    def _is_ours(self) -> bool:
        """A `.git` file can name any repository. It counts only if that one belongs to no other folder."""
        if not self.git_folder.is_relative_to(self.common) or self.top.is_relative_to(self.common):
            return False
        if self.git_folder != self.common:  # A linked work tree, which its git directory names in turn.
            return (self.git_folder / text_of(self.git_folder / "gitdir")).resolve().parent == self.top
        config = text_of(self.common / "config")
        if submodule := re.search(r"(?m)^\s*worktree = (.+)$", config):
            return (self.common / submodule[1]).resolve() == self.top
        # `git init --separate-git-dir` leaves no way back. Its git directory is neither bare nor somebody's `.git`.
        return self.common.name != ".git" and bool(re.search(r"(?m)^\s*bare = false$", config))

    def borrowed_objects(self) -> list[Path]:
        """The folders of other repositories that this one takes objects from, as a `--shared` clone does."""
        found = [self.common / "objects"]
        for objects in found:  # The list grows, because a lender can borrow too.
            for line in text_of(objects / "info/alternates").splitlines():
                lender = Path(os.path.normpath(objects / line))
                if lender.name == "objects" and os.path.isfile(lender.parent / "HEAD") and lender not in found:
                    found.append(lender)
        return found[1:]

    def relative(self, path: Path | str) -> str:
        return _relative(path, self.top)

    def absolute(self, path: str) -> Path:
        return Path(os.path.normpath(f"{self.top}/{path}"))

    def from_workspace(self, path: str) -> str:
        """A path as the user and the model write it."""
        if self.folder == ".":
            return path
        if path.startswith(f"{self.folder}/"):
            return path.removeprefix(f"{self.folder}/")
        return os.path.relpath(self.absolute(path), self.workspace)


def git_settings(git: str | None, folder: Path, *, only_in: Path | None = None) -> list[GitSetting]:
    """Each setting that is in force in `folder`, which is the top of a work tree, or else each in one file.

    This is the only git that rig runs outside the sandbox. Listing settings starts no program.
    """
    import subprocess

    if not git:
        return []
    command = [git, "-c", "safe.directory=*", "config", "--list", "--includes", "--show-scope", "--show-origin", "-z"]
    if only_in:
        command += ["--file", str(only_in)]
    done = subprocess.run(command, cwd=folder, capture_output=True, stdin=subprocess.DEVNULL, timeout=10)
    fields = os.fsdecode(done.stdout).split("\0")
    trees, found = (folder, git_folders(folder).common), []
    included_by_repository: set[Path] = set()

    @cache
    def is_users_own(file: Path) -> bool:
        return file.resolve() not in included_by_repository and not passes_through(file, trees)

    for scope, origin, setting in zip(fields[::3], fields[1::3], fields[2::3], strict=False):
        key, has_value, value = setting.partition("\n")
        file, is_global = folder / origin.removeprefix("file:"), scope in ("global", "system")
        may_name_files = is_global and is_users_own(file)
        if not may_name_files and re.fullmatch(r"include(if\..*)?\.path", key):
            included_by_repository.add((file.parent / os.path.expanduser(value)).resolve())
        # A file of the user's that a repository brings in is not thereby one of their git settings.
        is_global = may_name_files or (is_global and passes_through(file, trees))
        if may_name_files and key.endswith("file") and value.startswith(("/", "~")):
            # A link in one of the trees would have a say in which file that is.
            named = Path(os.path.expanduser(value))
            may_name_files = not passes_through(named, trees) or named.resolve() == named
        found.append(GitSetting(file, key, value if has_value else "true", is_global, may_name_files))
    return found


def _users_git_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "git"


def global_settings_files() -> list[Path]:
    """Where git looks for the user's and the system's settings, whether or not there is a file."""
    named = [Path(file) for name in ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM") if (file := os.environ.get(name))]
    return [*named, Path.home() / ".gitconfig", _users_git_folder() / "config", Path("/etc/gitconfig")]


def global_git_file(settings: list[GitSetting], key: str, default: str) -> str:
    """The text of the user's own ignore or attributes file."""
    named = [each.value for each in settings if each.key == key and each.may_name_files]
    file = Path(os.path.expanduser(named[-1])) if named else _users_git_folder() / default
    return text_of(file) if file.is_absolute() else ""


def passes_through(path: Path, trees: Iterable[Path]) -> bool:
    """Whether a command could decide where `path` leads, because some step on the way is in one of `trees`."""
    inside = tuple(f"{tree}/" for tree in trees)
    return any(step is None or f"{step}/".startswith(inside) for step in steps_to(path))


def steps_to(path: Path) -> Iterator[str | None]:
    """Each folder and link on the way, and then the file. None stands for too many links."""
    names = list(reversed(path.parts[1:]))  # The steps that are left, with the next one last.
    here, links = "/", 0
    while names:
        here = os.path.normpath(os.path.join(here, names.pop()))
        if links > _MAX_LINKS:
            yield None
            return
        yield here
        try:
            target = os.readlink(here)
        except OSError:
            continue  # This step is not a link.
        links += 1
        here = "/" if target.startswith("/") else os.path.dirname(here)
        names += reversed(target.split("/"))
