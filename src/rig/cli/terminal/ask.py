"""Puts a question to the person at the terminal.

No more than a screen is written at a time, and a yes counts only once the last screen has been shown.
"""

import contextlib
import itertools
import os
import re
import sys
import termios
from collections.abc import Callable, Iterable, Iterator, Mapping

from rig.cli.terminal.live import live
from rig.cli.terminal.screen import counted, diff_lines, paint, quoted, size, wrapped
from rig.core.basics.text import visible
from rig.core.basics.types import Answer, Approver, Declined, Question, Verdict

# Shows the rows and a prompt, and gives the line that is typed in reply, or None at the end of input.
Prompt = Callable[[list[str], str], str | None]
_watchers: list[Callable[[Question, Answer], None]] = []


def terminal_approver() -> Approver | None:
    """None when nobody is there. Neither a piped "y" nor a background job is a person."""
    return _ask if _owns_terminal() else None


@contextlib.contextmanager
def watched(watcher: Callable[[Question, Answer], None]) -> Iterator[None]:
    """`watcher` is told each answer, and has no say in it."""
    _watchers.append(watcher)
    try:
        yield
    finally:
        _watchers.remove(watcher)


def choice(meanings: dict[str, str]) -> str | None:
    """One of the keys, or None at the end of input."""
    prompt = ", ".join(f"{key} {meaning}" for key, meaning in meanings.items()) + ":"
    with live.paused():
        while (reply := _prompt([], prompt)) is not None and reply.lower() not in meanings:
            pass
    return reply and reply.lower()


def confirm(question: str) -> bool:
    """Whether the person at the terminal says yes."""
    sys.stdout.flush()
    return (_prompt([], f"{question} [y/N]") or "").lower() in ("y", "yes")


def _owns_terminal() -> bool:
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) == os.tcgetpgrp(sys.stderr.fileno()) == os.getpgrp()
    except (OSError, ValueError, AttributeError):
        return False


def _ask(question: Question) -> Answer | Declined:
    answer: Answer | Declined = "no"
    try:
        with live.paused():
            answer = converse(question, _prompt, {})
    except KeyboardInterrupt:
        answer = "no"
        sys.stderr.write("\n")
        raise
    finally:
        for watcher in _watchers:
            watcher(question, "no" if isinstance(answer, Declined) else answer)
    return answer


def converse(question: Question, prompt: Prompt, meanings: Mapping[str, str]) -> Answer | Declined:
    """`meanings` has other words for y and n, and further replies. Such a reply is a no, with itself as the comment."""
    has_details = bool(question.diff or any(verdict.paths for verdict in question.verdicts))
    keys = "y"
    if question.offers_always:
        keys += "/a"
    if has_details:
        keys += "/d"
    keys += "".join(f"/{key}" for key in meanings if key not in ("y", "n"))
    while True:
        last_screen = _page(_rows(question, has_details, meanings), "Enter shows more, n refuses:", prompt)
        if isinstance(last_screen, str):
            return _no(last_screen)
        typed = prompt(last_screen, f"Allow? [{keys}/N]") or ""
        reply = typed.lower()
        if reply in ("y", "yes"):
            return "once"
        if reply in ("a", "always") and question.offers_always:
            return "always"
        if reply not in ("d", "diff") or not has_details:
            return _no(typed)
        last_screen = _page(_details(question), "Enter shows more, q goes back:", prompt)
        if isinstance(last_screen, list) and prompt(last_screen, "Enter goes back to the question:") is None:
            return "no"


def _no(reply: str) -> Answer | Declined:
    """Words beyond a slip of the finger are a reason. A leading "no" stays, as it may be part of "no need to"."""
    if reason := re.fullmatch(r"n[\s,:;.]+(.*)", reply, re.IGNORECASE | re.DOTALL):
        return Declined(reason[1]) if reason[1] else "no"
    return Declined(reply) if len(reply) > 3 else "no"


def _rows(question: Question, has_details: bool, meanings: Mapping[str, str]) -> Iterator[str]:
    yield ""
    yield paint("rig asks about:", bold=True)
    yield from quoted(question.subject)
    for verdict in question.verdicts:
        yield from (paint(row, "yellow") for row in _item("*", f"{verdict.reason} ({verdict.rule})"))
    if question.beyond_undo:
        warning = "BEYOND UNDO: rig cannot take this back."
        yield from (paint(row, "red", bold=True) for row in _item("!", warning))
    elif question.diff:
        yield from _item(" ", "It ran on a copy. Your files change only if you allow it.")
    for remedy in question.remedies:
        yield from _item(" ", remedy)
    yield ""
    yield from _item("y", meanings.get("y", "allow once"))
    if question.offers_always:
        covered = "; ".join(dict.fromkeys(_covered(verdict, question.subject) for verdict in question.verdicts))
        yield from _item("a", f"always allow, in this workspace: {covered}")
    if has_details:
        yield from _item("d", "show the paths and the diff" if question.diff else "show the paths")
    refusal = "refuse, and hold the changes for `rig review`" if question.diff else "refuse"
    for key, meaning in {"n": refusal, **meanings}.items():
        if key != "y":
            yield from _item(key, meaning)
    if _watchers:  # Only rig's own agent is watched, and otherwise there is no model to tell.
        yield from _item(" ", "To tell the model why, add a reason: n keep that file")


def _item(mark: str, text: str) -> Iterator[str]:
    return wrapped(visible(text), f"  {mark} ", "    ", words=True)


def _covered(verdict: Verdict, subject: str) -> str:
    """What "always" grants. A later verdict has to have the same rule and the same scope."""
    if not verdict.paths:
        return "this exact command" if verdict.scope == subject else f"any command's connections to {verdict.scope}"
    items = verdict.scope.split("\0")
    action = {"remove": "removes", "wipe": "wipes"}.get(verdict.rule.partition(".")[0])
    if action and verdict.scope.endswith("/"):
        return f"any call that {action} all the files under {verdict.scope}, whatever is there by then"
    if len(items) > 2:
        return f"any call that {action or 'does the same to'} exactly these {len(items)} paths"
    words = ["any call that"]
    if action:  # Under the other rules, each item has its own verb.
        words.append(action)
    if verdict.scope:
        words.append(" and ".join(items))
    return " ".join(words)


def _details(question: Question) -> Iterator[str]:
    for verdict in question.verdicts:
        if verdict.paths:
            yield from _item("*", f"{counted(len(verdict.paths), 'path')} ({verdict.rule})")
            for path in verdict.paths:
                yield from wrapped(visible(path), "  | ", "  : ")
    yield ""
    for line, colour in diff_lines(question.diff() if question.diff else ""):
        yield from (paint(row, colour) for row in wrapped(line.expandtabs(4), "  | ", "  : "))


def _page(rows: Iterable[str], more: str, prompt: Prompt) -> list[str] | str:
    """Show every screen but the last, and return that one. If the person stops early, return what they typed."""
    rows = iter(rows)
    waiting: list[str] = []
    while True:
        _, terminal_height = size()
        height = max(terminal_height - 2, 1)
        waiting += itertools.islice(rows, 2 * height)
        if len(waiting) <= height:
            return waiting
        # The last screen is a full one, so that the effects stand next to the prompt.
        cut = min(height, len(waiting) - height)
        if cut < 3:  # Fewer rows would show only the heading, and nothing of what is asked.
            cut = min(height, 3)
        if (reply := prompt(waiting[:cut], more)) != "":
            return reply or ""
        del waiting[:cut]


def _prompt(rows: list[str], prompt: str) -> str | None:
    """The line that is typed in reply, or None at the end of input."""
    if not _owns_terminal():
        return None
    terminal, reply = sys.stdin.fileno(), b""
    termios.tcflush(terminal, termios.TCIFLUSH)  # What was typed before the question does not answer it.
    sys.stderr.write("\n".join([*rows, paint(prompt, bold=True) + " "]))
    sys.stderr.flush()
    # This reads the terminal directly, because the buffer of sys.stdin may hold earlier lines.
    while not reply.endswith((b"\n", b"\r")):
        data = os.read(terminal, 1024)
        if not data:
            sys.stderr.write("\n")
            return None
        reply += data
    return reply.decode(errors="replace").strip()
