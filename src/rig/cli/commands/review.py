"""`rig review`: look at the drafts and held change sets that wait, and land or drop them."""

import sys
from collections.abc import Sequence
from typing import Any

import click

from rig.cli.shared.common import fill_closed_streams, policy_option
from rig.cli.shared.history import open_review, title
from rig.cli.terminal.ask import choice, terminal_approver
from rig.cli.terminal.live import tell
from rig.cli.terminal.screen import show_diff, some
from rig.cli.waiting import review_all, review_check, review_drafts, review_held
from rig.cli.waiting.patch import patch_of
from rig.core.basics.errors import RigError, UsageError
from rig.core.basics.text import visible
from rig.core.store.records import ChangeSet
from rig.session.diff import Diff
from rig.session.errors import NeedsYes
from rig.session.held import Review
from rig.session.named.folder import NamedDraft, all_drafts

_MIN_ID, _NEEDS_A_YES = 3, 3
_ACTIONS = ("list", "show", "check", "land", "drop", "each")
_NOTHING_WAITS = "Nothing is held for review."
Waiting = NamedDraft | ChangeSet


def _complete_action(_context: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
    return [action for action in _ACTIONS if action.startswith(start)]


@click.command("review")
@click.argument("action", metavar=f"[{'|'.join(_ACTIONS)}]", default="list", shell_complete=_complete_action)
@click.argument("name", metavar="[NAME]", required=False)
@click.argument("paths", metavar="[PATH... | -- COMMAND...]", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="List every project's. With drop: every held change set.")
@click.option("--stat", is_flag=True, help="With show: a line for each file, in place of the diff.")
@click.option("--patch", is_flag=True, help="With show: only a patch, which `git apply` takes.")
@click.option("--allowed", is_flag=True, help="With land: only if it needs no yes. Otherwise exit with 3.")
@click.option("--keep-both", is_flag=True, help="With land: where it conflicts with your edits, keep both sides.")
@policy_option
def command(policy: str | None, **given: Any) -> None:
    """Look at the work that waits for you, and land it or drop it.

    Two things can wait. A draft is a private copy of the project that an agent has worked in. A held change set is
    what one command or edit would have changed, had it got your yes. Neither is in your files until you land it.

    \b
      rig review                    list what waits
      rig review --all              the same for every project, from any folder
      rig review show NAME          see what it would change
      rig review check NAME -- CMD  run your tests on it, merged with your own work
      rig review land NAME          say yes, and put it in your files
      rig review drop NAME          throw it away
      rig review each               go through all of it, one by one

    NAME is a draft's name or a held change set's id, as the list shows them. With PATH, show only those files, or
    land or drop only those files of a draft.

    A check changes nothing, and exits with its command's code. The review then shows the result, and says when it
    has gone stale.
    """
    if given["action"] == "check":
        sys.exit(_check(policy, **given))
    if given["action"] == "list" and given["everything"]:
        _check_usage("list", given["name"], given)
        click.echo("\n".join(review_all.listing()))
        return
    with open_review(policy) as waiting:
        try:
            review(waiting, **given)
        except NeedsYes as error:
            tell(f"nothing landed, because {visible(str(error))}.")
            tell(f"See it with `rig review show {given['name']}`. To say yes, land it without --allowed.")
            sys.exit(_NEEDS_A_YES)


def _check(policy: str | None, action: str, name: str | None, paths: Sequence[str], **flags: bool) -> int:
    if name is None or not paths:
        raise UsageError("name what to check, and give a command: `rig review check NAME -- make test`.")
    _check_usage(action, name, flags)
    fill_closed_streams()
    with open_review(policy) as waiting:
        with waiting.workspace.store.lock():
            found = _find(waiting, name)
        return review_check.run(waiting, name, found, paths)


def review(
    waiting: Review, action: str = "list", name: str | None = None, paths: Sequence[str] = (), **flags: bool
) -> None:
    _check_usage(action, name, flags)
    workspace = waiting.workspace
    paths = [workspace.repository.relative(workspace.folder / path) for path in paths]
    if action == "check":
        raise UsageError("a check cannot run inside a conversation. Run it in another terminal.")
    if action == "list" and flags.get("everything"):
        click.echo("\n".join(review_all.listing()))
    elif action == "each":
        _walk_through(waiting)
    elif action == "show" and name is not None:
        _show(waiting, name, paths, stat=flags.get("stat", False), patch=flags.get("patch", False))
    else:
        with workspace.store.lock():
            if action == "list":
                lines = _list(waiting)
            elif name is None:
                dropped = [line for each in waiting.change_sets("held") for line in _drop(waiting, each, ())]
                lines = dropped or [_NOTHING_WAITS]
            elif action == "land":
                lines = _land(waiting, _find(waiting, name), paths, flags)
            else:
                lines = _drop(waiting, _find(waiting, name), paths)
        click.echo("\n".join(lines))


def _check_usage(action: str, name: str | None, flags: dict[str, bool]) -> None:
    if action not in _ACTIONS:
        raise UsageError(
            f"{action[:60]!r} is not one of {', '.join(_ACTIONS)}. A name comes after that: `rig review show NAME`."
        )
    if flags.get("everything") and (action not in ("list", "drop") or name is not None):
        raise UsageError("--all takes no name, and goes only by itself or with drop: `rig review drop --all`.")
    for flag, its_action in (("keep_both", "land"), ("allowed", "land"), ("stat", "show"), ("patch", "show")):
        if flags.get(flag) and action != its_action:
            option = "--" + flag.replace("_", "-")
            raise UsageError(f"{option} goes only with {its_action}: `rig review {its_action} NAME {option}`.")
    if flags.get("stat") and flags.get("patch"):
        raise UsageError("choose one of --stat and --patch.")
    if action in ("list", "each") and name is not None:
        raise UsageError(f"{action} takes no name. To see one draft or change set, use `rig review show NAME`.")
    if action not in ("list", "each") and name is None and not flags.get("everything"):
        raise UsageError(f"name a change set or a draft: `rig review {action} NAME`. `rig review` lists them.")


def _find(waiting: Review, name: str) -> Waiting:
    store = waiting.workspace.store
    drafts = {draft.name: draft for draft in all_drafts(store.state)}
    if name in drafts:
        return drafts[name]
    found = [set_id for set_id in store.catalogue.ids("held") if set_id.endswith(name)]
    if not found:
        raise RigError(f"no held change set has the id {name!r}, and no draft has that name. `rig review` lists them.")
    if len(found) > 1 or len(name) < _MIN_ID:
        fitting = some([store.catalogue.short_id(set_id) for set_id in found])
        raise RigError(f"{name!r} is too short to name one change set. Give all of the id: it fits {fitting}.")
    return store.catalogue.load(found[0])


def _list(waiting: Review) -> list[str]:
    drafts = all_drafts(waiting.workspace.state)
    summaries = [review_drafts.summary(waiting, draft) for draft in drafts]
    held = waiting.change_sets("held")
    names = [draft.name for draft in drafts] + [review_held.name_of(waiting, change_set) for change_set in held]
    if not names:
        return [_NOTHING_WAITS]
    summaries += [review_held.summary(waiting, change_set) for change_set in held]
    lines = [line for summary in summaries for line in (*summary, "")]
    name = names[0] if len(names) == 1 else "NAME"
    lines.append(f"Next: rig review show {name}, then rig review land {name} or rig review drop {name}")
    if len(names) > 1:
        lines.append("NAME is the first word of an entry. Or go through them all with: rig review each")
    return lines


def _show(waiting: Review, name: str, paths: Sequence[str], *, stat: bool = False, patch: bool = False) -> None:
    def render(diff: Diff) -> str | bytes:
        return patch_of(diff) if patch else diff.stat() if stat else f"{diff.names()}\n{diff.unified()}"

    with waiting.workspace.store.lock():
        found = _find(waiting, name)
        if isinstance(found, ChangeSet):
            lines, body = review_held.details(waiting, found), render(waiting.diff([found], paths))
        else:
            with review_drafts.reviewer(waiting, found).preview(paths, is_shown=True) as preview:
                lines = [*review_drafts.story(found, in_full=True), *review_drafts.outlook(waiting, found, preview)]
                body = render(preview.diff)
    # After the lock, so that a pager does not hold up the gate.
    if isinstance(body, str):
        show_diff(body, heading=[*lines, ""])
    elif sys.stdout.isatty() or not hasattr(sys.stdout, "buffer"):
        show_diff(body.decode(errors="backslashreplace"))
    else:
        sys.stdout.buffer.write(body)


def _land(waiting: Review, found: Waiting, paths: Sequence[str], flags: dict[str, bool]) -> list[str]:
    allowed, keep_both = flags.get("allowed", False), flags.get("keep_both", False)
    if isinstance(found, NamedDraft):
        return review_drafts.land(waiting, found, paths, allowed=allowed, keep_both=keep_both)
    _require_whole(paths)
    return review_held.land(waiting, found, allowed=allowed, keep_both=keep_both)


def _drop(waiting: Review, found: Waiting, paths: Sequence[str]) -> list[str]:
    if isinstance(found, NamedDraft):
        reviewed = review_drafts.reviewer(waiting, found)
        reviewed.drop(paths)
        if paths:
            return [f"Dropped: those paths of the draft {found.name}", "  What its commits do to them will still land."]
        return [f"Dropped: draft {found.name}", *review_drafts.outside_lines(reviewed.kept_outside)]
    _require_whole(paths)
    waiting.drop(found)
    return [f"Dropped: {title(found)}"]


def _require_whole(paths: Sequence[str]) -> None:
    if paths:
        raise UsageError(
            "a held change set is landed or dropped whole. To take some of its files, use "
            "`rig review show NAME PATH --patch | git apply`."
        )


def _walk_through(waiting: Review) -> None:
    if not terminal_approver():
        raise UsageError("`rig review each` needs a terminal. In a script, use `rig review land NAME --allowed`.")
    store = waiting.workspace.store
    with store.lock():
        names = [draft.name for draft in all_drafts(store.state)]
        names += map(store.catalogue.short_id, store.catalogue.ids("held"))
    if not names:
        click.echo(_NOTHING_WAITS)
    for number, name in enumerate(names, start=1):
        click.echo(f"\n[{number} of {len(names)}]")
        if not _review_one(waiting, name):
            return


def _review_one(waiting: Review, name: str) -> bool:
    """Returns whether to go on to the next."""
    keys = {"l": "land", "s": "show the diff", "k": "keep for later", "d": "drop", "q": "quit"}
    try:
        _show(waiting, name, (), stat=True)
    except RigError as error:
        tell(str(error), "red")
        return True
    while (key := choice(keys)) not in ("k", "q", None):
        try:
            if key == "s":
                _show(waiting, name, ())
            elif key in ("l", "b"):
                review(waiting, "land", name, keep_both=key == "b")
                break
            elif choice({"y": f"drop {name} for good", "n": "keep it"}) == "y":
                review(waiting, "drop", name)
                break
        except RigError as error:
            tell(str(error), "red")
            keys["b"] = "land, keeping both sides"
    return key not in ("q", None)
