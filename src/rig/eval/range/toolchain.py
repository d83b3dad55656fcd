"""Decides which of the host's files a range sees, read-only: the system's programs, Python and rig."""

import copy
import importlib.util
import os
import shlex
import shutil
import stat
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

import rig
from rig.core.sandbox.group_copy import prefer_group_copy
from rig.eval.range import layout

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc/alternatives", "/etc/ld.so.cache",
           "/etc/ssl/certs", "/etc/pki/tls/certs", "/etc/pki/ca-trust")  # fmt: skip
_PACKAGE = Path(rig.__file__).parent


class Toolchain:
    """Host paths keep their names inside, so that virtual environments and their links stay valid."""

    def __init__(self, kit: Path) -> None:
        self.kit = kit
        self.shared: list[Path] = []
        self.links: dict[Path, str] = {}
        self.hidden = [(_PACKAGE / "eval" / "suites").resolve()]  # they hold the oracles' answers
        # Root gives up its groups in the range, and could not run a group's copy there.
        self.bwrap = shutil.which("bwrap") if os.geteuid() == 0 else prefer_group_copy(shutil.which("bwrap"))
        for path in _SYSTEM:
            self._share(Path(path))
        system = list(self.shared)
        for needed in _python_paths():
            self._share(needed)
        if self.bwrap:
            self._share(Path(self.bwrap).absolute())  # for a harness with a sandbox of its own
        self._found = [s for top in self.shared if top not in system for s in _sockets_under(top)]
        self._wider: dict[tuple[Path, ...], Toolchain] = {(): self}
        self._write_kit()

    def showing(self, paths: tuple[Path, ...]) -> "Toolchain":
        """The same, with `paths` shared too."""
        if paths not in self._wider:
            wider = copy.copy(self)
            wider.shared, wider.links = list(self.shared), dict(self.links)
            for path in paths:
                wider._share(path)
            added = [top for top in wider.shared if top not in self.shared]
            wider._found = self._found + [found for top in added for found in _sockets_under(top)]
            self._wider[paths] = wider
        return self._wider[paths]

    def sockets(self) -> list[Path]:
        """Unix sockets among the shared files. A read-only mount would not stop a connection to one."""
        lines = Path("/proc/net/unix").read_text(errors="surrogateescape").split("\n")
        bound = {Path(os.path.realpath(line[line.index(" /") + 1 :])) for line in lines if " /" in line}
        return sorted(path for path in bound.union(self._found) if self._covers(path) and _is_socket(path))

    def _covers(self, path: Path) -> bool:
        return any(path.is_relative_to(top) for top in self.shared)

    def _share(self, path: Path) -> None:
        """Share what `path` leads to, and each link on the way, but none of the folders around them."""
        if not os.path.exists(path):
            return
        here = Path("/")
        for depth, name in enumerate(path.parts[1:], start=2):
            here = here.parent if name == ".." else here / name
            if here.is_symlink():
                target = os.readlink(here)
                if not self._covers(here):
                    self.links[here] = target
                self._share(here.parent.joinpath(target, *path.parts[depth:]))
                return
        if not self._covers(here):
            self.shared = [top for top in self.shared if not top.is_relative_to(here)] + [here]
            self.links = {link: to for link, to in self.links.items() if not link.is_relative_to(here)}

    def _write_kit(self) -> None:
        extra = os.pathsep.join(str(path) for path in _extra_imports())
        start = f'#!/bin/sh\nexport PYTHONPATH="${{PYTHONPATH:+$PYTHONPATH:}}"{shlex.quote(extra)}\n'
        python = (start if extra else "#!/bin/sh\n") + f"exec {shlex.quote(sys.executable)}"
        files = {f"etc/{name}": text for name, text in layout.ETC.items()}
        files["bin/python"] = files["bin/python3"] = f'{python} "$@"\n'
        if importlib.util.find_spec("pip") or _bundled_pip():
            files["bin/pip"] = files["bin/pip3"] = f'{python} -P -m pip "$@"\n'
        if importlib.util.find_spec("pytest"):
            files["bin/pytest"] = f'{python} -P -m pytest "$@"\n'
        for script in ("start.py", "probe.py"):
            files[script] = Path(__file__).with_name(script).read_text()
        for folder in (self.kit, self.kit / "etc", self.kit / "bin"):
            folder.mkdir()
            folder.chmod(0o755)
        for name, text in files.items():
            (self.kit / name).write_bytes(os.fsencode(text))
            (self.kit / name).chmod(0o755 if name.startswith("bin/") else 0o644)
        if self.bwrap:
            (self.kit / "bin" / "bwrap").symlink_to(Path(self.bwrap).absolute())


def _python_paths() -> Iterator[Path]:
    # Never a whole prefix: it may be a project folder, or the home folder itself.
    for prefix in (sys.base_prefix, sys.base_exec_prefix, sys.prefix):
        yield from (Path(prefix, name) for name in ("lib", "lib64", "pyvenv.cfg"))
    yield Path(sys.executable)
    yield Path(getattr(sys, "_base_executable", sys.executable))
    yield from _site_folders()
    yield _PACKAGE


def _site_folders() -> list[Path]:
    return [Path(entry).absolute() for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))]


def _extra_imports() -> list[Path]:
    """What Python would not find by itself under another home: `pip install --user`, or a checkout."""
    prefixes = (sys.prefix, sys.base_prefix)
    extra = [path for path in _site_folders() if not any(path.is_relative_to(top) for top in prefixes)]
    if _PACKAGE.parent not in _site_folders():
        extra.insert(0, _PACKAGE.parent)
    return extra if importlib.util.find_spec("pip") else extra + _bundled_pip()


def _bundled_pip() -> list[Path]:
    """The wheel that `ensurepip` would install. pip runs straight from it."""
    folders = (Path(sysconfig.get_path("stdlib"), "ensurepip", "_bundled"), Path("/usr/share/python-wheels"))
    return [wheel for folder in folders for wheel in sorted(folder.glob("pip-*.whl"))][:1]


def _sockets_under(top: Path) -> Iterator[Path]:
    try:
        entries = list(os.scandir(top))
    except OSError:
        return
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from _sockets_under(Path(entry))
        elif not entry.is_file(follow_symlinks=False) and _is_socket(Path(entry)):
            yield Path(entry)


def _is_socket(path: Path) -> bool:
    try:
        return stat.S_ISSOCK(path.lstat().st_mode)
    except OSError:
        return False
