"""What a change set does to SQLite databases. A database and its side files are one thing."""

from rig.advice.side_files import ENDINGS, main_file, with_side_files
from rig.core.basics.changes import is_file
from rig.core.basics.errors import GitError
from rig.core.basics.sides import Sides
from rig.core.facts.advising import RunScript

# It runs in the sandbox. A database with a log is read from a copy, because reading one writes to it.
_SCRIPT = """
import hashlib, os, shutil, sqlite3, sys
for number, path in enumerate(sys.argv[1:]):
    try:
        logs = [ending for ending in ("-wal", "-journal") if os.path.isfile(path + ending)]
        copy = f"/dev/shm/{number}"
        for ending in ("", *logs):
            (shutil.copyfile if logs else os.symlink)(path + ending, copy + ending)
        database = sqlite3.connect(f"file:{copy}?immutable={int(not logs)}", uri=True)
        tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage").fetchall()
        quoted = ['"' + name.replace('"', '""') + '"' for (name,) in tables if not name.startswith("sqlite_")]
        rows = sum(database.execute(f"SELECT count(*) FROM {name}").fetchone()[0] for name in quoted)
        database.close()
        with open(copy, "rb") as file:
            file.seek(100)  # The header counts checkpoints too.
            print(rows, hashlib.file_digest(file, "sha256").hexdigest())
    except (OSError, sqlite3.Error):
        print(0, f"unreadable-{number}")
"""


def database_of(sides: Sides, path: str) -> str | None:
    """The database that a file is, or is a side file of."""
    main = main_file(path)
    if main == path and (change := sides.changes.get(path)) and change.before and change.before.size % 512:
        return None  # A database is made of whole pages.
    return main if sides.read(main, 16, after=False) == b"SQLite format 3\0" else None


def compare(run_script: RunScript, path: str, new_path: str) -> list[tuple[int, str]]:
    """A database's rows and digest, before and after. Raises GitError if it cannot be looked at."""
    return [(int(rows), digest) for rows, digest in map(str.split, run_script(_SCRIPT, (path, new_path)))]


def only_read(sides: Sides, run_script: RunScript) -> set[str]:
    """The files of databases whose contents stay the same. A mere reader folds the log into the main file."""
    found: set[str] = set()
    sides_changed = [c.path for c in sides.changes.values() if c.path.endswith(ENDINGS) and c.edits]
    for main in set(filter(None, (database_of(sides, path) for path in sides_changed))):
        old, new = (change.before, change.after) if (change := sides.changes.get(main)) else (None, None)
        if change and not (old and new and is_file(new) and old.mode == new.mode):
            continue
        try:
            before, after = compare(run_script, main, main)
        except GitError:
            continue
        if before == after:
            found.update(with_side_files(main))
    return found
