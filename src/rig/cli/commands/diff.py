"""`rig diff`: show what has landed and can still be undone."""

import click

from rig.cli.shared.common import policy_option
from rig.cli.shared.history import open_review
from rig.cli.terminal.live import tell
from rig.cli.terminal.screen import show_diff
from rig.core.basics.errors import RigError
from rig.core.store.records import ChangeSet
from rig.session.diff import Diff
from rig.session.held import Review
from rig.session.named.folder import all_drafts


@click.command("diff")
@click.argument("paths", metavar="[PATH]...", nargs=-1)
@click.option("--last", is_flag=True, help="Only the change set that `rig undo` would take back.")
@click.option("--names", "names_only", is_flag=True, help="Only the paths: A added, M modified, D deleted.")
@click.option("--stat", is_flag=True, help="A line for each path, with how many lines it gains and loses.")
@click.option("--conversation", metavar="ID", help="Only one conversation's changes: `last`, or an id from `rig log`.")
@policy_option
def command(
    paths: tuple[str, ...], last: bool, names_only: bool, stat: bool, conversation: str | None, policy: str | None
) -> None:
    """Show what has changed in your files through rig, and can still be undone.

    Your own edits are left out. With PATH, show only those files or folders. For a draft or a held change set, which
    is not in your files yet, use `rig review`.
    """
    with open_review(policy) as review:
        diff(review, paths, last=last, names_only=names_only, stat=stat, conversation=conversation)


def diff(
    review: Review,
    paths: tuple[str, ...] = (),
    *,
    last: bool = False,
    names_only: bool = False,
    stat: bool = False,
    conversation: str | None = None,
) -> None:
    workspace = review.workspace
    with workspace.store.lock():
        if last:
            change_sets = [each for each in review.next_to_undo() if each.is_noticeable()]
        else:
            change_sets = review.change_sets("landed")
        if conversation is not None:
            change_sets = _of_conversation(change_sets, conversation)
        found = review.diff(change_sets, [workspace.repository.relative(workspace.folder / path) for path in paths])
        text = _text(found, names_only=names_only, stat=stat)
        is_work_waiting = bool(workspace.store.catalogue.ids("held") or all_drafts(workspace.state))
    # After the lock, so that a pager does not hold up the gate.
    if not text:
        tell("No changes to show. Git's bookkeeping and caches are left out." if change_sets else "No changes to show.")
        if is_work_waiting:
            tell("Work that has not landed waits in `rig review`.")
    show_diff(text)


def _text(found: Diff, *, names_only: bool, stat: bool) -> str:
    if names_only:
        return found.names()
    return found.stat() if stat else found.unified()


def _of_conversation(change_sets: list[ChangeSet], name: str) -> list[ChangeSet]:
    known = [each.conversation for each in change_sets if each.is_noticeable()]
    found = set(known[-1:] if name == "last" else [each for each in known if each.endswith(name)])
    if len(found) > 1:
        raise RigError(f"{name!r} fits more than one conversation. Use the whole id, as `rig log` lists it.")
    if not found and name != "last":
        raise RigError(f"nothing that the conversation {name!r} landed is on record. `rig log` lists conversations.")
    return [each for each in change_sets if each.conversation in found]
