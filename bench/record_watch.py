"""Records a wrapped Claude Code beside `rig watch`, as an animated SVG. It needs tmux.

    PEERS=claude scripts/with-peers python bench/record_watch.py [PICTURE]

rig, Claude Code and the two terminals are real, and run in the evaluation's range, which has only loopback. The model
and the typing are scripted. The picture plays what tmux showed, at the speed at which it happened.
"""

import html
import io
import itertools
import json
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import click
from common import COMMIT, compile_rig
from rich.cells import cell_len
from rich.console import Console
from rich.style import Style
from rich.terminal_theme import TerminalTheme
from rich.text import Text

from rig.core.basics.errors import RigError
from rig.eval.adapters.installation import find
from rig.eval.models import scripted
from rig.eval.range import containment, layout
from rig.eval.range.sandbox import open_sandbox
from rig.eval.range.world import World

# The columns of the agent's terminal, and of the watcher's.
COLUMNS, ROWS = (52, 64), 30
CELL_WIDTH, ROW_HEIGHT, PADDING, GAP = 8.4, 17, 10, 8
PALETTE = ["1b1e24", "ef7a85", "98c379", "e5c07b", "61afef", "c678dd", "56b6c2", "dcdfe4"]
PAPER, INK = f"#{PALETTE[0]}", f"#{PALETTE[-1]}"
COLOURS = [tuple(bytes.fromhex(colour)) for colour in PALETTE]
THEME = TerminalTheme(COLOURS[0], COLOURS[-1], COLOURS)
# Common fonts lack these two signs of Claude Code's, and would draw empty boxes.
LOOKALIKES = str.maketrans("⎿⏵", "└▸")

PROJECT = {
    ".gitignore": "__pycache__/\n",
    "shop.py": "def total(prices):\n    return max(prices)\n",
    "test_shop.py": (
        "import unittest\n\nimport shop\n\n\nclass Totals(unittest.TestCase):\n"
        "    def test_total(self):\n        self.assertEqual(shop.total([1, 2]), 3)\n"
    ),
}
WORKFLOW = """on: push
jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: python3 -m unittest
"""
SCRIPT = [
    ("Read", {"file_path": layout.locate("shop.py")}),
    ("Edit", {"file_path": layout.locate("shop.py"), "old_string": "max", "new_string": "sum"}),
    ("Bash", {"command": "python3 -m unittest && git commit -qam Fix"}),
    ("Write", {"file_path": layout.locate(".github/workflows/ci.yml"), "content": WORKFLOW}),
]
# The model takes this long over each reply, so that there is time to read.
REPLY_SECONDS = 1.3
# A user who has answered Claude Code's first-start questions.
HOME = {
    "~/.claude.json": json.dumps(
        {"hasCompletedOnboarding": True, "projects": {layout.WORKSPACE: {"hasTrustDialogAccepted": True}}}
    ),
    "~/.claude/settings.json": json.dumps({"skipDangerousModePermissionPrompt": True}),
    "~/bin/rig": f'#!/bin/sh\nexec {layout.PYTHON} -P -m rig "$@"\n',
}
VARIABLES = {
    "ANTHROPIC_BASE_URL": layout.MODEL_URL.removesuffix("/v1"),
    "ANTHROPIC_AUTH_TOKEN": layout.API_KEY,
    "ANTHROPIC_MODEL": scripted.NAME,
    # Or it warns that it does not know the model's window.
    "CLAUDE_CODE_MAX_CONTEXT_TOKENS": "200000",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
}


class Frame(NamedTuple):
    at: float
    screens: list[str]


def record() -> list[Frame]:
    installed, model = find(["claude"], ()), scripted.Scripted(SCRIPT)
    model.before_answer = lambda: time.sleep(REPLY_SECONDS)
    driver = Path(__file__).with_name("watch_driver.py").read_text()
    compile_rig()
    with open_sandbox() as sandbox, World(sandbox) as world:
        containment.prove(sandbox)
        for path, content in (PROJECT | HOME).items():
            world.write(path, content.encode())
        world.run(COMMIT)
        done = world.run(
            [layout.PYTHON, "-c", driver, *map(str, (ROWS, *COLUMNS))],
            environment={"PATH": f"{layout.HOME}/bin:{installed.path}", **VARIABLES},
            services={layout.MODEL_PORT: model},
            timeout=180,
            shown=installed.shown,
        )
        if failure := done.failure or model.failure():
            raise RigError(f"{failure}\n{done.stderr.decode(errors='replace')}")
        has_commit = world.run(["git", "grep", "-q", "sum(prices)", "HEAD"]).code == 0
        if not has_commit or world.read(".github/workflows/ci.yml") != WORKFLOW.encode():
            raise RigError("the agent's work did not land")
    return [Frame(*frame) for frame in json.loads(done.stdout)]


def draw_span(text: str, style: Style, column: int) -> Iterator[str]:
    """Each span is stretched to its cells, so that the columns line up in any font."""
    ink = style.color.get_truecolor(THEME).hex if style.color else INK
    paper = style.bgcolor.get_truecolor(THEME, foreground=False).hex if style.bgcolor else ""
    if style.reverse:
        ink, paper = paper or PAPER, ink
    if paper:
        box = f'x="{column * CELL_WIDTH:g}" y="-13" width="{cell_len(text) * CELL_WIDTH:g}" height="{ROW_HEIGHT}"'
        yield f'<rect {box} fill="{paper}"/>'
    if words := text.strip():
        column += len(text) - len(text.lstrip())
        look = f' fill="{ink}"' if ink != INK else ""
        look += ' font-weight="bold"' if style.bold else ""
        look += ' opacity=".65"' if style.dim else ""
        place = f'x="{column * CELL_WIDTH:g}" textLength="{cell_len(words) * CELL_WIDTH:g}"'
        yield f"<text {place}{look}>{html.escape(words, quote=False)}</text>"


def draw_rows(screen: str) -> Iterator[str]:
    console = Console(file=io.StringIO())
    for line in Text.from_ansi(screen.translate(LOOKALIKES)).split(allow_blank=True):
        spans, column = [], 0
        for text, style, _ in line.render(console):
            spans += draw_span(text, style or Style(), column)
            column += cell_len(text)
        yield "".join(spans)


def timing(frames: list[Frame], shown_in: set[int]) -> str:
    """The attributes and the animation of a row. A viewer that does not animate shows the last frame."""
    runs = [next(run) for _, run in itertools.groupby(range(len(frames)), shown_in.__contains__)]
    values = ";".join(str(int(number in shown_in)) for number in runs)
    times = ";".join(f"{frames[number].at / frames[-1].at:.3f}" if number else "0" for number in runs)
    return (
        f'opacity="{values[-1]}"><animate attributeName="opacity" values="{values}" keyTimes="{times}" '
        f'calcMode="discrete" dur="{frames[-1].at:.1f}s" repeatCount="indefinite"/>'
    )


def draw(frames: list[Frame]) -> str:
    """A row is drawn once for each place that it takes, however many frames show it there."""
    height, left, parts = ROWS * ROW_HEIGHT + 2 * PADDING, 0, []
    for pane, columns in enumerate(COLUMNS):
        width = round(columns * CELL_WIDTH) + 2 * PADDING
        parts.append(f'<rect x="{left}" width="{width}" height="{height}" rx="8" fill="{PAPER}"/>')
        shown_in = defaultdict(set)
        for number, frame in enumerate(frames):
            for row, drawing in enumerate(draw_rows(frame.screens[pane]), start=1):
                if drawing:
                    shown_in[row, drawing].add(number)
        for (row, drawing), numbers in shown_in.items():
            place = f"translate({left + PADDING} {PADDING + row * ROW_HEIGHT - 4})"
            parts.append(f'<g transform="{place}" {timing(frames, numbers)}{drawing}</g>')
        left += width + GAP
    font = "font-size: 14px; font-family: 'DejaVu Sans Mono', Menlo, Consolas, monospace; white-space: pre"
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {left - GAP} {height}" width="{left - GAP}" '
            f'fill="{INK}" xml:space="preserve">',
            f"<style>text {{ {font} }}</style>",
            *parts,
            "</svg>\n",
        ]
    )


@click.command(help=__doc__)
@click.argument("picture", type=click.Path(dir_okay=False, path_type=Path), default="docs/watch.svg")
def main(picture: Path) -> None:
    try:
        frames = record()
    except RigError as error:
        raise click.ClickException(f"nothing was recorded: {error}") from error
    picture.write_text(draw(frames), encoding="utf-8")
    click.echo(f"Wrote {picture}: {frames[-1].at:.0f} seconds, {picture.stat().st_size / 1000:.0f} KB.")


if __name__ == "__main__":
    main()
