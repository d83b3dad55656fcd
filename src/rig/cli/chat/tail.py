"""The latest lines of a command that is still running."""

from rig.cli.chat.calls import left_out_row, output_row
from rig.tools.pages import plain

_KEPT_BYTES, _ROWS, _LOG_ROWS = 16_384, 8, 20


class Tail:
    """Adding is cheap and bounded, so that a flood of output is not slowed. Rows are made only when they are drawn."""

    def __init__(self) -> None:
        # The last bytes, and the count of all line breaks. They are one value, because another thread reads them.
        self._end = (b"", 0)
        self._logged = 0

    def add(self, data: bytes) -> None:
        kept, count = self._end
        self._end = ((kept + data)[-_KEPT_BYTES:], count + data.count(b"\n"))

    def rows(self) -> list[str]:
        """With the line that has not ended yet, which is where a progress bar or a row of dots stands."""
        return [output_row(line) for line in [line for line in _lines(self._end[0]) if line.strip()][-_ROWS:]]

    def new_rows(self) -> list[str]:
        """The whole lines that have come since the last time."""
        kept, count = self._end
        new, self._logged = count - self._logged, count
        if not new:
            return []
        lines = _lines(kept)[:-1][-min(new, _LOG_ROWS) :]
        rows = [left_out_row(new - len(lines))] if new > len(lines) else []
        return rows + [output_row(line) for line in lines if line.strip()]


def _lines(data: bytes) -> list[str]:
    return plain(data.decode(errors="replace")).split("\n")
