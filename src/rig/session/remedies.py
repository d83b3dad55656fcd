"""Names the command with which the user can allow what was asked about. Where there is none, it says nothing."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from rig.core.basics.text import visible
from rig.core.basics.types import Call, Verdict
from rig.core.door.addresses import SEARCH, allow_command
from rig.core.policy import effects
from rig.core.policy.allowances import Allowances
from rig.core.policy.remotes import FETCH, PULL_REQUEST, PUSH
from rig.core.policy.rules import Policy
from rig.tools.commands import is_install
from rig.wording.refusal import USER_CAN

_MAX_QUOTED = 400
# These cannot do their work in the sandbox, which has neither the user's rights nor their credentials.
_NEED_OUTSIDE = ("command.root", "command.publish", "command.install", "sandbox.outside", "host.private")
_PACKAGE_MANAGER = re.compile(r"\b(pip3?|uvx?|np[mx]|pnpm|yarn|corepack|cargo|go)\b")


def quoted(word: str) -> str:
    """For a shell, on one line, and with nothing in it that a terminal would act on or hide."""
    if visible(word) == word:
        return shlex.quote(word)
    data = word.encode(errors="surrogateescape" if re.search("[\udc80-\udcff]", word) else "replace")
    plain = (chr(byte) if 32 <= byte < 127 and byte not in b"'\\" else f"\\x{byte:02x}" for byte in data)
    return f"$'{''.join(plain)}'"


def commands_that_allowed(allowances: Allowances) -> list[str]:
    """As they would be given at the top of the work tree."""
    words = [kind for kind in ("installs", "gpu", "fetch") if getattr(allowances, kind)]
    words += ["search" if host == SEARCH else f"host {quoted(host)}" for host in allowances.hosts]
    words += [f"push {quoted(pattern)}" for pattern in allowances.push]
    paths = (re.sub(r"\\(.)", r"\1", pattern) for pattern in allowances.disposable)
    words += [f"disposable {quoted(f'.{path}')}" for path in paths]
    words += [f"readable {quoted(folder)}" for folder in allowances.readable]
    words += [f"login {quoted(login.address)} {login.variable}" for login in allowances.logins]
    words += [f"env {name}" for name in allowances.env]
    return [f"rig allow {each}" for each in words]


def for_question(policy: Policy, call: Call, verdicts: Sequence[Verdict]) -> list[str]:
    """What would spare the person this question in future."""
    commands = [_lasting(policy, call, verdict) for verdict in verdicts]
    return [f"To allow this from now on: {command}" for command in dict.fromkeys(commands) if command]


def for_held(name: str, verdicts: Sequence[Verdict]) -> str:
    """`name` is the held change set's short id."""
    if effects.why_barred(verdicts):
        return f"It cannot land as it is.\n{USER_CAN}look at it with: rig review show {name}"
    return f"{USER_CAN}look at it with `rig review show {name}`, and land it with: rig review land {name}"


def for_refusal(policy: Policy, call: Call, verdicts: Sequence[Verdict], draft: str, *, is_held: bool) -> list[str]:
    """`draft` is the draft's name, or empty. The verdicts' paths are from the workspace."""
    lines = []
    if draft and any(_needs_outside(policy, call, each) for each in verdicts):
        lines.append("That cannot be done in a draft.")
        lines.append(f"{USER_CAN}do it after landing this one with: rig review land {draft}")
    if effects.why_barred(verdicts):
        return lines
    for verdict in verdicts:
        lasting = _lasting(policy, call, verdict)
        is_host = verdict.reason.startswith("connects to ")
        is_sent = is_host or verdict.reason.startswith("pushes ")
        if lasting and is_host and not policy.allowances.installs and _PACKAGE_MANAGER.search(call.subject):
            lines.append(f"{USER_CAN}allow it, if it is a package index, with: rig allow installs")
        if lasting:
            lines.append(f"{USER_CAN}allow it from now on with: {lasting}")
        elif draft and _needs_outside(policy, call, verdict):
            continue
        elif (is_sent or not (is_held or verdict.paths)) and (once := _once(policy, call, verdict, draft)):
            lines.append(f"{USER_CAN}run it at a terminal, and say yes there, with: {once}")
        elif call.tool != "run" and not is_held and verdict.rule != "gate.error":
            lines.append(f"{USER_CAN}say yes to this only in a conversation at a terminal. No command allows it.")
    return list(dict.fromkeys(lines))


def _needs_outside(policy: Policy, call: Call, verdict: Verdict) -> bool:
    works_inside = verdict.rule == "command.install" and is_install(policy, call.subject)
    return bool(call.args.get("outside")) or (verdict.rule in _NEED_OUTSIDE and not works_inside)


def _once(policy: Policy, call: Call, verdict: Verdict, draft: str) -> str:
    if call.tool != "run" or verdict.rule in ("gate.error", "host.invalid", "sandbox.unavailable"):
        return ""
    # Part of a command would be another command, so a long one is left for the user to fill in.
    command = quoted(call.subject) if len(call.subject) <= _MAX_QUOTED else "COMMAND"
    if _needs_outside(policy, call, verdict):
        return "" if "outside" in policy.forbid else f"rig exec --outside -- {command}"
    choice = "--policy classic " if policy.name == "classic" else f"--draft {draft} " if draft else ""
    return f"rig exec {choice}-- {command}"


def _lasting(policy: Policy, call: Call, verdict: Verdict) -> str:
    if policy.lock_on_allowing or policy.name == "classic" or verdict.decision != "ask":
        return ""
    if verdict.rule == "command.install" and is_install(policy, call.subject) and not call.args.get("outside"):
        return "rig allow installs"
    if verdict.rule == FETCH:
        return "rig allow fetch"
    if verdict.rule in (PUSH, PULL_REQUEST) and verdict.scope and verdict.scope != call.subject:
        folder, slash, _ = verdict.scope.partition("/")
        return f"rig allow push {quoted(f'{folder}/*' if slash else folder)}"
    if verdict.rule in ("host.unknown", "host.private"):
        return allow_command(quoted(verdict.scope))
    if verdict.rule == "remove.unrestorable" and verdict.scope.endswith("/"):
        # A whole folder may be a tool's output. A single file is more likely the user's work.
        folder = os.path.commonpath(verdict.paths)
        if os.path.basename(folder) not in ("", ".."):
            return f"rig allow disposable {quoted(os.path.join('.', folder))}"
    if verdict.rule == "path.outside" and call.tool == "read_file":
        return _readable(policy, Path(os.path.normpath(os.path.expanduser(call.args["path"]))))
    return ""


def _readable(policy: Policy, file: Path) -> str:
    """This goes by the name alone, or it would tell the model what is on the disk."""
    wide = (Path.home(), *map(Path, ("/tmp", "/var/tmp", "/run")))
    if not file.is_absolute() or file.parts[1:2] in (("proc",), ("dev",)):
        return ""
    if policy.is_secret_elsewhere(str(file).lstrip("/")) or any(folder.is_relative_to(file) for folder in wide):
        return ""
    return f"rig allow readable {quoted(str(file))}  # for commands, such as cat"
