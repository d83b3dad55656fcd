"""Runs rig's commands inside the test's process, which is many times quicker than starting one for each."""

import contextlib
from typing import NamedTuple

from click.testing import CliRunner

from rig import RigError, cli


class Finished(NamedTuple):
    code: int
    stdout: str
    stderr: str


def attempt(folder, *arguments):
    """Run `rig ARGUMENTS` in a folder. An error that rig explains gives exit code 1, and any other is raised."""
    with contextlib.chdir(folder):
        result = CliRunner().invoke(cli.rig, arguments)
    if isinstance(result.exception, RigError):
        return Finished(1, result.stdout, f"{result.stderr}rig: {result.exception}\n")
    if result.exception and not isinstance(result.exception, SystemExit):
        raise result.exception
    return Finished(result.exit_code, result.stdout, result.stderr)


def rig(folder, *arguments):
    """Run a command that has to succeed, and return what it printed on stdout."""
    finished = attempt(folder, *arguments)
    assert finished.code == 0, finished.stdout + finished.stderr
    return finished.stdout
