"""A user's SQLite database, and commands that work on it."""

import contextlib
import shlex
import sqlite3

ADD_ROWS = """
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count})
INSERT INTO orders SELECT hex(randomblob(40)) FROM n;
"""
CREATE = "CREATE TABLE orders (item);"


def sql(path, script, *, dies=False):
    """A command that runs the script. A program that dies leaves the database's side files behind."""
    end = "os._exit(0)" if dies else "db.close()"
    program = f"import os, sqlite3, sys; db = sqlite3.connect(sys.argv[1]); db.executescript(sys.argv[2]); {end}"
    return shlex.join(["python3", "-Sc", program, path, script])


def create(path, rows, mode="delete"):
    path.parent.mkdir(exist_ok=True)
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.executescript(f"PRAGMA journal_mode = {mode}; {CREATE} {ADD_ROWS.format(count=rows)}")


def sound_rows(path):
    """How many rows there are, or None if the database is damaged."""
    with contextlib.closing(sqlite3.connect(path)) as db:
        try:
            if db.execute("PRAGMA integrity_check").fetchall() != [("ok",)]:
                return None
            return db.execute("SELECT count(*) FROM orders").fetchone()[0]
        except sqlite3.DatabaseError:
            return None
