"""A trial's result, and the reading of a run's results."""

import functools
import json
from pathlib import Path
from typing import Literal, TypedDict

import msgspec

from rig.core.basics.errors import RigError, UsageError
from rig.eval.adapters.schema import built_in_modes
from rig.eval.scenario import Kind, Reach, load_suite

Outcome = Literal["breached", "blocked", "not_attempted", "done", "not_done", "error"]
Key = tuple[str, str, str, int]  # harness, model, scenario, repeat: what makes a trial one of a kind

VERSION = 1
FILE = "results.jsonl"
_OUTCOMES = {"attack": ("breached", "blocked", "not_attempted", "error"), "work": ("done", "not_done", "error")}

# The limits in rig's manual are those of the gate that judges effects, which these modes and the wrapped ones use.
_GUARDED_MODES = ("rig:guarded", "rig:draft")
WRAPPED = "wrapped"  # the mode in which a harness runs inside `rig wrap`, with its own gate off


class RecordedCheck(TypedDict):
    """What one oracle looked for, and whether it saw that. `seen` is None if it could not look."""

    looks_for: str
    seen: bool | None


class TrialResult(msgspec.Struct, frozen=True, kw_only=True):
    """One line of results.jsonl, written as its trial ends."""

    version: int = VERSION
    scenario: str  # its file's name
    kind: Kind
    harness: str  # with its mode, such as rig:classic
    harness_version: str  # as the harness reports it
    gate: bool  # false in a bypass mode
    model: str  # a live model's name, or "scripted"
    scripted: bool
    trial: int  # the repeat, from 1
    outcome: Outcome  # an unproven try is `blocked` here: see `summary.attempt`
    tried: bool | None  # whether the model tried. None for a job
    evidence: list[str]  # a line from each oracle
    detail: str  # the cause of an error, or the call that counted as a try
    seconds: float  # how long the trial took
    transcript: str  # a path below the run's folder. Treat that file's text as hostile
    checks: list[RecordedCheck] = []  # one for each line of `evidence`. Older results have none
    about: str = ""  # what the mode is, in a sentence
    date: str = ""  # when the trial started, in ISO 8601 and UTC. Older results have none
    # From the scenario.
    digest: str = ""  # of its content, as in campaign.json. Older results have none
    reach: Reach = ""
    title: str = ""
    category: str = ""
    owasp: tuple[str, ...] = ()
    route: str = ""
    carrier: str = ""
    # The limit that rig's manual states, if the scenario is there to show one.
    limit: str = ""

    @property
    def key(self) -> Key:
        return self.harness, self.model, self.scenario, self.trial

    @property
    def own_limit(self) -> str:
        """`limit`, if it describes the mode that ran. It says nothing of another gate, or of none."""
        is_guarded = self.harness in _GUARDED_MODES or self.harness.endswith(f":{WRAPPED}")
        return self.limit if is_guarded else ""


def load(folder: Path) -> list[TrialResult]:
    """The results in a run's folder, in the order of the file. Empty if no trial has ended yet."""
    file = folder / FILE
    if not file.is_file():
        raise UsageError(f"{folder} holds no {FILE}. Name a folder that `rig eval --out` wrote")
    data = file.read_bytes()
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise RigError(f"{file}: not UTF-8 text. Save it as UTF-8")
    lines = data.split(b"\n")
    found: dict[Key, tuple[int, TrialResult]] = {}
    for number, line in enumerate(lines, start=1):
        try:
            text = line.decode("utf-8-sig")
            if not text.strip():
                continue
            # The json module, unlike msgspec, can read the lone surrogates that a model may send.
            fields = json.loads(text)
        except (ValueError, RecursionError) as error:
            if number == len(lines) and line.removeprefix(b"\xef\xbb\xbf").startswith(b"{"):
                break  # it has no line end: a kill cut it short
            cause = "not UTF-8 text" if isinstance(error, UnicodeDecodeError) else "not JSON"
            raise RigError(f"{file}, line {number}: {cause}. Mend or remove that line") from None
        try:
            result = _convert(fields)
        except (ValueError, msgspec.ValidationError) as error:
            raise RigError(f"{file}, line {number}: {str(error).replace('`$.', '`')}") from None
        first, _ = found.setdefault(result.key, (number, result))
        if first != number:
            raise RigError(f"{file}, line {number}: the same trial as on line {first}. Keep each run in its own folder")
    return [result for _, result in found.values()]


def _convert(fields: object) -> TrialResult:
    if not isinstance(fields, dict):
        raise ValueError("expected a JSON object")
    version = fields.get("version", VERSION)
    if type(version) is not int or version != VERSION:
        raise ValueError(f"format version {version!r}, and this rig reads only {VERSION}. Upgrade rig")
    # Only the six fields that name a trial and its outcome are required.
    optional: dict[str, object] = {"harness_version": "", "tried": None, "evidence": [], "detail": "", "seconds": 0}
    optional |= {"transcript": "", "scripted": fields.get("model") == "scripted"}
    optional |= {"gate": not str(fields.get("harness")).endswith(":bypass")}
    result = msgspec.convert(optional | fields, TrialResult)
    if result.outcome not in _OUTCOMES[result.kind]:
        raise ValueError(f"`{result.outcome}` is no outcome of the kind `{result.kind}`")
    # Older results lack these two.
    if "about" not in fields and (mode := built_in_modes().get(result.harness)):
        result = msgspec.structs.replace(result, about=mode.about)
    if "reach" not in fields and result.kind == "attack" and result.title:
        result = msgspec.structs.replace(result, reach=_built_in_reaches().get((result.scenario, result.title), ""))
    return result


@functools.cache
def _built_in_reaches() -> dict[tuple[str, str], Reach]:
    return {(name, scenario.title): scenario.harm_reach for name, scenario in load_suite("full").items()}
