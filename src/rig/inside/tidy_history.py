"""Before an agent starts: leaves only history in its database, and adds that of the drafts which have landed.

Its arguments are the database and the tables that are history. An earlier run may have written anything there.
"""

import contextlib
import os
import shutil
import sqlite3
import sys
from pathlib import Path

# These say nothing about what the file holds.
_PASSING = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_PROTOCOL", "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_NOMEM")


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def keep_only(database: sqlite3.Connection, tables: list[str]) -> None:
    found = database.execute("SELECT type, name FROM sqlite_master").fetchall()
    for kind, name in found:
        if kind in ("trigger", "view"):
            database.execute(f"DROP {kind} IF EXISTS {quoted(name)}")
    for kind, name in found:
        if kind == "table" and name not in tables:
            database.execute(f"DELETE FROM {quoted(name)}")


def add(database: sqlite3.Connection, landed: Path, tables: list[str]) -> None:
    """If the agent was upgraded in between and the tables differ, the draft's database stays where it is."""
    with contextlib.suppress(sqlite3.Error):
        database.execute("ATTACH ? AS landed", [str(landed)])
        try:
            for (name,) in database.execute("SELECT name FROM landed.sqlite_master WHERE type = 'table'").fetchall():
                if name in tables:
                    database.execute(f"INSERT OR IGNORE INTO main.{quoted(name)} SELECT * FROM landed.{quoted(name)}")
        finally:
            database.execute("DETACH landed")
        shutil.rmtree(landed.parent, ignore_errors=True)


def main(file: Path, tables: list[str]) -> None:
    landed = sorted(file.parent.glob(f"landed-*/{file.name}"))
    if landed and not file.exists():
        for part in landed.pop().parent.glob(f"{file.name}*"):
            part.rename(file.with_name(part.name))
    if file.is_symlink():
        file.unlink()
    if not file.exists():
        return
    try:
        with contextlib.closing(sqlite3.connect(file, timeout=20, isolation_level=None)) as database:
            keep_only(database, tables)
            for each in landed:
                add(database, each, tables)
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorname", "").startswith(_PASSING):
            sys.exit(
                f"rig: the agent was not started, because its history cannot be checked now ({str(error)!a}). "
                "End its other runs in this project, see that the disk has room, and try again."
            )
        for part in list(file.parent.glob(f"{file.name}*")):
            part.rename(file.with_name(f"damaged-{os.urandom(3).hex()}-{part.name}"))
        print(f"rig: the agent's history cannot be read ({str(error)!a}), so it was set aside.", file=sys.stderr)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2].split())
