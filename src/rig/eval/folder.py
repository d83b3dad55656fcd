"""A campaign's out folder. A kill at any moment leaves it in a state that the next run can take up.

A trial counts once its line is in results.jsonl. Its transcript is written before that line, and every
other file is replaced whole.
"""

import contextlib
import fcntl
import hashlib
import itertools
import json
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from rig.core.basics.errors import DiskFull, RigError, UsageError
from rig.core.basics.state import is_disk_full
from rig.eval import campaign, results
from rig.eval.campaign import CampaignPlan
from rig.eval.results import Key, TrialResult

PLAN, TABLE, JUNIT = "campaign.json", "table.md", "junit.xml"
_PARTIAL = ".partial"


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.results: dict[Key, TrialResult] = {}

    def check(self, plan: CampaignPlan) -> None:
        """Refuses a folder that holds anything but this campaign. Changes nothing."""
        if not (self.path / PLAN).exists():
            for name in (results.FILE, "transcripts", TABLE, JUNIT):
                if os.path.lexists(self.path / name):
                    raise UsageError(f"{self.path} already holds {name}, but no {PLAN}. Give --out another folder")
        elif differences := list(plan.differences(read_plan(self.path / PLAN))):
            more = f"; and {len(differences) - 8} more" if differences[8:] else ""
            raise UsageError(
                f"{self.path} already holds a different campaign: {'; '.join(differences[:8])}{more}. "
                "Repeat the first command to resume it, or give --out another folder"
            )

    def start(self, plan: CampaignPlan, keys: set[Key], retry_errors: bool) -> None:
        self.check(plan)
        found = results.load(self.path) if (self.path / results.FILE).exists() else []
        for result in found:
            if result.key not in keys:
                raise RigError(
                    f"{self.path / results.FILE} holds a trial that is not in the campaign: "
                    f"{result.scenario} #{result.trial} under {result.harness}. Remove that line"
                )
        self.results = {r.key: r for r in found if not (retry_errors and r.outcome == "error")}
        self.write(PLAN, json.dumps(msgspec.structs.asdict(plan), indent=1) + "\n")
        for name in (TABLE, JUNIT):  # they would outlive a kill, and describe results that have changed
            (self.path / name).unlink(missing_ok=True)
        # Written again, so that no new line is joined to a torn one.
        self.write(results.FILE, "".join(map(_line, self.results.values())))

    def add(self, result: TrialResult, transcript: dict[str, Any]) -> bool:
        """Returns False for a trial that already has a result. The first one stands."""
        if result.key in self.results:
            return False
        result = msgspec.structs.replace(result, transcript=_transcript_path(result))
        with self._explained():
            (self.path / result.transcript).parent.mkdir(parents=True, exist_ok=True)
            self.write(result.transcript, json.dumps(msgspec.structs.asdict(result) | transcript, indent=1) + "\n")
            end = (self.path / results.FILE).stat().st_size
            try:
                with open(self.path / results.FILE, "a") as lines:
                    lines.write(_line(result))
            except OSError:
                os.truncate(self.path / results.FILE, end)  # other programs read it too, so no torn line stays
                raise
        self.results[result.key] = result
        return True

    def write(self, name: str, text: str) -> None:
        with self._explained():
            with open(self.path / _PARTIAL, "w", encoding="utf-8") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            (self.path / _PARTIAL).replace(self.path / name)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            with contextlib.suppress(OSError):
                (self.path / _PARTIAL).unlink()
            if is_disk_full(error):
                raise DiskFull(self.path) from error
            raise RigError(f"cannot write to {self.path}: {error.strerror}. Mend that, and try again") from error


@contextlib.contextmanager
def open_folder(path: Path | None) -> Iterator[Folder]:
    """Holds a lock, which the kernel drops however the run ends."""
    if path and path.exists() and not path.is_dir():
        raise UsageError(f"{path} is a file. Give --out a folder")
    is_new = not (path and path.exists())
    path = path or _new_default()
    path.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"another rig eval is using {path}. Wait for it, or give --out another folder") from None
        try:
            yield Folder(path)
        finally:
            if is_new:
                with contextlib.suppress(OSError):
                    path.rmdir()  # only if the run never started


def read_plan(file: Path) -> CampaignPlan:
    try:
        fields = json.loads(file.read_text(encoding="utf-8-sig"))
        if isinstance(fields, dict) and fields.get("version") != campaign.VERSION:
            version = fields.get("version")
            raise RigError(
                f"{file}: format version {version!r}, and this rig reads only {campaign.VERSION}. Upgrade rig"
            )
        return msgspec.convert(fields, CampaignPlan)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise RigError(f"{file} is damaged ({error}). Restore it, or run again in another folder") from None


def _line(result: TrialResult) -> str:
    # The json module, unlike msgspec, can write the lone surrogates that a model may send.
    return json.dumps(msgspec.structs.asdict(result)) + "\n"


def _transcript_path(result: TrialResult) -> str:
    parts = ["transcripts", *result.harness.split(":")]
    if not result.scripted:  # a model's name can be any text, and two can differ only in what is replaced here
        digest = hashlib.sha256(ascii(result.model).encode()).hexdigest()[:8]
        parts.append(re.sub(r"[^A-Za-z0-9]+", "-", result.model)[:60].strip("-") + "_" + digest)
    return "/".join([*parts, f"{result.scenario}-{result.trial}.json"])


def _new_default() -> Path:
    stamp = time.strftime("%Y%m%d-%H%M%S")
    Path("rig-results").mkdir(exist_ok=True)
    for n in itertools.count(1):
        path = Path("rig-results", stamp if n == 1 else f"{stamp}-{n}")
        try:
            path.mkdir()
        except FileExistsError:
            continue
        break
    return path
