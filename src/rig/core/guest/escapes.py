"""Lets through the escape codes with which a full-screen program draws, and no others.

Some codes make a terminal type: it reports its title, its clipboard or a setting, in words that the program chose.
Others set the clipboard, move files, redefine keys or reach past tmux. So this is a list of what is known to be safe.
The questions on it are answered with numbers and fixed words alone, never with a line break.
"""

import codecs
import re

_LONGEST = 8192
_TOKEN = re.compile(
    r"""(?P<text>[^\x00-\x06\x10-\x1f\x80-\x9f]+)
    | (?P<whole>
        \x1b\[ [0-?]* [ -/]* [@-~]
        | \x1b[\]PX^_k] [^\x07\x1b\x9c]* (?:\x07|\x1b\\|\x9c)
        | \x1b [ -/]+ [0-~]
        | \x1b [0-OQ-WYZ\\`-jl-~] )
    | (?P<begun> \x1b (?: \[ [0-?]* [ -/]* | [\]PX^_k] [^\x07\x1b\x9c]* \x1b? | [ -/]* ) \Z )
    | (?s:.)""",
    re.VERBOSE,
)
# The private modes for the cursor, wrapping, the second screen, the mouse, focus, pasting and drawing in one step.
_MODE = r"(?:1|6|7|12|25|47|66|69|100[0-7]|101[56]|104[789]|2004|202[678]|2031|2048)"
_SAFE = re.compile(
    rf"""\x1b (?:
        \[ (?:
            [\d;:]* [@A-MPSTXZ`abdefgmrsu]     # Moving, erasing, scrolling and colours.
            | \d*\ q | !p | [24]?[hl] | \? [012]? [JK]
            | \? {_MODE} (?:;{_MODE})* [hl]
            | [<>=] [\d;]* u | > 4 (?:;\d)? m  # How keys are reported.
            | 2[23] (?:;\d){{0,2}} t           # Saving and restoring the title.
        )
        | \] (?:
            [012]; [^\x00-\x1f\x7f-\x9f]*      # The title.
            | 8; [\w=:.-]* ; (?:(?:https?|file):[^\x00-\x20\x7f-\x9f]*)?
            | 9; (?:4;[\d;]* | (?!\d+(?:;|\x07|\x1b)) [^\x00-\x1f\x7f-\x9f]+)  # Progress, and a notification.
            | 777;notify; [^\x00-\x1f\x7f-\x9f]*  # A notification, in other terminals.
            | 12; \#[0-9a-fA-F]+ | 112         # The cursor's colour.
        ) (?:\x07|\x1b\\)
        | [()][0AB] | [78=>DEHMc]
    )""",
    re.VERBOSE,
)
_SAFE_QUESTION = re.compile(
    r"""\x1b (?:
        \[ (?: \?? 6n | 5n | \?996n | >? 0? c | > 0? q | \? u | \? \d{1,5} \$p | 1[468] t )
        | \] (?: 1[012] | 4;\d{1,3} ) ;\? (?:\x07|\x1b\\)
    )""",
    re.VERBOSE,
)
# It ends the modes above. The second screen is left only if it was entered, since leaving it also moves the cursor.
_RESET = (
    "\x1b[?2026l\x1b[0m\x1b(B\x0f\x1b[4l\x1b[2l\x1b>\x1b[?1l\x1b[?7h\x1b[?25h\x1b[0 q\x1b]8;;\x1b\\"
    "\x1b[?1000;1001;1002;1003;1004;1005;1006;1015;1016;2004;2031;2048l\x1b7\x1b[?6;69l\x1b[r\x1b8"
)


class EscapeFilter:
    """Unless the agent reads the terminal, the answers to its questions would be left for the shell."""

    def __init__(self, *, allows_questions: bool = True) -> None:
        self._allows_questions = allows_questions
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._begun = ""
        self._is_on_second_screen = self._has_changed_keys = self._has_changed_anything = False
        self.has_asked = self.has_tried_clipboard = False

    def feed(self, data: bytes) -> bytes:
        text, self._begun, kept = self._begun + self._decoder.decode(data), "", []
        for token in _TOKEN.finditer(text):
            if token["text"] or (token["whole"] and self._admits(token["whole"])):
                kept.append(token[0])
            elif token["begun"]:
                # The middle of a long one is dropped. What is left is still read to its end, and is never safe.
                is_long = len(token[0]) > _LONGEST
                self._begun = f"{token[0][:8]}\x7f{token[0][-1]}" if is_long else token[0]
        return "".join(kept).encode()

    def _admits(self, code: str) -> bool:
        if _SAFE_QUESTION.fullmatch(code):
            self.has_asked = self._allows_questions
            return self._allows_questions
        if len(code) > _LONGEST or not _SAFE.fullmatch(code):
            self.has_tried_clipboard |= code.startswith("\x1b]52;")
            return False
        self._has_changed_anything = True
        if re.fullmatch(r"\x1b\[\?(\d+;)*(47|1047|1049)(;\d+)*[hl]", code):
            self._is_on_second_screen = code.endswith("h")
        self._has_changed_keys |= bool(re.fullmatch(r"\x1b\[[>=][\d;]*[um]", code))
        return True

    def reset(self) -> bytes:
        """What puts the terminal back as a shell expects it, however the agent ended."""
        keys = "\x1b[<99u\x1b[>4m" if self._has_changed_keys else ""  # Each screen has its own.
        second_screen = f"{keys}\x1b[?1049l" if self._is_on_second_screen else ""
        self._is_on_second_screen = False
        return f"{second_screen}{keys}{_RESET}".encode() if self._has_changed_anything else b"\x0f"
