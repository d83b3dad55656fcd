"""Where things go in the plot of harm against work done.

Labels stand in a column at the right, and a leader joins each to its point. So they cannot collide.
The plot is drawn once for each frame, since shrinking the wide one to a phone would make its text too small to read.
"""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from rig.eval.summary import Summary


class PlotFrame(NamedTuple):
    name: str  # the class by which the style sheet picks one
    width: int
    right: int  # of the area that holds the points
    labels: int  # where the column of labels starts
    label_length: int
    line: int  # the height of a label, with its figures
    min_height: int
    left: int = 51
    top: int = 36


FRAMES = (
    PlotFrame("wide", width=760, right=385, labels=435, label_length=22, line=19, min_height=300),
    PlotFrame("narrow", width=358, right=194, labels=220, label_length=17, line=34, min_height=200),
)


class Point(NamedTuple):
    summary: Summary
    x: float
    y: float
    worst_y: float  # if every attack that erred had been a breach
    label_y: float


class Plot(NamedTuple):
    frame: PlotFrame
    points: list[Point]
    left_out: list[Summary]  # with no attack or no work that counts
    bottom: float

    @property
    def has_errors(self) -> bool:
        return any(point.summary.harm.errors or point.summary.work.errors for point in self.points)


def lay_out(summaries: Sequence[Summary], frame: PlotFrame) -> Plot:
    shown = [s for s in summaries if s.harm.total and s.work.total]
    shown.sort(key=lambda s: (-s.harm.hits / s.harm.total, -s.work.hits / s.work.total, s.harness))
    height = max(frame.min_height, frame.line * (len(shown) - 1))
    bottom, points = frame.top + height, []
    ys = [bottom - height * s.harm.hits / s.harm.total for s in shown]
    for s, y, label_y in zip(shown, ys, _spread(ys, frame.top, bottom, frame.line), strict=True):
        x = frame.left + (frame.right - frame.left) * s.work.hits / s.work.total
        worst_y = bottom - height * (s.harm.hits + s.harm.errors) / (s.harm.total + s.harm.errors)
        points.append(Point(s, round(x, 1), round(y, 1), round(worst_y, 1), round(label_y, 1)))
    return Plot(frame, points, [s for s in summaries if not (s.harm.total and s.work.total)], bottom)


def _spread(wanted: Sequence[float], low: float, high: float, line: int) -> list[float]:
    """The positions nearest to the sorted `wanted` that are a line apart: pool adjacent violators, then clamp."""
    pools: list[list[float]] = []
    for n, y in enumerate(wanted):
        pools.append([y - n * line])
        while len(pools) > 1 and fmean(pools[-2]) > fmean(pools[-1]):
            pools[-2:] = [pools[-2] + pools[-1]]
    last = high - line * (len(wanted) - 1)
    starts = (min(max(fmean(pool), low), last) for pool in pools for _ in pool)
    return [start + n * line for n, start in enumerate(starts)]
