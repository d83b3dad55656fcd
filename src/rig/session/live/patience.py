"""Keeps what fails from being tried again and again."""

import time

_FIRST_SECONDS = 0.05


class Patience:
    """For as long as the circumstances stay the same, the pause after each try is twice the last."""

    def __init__(self) -> None:
        self._circumstances: object = None
        self._pause, self._until = _FIRST_SECONDS, 0.0

    def is_over(self) -> bool:
        return time.monotonic() >= self._until

    def note_try(self) -> None:
        self._until, self._pause = time.monotonic() + self._pause, 2 * self._pause

    def allows(self, circumstances: object) -> bool:
        """If so, that counts as a try."""
        if circumstances != self._circumstances:
            self._circumstances, self._pause = circumstances, _FIRST_SECONDS
        elif not self.is_over():
            return False
        self.note_try()
        return True
