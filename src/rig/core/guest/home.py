"""The home folder of a wrapped agent. It lasts, with the agent's history, and gets copies of the user's settings.

The agent can plant links in it, and another run may be doing so now. So it is written without following any.
"""

import contextlib
import hashlib
import json
import os
import re
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from rig.core.basics.changes import parents
from rig.core.basics.errors import RigError
from rig.core.basics.files import Files
from rig.core.basics.repository import passes_through
from rig.core.basics.state import locked, private_folder, write_whole
from rig.core.guest.documents import real_path
from rig.core.guest.profile import Profile

VERSION = 1
_MAX_COPIED_FILES, _MAX_COPIED_BYTES = 3000, 32 << 20
# A login shell reads the system's profile, which sets PATH anew.
PATH_VARIABLE = "RIG_USERS_PATH"
_RESTORES_PATH = f'[ -z "${PATH_VARIABLE}" ] || export PATH="${PATH_VARIABLE}"\n'.encode()
SHELL_PROFILES = {"~/.profile": _RESTORES_PATH, "~/.zprofile": _RESTORES_PATH}


class AgentHome:
    """There is one for each agent in each work tree, so that no project's history shows in another."""

    def __init__(self, state: Path, agent: str) -> None:
        self._folder = state / "agents" / re.sub(r"^\.|[^A-Za-z0-9._-]", "_", agent)[:64]
        self.path = private_folder(self._folder / "home")
        self._record = self._folder / "copies.json"

    def furnish(self, copied: Mapping[str, bytes], settings: Mapping[str, bytes]) -> None:
        """The agent saves choices in its settings, so those are written again only when the user's have changed."""
        contents = {**copied, **settings}
        with locked(self._folder / "lock"), Files(self.path) as files:
            earlier = self._copied()
            now = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
            for name in earlier.keys() - now.keys():
                with contextlib.suppress(OSError):
                    folder, leaf = files.at(name.removeprefix("~/"), write=True)
                    os.unlink(leaf, dir_fd=folder)
            for name, content in contents.items():
                path = name.removeprefix("~/")
                if name not in settings or earlier.get(name) != now[name] or not files.is_file(path):
                    self._write(files, path, content)
            if now != earlier:
                write_whole(self._record, json.dumps({"version": VERSION, "copies": now}).encode(), sync=False)

    def _copied(self) -> dict[str, str]:
        """Without the record, all is copied afresh."""
        try:
            record = json.loads(self._record.read_bytes())
            return dict(record["copies"]) if record["version"] == VERSION else {}
        except (OSError, ValueError, LookupError, TypeError):
            return {}

    def _write(self, files: Files, path: str, content: bytes) -> None:
        try:
            for above in reversed([each for each in parents(path) if each != "." and not files.is_folder(each)]):
                folder, name = files.at(above, write=True)
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(name, dir_fd=folder)
                os.mkdir(name, 0o700, dir_fd=folder)
            folder, name = files.at(path, write=True)
            partial, mode = f".rig-{os.urandom(6).hex()}", 0o700 if content.startswith(b"#!") else 0o600
            with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder), "wb") as file:
                file.write(content)
            if files.is_folder(path):
                os.rename(name, f"{name}{partial}", src_dir_fd=folder, dst_dir_fd=folder)
            os.rename(partial, name, src_dir_fd=folder, dst_dir_fd=folder)
        except OSError as error:
            raise RigError(f"cannot write the agent's {self.path / path}: {error.strerror}. Move it away") from error


def copies(
    profile: Profile, trees: Sequence[Path], is_secret: Callable[[str], bool], tell: Callable[[str], None]
) -> dict[str, bytes]:
    """The user's own instructions, commands and the like, by their path in the home folder."""
    found: dict[str, bytes] = {}
    for top in profile.copies:
        files, size = dict[str, Path](), 0
        for name, path, status in _walk(top, real_path(top, profile, trees), trees):
            if not is_secret(name.removeprefix("~/")) and not is_secret(str(path.resolve()).lstrip("/")):
                files[name], size = path, size + status.st_size
            if len(files) > _MAX_COPIED_FILES or size > _MAX_COPIED_BYTES:
                limit = f"{_MAX_COPIED_FILES:,} files or {_MAX_COPIED_BYTES >> 20} MB"
                tell(f"The agent does not get {top}, which has more than {limit}.")
                break
        else:
            found |= {name: path.read_bytes() for name, path in files.items()}
    return found


def _walk(
    name: str, path: Path, trees: Sequence[Path], depth: int = 0, root: Path | None = None
) -> Iterator[tuple[str, Path, os.stat_result]]:
    """People link a folder of skills, or one skill, to where they keep it. A link inside a skill must stay in it."""
    if depth > 12 or not os.access(path, os.R_OK) or (path.is_symlink() and passes_through(path, trees)):
        return
    if depth <= 1:
        root = path.resolve()
    elif path.is_symlink() and not (root and path.resolve().is_relative_to(root)):
        return
    status = path.stat()
    if stat.S_ISREG(status.st_mode):
        yield name, path, status
    elif stat.S_ISDIR(status.st_mode) and path.name not in (".git", "node_modules"):
        for each in sorted(os.listdir(path)):
            yield from _walk(f"{name}/{each}", path / each, trees, depth + 1, root)
