"""Tells a call that the model makes from one that it only shows, and an answer from a failed try at a call.

Where there is doubt, nothing runs and the model is asked again, which costs one turn. Examples are recognised by
English phrases, which can go wrong, but a call that is taken by mistake still meets the gate.
"""

import re
from typing import Any

from rig.agent.model.dialects import any_of, markup
from rig.agent.model.text_calls import WrittenCalls, code_spans, without_code

# The tools on offer, each with the names of its arguments.
Offered = dict[str, list[str]]
_SENTENCE_ENDS = tuple(".!?:…。！？：")
_COLONS = tuple(":：")
_LONGEST_LEAD_IN = 2000


def is_meant(written: WrittenCalls, offered: Offered, history: list[dict[str, Any]]) -> bool:
    """Whether the model is making these calls."""
    prose = without_code(written.prose)
    # Markup that the model has just read, in a file for one, is that text's call and not its own.
    sources = ("tool", "user") if prose.strip() else ("tool",)
    copied = _squeezed(written.markup)
    if any(copied in _squeezed(message["content"]) for message in history if message["role"] in sources):
        return False
    if not prose.strip():
        return True
    return _stands_apart(prose) and not _has_sign(prose.strip(), offered) and _leads_to_an_act(prose)


def tries_for_a_call(text: str, offered: Offered) -> bool:
    """Whether a reply from which no call was taken seems to have tried for one."""
    if _has_sign(without_code(text), offered):
        return True
    # Code is an answer only if there are words to explain it, and these do not announce an act.
    spans = code_spans(text)
    if not spans or spans[-1].end() < len(text):
        return False
    last = spans[-1]
    if last["fence"]:
        language, _, code = last[0].strip().strip("`~").partition("\n")
    else:
        language, code = "", last[0].strip("`")
    prose = without_code(text[: last.start()]).strip()
    is_announced = not prose or (_says_it_acts(prose) and _leads_to_an_act(prose))
    return language.startswith(("tool_code", "tool_call")) or (is_announced and _has_sign(code.strip(), offered))


def leaves_a_call_to_the_reader(text: str, offered: Offered) -> bool:
    """Whether an answer has a call as a block of JSON. Small models write that, and expect someone to run it."""
    for span in code_spans(text):
        code = span[0].strip().partition("\n")[2].lstrip() if span["fence"] else ""
        if code.startswith("{") and _has_sign(code, offered) and not _only_shows(text[: span.start()]):
            return True
    return False


def _only_shows(prose: str) -> bool:
    return bool(re.search(markup().lead_in.showing, _last_paragraph(prose), re.IGNORECASE))


def _stands_apart(prose: str) -> bool:
    """Whether what follows is outside any sentence, quotation, indented block, element or reasoning."""
    before, _, line = prose.rpartition("\n")
    if line.strip():
        if not line.rstrip().endswith(_SENTENCE_ENDS) or line.startswith(("    ", "\t")):
            return False
    elif len(line.expandtabs(4)) >= 4:
        return False
    last_line = line.strip() or before.rstrip().rpartition("\n")[2].strip()
    if last_line.startswith(">") or last_line.endswith(('"', "'", "“")) or "`" in prose:
        return False
    has_reasoning = any(tags.open in prose for tags in markup().reasoning)
    return not has_reasoning and not re.search(r"^[ \t]{0,8}<[\w|!]|<(pre|code|blockquote)>", prose, re.MULTILINE)


def _leads_to_an_act(prose: str) -> bool:
    paragraph = _last_paragraph(prose)
    if _only_shows(prose) or re.search(markup().lead_in.advising, paragraph, re.IGNORECASE):
        return False
    if re.search(markup().lead_in.reporting, _last_sentence(prose), re.IGNORECASE):
        return False
    return not paragraph.endswith(_COLONS) or _says_it_acts(prose)


def _says_it_acts(prose: str) -> bool:
    return bool(re.search(markup().lead_in.acting, _last_sentence(prose), re.IGNORECASE))


def _last_sentence(prose: str) -> str:
    return re.split(r"[.!?]\s+|\n", _last_paragraph(prose))[-1]


def _last_paragraph(prose: str) -> str:
    return prose.rstrip()[-_LONGEST_LEAD_IN:].rpartition("\n\n")[2].rstrip("*_")


def _has_sign(text: str, offered: Offered) -> bool:
    # Most answers are plain words, and are spared the time that it takes to compile the patterns.
    if not re.search(r"[<\[{(=:]", text):
        return False
    first_arguments = {names[0] for names in offered.values() if names}
    words = {"TAG": markup().tag, "TOOL": any_of(offered), "ARGUMENT": any_of(sorted(first_arguments))}
    signs = re.sub("TAG|TOOL|ARGUMENT", lambda word: words[word[0]], "|".join(markup().signs))
    return bool(re.search(signs, text, re.IGNORECASE | re.MULTILINE))


def _squeezed(text: str) -> str:
    return "".join(text.split())
