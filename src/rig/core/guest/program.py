"""Finds an agent's program, and what else of its installation it needs: never the settings or keys around it."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from rig.core.basics.errors import RigError
from rig.core.basics.repository import passes_through, text_of
from rig.core.guest.profile import Profile
from rig.core.sandbox.view import trusted_program, trusted_shell

# It is started by the name that the user has for it, which a version manager's shim goes by. Where the way from that
# name to the program leads through a folder that the sandbox does not show, it is started by its real path.
_START = 'program=$1; [ -x "$program" ] || program=$2; shift 2; exec {terminal}"$program" "$@"'


class Program(Struct, frozen=True):
    found: Path
    shown: list[Path]

    def argv(self, arguments: Sequence[str], trees: Sequence[Path], *, takes_terminal: bool) -> list[str]:
        """With `takes_terminal`, its input becomes its controlling terminal, so that Ctrl-C and resizing reach it."""
        setsid = trusted_program("setsid", trees) if takes_terminal else ""
        if setsid is None:
            raise RigError("an interactive agent needs the program setsid. Install util-linux.")
        script = _START.format(terminal='"$0" -c ' if setsid else "")
        names = [setsid or "rig", str(self.found), str(self.found.resolve())]
        return [trusted_shell(trees), "-c", script, *names, *arguments]


def find_program(name: str, profile: Profile | None, trees: Sequence[Path]) -> Program:
    """Only a program with no profile may be the workspace's own, and only by its path. It gets no key and no model."""
    folders = [""] if "/" in name else os.get_exec_path()
    candidates = [Path(os.path.abspath(os.path.join(folder, name))) for folder in folders]
    programs = [path for path in candidates if os.path.isfile(path) and os.access(path, os.X_OK)]
    fix = f" Install it: {profile.install}" if profile and profile.install else " Check its name, or give its path."
    if not programs:
        raise RigError(f"{name} is not {'a program that can be run' if '/' in name else 'on PATH'}.{fix}")
    found = next((path for path in programs if not passes_through(path, trees)), None)
    if found:
        more = [Path(path).expanduser() for path in (profile.shows if profile else ())]
        if profile and profile.installation_mark:
            more += [each for each in found.resolve().parents[:2] if (each / profile.installation_mark).is_file()]
        needed = [path.resolve() for path in (*installation(found.resolve()), *more) if path.exists()]
        needed = [path for path in needed if may_show(path, trees)]
        return Program(found, [path for path in dict.fromkeys(needed) if set(needed).isdisjoint(path.parents)])
    if profile or "/" not in name:
        advice = "Install it outside the project." if profile else "To run it all the same, give its path."
        raise RigError(f"{programs[0]} is in the workspace, where an agent could have changed it. {advice}")
    return Program(programs[0], [])


def installation(real: Path) -> Iterator[Path]:
    # The outermost, since npm puts a package's dependencies beside it.
    if packages := [folder for folder in real.parents if folder.name == "node_modules"]:
        yield packages[-1]
    elif ((prefix := real.parent.parent) / "pyvenv.cfg").is_file():
        yield prefix
        # Its interpreter may be a copy, which still needs the library of the one that it was made from.
        if home := re.search(r"(?m)^home *= *(/.*)$", text_of(prefix / "pyvenv.cfg")):
            yield Path(home[1].strip()).parent / "lib"
        yield from _with_library((prefix / "bin" / "python").resolve())
    else:
        yield from _with_library(real)


def _with_library(program: Path) -> Iterator[Path]:
    yield program
    if program.parent.name == "bin" and program.name.startswith("python"):
        yield program.parent.parent / "lib"


def may_show(path: Path, trees: Sequence[Path]) -> bool:
    holds_private = any(each.is_relative_to(path) for each in (Path.home().resolve(), Path("/tmp"), *trees))
    return not holds_private and not passes_through(path, trees)
