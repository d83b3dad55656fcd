"""A settings file is secret if the user has put a secret in it that git's index lacks, as it lacks an ignored file's.

Whether git tracks the file does not count, since a call can add a path to the index.
"""

import contextlib
import json
import os
import time
from collections.abc import Collection, Iterator

from rig.core.basics.changes import name_of, names_in, parent
from rig.core.basics.errors import GitError
from rig.core.basics.files import Files, blob_id
from rig.core.basics.repository import stamp_of, text_of
from rig.core.basics.settings_files import max_size, secrets_in, text_in
from rig.core.facts.survey import Survey
from rig.core.git.program import Git, pathspecs
from rig.core.policy.rules import Policy
from rig.core.store.ledger import USERS
from rig.core.workspace import Workspace

# It saves each start from reading the files again. It has the stamp of each, and for a secret one the index's too.
_MEMO, _VERSION = "settings-read.json", 2
# A file that is newer than this may change again and keep its stamp.
_TICK, _UNSURE = 20_000_000, "unsure"


def find_secret_settings(workspace: Workspace, survey: Survey, real: Files) -> None:
    """Brings `survey.found` up to date, and has the policy count those files as secret."""
    workspace.policy.found_secrets, top = survey.found, workspace.repository.top
    index = str(stamp_of(workspace.repository.git_folder / "index"))
    if not (waiting := survey.unread | (survey.found if index != survey.index_stamp else set())):
        return
    memo, now = _read_memo(workspace), time.time_ns()
    stamps = {path: stamp for path in waiting if (stamp := _stamp(f"{top}/{path}", now))}
    secret = {path for path in stamps if memo.get(path) == stamps[path] + index}
    if new := {path for path in stamps.keys() - secret if memo.get(path) != stamps[path]}:
        values = {path: found for path in new if (found := _users_secrets(workspace, real, path))}
        for path, staged in _in_index(workspace, real, values):
            values[path] = values[path].difference(secrets_in(path, staged))
        secret.update(path for path in values if values[path])
        memo = {path: stamp for path, stamp in memo.items() if path in survey.settings and path not in new}
        memo |= {path: stamps[path] + (index if path in secret else "") for path in new if stamps[path] != _UNSURE}
        with contextlib.suppress(OSError):
            (workspace.state / _MEMO).write_text(json.dumps({"version": _VERSION, "files": memo}))
    # In this order, no other thread misses a secret file.
    survey.found.update(secret)
    survey.found.difference_update(waiting - secret)
    survey.unread, survey.index_stamp = set(), index


def holds_secret(policy: Policy, path: str, place: str) -> bool:
    """For a file outside the project, which git is not asked about. `path` is as the policy's patterns see it."""
    if policy.settings_among(parent(path), [name_of(path)]) and os.path.isfile(place):
        with contextlib.suppress(OSError), open(place, "rb") as file:
            return os.path.getsize(place) <= max_size(path) and bool(secrets_in(path, file.read()))
    return False


def _read_memo(workspace: Workspace) -> dict[str, str]:
    with contextlib.suppress(ValueError, LookupError, TypeError):
        memo = json.loads(text_of(workspace.state / _MEMO))
        return dict(memo["files"]) if memo["version"] == _VERSION else {}
    return {}


def _stamp(place: str, now: int) -> str:
    """Empty for what is gone or too large. A file in a locked folder has to be read."""
    try:
        status = os.lstat(place)
    except OSError as error:
        return "" if isinstance(error, FileNotFoundError | NotADirectoryError) else _UNSURE
    if status.st_size > max_size(place):
        return ""
    return _UNSURE if now - status.st_ctime_ns < _TICK else f"{status.st_ino} {status.st_ctime_ns}"


def _users_secrets(workspace: Workspace, real: Files, path: str) -> set[str]:
    """Without those that a call wrote there."""
    try:
        content = real.read(path, max_size(path)) if real.is_file(path) else b""
    except (FileNotFoundError, PermissionError):
        return set()  # A command cannot read it either.
    if not (found := set(secrets_in(path, content))):
        return set()
    key, store = (path, blob_id(content)), workspace.store
    if (written := store.ledger.written([key]).get(key, USERS)).by == "user":
        return found
    earlier = store.blobs.read(written.over, max_size(path)) if written.over else b""
    if earlier is None:
        return found
    text = text_in(earlier)
    return {each for each in found if each in text}


def _in_index(workspace: Workspace, real: Files, paths: Collection[str]) -> Iterator[tuple[str, bytes]]:
    """What `git show :PATH` would print in any case. If git cannot say, there is nothing."""
    with contextlib.closing(workspace.store.git.readers.on_real_files()) as reader:
        for place in workspace.store.git.places_of(paths, real) if paths else ():
            with contextlib.suppress(GitError):
                names, git = names_in(place.work_tree, paths), Git(reader, str(real.top / place.folder))
                rows = (row.partition("\t") for row in git.fields("ls-files", "-sz", "--full-name", *pathspecs(names)))
                blobs = {names[name]: about.split()[1] for about, _, name in rows if name in names}
                texts = dict(git.contents(sorted(set(blobs.values())))) if blobs else {}
                yield from ((path, texts.get(blob, b"")[: max_size(path)]) for path, blob in blobs.items())
