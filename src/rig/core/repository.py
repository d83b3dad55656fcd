"""Where a workspace's repository is, and what its settings say."""

import contextlib
import os
import re
from pathlib import Path

from rig.core.errors import UsageError

# The user's settings that shape a commit. Helpers, URLs and headers can hold credentials, and stay outside.
_SHARED_SETTINGS = (
    r"(user|author|committer)\.(name|email)|init\.defaultbranch|core\.(autocrlf|eol|quotepath|ignorecase)"
    r"|pull\.(rebase|ff)|merge\.(ff|conflictstyle)|(rebase|rerere|status)\.\w+|diff\.(algorithm|renames)"
    r"|filter\.lfs\.\w+"
)
_TOO_WIDE = tuple(map(Path, ("/tmp", "/var/tmp", "/dev/shm", "/usr", "/etc", "/var")))


def text_of(path: Path) -> str:
    with contextlib.suppress(OSError):
        return os.fsdecode(path.read_bytes()).strip() if path.is_file() else ""
    return ""


def git_folders(top: Path) -> tuple[Path, Path]:
    """The git directory of the work tree at `top`, and the one that it shares with other work trees."""
    own = (top / (text_of(top / ".git").removeprefix("gitdir: ") or ".git")).resolve()
    return own, (own / text_of(own / "commondir")).resolve()


class Repository:
    """`trees` are the folders that a command may appear to change: the work tree, and a git directory outside it."""

    def __init__(self, workspace: Path) -> None:
        self.workspace, home = workspace, Path.home().resolve()
        # A repository of dotfiles in the home folder, or one left in /tmp, must not bring all of that into view.
        candidates = [p for p in (workspace, *workspace.parents) if not home.is_relative_to(p) and p not in _TOO_WIDE]
        if workspace not in candidates:
            raise UsageError(f"{workspace} is too wide to be a workspace. Change to a project's folder.")
        self.top = next((p for p in candidates if (git_folders(p)[0] / "HEAD").is_file()), workspace)
        self.git_folder, self.common = git_folders(self.top)
        self.trees = [self.top]
        if not self.common.is_relative_to(self.top):
            if self._points_back():
                self.trees.append(self.common)
            else:
                self.git_folder = self.common = self.top / ".git"

    def _points_back(self) -> bool:
        """A `.git` file can name any repository. It counts only if that repository names this folder too."""
        if not self.git_folder.is_relative_to(self.common) or self.top.is_relative_to(self.common):
            return False
        worktree = (self.git_folder / text_of(self.git_folder / "gitdir")).resolve().parent
        submodule = re.search(r"(?m)^\s*worktree = (.+)$", text_of(self.common / "config"))
        return self.top in (worktree, submodule and (self.common / submodule[1]).resolve())

    def relative(self, path: Path | str) -> str:
        return os.path.relpath(path, self.workspace)

    def absolute(self, path: str) -> Path:
        return Path(os.path.normpath(f"{self.workspace}/{path}"))

    def head(self) -> str:
        """A cheap mark that changes when HEAD moves to another commit."""
        head = text_of(self.git_folder / "HEAD")
        if not head.startswith("ref: "):
            return head
        ref = head.removeprefix("ref: ")
        if mark := text_of(self.common / ref) or text_of(self.common / "reftable/tables.list"):
            return mark
        packed = re.search(rf"(?m)^(\w+) {re.escape(ref)}$", text_of(self.common / "packed-refs"))
        return packed[1] if packed else ""


def settings(git: str, folder: Path) -> list[tuple[Path, str, str]]:
    """(file, key, value) for each setting in force in `folder`.

    This is the only git that rig runs outside the sandbox. Listing settings starts no program.
    """
    import subprocess

    command = [git, "-c", "safe.directory=*", "config", "--list", "--includes", "--show-origin", "-z"]
    done = subprocess.run(command, cwd=folder, capture_output=True, stdin=subprocess.DEVNULL, timeout=10)
    fields = os.fsdecode(done.stdout).split("\0")
    return [
        (folder / origin.removeprefix("file:"), key, value if has_value else "true")
        for origin, setting in zip(fields[::2], fields[1::2], strict=False)
        for key, has_value, value in [setting.partition("\n")]
    ]


def sandbox_settings(found: list[tuple[Path, str, str]], ignore_file: str) -> tuple[str, str]:
    """The text of a git configuration for the sandbox, and of the user's own ignore file."""
    # Background maintenance would be killed half-way when the command ends.
    pairs = [("gc.auto", "0"), ("maintenance.auto", "false"), ("safe.directory", "*")]
    pairs += [("include.path", "/etc/gitconfig"), ("core.excludesfile", ignore_file)]
    pairs += [(key, value) for _, key, value in found if re.fullmatch(_SHARED_SETTINGS, key)]
    lines = []
    for key, value in pairs:
        quoted = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
        lines.append('[{}]\n{} = "{}"\n'.format(*key.rsplit(".", 1), quoted))
    # Only a file in the home folder may name it, or a repository could have any file copied into the sandbox.
    config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "git"
    own = (Path.home() / ".gitconfig", config / "config")
    named = [value for file, key, value in found if key == "core.excludesfile" and file in own]
    ignore = Path(os.path.expanduser(named[-1])) if named else config / "ignore"
    return "".join(lines), text_of(ignore) if ignore.is_absolute() else ""
