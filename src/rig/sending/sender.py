"""The process that sends all of a user's unsent records to one kind of destination. See outbox.py for the files.

It reads the address anew for each round, so that a rig which has run for days cannot send a later one's records to a
collector that is no longer named.
"""

import contextlib
import fcntl
import hashlib
import os
import select
import signal
import sys
import time
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from rig.core.basics.errors import DiskFull
from rig.core.basics.state import locked, private_folder, write_whole
from rig.sending.destinations import SENDERS, Rejected
from rig.sending.outbox import mark_of, trouble_file, unsent_journals

_CURSOR_VERSION = 1
_BATCH_BYTES = 200_000
_ANSWER_SECONDS, _LOCK_SECONDS, _LONGEST_PAUSE = 20, 60, 30
# A record's last bytes, which hold its hash.
_END_BYTES = 80


def main(root: str, kind: str, policy_file: str, how: str) -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    if how == "once":
        sys.exit(not _send_all(Path(root), kind, Path(policy_file), wait=True))
    pause, has_rig = 0, True
    while has_rig:
        has_rig = _await_news(pause)
        is_sent = _send_all(Path(root), kind, Path(policy_file), wait=False)
        pause = 0 if is_sent else min(2 * pause or 1, _LONGEST_PAUSE)


def _await_news(pause: int) -> bool:
    """Waits for a new record, or after a failure for the pause's end. False as soon as the rig has gone."""
    if not pause:
        return bool(os.read(0, 1 << 16))
    end = time.monotonic() + pause
    while (left := end - time.monotonic()) > 0:
        if select.select([0], [], [], left)[0] and not os.read(0, 1 << 16):
            return False
    return True


def _send_all(root: Path, kind: str, policy_file: Path, *, wait: bool) -> bool:
    """One sender works at a time. It looks again after it lets go of the lock, so the others need not queue up."""
    trouble = trouble_file(root, kind)
    while journals := list(unsent_journals(root, kind)):
        with contextlib.ExitStack() as held:
            try:
                with _within(_LOCK_SECONDS, "another sender is still at work"):
                    held.enter_context(locked(private_folder(trouble.parent) / f"{kind}.lock", wait=wait))
                table = tomllib.loads(policy_file.read_text("utf-8-sig")).get("journal", {})
                if not table.get(kind):
                    return False
                _send_each(journals, kind, table)
                trouble.unlink(missing_ok=True)
            except BlockingIOError:
                return False
            except Exception as error:
                with contextlib.suppress(OSError, DiskFull):
                    write_whole(trouble, ascii(str(error) or type(error).__name__)[1:-1].encode(), sync=False)
                return False
    return True


def _send_each(journals: list[Path], kind: str, table: dict[str, Any]) -> None:
    """A journal that the collector rejects, or that cannot be read, does not hold up the others."""
    failure: Exception | None = None
    for journal in journals:
        with contextlib.ExitStack() as stack:
            try:
                file = stack.enter_context(journal.open("rb"))
            except FileNotFoundError:
                mark_of(journal, kind).unlink(missing_ok=True)
                continue
            except OSError as error:
                failure = error
                continue
            try:
                _send_rest(journal, file, kind, table)
            except Rejected as error:
                failure = error
    if failure:
        raise failure


def _send_rest(journal: Path, file: BinaryIO, kind: str, table: dict[str, Any]) -> None:
    cursor = private_folder(journal.parent.parent / "sent") / f"{journal.stem}.{kind}"
    place = 0
    with contextlib.suppress(OSError, ValueError, IndexError):
        stored = cursor.read_bytes()
        # With another version or address, or other records than were sent, the journal goes from its start.
        if stored == _cursor(file, offset := int(stored.split(b" ")[1]), table[kind]):
            place = offset
    size = os.fstat(file.fileno()).st_size  # A busy journal gets another turn, after the others.
    while place < size and (lines := _whole_lines(file, place)):
        # A large record takes several requests.
        with _within(_ANSWER_SECONDS * (1 + sum(map(len, lines)) // (5 * _BATCH_BYTES)), "no answer in time"):
            SENDERS[kind](table, [line.strip().decode("ascii", "backslashreplace") for line in lines if line.strip()])
        place += sum(map(len, lines))
        write_whole(cursor, _cursor(file, place, table[kind]), sync=False)
    fcntl.flock(file, fcntl.LOCK_EX)  # Until the file is closed.
    if not _whole_lines(file, place):
        mark_of(journal, kind).unlink(missing_ok=True)


def _cursor(file: BinaryIO, place: int, address: str) -> bytes:
    end = os.pread(file.fileno(), _END_BYTES, max(place - _END_BYTES, 0))
    return f"{_CURSOR_VERSION} {place} {hashlib.sha256(address.encode() + end).hexdigest()}".encode()


def _whole_lines(file: BinaryIO, place: int) -> list[bytes]:
    file.seek(0, os.SEEK_END)  # This drops what was buffered, since a writer replaces a torn end.
    file.seek(place)
    return [line for line in file.readlines(_BATCH_BYTES) if line.endswith(b"\n")]


@contextlib.contextmanager
def _within(seconds: int, otherwise: str) -> Iterator[None]:
    """A socket's own time-out would let a peer that trickles hold the lock for ever."""

    def give_up(*_: object) -> None:
        raise RuntimeError(otherwise)  # An OSError would only make a connection try the host's next address.

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)
