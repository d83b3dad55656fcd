"""The one place where a proposal becomes an action."""

import contextlib
import os
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Self

from rig.core.errors import RigError, UsageError
from rig.core.interrupts import uninterrupted
from rig.core.journal import Journal, JournalError
from rig.core.policy.load import load_policy
from rig.core.repository import Repository
from rig.core.state import new_id, private_folder, workspace_state
from rig.core.types import Approver, Call, Result, Sink, Verdict
from rig.gate import direct
from rig.gate.permit import Permit
from rig.gate.refusal import refusal
from rig.tools.pages import HANDLE, Pages
from rig.tools.paths import advice
from rig.tools.table import PathError, ToolError, checked, noting_unused
from rig.workspace.store import Store

if TYPE_CHECKING:
    from rig.gate.guarded import Guarded
    from rig.gate.watch import Watch


class Gate:
    """The gate of one workspace, for one conversation. Without an approver, every question's answer is no."""

    def __init__(
        self,
        workspace: str | os.PathLike[str],
        *,
        policy: str | os.PathLike[str] | None = None,
        approver: Approver | None = None,
        bypass: bool = False,
        conversation: str | None = None,
    ) -> None:
        self.workspace = Path(workspace).resolve()
        if not self.workspace.is_dir():
            raise UsageError(f"the workspace {self.workspace} is not a folder.")
        self.repository = repository = Repository(self.workspace)
        self.policy = load_policy(self.workspace, os.fspath(policy) if policy else None)
        if self.policy.is_secret(f"{self.workspace.name}/_"):
            raise UsageError(f"{self.workspace} is a secret folder. Change to a project's folder.")
        self.state = workspace_state(self.workspace, repository.trees)
        self.conversation = conversation or new_id()
        self.journal = Journal(self.state, self.conversation)
        forbidden = bypass and "bypass" in self.policy.forbid
        refused = ["forbid.bypass"] * forbidden
        self.journal.write(
            "start", workspace=str(self.workspace), policy=self.policy.name, bypass=bypass, refused=refused
        )
        if forbidden:
            raise RigError("the policy forbids bypass (see `rig policy`). Unset RIG_AUTO_APPROVE.")
        self._direct = bypass or self.policy.name == "classic"
        self._store = Store(repository, self.state, self.policy.limits)
        with self._store.lock():
            self._store.make_room(0)
        grants = None if "always" in self.policy.forbid else self._store.ledger
        self._permit = Permit(self.journal, approver, grants, bypass)
        self._guarded: Guarded | None = None
        self._watch: Watch | None = None
        self._pages = Pages()
        self._cleanup, self._one_at_a_time = contextlib.ExitStack(), threading.Lock()

    def submit(
        self, call: Call, *, sink: Sink | None = None, stdin: int | None = None, room: int | None = None
    ) -> Result:
        """Decide on a call, and carry it out if it may run. A command's output also goes to `sink` as it comes.

        `room` is how many characters the result may take.
        """
        with self._one_at_a_time:
            self._permit.call = {"call": call.id, "tool": call.tool, "subject": call.subject}
            try:
                watch = self.watch()
                proposed, call = call, checked(call)
                result = noting_unused(proposed, self._decide_and_run(call, watch, sink, stdin))
            except JournalError:
                raise
            except KeyboardInterrupt:
                self._reset()
                self.journal.write("interrupted", **self._permit.call)
                raise
            except PathError as error:
                result = Result(f"Error: {error} {advice(call.args['path'], self.workspace, self.policy)}", 1)
            except ToolError as error:
                result = Result(f"Error: {error}", 1)
            except Exception as error:  # Doubt is a refusal. The next call starts from a clean slate.
                self._reset()
                reason = str(error) if isinstance(error, RigError | OSError) else repr(error)
                result = refusal([Verdict("ask", "gate.error", reason)], "None of this call's changes landed.")
            self.journal.write(
                "result",
                **self._permit.call,
                exit_code=result.exit_code,
                refused=[verdict.rule for verdict in result.refused],
                reason="; ".join(verdict.reason for verdict in result.refused) or result.note,
                landed=result.landed,
                held=result.held,
            )
            return self._pages.fit(call, result, room)

    def watch(self) -> "Watch":
        """Catch up with the secret files, so that what is stored from now on leaves their values out."""
        if not self._watch:
            from rig.gate.watch import Watch  # Late, like the sandbox.

            self._watch = Watch(self._store, self.policy, self.journal.secrets)
            self._cleanup.callback(self._watch.survey.close)
        self._watch.learn_secrets()
        return self._watch

    def _decide_and_run(self, call: Call, watch: "Watch", sink: Sink | None, stdin: int | None) -> Result:
        verdict = self.policy.classify(call)
        if not self._permit("call", [verdict], paths=[call.args["path"]] if "path" in call.args else []):
            return refusal([verdict], "Nothing ran.")
        if call.tool == "update_progress":
            notes = private_folder(self.state / "notes") / f"{self.conversation}.md"
            notes.write_text(self.journal.secrets.hide(call.args["notes"]), encoding="utf-8")
            return Result("Notes saved.")
        if call.args.get("path", "").startswith(HANDLE):
            return self._pages.read(call)
        if self._direct:
            return direct.perform(call, self.workspace, self.policy.limits, sink, stdin)
        if not self._guarded:
            # Late, so that the model gets its first request before the sandbox is set up.
            from rig.gate.guarded import Guarded
            from rig.gate.site import Site

            with uninterrupted():  # Until it is ready, nothing could end the sandbox's first process.
                site = Site(self._store, watch.survey, self.policy, self.state, self._cleanup)
            self._guarded = Guarded(site, self.policy, self._permit, self.conversation)
        return self._guarded.perform(call, sink, stdin)

    def _reset(self) -> None:
        with uninterrupted():
            self._guarded = self._watch = None
            self._cleanup.close()

    def close(self) -> None:
        self._reset()
        self._store.ledger.db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
