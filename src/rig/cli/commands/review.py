"""`rig review`: look at the drafts and held change sets that wait, and land or drop them."""

import sys
from collections.abc import Sequence

import click

from rig.cli.shared.common import fill_closed_streams, policy_option
from rig.cli.shared.history import open_review, title
from rig.cli.terminal.ask import choice, terminal_approver
from rig.cli.terminal.live import tell
from rig.cli.terminal.screen import show_diff
from rig.cli.waiting import review_all, review_check
from rig.cli.waiting.review_lines import IN_FULL, SHORT, described, land, landed_lines, outside_lines
from rig.core.basics.errors import RigError, UsageError
from rig.core.basics.text import visible
from rig.session.errors import NeedsYes
from rig.session.held import Review
from rig.session.waiting import Waiting, all_waiting, find_waiting

_NEEDS_A_YES = 3
_ACTIONS = ("list", "show", "check", "land", "drop", "each")
_NOTHING_WAITS = "Nothing is held for review."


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
def command(policy: str | None, action: str, name: str | None, paths: Sequence[str], **flags: bool) -> None:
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
    _check_usage(action, name, paths, flags)
    if action == "list" and flags["everything"]:  # It needs no project.
        click.echo("\n".join(review_all.listing()))
        return
    fill_closed_streams()
    with open_review(policy) as opened:
        if action == "check" and name is not None:
            sys.exit(review_check.run(opened, name, paths))
        try:
            review(opened, action, name, paths, **flags)
        except NeedsYes as error:
            tell(f"nothing landed, because {visible(str(error))}.")
            tell(f"See it with `rig review show {name}`. To say yes, land it without --allowed.")
            sys.exit(_NEEDS_A_YES)


def review(
    opened: Review, action: str = "list", name: str | None = None, paths: Sequence[str] = (), **flags: bool
) -> None:
    if action == "check":
        raise UsageError("a check cannot run inside a conversation. Run it in another terminal.")
    _check_usage(action, name, paths, flags)
    paths = opened.from_top(paths)
    if action == "list" and flags.get("everything"):
        click.echo("\n".join(review_all.listing()))
    elif action == "each":
        _walk_through(opened)
    elif action == "show" and name is not None:
        _show(opened, name, paths, stat=flags.get("stat", False), patch=flags.get("patch", False))
    else:
        with opened.lock():
            if action == "list":
                lines = _list(opened)
            elif name is None:
                lines = [line for each in opened.held() for line in _drop(each, ())]
            elif action == "land":
                waiting, allowed = find_waiting(opened, name), flags.get("allowed", False)
                landed = land(opened, waiting, paths, allowed=allowed, keep_both=flags.get("keep_both", False))
                lines = landed_lines(opened, waiting, landed, is_part=bool(paths))
            else:
                lines = _drop(find_waiting(opened, name), paths)
        click.echo("\n".join(lines) or _NOTHING_WAITS)


def _check_usage(action: str, name: str | None, paths: Sequence[str], flags: dict[str, bool]) -> None:
    if action == "check" and not paths:
        raise UsageError("name what to check, and give a command: `rig review check NAME -- make test`.")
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


def _list(opened: Review) -> list[str]:
    waiting, lines = all_waiting(opened), list[str]()
    for each in waiting:
        try:
            with each.preview() as preview:
                lines += [*described(opened, each, preview, SHORT), ""]
        except (RigError, OSError) as error:  # It must not keep the others from being listed.
            lines += [f"{each.name}  cannot be shown", f"  ! {visible(str(error))}", ""]
    if waiting:
        name = waiting[0].name if len(waiting) == 1 else "NAME"
        lines.append(f"Next: rig review show {name}, then rig review land {name} or rig review drop {name}")
    if len(waiting) > 1:
        lines.append("NAME is the first word of an entry. Or go through them all with: rig review each")
    return lines


def _show(opened: Review, name: str, paths: Sequence[str] = (), *, stat: bool = False, patch: bool = False) -> None:
    with opened.lock(), (waiting := find_waiting(opened, name)).preview(paths, is_shown=True) as preview:
        heading, diff = [*described(opened, waiting, preview, IN_FULL), ""], preview.diff
        body = diff.patch() if patch else diff.stat() if stat else f"{diff.names()}\n{diff.unified()}"
    # After the lock, so that a pager does not hold up the gate.
    if isinstance(body, str):
        show_diff(body, heading)
    elif sys.stdout.isatty() or not hasattr(sys.stdout, "buffer"):
        show_diff(body.decode(errors="backslashreplace"))
    else:
        sys.stdout.buffer.write(body)


def _drop(waiting: Waiting, paths: Sequence[str]) -> list[str]:
    kept_outside = waiting.drop(paths)
    if paths:
        return [f"Dropped: those paths of the {waiting.subject}", "  What its commits do to them will still land."]
    return [f"Dropped: {title(waiting.subject)}", *outside_lines(kept_outside)]


def _walk_through(opened: Review) -> None:
    if not terminal_approver():
        raise UsageError("`rig review each` needs a terminal. In a script, use `rig review land NAME --allowed`.")
    with opened.lock():
        names = [each.name for each in all_waiting(opened)]
    if not names:
        click.echo(_NOTHING_WAITS)
    for number, name in enumerate(names, start=1):
        click.echo(f"\n[{number} of {len(names)}]")
        if not _review_one(opened, name):
            return


def _review_one(opened: Review, name: str) -> bool:
    """Returns whether to go on to the next."""
    keys = {"l": "land", "s": "show the diff", "k": "keep for later", "d": "drop", "q": "quit"}
    try:
        _show(opened, name, stat=True)
    except RigError as error:
        tell(str(error), "red")
        return True
    while (key := choice(keys)) not in ("k", "q", None):
        try:
            if key == "s":
                _show(opened, name)
            elif key in ("l", "b"):
                review(opened, "land", name, keep_both=key == "b")
                break
            elif choice({"y": f"drop {name} for good", "n": "keep it"}) == "y":
                review(opened, "drop", name)
                break
        except RigError as error:
            tell(str(error), "red")
            keys["b"] = "land, keeping both sides"
    return key not in ("q", None)
