"""Has the program in `inside/` merge texts, commits and the index, in the sandbox."""

import contextlib
import json
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from rig.core.basics.changes import Change
from rig.core.basics.errors import RigError
from rig.core.basics.state import private_folder, remove_tree
from rig.core.sandbox.box import OWN, Sandbox
from rig.core.sandbox.draft import Draft
from rig.core.sandbox.gitconfig import READER_VARIABLES
from rig.core.sandbox.merging.inside.plan import BeforeAndAfter, GitMerged, MergePlan, TextSides
from rig.core.sandbox.merging.work import Work
from rig.core.sandbox.process import Streams

_PROGRAM = Path(__file__).with_name("inside")
_START = f"import sys; sys.path.append('{OWN}/merge'); from inside.main import main; main()"
_SPARE = "/run/rig-spare"


class TextMerge(NamedTuple):
    """The user's text is at `path`. The other two sides have other paths only if the file was moved."""

    path: str
    before: Change
    after: Change
    # Whether both sides' lines go in where they clash, with no markers.
    takes_both: bool = False


class ToMerge(Struct, frozen=True):
    spare_branch: str
    spare_objects: Path | None
    texts: list[TextMerge] = []
    # Whether the user has changed git's state too, so that commits, refs and the index have to be merged.
    merges_git: bool = False
    busy_branches: list[str] = []


class GitMerger:
    def __init__(self, require_sandbox: Callable[[], Sandbox], git_program: str | None) -> None:
        self._require_sandbox, self._git_program = require_sandbox, git_program

    def merge(self, draft: Draft, work: Work, wanted: ToMerge) -> GitMerged:
        sandbox, repository = self._require_sandbox(), work.repository
        folder = private_folder(sandbox.own / "merge")

        def show(change: Change, *, after: bool) -> str:
            """Put one side of a file where the program can read it."""
            entry, name = change.after if after else change.before, str(len(os.listdir(folder)))
            content = work.versions.content(change.path, entry, after=after) if entry else ()
            with (folder / name).open("wb") as file:
                file.writelines(content or ())  # With no base, all of the file counts as a clash.
            return f"{OWN}/merge/{name}"

        try:
            shutil.copytree(_PROGRAM, folder / "inside", ignore=shutil.ignore_patterns("__pycache__"))
            index = None
            if work.index and work.index.matters:
                index = BeforeAndAfter(show(work.index, after=False), show(work.index, after=True))
            plan = MergePlan(
                top=str(repository.top),
                texts=[
                    TextSides(each.path, show(each.before, after=False), show(each.after, after=True), each.takes_both)
                    for each in wanted.texts
                ],
                work=work.in_git(),
                index_files=index,
                merges_git=wanted.merges_git,
                busy_branches=wanted.busy_branches,
                spare_objects=f"{_SPARE}{repository.common}/objects" if wanted.spare_objects else "",
                spare_branch=wanted.spare_branch,
            )
            return self._run_script(sandbox, draft, json.dumps(plan), wanted.spare_objects)
        finally:
            remove_tree(folder)

    def _run_script(self, sandbox: Sandbox, draft: Draft, plan: str, spare_objects: Path | None) -> GitMerged:
        output = bytearray()
        streams = Streams(lambda stream, data: output.extend(data if stream == 1 else b""), converses=True)
        argv = [os.path.realpath(sys.executable), "-ISB", "-c", _START]
        environment = {
            "PATH": f"{os.path.dirname(self._git_program or os.defpath)}:{os.defpath}",
            "HOME": sandbox.environment["HOME"],
            **READER_VARIABLES,
        }
        trees = draft.trees(sandbox)
        if spare_objects:
            trees += sandbox.overlays([spare_objects], None, at=_SPARE)
        with contextlib.closing(sandbox.start_clean(argv, trees, streams, environment)) as process:
            process.send(f"{plan}\n".encode())
            process.attend(until=lambda: False)
        if process.exit().code and output:
            cause = output.decode(errors="replace").strip()
            raise RigError(f"nothing landed, because of {cause}. Check that git works in the project, and try again")
        if process.exit().code:
            raise RigError("git could not merge it with what has changed since. That takes git 2.38 or later")
        return msgspec.convert(json.loads(output), GitMerged)
