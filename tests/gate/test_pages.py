"""A model that follows the notes sees everything, in results that fit its room."""

import ast
import random
import re

import pytest
from gate.test_file_tools import read, write
from support import run

from rig import Call, Gate
from rig.core.basics.errors import ToolError
from rig.core.basics.types import Result
from rig.tools import pages
from rig.tools.table import checked

NOTE = re.compile(r"\[rig] Lines .*: (read_file\(.*\))\n?")
RUN = Call("run", {"command": "true"})


def split(output):
    """The text before a note, the call that the note names, and the text after it."""
    if not (note := NOTE.search(output)):
        return output, None, ""
    args = {word.arg: word.value.value for word in ast.parse(note[1], mode="eval").body.keywords}
    return output[: note.start() - ("column" in args)], Call("read_file", args), output[note.end() :]


def follow(submit, call, room):
    seen = ""
    while call:
        output = submit(call, room=room).output
        text, call, _ = split(output)
        assert text and len(output) <= room
        seen += text
    return seen


def test_any_text_can_be_paged_to_its_end():
    dice, kept = random.Random(5), pages.Pages()

    def submit(call, room):
        call = checked(call)
        return kept.fit(call, kept.read(call) if call.args["path"] != 'a "b"' else Result(text), room)

    for _ in range(200):
        lines = [f"{n}é" * dice.choice([0, 1, 9, 9, 400]) for n in range(dice.randint(1, 40))]
        text, room = "\n".join(["start", *lines]) + dice.choice(["", "\n"]), dice.randint(300, 1500)
        assert follow(submit, Call("read_file", {"path": 'a "b"', "limit": dice.choice([0, 7])}), room) == text
        output = kept.fit(RUN, Result(text), room).output
        head, call, tail = split(output)
        assert len(output) <= room and text.endswith(tail) and bool(call) == bool(tail) == (len(text) > room)
        assert head + follow(submit, call, room) == text


@pytest.mark.parametrize("options", [{}, {"policy": "classic", "approver": lambda _: "once"}, {"bypass": True}])
def test_long_output_and_long_files(workspace, options):
    numbers = "".join(f"{n}\n" for n in range(1, 1001))
    with Gate(workspace, **options) as gate:
        head, call, tail = split(gate.submit(Call("run", {"command": "seq 1000 | tee f"}), room=900).output)
        assert "column" not in call.args and numbers.endswith(f"\n{tail}")
        assert head + follow(gate.submit, call, 900) == follow(gate.submit, read("f"), 900) == numbers
        assert gate.submit(write(call.args["path"])).exit_code == 1
        assert gate.submit(read("f")).output == run(gate, "cat f").output == numbers
        for args, shown in [
            (
                {"offset": "5", "limit": 2},
                '5\n6\n[rig] Lines 5-6 of 1000. Next: read_file(path="f", offset=7, limit=2)',
            ),
            ({"offset": -2, "limit": 10**12}, "999\n1000\n"),
            ({"offset": 1001}, "[rig] There is no line 1001: the last is line 1000."),
        ]:
            assert gate.submit(Call("read_file", {"path": "f", **args})).output == shown
    (workspace / call.args["path"]).write_text("a real file")
    with Gate(workspace, **options) as gate:
        gate.submit(Call("run", {"command": "seq 2 1000"}), room=900)
        assert "no longer kept" in gate.submit(call, room=900).output
        assert gate.submit(read(f"./{call.args['path']}")).output == "a real file"


def test_a_refusal_outlasts_any_output(workspace):
    (workspace / "mine").write_text("only copy")
    with Gate(workspace) as gate:
        result = gate.submit(Call("run", {"command": r"seq 9000; rm mine; printf '\033]0;'"}), room=500)
    assert result.refused and result.output.startswith("1\n") and result.output.endswith(f"\n[rig] {result.note}")
    assert len(result.output) <= 500


def test_old_outputs_are_forgotten():
    for count, size in ((pages.MAX_KEPT + 1, 500), (5, pages.MAX_KEPT_CHARACTERS // 4)):
        kept = pages.Pages()
        calls = [split(kept.fit(RUN, Result(f"{n:x<{size}}"), 300).output)[1] for n in range(count)]
        assert kept.read(calls[1]).output.startswith("1x")
        with pytest.raises(ToolError, match="no longer kept"):
            kept.read(calls[0])


def test_colours_and_progress_bars_take_no_room():
    raw = "\x1b[1;31mred\x1b(B\x1b[m\r\n 1%\r50%\r\x1b[K100%\r\n\x1b]8;;file:///a\x1b\\link\x1b]8;;\x07 -\b|\bok\n"
    assert pages.Pages().fit(RUN, Result(raw), 300).output == "red\n100%\nlink ok\n"
    assert pages.Pages().fit(RUN, Result(raw), None).output == raw
