"""Keeps git's index in step with the files that land beside it.

A file gets a new change time when it lands, so git would take it for edited. `git status` mends that, but
`git merge --abort` and `git reset --keep` only refuse.
"""

import os
from collections.abc import Iterator, Mapping

from rig.core.basics.changes import Change, Entry, below, is_file, is_within, parent
from rig.core.basics.files import Files, blob_id
from rig.core.basics.gitindex import Index, read_index
from rig.core.basics.gitobjects import plain_ids
from rig.core.basics.repository import git_folders


def refreshed_indexes(real: Files, steps: list[Change], git: Mapping[str, str]) -> Iterator[tuple[str, Entry, bytes]]:
    """Each index among the steps, with its new text. Call it once they are taken. What is staged stays the same."""
    indexes = {s.path: s.after for s in steps if git.get(s.path) == "index" and s.after and is_file(s.after)}
    files = {s.path: s.after for s in steps if indexes and s.path not in git and s.after and is_file(s.after)}
    if not files:
        return
    own = os.path.relpath(git_folders(real.top).own, real.top)
    for path, index_entry in indexes.items():
        work_tree = "." if parent(path) == own else parent(parent(path))
        landed = {os.fsencode(below(file, work_tree)): file for file in files if is_within(file, work_tree)}
        data = real.read(path)
        # If it differs, the user's git has just written it.
        if blob_id(data) != index_entry.content or not (index := read_index(data)):
            continue
        statuses = {}
        for number, entry in enumerate(index.entries):
            file = landed.get(entry.name)
            if file and _is_as_staged(real, file, files[file], index, number):
                status = real.status(file)
                if status and (status.st_size, status.st_mtime_ns) == (files[file].size, files[file].mtime):
                    statuses[entry.name] = status
        if statuses:
            yield path, index_entry, index.with_statuses(statuses).to_bytes()


def _is_as_staged(real: Files, path: str, landed: Entry, index: Index, number: int) -> bool:
    """Only git knows whether it converts a file's line ends. If it does, it has noted this very file's size."""
    blob = index.entries[number].id.hex()
    return blob == landed.content or (index.noted_size(number) == landed.size and blob in plain_ids(real, path, landed))
