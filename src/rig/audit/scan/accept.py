"""Marks the findings that a reviewer has accepted. Only the command line names the file that lists them."""

import os
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from rig.audit.scan import Audit
from rig.audit.scan.switches import SWITCHES
from rig.core.basics.errors import UsageError
from rig.core.basics.tomlfile import read_toml


class Acceptance(msgspec.Struct, forbid_unknown_fields=True):
    path: str
    id: str
    reason: Annotated[str, msgspec.Meta(pattern=r"\S")]
    count: Annotated[int, msgspec.Meta(ge=1)] = 1


class _File(msgspec.Struct, forbid_unknown_fields=True):
    version: Literal[1]
    accept: list[Acceptance] = []


def load_accepted(file: Path) -> dict[tuple[str, str], Acceptance]:
    try:
        entries = msgspec.convert(read_toml(file, 1 << 20), _File).accept
    except (ValueError, msgspec.ValidationError) as error:
        raise UsageError(
            f"{file}: {error}. It needs `version = 1`, and `path`, `id` and `reason` in each [[accept]]."
        ) from None
    for entry in entries:
        if entry.id not in SWITCHES:
            raise UsageError(f"{file}: no switch has the id {entry.id}. `rig audit --list` shows them.")
    return {(os.path.abspath(file.parent / entry.path), entry.id): entry for entry in entries}


def mark_accepted(audit: Audit, entries: dict[tuple[str, str], Acceptance]) -> None:
    for key, entry in entries.items():
        findings = [found for found in audit.findings if (os.path.abspath(found.path), found.switch.id) == key]
        # With one more than was reviewed, nothing says which is the new one.
        for finding in findings if len(findings) <= entry.count else ():
            finding.accepted = entry.reason
