"""Finds the user's set-up of an agent: what its profile lists, and what that points to.

Only the user's own files can point. Whatever they say, the agent gets no secret file, nothing that its profile
withholds, and nothing by a path that leads through the project.
"""

import contextlib
import fnmatch
import json
import os
import re
import string
from collections.abc import Iterable, Iterator
from pathlib import Path

from rig.core.basics.repository import Repository, passes_through, text_of
from rig.core.basics.state import state_root
from rig.core.guest.documents import items, real_path, require_outside
from rig.core.guest.profile import Profile
from rig.core.guest.program import installation, may_show
from rig.core.policy.rules import Policy
from rig.core.sandbox.view import SYSTEM, Mount, show_installation

# What is larger is shown in place.
_MAX_COPIED_FILES, _MAX_COPIED_BYTES = 1000, 4 << 20
_MAX_DEPTH, _SEARCHED_LEVELS = 12, 6
_SCRIPT = re.compile(r".*\.(sh|bash|zsh|py|[cm]?[jt]s|rb|pl|jar|md)")
_PATH_IN_COMMAND = re.compile(r"""(?<=")[~/$][^"]*(?=")|(?<=')/[^']*(?=')|(?<![^\s=(;&|'"])[~/$][^\s'";&|)]+""")
_PACKAGE_MARKS = ("package.json", "pyproject.toml", "pyvenv.cfg")


class Belongings:
    """`settings` is the data of the user's settings, by their path from `~/`. They are given apart from this."""

    def __init__(
        self, profile: Profile, settings: Iterable[tuple[str, object]], repository: Repository, policy: Policy
    ) -> None:
        self.profile, self._repository, self._policy = profile, repository, policy
        self._trees, self.home = repository.trees, Path.home().resolve()
        self.workspace, self.subfolder = repository.workspace, repository.relative(repository.workspace)
        # The user's file for each place in the sandbox, and what is shown in place.
        self.copies, self.mounts = dict[Path, Path](), list[Mount]()
        self._seen, self._refused = set[Path](), list[Path]()
        self._within = Path("/")
        self._folders = {self.real(name).resolve(): self.inside(name) for name in profile.folders}
        names = [*profile.variable_files, *(file for each in profile.settings.values() for file in each.files)]
        self._settings = [str(self.real(name).resolve()) for name in names]
        for name in profile.overlays:
            self._give(self.inside(name), self.real(name), in_place=True)
        for name in profile.copies:
            self._give(self.inside(name), real_path(self._filled(name), profile))
        for name in profile.memory:
            self.copies.update(self._walk(self.inside(name), self.real(name), self.real(name).resolve(), depth=2))
        for name, data in settings:
            self._follow(data, self.real(name).parent if name.startswith("~/") else self.home)
        for folder in repository.top.parents:
            # It may be the project of another run, whose commands could then point anywhere.
            self._within = Path("/") if self.home.is_relative_to(folder) else folder
            for name in profile.above:
                self._give(folder / name, folder / name)

    def inside(self, name: str) -> Path:
        return self.home / self._filled(name).removeprefix("~/")

    def real(self, name: str) -> Path:
        require_outside(path := real_path(self._filled(name), self.profile), self._trees)
        return path

    def _filled(self, name: str) -> str:
        common = self._repository.common
        main = common.parent if common.name == ".git" else self._repository.top
        for word, folder in {"{folder}": self._repository.workspace, "{repository}": main}.items():
            name = name.replace(word, _as_name(folder, self.profile.longest_name))
        return name

    def label(self, path: Path) -> str:
        return f"~/{path.relative_to(self.home)}" if self.home in path.parents else str(path)

    def left_out(self) -> list[str]:
        given = {each for place in self._seen for each in (place, *place.parents)}
        refused = [path for path in self._refused if path not in self._seen]
        others = [
            real / name
            for real, inside in self._folders.items()
            for name in (sorted(os.listdir(real)) if os.path.isdir(real) else ())
            if inside / name not in given and not self._is_withheld(real / name)
        ]
        return list(dict.fromkeys(map(self.label, (*refused, *others))))

    def _is_withheld(self, real: Path) -> bool:
        names = [real.relative_to(folder).parts[0] for folder in self._folders if folder in real.parents]
        is_listed = any(fnmatch.fnmatchcase(name, pattern) for name in names for pattern in self.profile.withheld)
        return is_listed or any(fnmatch.fnmatchcase(str(real), pattern) for pattern in self._settings)

    def _may_give(self, path: Path, root: Path | None = None) -> bool:
        """`root` is a folder that may be given, which settles what the profile withholds of the paths in it."""
        real = path.resolve()
        names = [str(each / "_" if real.is_dir() else each).lstrip("/") for each in (path, real)]
        is_allowed = os.access(path, os.R_OK) and real.is_relative_to(self._within)
        is_allowed = is_allowed and not any(map(self._policy.is_secret_elsewhere, names))
        if is_allowed and (path != real or not root):
            is_allowed = not passes_through(path, self._trees)
        if is_allowed and not (root and real.is_relative_to(root)):
            holds_private = any(each.is_relative_to(real) for each in [*self._folders, *map(Path, self._settings)])
            is_rigs = real.is_relative_to(state_root()) or state_root().is_relative_to(real)
            is_kernels = real.parts[1:2] in (("proc",), ("dev",), ("sys",), ("run",))
            is_private = holds_private or is_rigs or is_kernels or self._is_withheld(real)
            is_allowed = may_show(real, self._trees) and not is_private
        if not is_allowed:
            self._refused.append(path)
        return is_allowed

    def _give(self, place: Path, path: Path, *, in_place: bool = False) -> None:
        if place in self._seen or place in self.copies or not os.path.exists(path) or not self._may_give(path):
            return
        self._seen.add(place)
        files, size = dict[Path, Path](), 0
        for each, source in () if in_place else self._walk(place, path, path.resolve()):
            files[each], size = source, size + source.stat().st_size
            if in_place := len(files) > _MAX_COPIED_FILES or size > _MAX_COPIED_BYTES:
                break
        if in_place:
            self._show(place, path.resolve())
            return
        self.copies |= files
        for each, source in files.items():
            if source.suffix == ".json" and place == each:
                with contextlib.suppress(ValueError, RecursionError):
                    self._follow(json.loads(source.read_bytes()), path.parent)
            if self.profile.import_reference and source.suffix == ".md":
                for name in re.findall(self.profile.import_reference, text_of(source)):
                    self._point_to_file(name, each.parent, source.resolve().parent)

    def _walk(self, place: Path, path: Path, root: Path, depth: int = 0) -> Iterator[tuple[Path, Path]]:
        """People link a folder of skills, or one skill, to where they keep it. A link in a skill must stay in it."""
        if depth > _MAX_DEPTH or path.name == ".git" or (depth and place in self._seen) or not os.path.exists(path):
            return
        if depth > 1 and not path.resolve().is_relative_to(root):
            self._refused.append(path)
        elif self._may_give(path, root):
            real = path.resolve()
            if real.is_file():
                yield place, real
            elif real.name == "node_modules":
                self._show(place, real)
            elif real.is_dir():
                for name in sorted(os.listdir(real)):
                    yield from self._walk(place / name, real / name, real if depth <= 1 else root, depth + 1)

    def _show(self, place: Path, real: Path) -> None:
        """At its real path, where its secrets can be hidden. What is written there goes with the run."""
        if not any(mount.kind == "overlay" and real.is_relative_to(mount.target) for mount in self.mounts):
            shown, *hidden = show_installation(
                real, self._policy.may_be_secret, self._policy.is_secret_elsewhere, _SEARCHED_LEVELS
            )
            if real.is_dir():
                shown = Mount("overlay", str(real), [str(real)], f"shown-{len(self.mounts)}")
                hidden.append(Mount("hide", str(real / ".git")))
            self.mounts += [shown, *hidden]
        if place != real:
            self.mounts.append(Mount("link", str(place), [str(real)]))

    def _follow(self, node: object, folder: Path, key: str = "") -> None:
        for name, value in items(node):
            self._follow(value, folder, name if isinstance(name, str) else key)
        if isinstance(node, str) and key in self.profile.path_keys:
            for path in self._paths(node.removeprefix("file://"), folder):
                self._give_everywhere(path, in_place=os.path.isdir(path))
        elif isinstance(node, str) and key in self.profile.command_keys:
            for word in dict.fromkeys((node, *_PATH_IN_COMMAND.findall(re.sub(r'"(\$\{?\w+\}?)"', r"\1", node)))):
                for path in self._paths(word, None):
                    self._give_script(path)
        if isinstance(node, str) and self.profile.file_reference:
            for name in re.findall(self.profile.file_reference, node):
                if name.endswith(".md") or key == "prompt":  # Any other may be a key.
                    self._point_to_file(name, folder)

    def _paths(self, text: str, folder: Path | None) -> list[Path]:
        """What a path or pattern stands for, apart from what the sandbox has anyway."""
        variables = {name: str(self.real(usual)) for usual, name in self.profile.moved.items()} | {"HOME": "~"}
        text = re.sub(r"^\$\{?(\w+)\}?", lambda found: variables.get(found[1], found[0]), text)
        text = str(self.home) + text[1:] if text.startswith("~/") else text
        if "\0" in text or not (text.startswith("/") or (folder and text)):
            return []
        path = Path(os.path.normpath(os.path.join(folder or "/", text)))
        there = [*map(Path, (*SYSTEM.split(), "/dev")), *self._trees]
        if any(map(path.is_relative_to, there)) or str(path.parent) in os.get_exec_path():
            return []
        with contextlib.suppress(OSError, ValueError):
            return sorted(path.parent.glob(path.name)) if "*" in path.name else [path] if path.exists() else []
        return []

    def _point_to_file(self, text: str, *folders: Path) -> None:
        """A path is from the first of `folders`. Where the file that names it is a link, it may be from the second."""
        for path in (path for folder in folders for path in self._paths(text, folder) if path.is_file()):
            self._give_everywhere(path)
            if not text.startswith(("/", "~")):
                place = Path(os.path.normpath(folders[0] / text))
                if not any(map(place.is_relative_to, self._trees)):
                    self._give(place, path)

    def _give_script(self, path: Path) -> None:
        """With what it needs around it. A command may also name data, such as a token's file, which is not given."""
        if not path.is_file() or not (_SCRIPT.fullmatch(path.name) or os.access(path, os.X_OK)):
            self._refused.append(path)
        elif self._may_give(path):
            own = [each for each in path.parents if each.parent.resolve() in self._folders]
            package = [each for each in path.parents[:2] if any(os.path.exists(each / mark) for mark in _PACKAGE_MARKS)]
            if own:
                self._give_everywhere(own[0])
            elif package and package[0] != self.home:
                self._give_everywhere(package[0], in_place=True)
                for more in set(installation(path)) - {path}:
                    for each in self._paths(str(more), None):
                        self._give_everywhere(each, in_place=True)
            self._give_everywhere(path)

    def _give_everywhere(self, path: Path, *, in_place: bool = False) -> None:
        """In the sandbox, a folder that the user has moved is at its usual place as well."""
        is_in_overlay = any(mount.kind == "overlay" and path.is_relative_to(mount.target) for mount in self.mounts)
        if not is_in_overlay:
            self._give(path, path, in_place=in_place)
        for real, inside in self._folders.items():
            if real != inside and real in path.parents:
                self._give(inside / path.relative_to(real), path, in_place=in_place)


def _as_name(folder: Path, longest: int) -> str:
    """As the agents make it, in JavaScript's UTF-16. One that is cut ends in Claude Code's hash of the path."""
    units = memoryview(str(folder).encode("utf-16", "replace")).cast("H")[1:]
    name, number, digits = re.sub(r"[^A-Za-z0-9]", "-", "".join(map(chr, units))), 0, ""
    if len(name) <= longest:
        return name
    for unit in units:
        number = (number * 31 + unit) % 2**32
    number = min(number, 2**32 - number)
    while number:
        number, digits = number // 36, (string.digits + string.ascii_lowercase)[number % 36] + digits
    return f"{name[:longest]}-{digits}"
