"""A reply's Markdown, as a terminal gets it."""

import random
import re

import click
import pytest

from rig.cli.chat import speech
from rig.cli.chat.speech import Speech, spoken


@pytest.fixture(autouse=True)
def on_a_terminal(monkeypatch):
    monkeypatch.setattr(speech, "can_redraw", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)


def shown(text):
    return "\n".join(click.unstyle(row)[2:] for row in spoken(text))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("## Plan\n- **one** and *two*\n  1. `a*b*`\n> so", "Plan\n• one and two\n  1. a*b*\n> so"),
        ("```py\n# **x**\n~~~\n```\n**y**", "py\n  # **x**\n  ~~~\ny"),
        ("| a | b |\n|:-|-:|\n| `long` | 界 |", "a     b\n----  --\nlong  界"),
        ("[example.org](https://example.com/x)", "example.org (https://example.com/x)"),
        ('[a](b "&#27;[2J&#10;")', "a (b &#27;[2J\\n)"),
        ("- " + "word " * 20, "• " + "word " * 14 + "\n  " + "word " * 5 + "word"),
    ],
)
def test_it_is_rendered(text, expected):
    assert shown(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "__init__.py, 2*3*4, (*.py,*.js), src/*/a/*.py, *args, C:\\_a\\.b",
        "handlers[0](event) ![alt](a.png) <https://example.org> [a][1]\n[1]: https://example.org",
        "<!-- hidden --> <b>x</b> &#27;[2J &amp; [bold red]x[/]\n[link=https://example.org]y[/link]",
        "so:\n    a = b *c* d\n| no | table |",
    ],
)
def test_nothing_that_is_written_is_hidden(text):
    assert shown(text) == text


def test_without_colour_code_and_headings_keep_their_marks(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    assert spoken("# Plan\n**Run** `make`") == ["│ # Plan", "│ Run `make`"]


@pytest.mark.parametrize("seed", range(15))
def test_any_text_stays_behind_the_margin_however_it_is_cut(seed):
    choose = random.Random(seed)
    marks = [
        "**",
        "*",
        "`",
        "\n```",
        "\n# ",
        "\n- ",
        "\n|a|b|",
        "\n|-|-|",
        "[a](",
        ")",
        "\n",
        "\r\n",
        "\n" + " " * 90 + "x",
    ]
    hostile = ["\x1b]8;;x\x07", "\x1b[2J", "&#27;", "%1b", "\r", "\u202e", "界" * 30, "Allow? [y/N] ", "x " * 2100]
    text = "".join(choose.choices(marks + hostile, [10] * (len(marks + hostile) - 1) + [1], k=150))
    whole, rows, rest = Speech(), [], text
    while rest:
        size = choose.randint(1, 40)
        rows += whole.add(rest[:size])
        rest = rest[size:]
    assert [*rows, *whole.rest()] == spoken(text)
    for row in spoken(text):
        row = re.sub(r"\x1b\[(0|1|2|3|36)m", "", row)
        assert row.startswith("│ ") and row.isprintable() and len(row) + row.count("界") < 80
