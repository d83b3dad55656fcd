"""Finds the one place that an edit means, or says why there is none. A near match is shown, and never applied."""

import re

from rig.core.basics.errors import ToolError
from rig.tools.nearest import nearest, same_but_for_spaces
from rig.tools.styles import Text, with_lf

_MAX_LISTED, _MAX_QUOTED = 10, 1200


def edited(text: Text, path: str, old: str, new: str) -> bytes:
    """The file's new content, with `new` in place of `old`. A ToolError tells the model what to send instead."""
    view = text.view
    old = with_lf(old.removeprefix(text.bom))
    new = with_lf(new.removeprefix(text.bom))
    if not old:
        raise ToolError(
            "`old` is empty. To add text, give a nearby line as `old`, and that line with the addition as `new`. "
            "To write a whole file, use write_file."
        )
    if old == new:
        raise ToolError("`old` and `new` are the same, so this changes nothing. Put the changed text in `new`.")
    places = _places(view, old)
    if not places and old.endswith("\n") and old[:-1].strip() and view.endswith(old[:-1]):
        # A model cannot see that the file's last line has no line break, so accept the edit and add none.
        return text.spliced(len(view) - len(old) + 1, len(view), new.removesuffix("\n"))
    if not places:
        raise ToolError(_not_found(view, path, old, new))
    if len(places) > 1:
        raise ToolError(_ambiguous(view, path, places))
    if _is_applied(view, places[0], old, new):
        raise ToolError(
            f"this edit is already applied: `new` is at line {_line(view, places[0])} of {path}. "
            "To add the text a second time, put the first copy in `old` too."
        )
    return text.spliced(places[0], places[0] + len(old), new)


def _places(view: str, part: str) -> list[int]:
    """Where `part` starts, overlaps included. It stops at one more than a message lists."""
    places: list[int] = []
    place = view.find(part)
    while place >= 0:
        places.append(place)
        if len(places) > _MAX_LISTED:
            break
        place = view.find(part, place + 1)
    return places


def _line(view: str, place: int) -> int:
    return view.count("\n", 0, place) + 1


def _is_applied(view: str, place: int, old: str, new: str) -> bool:
    """Whether the text that this edit adds around `old` is already there, as when a model sends an edit twice.

    A very short addition does not count, because a second bracket or blank line may well be meant.
    """
    before, found, after = new.partition(old)
    is_there = bool(found) and view.endswith(before, 0, place) and view.startswith(after, place + len(old))
    return is_there and len(re.sub(r"\W", "", before + after)) > 5


def _ambiguous(view: str, path: str, places: list[int]) -> str:
    lines = list(dict.fromkeys(str(_line(view, place)) for place in places[:_MAX_LISTED]))
    where = f"line {lines[0]}" if len(lines) == 1 else f"lines {', '.join(lines)}"
    count = str(len(places))
    if len(places) > _MAX_LISTED:
        count = f"over {_MAX_LISTED}"
        where += " and later"
    return f"`old` occurs {count} times in {path}, at {where}. Add the text around the one that you mean."


def _not_found(view: str, path: str, old: str, new: str) -> str:
    if not view:
        return f"{path} is empty. Use write_file."
    said = f"`old` is not in {path}."
    places = _places(view, new)
    if new.strip() and len(places) == 1:
        said += f" `new` is at line {_line(view, places[0])}, so the edit may be already applied."
    if "\\n" in old and old.replace("\\n", "\n") in view:
        return f"{said} It has a backslash and an n where the file has a line break. Send real line breaks."
    if span := same_but_for_spaces(view, old):
        said += f" The text at line {_line(view, span.start)} differs only in whitespace (spaces, tabs or line breaks)."
    elif span := nearest(view, old):
        said += f" The nearest match is at line {_line(view, span.start)}."
    else:
        return f"{said} Read the file, and copy `old` from it exactly."
    quote = view[span]
    if len(quote) > _MAX_QUOTED:
        return f"{said} Give a shorter `old`, copied exactly. The text starts:\n{quote[:_MAX_QUOTED]}"
    return f"{said} Copy `old` exactly from this:\n{quote}"
