"""The file tools under the guarded policy. A write is a change set of one file."""

import errno
import os
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from rig.core.files import Files, parents
from rig.core.policy.rules import Policy
from rig.core.text import visible
from rig.core.types import Call, Result, Verdict, strictest
from rig.gate.permit import Permit
from rig.gate.refusal import refusal
from rig.gate.settle import settle
from rig.gate.site import Site
from rig.tools import files
from rig.tools.paths import advice
from rig.tools.table import PathError, ToolError
from rig.workspace.record import Record


class FileTools:
    def __init__(self, site: Site, policy: Policy, permit: Permit, conversation: str) -> None:
        self._site, self._policy, self._permit, self._conversation = site, policy, permit, conversation

    def perform(self, call: Call, outside: Callable[[Call, str, str], Result]) -> Result:
        """`outside` asks for, and carries out, a call that leaves the workspace."""
        try:
            return self._perform(call, outside)
        except OSError as error:
            if error.errno == errno.ENAMETOOLONG:
                raise ToolError("a name in the path is too long.") from error
            raise

    def _perform(self, call: Call, outside: Callable[[Call, str, str], Result]) -> Result:
        site, repository = self._site, self._site.repository
        given = repository.workspace / os.path.expanduser(call.args["path"])
        # Links are resolved once, here. From then on the path is walked without following any.
        target = Path(os.path.realpath(given))
        if not any(target.is_relative_to(tree) for tree in repository.trees):
            return self._leave(call, given, target, outside)
        path = repository.relative(target)
        with site.files() as real:
            started = site.begin(real)
            status = real.status(path)
            if call.tool != "write_file" and (verdict := self._read_verdict(repository.relative(given), path, real)):
                scope = "" if verdict.rule in self._policy.locked else f"reads {path}"
                verdict = Verdict(verdict.decision, verdict.rule, f"reads {path}, {verdict.reason}", (path,), scope)
                if not self._permit("read", [verdict], paths=[path]):
                    return refusal([verdict], "Nothing was read.")
            files.check(call, status)
            content = real.read(path, files.MAX_FILE) if status else b""
            if call.tool == "read_file":
                return Result(files.shown(call, content))
            content = files.written(call, content)
            nearest = next(name for name in (path, *parents(path)) if real.status(name))
            if nearest != path and not real.is_folder(nearest):
                raise ToolError(f"{nearest} is a file, so it cannot hold {path}.")
            if not os.access(repository.absolute(nearest), os.W_OK):
                raise ToolError(f"{nearest} is read-only.")
        with site.draft() as draft:
            with site.files() as real, draft.create(path, real) as file:
                file.write(content)
            record = Record(conversation=self._conversation, subject=self._permit.stored_subject())
            result = settle(site, self._policy, self._permit, record, draft, started)
        return result if result.refused else replace(result, output=f"Wrote {path}.")

    def _leave(self, call: Call, given: Path, target: Path, outside: Callable[[Call, str, str], Result]) -> Result:
        """A person sees where the path leads. The model does not, or it could read any link on the machine."""
        repository, path = self._site.repository, call.args["path"]
        verb = "reads" if call.tool == "read_file" else "writes"
        rule = self._policy.read_verdict if call.tool == "read_file" else self._policy.write_verdict

        def refused(verdict: Verdict, why: str, hint: str = "") -> Result:
            told = replace(verdict, reason=f"{verb} {visible(path)}, {why}")
            return replace(refusal([told], f"Nothing ran.{hint}"), refused=(verdict,))

        for name in map(repository.relative, (given, target)):
            if (found := rule(name)) and found.decision == "deny":
                denial = replace(found, reason=f"{verb} {name}, {found.reason}", paths=(name,))
                if not self._permit("outside", [denial]):
                    return refused(denial, found.reason)
        if _is_invented(Path(path)) and not rule(repository.relative(target)):
            raise PathError(f"there is no folder {given.parent}.")
        why = "which is outside the workspace"
        resolved = Call(call.tool, call.args | {"path": str(target)}, call.id)
        result = outside(resolved, "path.outside", f"{verb} {target}, {why}")
        if not result.refused:
            return result
        hint = f" File tools stay in the workspace. {advice(path, repository.workspace, self._policy)}"
        return refused(result.refused[0], why, hint)

    def _read_verdict(self, given: str, path: str, real: Files) -> Verdict | None:
        if real.is_folder(path):
            return None
        aliases = self._site.masks.secret_files(real, self._site.survey.secrets).get(path, [])
        found = [verdict for name in (path, given, *aliases) if (verdict := self._policy.read_verdict(name))]
        return strictest(found) if found else None


def _is_invented(path: Path) -> bool:
    """Whether the path starts in a top folder or a home that this machine lacks, such as /app or /home/user.

    Nothing deeper is looked at: the difference between advice and a question would tell which files exist.
    """
    depth = 3 if path.parts[1:2] in (("home",), ("Users",)) else 2
    is_plain = path.is_absolute() and ".." not in path.parts and len(path.parts) > depth
    return is_plain and not os.path.isdir(Path(*path.parts[:depth]))
