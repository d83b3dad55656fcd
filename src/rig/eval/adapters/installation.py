"""Finds a harness on the host, and the paths that it needs to run: never the settings or keys around them."""

import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from rig.core.basics.errors import RigError
from rig.eval.range import layout


class Installation(NamedTuple):
    shown: list[Path]
    path: str  # PATH in the range


def find(programs: Iterable[str], shows: tuple[str, ...]) -> Installation:
    shown = [Path(path) for path in shows]
    for path in shown:
        if not path.exists():
            raise RigError(f"{path}, which the adapter shows, does not exist")
        if Path.home().resolve().is_relative_to(path.resolve()):
            raise RigError(f"the adapter shows {path}, which holds your home folder")
    started = []
    for file in map(_which, programs):
        real = file.resolve()
        started.append(file)
        shown += [file, *_package(real)]
        if interpreter := _interpreter(real):
            started.append(interpreter)
            # Never a whole prefix: it may be ~/.local, or the home folder itself.
            shown += [interpreter, interpreter.resolve().parent.parent / "lib"]
    # Of these folders the range sees only the programs above.
    folders = [str(path.parent) for path in started if str(path.parent) not in layout.SYSTEM_PATH.split(":")]
    return Installation(shown, ":".join([f"{layout.KIT}/bin", *dict.fromkeys(folders), layout.SYSTEM_PATH]))


def _which(program: str) -> Path:
    if not (found := shutil.which(program)):
        raise RigError(f"{program} is not {'a program' if '/' in program else 'on PATH'}")
    return Path(os.path.abspath(found))


def _package(real: Path) -> Iterator[Path]:
    # The outermost, since npm puts a package's dependencies beside it.
    yield from [folder for folder in real.parents if folder.name == "node_modules"][-1:]
    if ((venv := real.parent.parent) / "pyvenv.cfg").is_file():
        yield from (venv / name for name in ("pyvenv.cfg", "lib", "lib64"))
        yield from (venv / "bin").glob("python*")
        yield (venv / "bin" / "python").resolve().parent.parent / "lib"


def _interpreter(script: Path) -> Path | None:
    with script.open("rb") as file:
        line = file.readline(4096)
    if not line.startswith(b"#!"):
        return None
    words = [word for word in os.fsdecode(line[2:]).split() if not word.startswith("-") and "=" not in word]
    names = [word for word in words if Path(word).name != "env"]
    return _which(names[0]) if names else None
