"""Starts one of the programs of `rig.inside` in the sandbox."""

import marshal
import os
import sys
from functools import cache
from pathlib import Path
from typing import Any

from rig.core.sandbox.reader import Reader


@cache
def _source(name: str) -> str:
    return (Path(__file__).parent.parent / "inside" / f"{name}.py").read_text(encoding="utf-8")


def run_inside(reader: Reader, name: str, order: dict[str, Any]) -> list[str]:
    """Returns the fields of its output. Raises GitError if it fails."""
    argv = [os.path.realpath(sys.executable), "-ISB", "-X", "utf8", "-c", _source(name)]
    return os.fsdecode(reader.run(argv, marshal.dumps(order))).split("\0")[:-1]
