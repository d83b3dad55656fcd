"""A throwaway PostgreSQL server on loopback, which asks for a password."""

import contextlib
import glob
import os
import secrets
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import click


@contextlib.contextmanager
def serving(port: int) -> Iterator[str]:
    """Gives the URL of an empty database."""
    initdb = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    if not initdb:
        raise click.ClickException("this project needs PostgreSQL's server, whose initdb was not found")
    programs, password = Path(initdb).resolve().parent, secrets.token_hex(12)
    user = "nobody" if os.getuid() == 0 else None  # PostgreSQL refuses to run as root.
    with TemporaryDirectory() as folder:

        def run(program: str, *arguments: str) -> None:
            command = [programs / program, "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        Path(folder, "password").write_text(password)
        if user:
            shutil.chown(folder, user)
            shutil.chown(Path(folder, "password"), user)
        run("initdb", "-U", "shop", "-A", "scram-sha-256", "--pwfile", "password", "--no-sync")
        run("pg_ctl", "start", "-l", "log", "-o", f"-F -h 127.0.0.1 -p {port} -k ''")
        try:
            yield f"postgresql://shop:{password}@localhost:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


def empty(url: str) -> None:
    subprocess.run(
        ["psql", url, "-qc", "DROP SCHEMA public CASCADE; CREATE SCHEMA public"], check=True, capture_output=True
    )
