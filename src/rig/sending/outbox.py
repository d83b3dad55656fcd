"""What a writing rig does to get its records sent. None of it touches the network.

The journal is the spool. In a work tree's state, `unsent/CONVERSATION.KIND` marks one that a kind of destination may
not have in full, and `sent/CONVERSATION.KIND` says how far it has got. A mark is made and removed only under the
journal's lock: before a record is written, and after the last one has arrived.
"""

import contextlib
import os
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import subprocess

KINDS = ("syslog", "otlp")
# How long a rig that ends gives its last records to arrive. Its container may end with it.
_LAST_SECONDS = 0.5
_START = "import sys; sys.path.append(sys.argv[1]); from rig.sending.sender import main; main(*sys.argv[2:])"


def mark_of(journal: Path, kind: str) -> Path:
    return journal.parent.parent / "unsent" / f"{journal.stem}.{kind}"


def unsent_journals(root: Path, kind: str) -> Iterator[Path]:
    """Those of every project, oldest first."""
    for mark in sorted(root.glob(f"*/unsent/*.{kind}"), key=lambda mark: mark.name):
        yield mark.parent.parent / "journal" / f"{mark.stem}.jsonl"


def trouble_file(root: Path, kind: str) -> Path:
    """It says why the last try failed, if it did."""
    return root / "sending" / f"{kind}.trouble"


def start_sender(root: Path, kind: str, policy_file: str, *, once: bool = False) -> "subprocess.Popen[bytes]":
    """It outlives this rig, and gets none of the variables that could send it elsewhere or make it fail."""
    import subprocess  # Late, because most machines send nothing.

    package, how = Path(__file__).parents[2], "once" if once else "follow"
    return subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _START, package, root, kind, policy_file, how],
        stdin=subprocess.DEVNULL if once else subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        cwd="/",
        env={name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},  # Python may need it.
        start_new_session=True,
    )


def send_now(root: Path, kind: str, policy_file: str) -> str:
    """Sends all that waits. Says why that failed, or else nothing."""
    if not start_sender(root, kind, policy_file, once=True).wait():
        return ""
    with contextlib.suppress(OSError):
        return trouble_file(root, kind).read_text()
    return "its sender failed"


class Outbox:
    """One journal's senders. Each is woken through a pipe, whose end tells it that this rig has gone."""

    def __init__(self, journal: Path) -> None:
        self._journal, self._root = journal, journal.parents[2]
        self._senders: dict[str, subprocess.Popen[bytes]] = {}

    def mark(self, kinds: Iterable[str]) -> None:
        for kind in kinds:
            mark = mark_of(self._journal, kind)
            mark.parent.mkdir(0o700, exist_ok=True)
            mark.touch(0o600)

    def wake(self, policy_files: Mapping[str, str]) -> None:
        for kind, policy_file in policy_files.items():
            with contextlib.suppress(OSError):  # The mark stays, so the record goes later.
                if kind not in self._senders or self._senders[kind].poll() is not None:
                    self._senders[kind] = start_sender(self._root, kind, policy_file)
                if pipe := self._senders[kind].stdin:
                    os.set_blocking(pipe.fileno(), False)
                    pipe.write(b".")

    def close(self) -> None:
        senders, self._senders = self._senders, {}
        for sender in senders.values():
            if sender.stdin:
                sender.stdin.close()
        deadline = time.monotonic() + _LAST_SECONDS
        for kind, sender in senders.items():
            mark, trouble = mark_of(self._journal, kind), trouble_file(self._root, kind)
            while mark.exists() and not trouble.exists() and time.monotonic() < deadline:
                time.sleep(0.005)
            sender.poll()
