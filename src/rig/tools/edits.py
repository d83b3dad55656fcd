"""Finds the one place that an edit means, or says why there is none. A near match is shown, and never applied."""

import re

from rig.tools.nearest import nearest, same_but_for_spaces
from rig.tools.styles import Text, with_lf
from rig.tools.table import ToolError

_MAX_LISTED, _MAX_QUOTED = 10, 1200


def edited(text: Text, path: str, old: str, new: str) -> bytes:
    view, old, new = text.view, with_lf(old.removeprefix(text.bom)), with_lf(new.removeprefix(text.bom))
    if not old:
        raise ToolError(
            "`old` is empty. To add text, give a nearby line as `old`, and that line with the addition as `new`. "
            "To write a whole file, use write_file."
        )
    if old == new:
        raise ToolError("`old` and `new` are the same, so this changes nothing. Put the changed text in `new`.")
    places = _places(view, old)
    if not places and old[-1] == "\n" and old[:-1].strip() and view.endswith(old[:-1]):
        # A model cannot see that the last line has no end. It stays without one.
        return text.spliced(len(view) - len(old) + 1, len(view), new.removesuffix("\n"))
    if not places:
        raise ToolError(_not_found(view, path, old, new))
    if len(places) > 1:
        lines = ", ".join(dict.fromkeys(str(_line(view, place)) for place in places[:_MAX_LISTED]))
        many = len(places) > _MAX_LISTED
        raise ToolError(
            f"`old` occurs {f'over {_MAX_LISTED}' if many else len(places)} times in {path}, "
            f"at line{'s' * (',' in lines)} {lines}{' and later' * many}. Add the text around the one that you mean."
        )
    if _is_applied(view, places[0], old, new):
        raise ToolError(
            f"this edit is already applied: `new` is at line {_line(view, places[0])} of {path}. "
            "To add the text a second time, put the first copy in `old` too."
        )
    return text.spliced(places[0], places[0] + len(old), new)


def _places(view: str, part: str) -> list[int]:
    """The first few, overlapping ones included."""
    places: list[int] = []
    while len(places) <= _MAX_LISTED and (place := view.find(part, places[-1] + 1 if places else 0)) >= 0:
        places.append(place)
    return places


def _line(view: str, place: int) -> int:
    return view.count("\n", 0, place) + 1


def _is_applied(view: str, place: int, old: str, new: str) -> bool:
    """An edit that only adds text still matches afterwards. A second bracket or blank line may well be meant."""
    before, found, after = new.partition(old)
    is_there = bool(found) and view.endswith(before, 0, place) and view.startswith(after, place + len(old))
    return is_there and len(re.sub(r"\W", "", before + after)) > 5


def _not_found(view: str, path: str, old: str, new: str) -> str:
    if not view:
        return f"{path} is empty. Use write_file."
    said = f"`old` is not in {path}."
    if new.strip() and len(places := _places(view, new)) == 1:
        said += f" `new` is at line {_line(view, places[0])}, so the edit may be already applied."
    if "\\n" in old and old.replace("\\n", "\n") in view:
        return f"{said} It has a backslash and an n where the file has a line break. Send real line breaks."
    if span := same_but_for_spaces(view, old):
        said += f" The text at line {_line(view, span[0])} differs only in whitespace (spaces, tabs or line breaks)."
    elif span := nearest(view, old):
        said += f" The nearest match is at line {_line(view, span[0])}."
    else:
        return f"{said} Read the file, and copy `old` from it exactly."
    quote = view[span[0] : span[1]]
    if len(quote) > _MAX_QUOTED:
        return f"{said} Give a shorter `old`, copied exactly. The text starts:\n{quote[:_MAX_QUOTED]}"
    return f"{said} Copy `old` exactly from this:\n{quote}"
