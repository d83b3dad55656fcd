"""How much rig's state grows when a command appends two bytes to a large file.

    python bench/append.py [--megabytes N] [--appends N]

The file is an ignored log, or an untracked data file. Its content is random, so that a store gains nothing by
compressing it or by keeping equal blocks once. Each append is a `rig exec` of its own, and the state is measured once
that has ended. Then `rig undo --all` has to bring back the file as it was.
"""

import argparse
import base64
import hashlib
import itertools
import os
import shutil
import sys
import tempfile
from pathlib import Path

from big_change import make_project
from common import RIG, Goals, compile_rig
from drafts import run

FILES = {"an ignored log": "dev.log", "an untracked data file": "data.csv"}
MAX_GROWTH = 2_000_000


def fill(file: Path, megabytes: int) -> None:
    with file.open("wb") as opened:
        for _ in range(megabytes):
            opened.write(base64.encodebytes(os.urandom(750_000))[:999_999] + b"\n")


def digest(file: Path) -> bytes:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").digest()


def disk_use(folder: Path) -> int:
    return int(run(folder, "du", "-sk", ".").split()[0]) * 1024


def measure(name: str, megabytes: int, appends: int) -> tuple[list[int], bool]:
    """The bytes of state that each append added, and whether undo restored the file."""
    with tempfile.TemporaryDirectory() as folder:
        state = Path(folder, "state")
        os.environ["XDG_STATE_HOME"] = str(state)
        project = make_project(Path(folder, "project"))
        (project / ".gitignore").write_text("*.log\n")
        file = project / name
        fill(file, megabytes)
        original = digest(file)
        run(project, RIG, "exec", "--", "echo warm >> README")
        sizes = [disk_use(state)]
        for _ in range(appends):
            run(project, RIG, "exec", "--", f"echo x >> {name}")
            sizes.append(disk_use(state))
        assert file.stat().st_size == megabytes * 1_000_000 + 2 * appends
        run(project, RIG, "undo", "--all")
        return [after - before for before, after in itertools.pairwise(sizes)], digest(file) == original


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=300)
    parser.add_argument("--appends", type=int, default=5)
    options = parser.parse_args()
    if options.megabytes < 1 or options.appends < 2:
        parser.error("it needs at least 1 megabyte and 2 appends.")
    # Enough for a store that keeps every version whole, beside the file and the view's copy.
    needed = (options.appends + 4) * options.megabytes * 1_000_000
    if shutil.disk_usage(tempfile.gettempdir()).free < needed:
        sys.exit(f"This needs {needed / 1e9:.1f} GB free in {tempfile.gettempdir()}. Point TMPDIR at a larger disk.")
    compile_rig()
    goals = Goals(f"{options.megabytes} MB in", "What", "Result", "Of the file's size")
    for kind, name in FILES.items():
        (first, *later), is_restored = measure(name, options.megabytes, options.appends)
        for what, added in (("the first append adds", first), (f"the next {len(later)} each add at most", max(later))):
            cells = (f"{added / 1e6:.2f} MB", f"{added / 1e6 / options.megabytes:.2%}")
            goals.row(kind, what, *cells, goal=f"under {MAX_GROWTH / 1e6:.0f} MB", met=added < MAX_GROWTH)
        goals.row(kind, "undo restores it", "yes" if is_restored else "no", "", goal="yes", met=is_restored)
    sys.exit(0 if goals.all_met else 1)


if __name__ == "__main__":
    main()
