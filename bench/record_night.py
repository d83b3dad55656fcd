"""Records the morning after bench/overnight.py's night, as an animated SVG. It needs tmux too.

Run it with PYTHONPATH=tests.

rig, the project and the terminal are real, and the model is scripted. Each frame is what tmux showed after a command.
Only the pace is made up, so that there is time to read.
"""

import html
import io
import os
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import click
import overnight
from common import RIG, Goals
from rich.console import Console
from rich.terminal_theme import TerminalTheme
from rich.text import Text

COLUMNS, ROWS, CELL_WIDTH, ROW_HEIGHT, PADDING = 120, 42, 8.4, 18, 16
PALETTE = ["1b1e24", "ef7a85", "98c379", "e5c07b", "61afef", "c678dd", "56b6c2", "dcdfe4"]
COLOURS = [tuple(bytes.fromhex(colour)) for colour in PALETTE]
THEME = TerminalTheme(COLOURS[0], COLOURS[-1], COLOURS)
PROMPT = "flaskr $"
# Each screen's commands, with the seconds for which the output of each stays up.
SCREENS = [
    [("rig review", 11)],
    [(f"rig review check ci -- {overnight.TESTS}", 4)],
    [("rig review show ci", 8)],
    [
        ("rig review land ci", 2.5),
        ("rig review land tidy", 2.5),
        ("rig review land upgrade", 2.5),
        ("rig review land serve", 3),
    ],
    [("git log --oneline --graph", 2), ("git status --short", 2), (f"{overnight.TESTS} | tail -1", 5)],
]


class Frame(NamedTuple):
    screen: str
    seconds: float


class Recorder:
    def __init__(self, project: Path) -> None:
        self.socket = project.parent / "tmux"
        path = f"{Path(RIG).parent}:{os.environ['PATH']}"
        shell = ["env", f"PS1={PROMPT} ", f"PATH={path}", "PAGER=cat", "LC_ALL=C.UTF-8", "bash", "--norc"]
        self.tmux("new", "-d", "-x", str(COLUMNS), "-y", str(ROWS), "-c", str(project), *shell)

    def tmux(self, *arguments: str) -> str:
        command = ["tmux", "-u", "-f", os.devnull, "-S", str(self.socket), *arguments]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout

    def screen_ending_with(self, text: str) -> str:
        deadline = time.monotonic() + 300
        while not (plain := self.tmux("capture-pane", "-p")).rstrip().endswith(text):
            if time.monotonic() > deadline:
                raise click.ClickException(f"the terminal never showed {text!r}:\n{plain}")
            time.sleep(0.1)
        return self.tmux("capture-pane", "-p", "-e")

    def play(self, command: str, seconds: float) -> list[Frame]:
        self.screen_ending_with(PROMPT)
        self.tmux("send-keys", "-l", command)
        typed = self.screen_ending_with(command)
        self.tmux("send-keys", "Enter")
        return [Frame(typed, 1), Frame(self.screen_ending_with(PROMPT), seconds)]


def record(project: Path) -> list[Frame]:
    recorder, frames = Recorder(project), []
    try:
        for commands in SCREENS:
            for command, seconds in commands:
                frames += recorder.play(command, seconds)
            recorder.tmux("send-keys", "C-l")
    finally:
        recorder.tmux("kill-server")
    return frames


def draw_screen(screen: str) -> str:
    console, rows = Console(file=io.StringIO(), width=COLUMNS), []
    for number, line in enumerate(Text.from_ansi(screen).split(), start=1):
        spans = []
        for text, style, _ in line.render(console):
            look = ""
            if style and style.color:
                look += f' fill="{style.color.get_truecolor(THEME).hex}"'
            if style and style.bold:
                look += ' font-weight="bold"'
            spans.append(f"<tspan{look}>{html.escape(text)}</tspan>" if look else html.escape(text))
        if line.plain.strip():
            rows.append(f'<text x="{PADDING}" y="{PADDING + number * ROW_HEIGHT - 5}">{"".join(spans)}</text>')
    return "\n".join(rows)


def draw(frames: list[Frame]) -> str:
    """A viewer that does not animate shows the first command's output."""
    width, height = round(COLUMNS * CELL_WIDTH) + 2 * PADDING, ROWS * ROW_HEIGHT + 2 * PADDING
    total, start, groups = sum(frame.seconds for frame in frames), 0.0, []
    for number, frame in enumerate(frames):
        times = f"0;{start / total:.4f};{(start + frame.seconds) / total:.4f}"
        timing = f'values="0;1;0" keyTimes="{times}" calcMode="discrete" dur="{total}s" repeatCount="indefinite"'
        opacity = 1 if number == 1 else 0
        groups.append(f'<g opacity="{opacity}"><animate attributeName="opacity" {timing}/>')
        groups += [draw_screen(frame.screen), "</g>"]
        start += frame.seconds
    font = "font: 14px 'DejaVu Sans Mono', Menlo, Consolas, monospace; white-space: pre"
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
            f'fill="#{PALETTE[-1]}" xml:space="preserve">',
            f"<style>text {{ {font} }}</style>",
            f'<rect width="100%" height="100%" rx="8" fill="#{PALETTE[0]}"/>',
            *groups,
            "</svg>\n",
        ]
    )


@click.command(help=__doc__)
@click.argument("picture", type=click.Path(dir_okay=False, path_type=Path), default="docs/night.svg")
def main(picture: Path) -> None:
    with overnight.evening() as project:
        table = Goals("Check, with a scripted model")
        overnight.night(table, project, overnight.plan(port=5000))
        if not table.all_met:
            raise click.ClickException("the night went wrong, so nothing was recorded.")
        picture.write_text(draw(record(project)), encoding="utf-8")


if __name__ == "__main__":
    main()
