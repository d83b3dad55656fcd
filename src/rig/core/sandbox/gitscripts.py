"""Copies of the hooks and scripts that the user's own git settings name.

They are copied one by one, since the folders that hold them may hold anything else. A link leads from each one's
usual place to its copy, which costs a command far less than a mount.
"""

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from rig.core.basics.credentials import hide_in_text
from rig.core.basics.repository import passes_through
from rig.core.sandbox.box import OWN
from rig.core.sandbox.view import Mount, is_shown

_ENDINGS = (".sh", ".bash", ".zsh", ".py", ".pl", ".rb", ".js", ".mjs", ".cjs", ".sed", ".awk", ".jq", ".lua")
# A path, and before it the shell's word for reading one in. Such a file often just sets tokens.
_PATH = re.compile(
    r"""(?P<sourced>(?:\bsource|(?<![\w.])\.)\s+["']?)?(?<![\w/.:})])(?P<path>(?:~|\$HOME"?|\$\{HOME\}"?)?/[\w./+@-]+)"""
)
_MAX_FILES, _MAX_BYTES, _HOOK_LEVELS = 100, 32 << 20, 3


class GitScripts:
    def __init__(self, trees: list[Path], view: list[Mount], is_secret: Callable[[str], bool]) -> None:
        self._trees, self._view, self._is_secret = trees, view, is_secret
        # The content of each copy, by its place in the sandbox.
        self._copies: dict[Path, bytes] = {}

    def add_hooks(self, folder: Path, levels: int = _HOOK_LEVELS) -> None:
        # A setting that names the home folder itself must not bring in every script that the user has.
        if passes_through(folder, self._trees) or Path.home().resolve().is_relative_to(folder.resolve()):
            return
        with contextlib.suppress(OSError):
            for path in sorted(folder.iterdir()):
                if os.path.isdir(path) and not os.path.islink(path) and levels > 1 and not path.name.startswith("."):
                    self.add_hooks(path, levels - 1)
                elif path.suffix != ".sample":
                    self._add_script(path)

    def add_named_by(self, command: str) -> bool:
        """Returns whether all of them are as the user has them, with no credential taken out."""
        are_whole = [self._add_script(path) for path in _paths_in(command)]
        return all(are_whole)

    def add_text(self, path: Path) -> None:
        if (content := self._read(path)) is not None:
            self._add(path, content)

    def _add_script(self, path: Path) -> bool:
        is_program = os.access(path, os.X_OK)
        content = self._read(path) if is_program or path.suffix in _ENDINGS else None
        # On some disks every file is executable, so that alone does not make it a script.
        if content is None or not (path.suffix in _ENDINGS or _starts_as_program(path, content)):
            return True
        is_new = _place(path) not in self._copies
        is_whole = self._add(path, content)
        if is_new and not content.startswith(b"\x7fELF"):
            for called in _paths_in(os.fsdecode(content)):
                if os.access(called, os.X_OK):
                    is_whole = self._add_script(called) and is_whole
        return is_whole

    def _read(self, path: Path) -> bytes | None:
        """None if the file needs no copy, or may not have one."""
        if not path.is_absolute() or not os.path.isfile(path) or passes_through(path, self._trees):
            return None
        names = {_place(path), path.resolve()}
        if all(is_shown(name, self._view) for name in names) or len(self._copies) >= _MAX_FILES:
            return None
        if any(self._is_secret(str(name)[1:]) or name.parts[1] in ("dev", "proc", "run", "sys") for name in names):
            return None
        with contextlib.suppress(OSError):
            if path.stat().st_size <= _MAX_BYTES:
                return path.read_bytes()
        return None

    def _add(self, path: Path, content: bytes) -> bool:
        copy = content if content.startswith(b"\x7fELF") else os.fsencode(hide_in_text(os.fsdecode(content)))
        self._copies[_place(path)] = self._copies[path.resolve()] = copy
        return copy == content

    def links(self) -> list[Mount]:
        places = [place for place in self._copies if not is_shown(place, self._view)]
        return [Mount("link", str(place), [f"{OWN}/files{place}"]) for place in places]

    def write(self, own: Path) -> None:
        for place, content in self._copies.items():
            copy = Path(f"{own}/files{place}")
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)
            # Git passes over a hook that the user has switched off by its mode.
            copy.chmod(0o700 if os.access(place, os.X_OK) else 0o600)


def _starts_as_program(path: Path, content: bytes) -> bool:
    is_hook = re.match(r"(pre|post|prepare|commit|applypatch|reference)-", path.name)
    return bool(is_hook) or content.startswith((b"#!", b"\x7fELF"))


def _place(path: Path) -> Path:
    """In the sandbox, the home folder is where it really is, whatever links lead there."""
    home = Path.home()
    return Path(os.path.normpath(home.resolve() / path.relative_to(home) if path.is_relative_to(home) else path))


def _paths_in(text: str) -> Iterator[Path]:
    for found in _PATH.finditer(text):
        if not found["sourced"]:
            start, _, rest = found["path"].partition("/")
            yield (Path.home() if start else Path("/")) / rest
