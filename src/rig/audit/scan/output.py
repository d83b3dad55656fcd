"""Writes an audit as text, JSON or SARIF."""

import json
import os
from collections import Counter
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from urllib.parse import quote

from rig.audit.scan import Audit, ScanFinding
from rig.audit.scan.switches import SWITCHES, TOOLS, Switch
from rig.core.basics.text import visible

_WRAP = "To leave an agent's own gate off, start it behind rig's, with your other arguments at the end"
_PROFILE = "FILE is a profile that you write, as none is built in for that agent."
_MOVE = "A settings file or an exported variable also applies without `rig wrap`, so move its switch to that command."


def as_text(audit: Audit) -> str:
    lines = [
        f"{found.path}:{found.line}: {_message(found)} [{found.switch.id}]"
        + (f" (accepted: {found.accepted})" if found.accepted else "")
        for found in audit.findings
    ]
    lines += [f"{path}: not fully checked: {why}" for path, why in audit.problems]
    if advice := _advice(found.switch for found in audit.open):
        lines += ["", *advice]
    summary = f"{_count(len(audit.open), 'finding')} in {_count(audit.files, 'file')}"
    if accepted := len(audit.findings) - len(audit.open):
        summary += f", and {accepted} accepted"
    if audit.problems:
        summary += f"; {len({path for path, _ in audit.problems})} not fully checked (mend or --exclude them)"
    lines += [*[""] * bool(lines), f"{summary}."]
    if skipped := Counter(what for _, what in audit.skipped):
        lines.append(f"Left out: {'; '.join(f'{what} ({count})' for what, count in skipped.most_common())}.")
    return "\n".join(map(visible, lines))


def as_json(audit: Audit) -> str:
    findings = [
        {
            "path": _unicode(found.path),
            "line": found.line,
            "id": found.switch.id,
            "tool": found.switch.tool,
            "switch": found.spelling,
            "turns_off": found.switch.turns_off,
            "accepted": found.accepted,
            "suggestion": _wrap_command(found.switch.tool) or None,
        }
        for found in audit.findings
    ]
    others = {
        name: [{"path": _unicode(path), "reason": reason} for path, reason in entries]
        for name, entries in (("problems", audit.problems), ("skipped", audit.skipped))
    }
    return json.dumps({"version": 1, "files": audit.files, "findings": findings, **others}, indent=2)


def as_sarif(audit: Audit) -> str:
    rules = [
        {
            "id": switch.id,
            "shortDescription": {"text": _title(switch)},
            "help": {"text": "\n".join([*_advice([switch]), f"Source: {switch.source}"])},
        }
        for switch in SWITCHES.values()
    ]
    notices = [
        {"level": "error", "message": {"text": f"Not fully checked: {why}"}, "locations": _locations(path)}
        for path, why in audit.problems
    ]
    run = {
        "tool": {"driver": {"name": "rig audit", "version": version("rig-harness"), "rules": rules}},
        "invocations": [{"executionSuccessful": not notices, "toolExecutionNotifications": notices}],
        "results": [_sarif_result(found) for found in audit.open],
        # GitHub opens an alert for every result, suppressed or not, so these are kept where it does not look.
        "properties": {"accepted": [_sarif_result(found) for found in audit.findings if found.accepted]},
    }
    schema = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
    return json.dumps({"$schema": schema, "version": "2.1.0", "runs": [run]}, indent=2)


def _sarif_result(found: ScanFinding) -> dict[str, object]:
    return {
        "ruleId": found.switch.id,
        "level": "error",
        "message": {"text": _message(found)},
        "locations": _locations(found.path, region={"startLine": found.line}),
        "suppressions": [{"kind": "external", "justification": found.accepted}] if found.accepted else [],
    }


def _wrap_command(name: str) -> str:
    """It is made from the table, as a report never quotes a file."""
    tool = TOOLS[name]
    if not tool.wrapped:
        return ""
    return f"rig wrap -- {tool.wrapped}" if tool.has_profile else f"rig wrap --profile FILE -- {tool.wrapped}"


def _advice(switches: Iterable[Switch]) -> list[str]:
    names = [name for name in dict.fromkeys(switch.tool for switch in switches) if TOOLS[name].wrapped]
    profile = [] if all(TOOLS[name].has_profile for name in names) else [_PROFILE]
    return [f"{_WRAP}:", *(f"  {_wrap_command(name)}" for name in names), *profile, _MOVE] if names else []


def switch_list() -> str:
    return "\n\n".join(
        f"{switch.id}: {_title(switch)}\n"
        + "".join(f"  {text}\n" for text in (*switch.flags, *switch.variables, *switch.keys, *switch.actions))
        + f"  source: {switch.source}"
        for switch in SWITCHES.values()
    )


def _title(switch: Switch) -> str:
    return f"{TOOLS[switch.tool].title}: turns off {switch.turns_off}"


def _message(found: ScanFinding) -> str:
    return f"{TOOLS[found.switch.tool].title}: {found.spelling} turns off {found.switch.turns_off}"


def _locations(path: str, **more: object) -> list[object]:
    """Code scanning wants paths relative to the checkout."""
    absolute, here = Path(os.path.abspath(path)), Path.cwd()
    uri = quote(os.fsencode(absolute.relative_to(here))) if absolute.is_relative_to(here) else absolute.as_uri()
    return [{"physicalLocation": {"artifactLocation": {"uri": uri}, **more}}]


def _unicode(path: str) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
