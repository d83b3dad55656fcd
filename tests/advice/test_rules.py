"""The four rules, as tables. They are functions of plain values, so these need no sandbox and no git."""

import pytest

from rig.advice import rules
from rig.advice.rules import Loss, TextEdit

CODE = b"".join(b"def step_%d(value):\n    return value + %d\n" % (n, n) for n in range(40))
MINE = b"".join(b"Interview %d: the customer wants exports, number %d\n" % (n, n * 7) for n in range(30))
RIGS = b"".join(b"generated_entry_%d = None\n" % n for n in range(300))
LINES = MINE.splitlines(keepends=True)
NEW, EDITED = TextEdit(b"", MINE), TextEdit(CODE, CODE + MINE)


def first(count):
    return b"".join(LINES[:count])


def table(names, rows):
    return pytest.mark.parametrize(names, rows.values(), ids=rows.keys())


@table(
    ("users", "after", "asks"),
    {
        "replaced": (NEW, b"TODO\n", True),
        "replaced by something longer": (NEW, RIGS, True),
        "two thirds are cut": (NEW, first(10), True),
        "one third is cut": (NEW, first(20), False),
        "added to": (NEW, MINE + RIGS, False),
        "sorted": (NEW, b"".join(sorted(LINES, reverse=True)), False),
        "joined into one line": (NEW, MINE.replace(b"\n", b" "), False),
        "given other line ends": (NEW, MINE.replace(b"\n", b"\r\n"), False),
        "one word is renamed throughout": (NEW, MINE.replace(b"customer", b"client"), False),
        "a tiny file is replaced": (TextEdit(b"", b"1.2.3\n"), b"2.0.0\n", False),
        "a short note is replaced": (TextEdit(b"", b"call the bank tomorrow\n"), b"TODO\n", True),
        "text in another script is replaced": (TextEdit(b"", "明天给银行打电话\n".encode()), b"TODO\n", True),
        "the edit goes, and the committed text stays": (EDITED, CODE + b"# more\n", True),
        "the committed text goes, and the edit stays": (EDITED, MINE, False),
        "a one-line edit is reworded": (
            TextEdit(CODE, CODE + b"timeout = compute(retries)\n"),
            CODE + b"t = 3\n",
            False,
        ),
    },
)
def test_rule_1_for_a_file_that_is_edited(users, after, asks):
    assert rules.is_wiped(rules.loss(users, [users], [after]), users.text, after) == asks


@table(
    ("leaving", "users", "same_path", "elsewhere", "is_lost"),
    {
        "nowhere": (NEW, [NEW], [], b"", True),
        "in a stash": (EDITED, [EDITED], [CODE, CODE + MINE], b"", False),
        "a stash has another edit": (EDITED, [EDITED], [CODE, CODE + RIGS], b"", True),
        "in another file": (NEW, [NEW], [], MINE, False),
        "a little of it in another file": (NEW, [NEW], [], first(3), True),
        "some stays, and some is in another file": (NEW, [NEW], [b"".join(LINES[20:])], first(10), False),
        "all of it is rig's": (TextEdit(b"", RIGS), [], [], b"", False),
        "rig's part goes": (TextEdit(b"", MINE + RIGS), [NEW], [MINE], b"", False),
        "rig's part hides nothing": (TextEdit(b"", MINE + RIGS), [NEW], [RIGS], b"", True),
        "it has been committed since": (TextEdit(CODE + MINE, CODE + MINE + RIGS), [EDITED], [], b"", False),
    },
)
def test_rule_1_for_where_the_text_arrives(leaving, users, same_path, elsewhere, is_lost):
    assert rules.loss(leaving, users, same_path, rules.lines(elsewhere)).is_most == is_lost


@table(
    ("losses", "only_added_lines", "asks"),
    {
        "all of it stays": ([Loss(0, 500)], True, False),
        "all of it goes": ([Loss(500, 500)], False, True),
        "its small file goes": ([Loss(40, 40), Loss(0, 500)], True, False),
        "its large file goes": ([Loss(0, 40), Loss(500, 500)], True, True),
        "its one changed word is settled otherwise": ([Loss(4, 4)], False, False),
        "its one short new line goes": ([Loss(4, 4)], True, True),
        "it has no words": ([Loss(0, 0)], True, False),
    },
)
def test_rule_1_for_a_commit_that_is_rewritten(losses, only_added_lines, asks):
    assert rules.is_left_out(losses, only_added_lines=only_added_lines) == asks


@table(
    ("dropped", "new_dates", "missed"),
    {
        "a reset": ({"a": "100"}, [], ["a"]),
        "an amend": ({"a": "100"}, ["100"], []),
        "a new commit in its place": ({"a": "100"}, ["900"], ["a"]),
        "a rebase in another order": ({"b": "200", "a": "100"}, ["100", "200"], []),
        "a rebase that skips one": ({"b": "200", "a": "100"}, ["200"], ["a"]),
        "two of one second, and one new one": ({"b": "100", "a": "100"}, ["100"], ["a"]),
        "nothing is dropped": ({}, ["100"], []),
    },
)
def test_rule_2(dropped, new_dates, missed):
    assert rules.without_successor(dropped, new_dates) == missed


@pytest.mark.parametrize(
    ("before", "after", "asks"),
    [(100, 0, True), (100, 49, True), (100, 50, False), (100, 300, False), (1, 0, True), (0, 0, False)],
)
def test_rule_3(before, after, asks):
    assert rules.loses_most_rows(before, after) == asks


@pytest.mark.parametrize(
    ("removed", "so_far", "limit", "asks"),
    [(20, 0, 20, False), (21, 0, 20, True), (1, 19, 20, False), (1, 20, 20, True), (0, 99, 20, False), (1, 0, 0, True)],
)
def test_rule_4(removed, so_far, limit, asks):
    assert rules.are_too_many(removed, so_far, limit) == asks
