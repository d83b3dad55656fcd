"""`rig undo`: take back what has landed."""

from collections.abc import Iterator

import click

from rig.cli.common import policy_option
from rig.cli.history import History, listed, title
from rig.cli.screen import counted, some
from rig.core.errors import RigError
from rig.core.files import Files
from rig.core.text import one_line
from rig.core.types import Change, Entry
from rig.workspace.apply import open_for_writing
from rig.workspace.diff import is_noticeable, shape
from rig.workspace.git import staged
from rig.workspace.plan import EDITED
from rig.workspace.record import Record
from rig.workspace.store import Conflict, Store


@click.command("undo")
@click.option("--all", "everything", is_flag=True, help="Take back every change set that can still be undone.")
@click.option("--keep-edited", is_flag=True, help="Leave the paths that were edited since, and undo the rest.")
@policy_option
def command(everything: bool, keep_edited: bool, policy: str | None) -> None:
    """Take back the last change set that landed. A later edit is never overwritten."""
    with History(policy) as history:
        undo(history, everything=everything, keep_edited=keep_edited)


def undo(history: History, *, everything: bool = False, keep_edited: bool = False) -> None:
    store, report = history.store, list[str]()
    try:
        with store.lock():
            steps = list(_steps(history, everything))
            _rehearse(store, steps, keep_edited)
            for record, noticeable in steps:
                paths = listed(record)
                history.journal("undo", record, keep_edited=keep_edited)
                kept = store.undo(record, keep_edited=keep_edited or not noticeable)
                if noticeable:
                    back = [path for path in paths if path not in kept]
                    report.append(f"Undid: {title(record)}")
                    report += [f"  took back the changes to {some(back)}"] * bool(back)
                    report += [f"  kept your edits to {some(kept, 20)}"] * bool(kept)
            if steps and not report:
                report.append(f"Undid {counted(len(steps), 'change set')} of caches, file times or git's index.")
            report = report or ["Nothing to undo."]
    except Conflict as conflict:
        done = "The rest was not undone" if report else "Nothing was undone"
        fix = f"Run `rig undo {'--all ' * everything}--keep-edited` to leave these paths alone and undo the rest."
        if not str(conflict).endswith(EDITED):
            fix = "Mend that, and try again."
        raise RigError(f"{one_line(str(conflict), 2000)}.\n{done}. {fix}") from conflict
    finally:
        for line in report:
            click.echo(line)


def _steps(history: History, everything: bool) -> Iterator[tuple[Record, bool]]:
    """Newest first, each with whether a person would notice it. A mere `git status` must not use up an undo."""
    for set_id in reversed(history.store.ids("landed")):
        record = history.store.load(set_id)
        yield record, (noticeable := is_noticeable(history.store, record))
        if noticeable and not everything:
            return


def _rehearse(store: Store, steps: list[tuple[Record, bool]], keep_edited: bool) -> None:
    """Raise the conflict that a later step would meet, before the first one changes anything.

    The store checks each step again. This only keeps several steps from stopping half way.
    """
    # What the earlier steps will have put at a path, and the change set that has its content.
    will_be: dict[str, tuple[Entry | None, Record]] = {}
    edited, busy = set[str](), set[str]()
    with Files(store.repository.workspace) as real:

        def entry(path: str) -> Entry | None:
            return will_be[path][0] if path in will_be else real.describe(path)

        def is_as_left(change: Change, record: Record) -> bool:
            now, sides = entry(change.path), (change.before, change.after)
            if not change.matters or shape(now) in map(shape, sides):
                return True
            if not now or record.git.get(change.path) != "index":
                return False
            blob = store.blobs(will_be[change.path][1]) / now.content if change.path in will_be else None
            digest = staged(blob.read_bytes() if blob and blob.is_file() else real.read(change.path))
            blobs = (store.blobs(record) / side.content for side in sides if side)
            return any(blob.is_file() and staged(blob.read_bytes()) == digest for blob in blobs)

        for record, noticeable in steps if len(steps) > 1 else ():
            changes, theirs = record.undoing(real)
            blocked = [path for path in theirs if entry(path)]
            for change in changes:
                above = entry(change.path.rpartition("/")[0] or ".")
                if not is_as_left(change, record) or (not change.before and shape(above) != ("folder",)):
                    blocked.append(change.path)
                    continue
                if not change.matters:
                    continue
                if change.path not in will_be and open_for_writing(real, change):
                    busy.add(change.path)
                will_be[change.path] = (change.after, record)
            edited.update(path for path in blocked if noticeable and not record.is_minor(path))
    if edited and not keep_edited:
        raise Conflict(sorted(edited), EDITED)
    if busy:
        raise Conflict(sorted(busy), "open for writing in another program")
