"""The gate as callers use it: the core, with rig's tools in front of it."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

from msgspec.structs import replace

from rig.advice.databases import only_read
from rig.core.basics.errors import Forbidden, GitFailed, RigError, SandboxError, ToolError, UsageError
from rig.core.basics.repository import Repository
from rig.core.basics.state import new_id
from rig.core.basics.text import one_line, visible
from rig.core.basics.types import Approver, Call, Result, Sink, Tell
from rig.core.policy.load import load_layers
from rig.core.policy.rules import Policy
from rig.core.store.records import ChangeSet
from rig.core.workspace import Helpers, Workspace
from rig.journal import Journal
from rig.session.calls.gated import GatedCalls
from rig.session.calls.given import CallStreams, Guest
from rig.session.expiry import remove_old_records
from rig.session.git_reading import read_proposal
from rig.session.live.runs import recover_runs
from rig.session.named.folder import NamedDraft
from rig.session.named.reporting import note_call
from rig.session.sharing import share_own_allowances
from rig.session.store_helpers import STORE_HELPERS
from rig.session.upgrade import convert
from rig.session.upgrade.moved import note_place
from rig.session.watch.presence import RunningAgent, present
from rig.tools import commands, proofreading
from rig.tools.table import noting_unused
from rig.tools.toolbox import Toolbox
from rig.wording.no_sandbox import explain

if TYPE_CHECKING:
    from rig.core.facts.advising import Proposed
    from rig.core.facts.records import Advice
    from rig.core.sandbox.fittings import Fittings
    from rig.session.held import Review
    from rig.session.live.wrapped import Ending


class PolicyText:
    """The core's `TextChecks`."""

    classify = staticmethod(commands.classify)
    proofread = staticmethod(proofreading.proofread)


def tell_on_stderr(text: str) -> None:
    print("rig: " + visible(text, keep="\n"), file=sys.stderr)


def load_policy(folder: Path, choice: str | None = None) -> Policy:
    """The policy that a gate in this folder would apply."""
    folder = folder.resolve()
    top = _top_of(folder)
    share_own_allowances(top, tell_on_stderr)
    return load_layers(folder, top, choice, PolicyText())


def _top_of(folder: Path) -> Path:
    try:
        return Repository(folder).top
    except UsageError:
        return folder  # No gate can open here, but the user's own policy can still be looked at.


def open_workspace(folder: Path, policy: str | None = None, tell: Tell = tell_on_stderr) -> Workspace:
    share_own_allowances(_top_of(folder.resolve()), tell)
    helpers = Helpers(
        PolicyText(), _advise, STORE_HELPERS, convert, _show, explain, _fittings, read_proposal, only_read
    )
    workspace = Workspace(folder, policy, helpers, tell)
    try:
        note_place(workspace.store, workspace.repository.top)
        remove_old_records(workspace.store)
        recover_runs(workspace)
    except BaseException:
        workspace.close()
        raise
    return workspace


@contextlib.contextmanager
def open_review(folder: Path, policy: str | None, agent: str, tell: Tell = tell_on_stderr) -> Iterator["Review"]:
    """For what a person does with change sets. Its journal is begun only if something is done."""
    from rig.session.held import Review  # Late, because a gate does not need it.

    with contextlib.closing(open_workspace(folder, policy, tell)) as workspace, contextlib.ExitStack() as cleanup:

        @cache
        def journal() -> Journal:
            begun = Journal(workspace.state, new_id(), workspace.policy, agent)
            cleanup.callback(begun.close)
            return begun

        try:
            yield Review(workspace, journal)
        except GitFailed as error:
            is_sandbox = error.__cause__ and isinstance(error.__cause__.__cause__, SandboxError)
            words = explain(error.words) if is_sandbox else error.words
            raise RigError(f"{error}. Git said: {one_line(words, 500)}") from error


def record_refusal(agent: str, error: Forbidden) -> None:
    """For when a lock keeps rig from starting. Nothing runs in any case, so it is no further fault if this fails."""
    with contextlib.suppress(RigError, OSError), open_review(Path.cwd(), None, agent) as review:
        place = {"workspace": str(review.workspace.folder), "policy": review.workspace.policy.name}
        review.journal().write("start", **place, bypass=False, refused=[error.rule], reason=str(error))


def _advise(proposed: "Proposed") -> "Advice":
    from rig.advice.advise import advise  # Late, as the sandbox is.

    return advise(proposed)


def _fittings() -> "Fittings":
    from rig.session.fittings import Fitter  # Late, as the sandbox is.

    return Fitter()


def _show(workspace: Workspace, change_set: ChangeSet) -> str:
    from rig.session.diff import Diff  # Late, because only a person's question needs it.

    return Diff(workspace, [change_set]).unified()


class Gate:
    """The gate of one workspace, for one conversation. Without an approver, every question's answer is no.

    With `draft`, the calls work in the named draft of that name, which is made if there is none. `agent` and
    `model` are for the journal.
    """

    def __init__(
        self,
        workspace: str | os.PathLike[str],
        *,
        policy: str | os.PathLike[str] | None = None,
        approver: Approver | None = None,
        bypass: bool = False,
        conversation: str | None = None,
        tell: Tell = tell_on_stderr,
        draft: str | None = None,
        agent: str = "api",
        model: str = "",
    ) -> None:
        self.core = core = open_workspace(Path(workspace), os.fspath(policy) if policy else None, tell)
        self.workspace, self.repository, self.policy, self.state = core.folder, core.repository, core.policy, core.state
        self.conversation, self._tools = conversation or new_id(), Toolbox(core, bypass=bypass)
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(core.close)
            self.draft = None if draft is None else NamedDraft(core.state, draft)
            self.journal = Journal(core.state, self.conversation, core.policy, str(agent), str(model or ""))
            cleanup.callback(self.journal.close)
            self._calls = GatedCalls(core, self._tools, self.journal, approver, bypass=bypass, draft=self.draft)
            self._cleanup = cleanup.pop_all()
        self.is_attended = approver is not None

    def use_model(self, model: str) -> None:
        """Tell the journal that later calls come from this model."""
        self.journal.use_model(str(model))

    @property
    def can_grant_outside(self) -> bool:
        """Whether anyone could say yes to running a command outside the sandbox."""
        return self.is_attended and not self.draft and "outside" not in self.policy.forbid

    def submit(
        self,
        call: Call,
        *,
        sink: Sink | None = None,
        stdin: int | None = None,
        room: int | None = None,
        watch: Sink | None = None,
        for_model: bool = False,
    ) -> Result:
        """Decide on a call, and carry it out if it may run. A command's output also goes to `sink` as it comes.

        `room` is how many characters the result may take. With a `sink`, stdout and stderr are kept apart and the
        command's ports are published. `watch` can take its place, and changes nothing about how the command runs.
        `for_model` masks the values of known secrets in the result.
        """
        result = self._calls.submit(call, CallStreams(sink or watch, stdin, only_watches=not sink))
        self._tools.learn_from(result)
        with contextlib.suppress(ToolError):  # The result says what is wrong with such a call.
            call, result = self._tools.checked(call), noting_unused(call, result)
        if self.draft:
            self.draft.note(partial(note_call, self.journal.secrets.hide_in_command(call.subject), call, result))
        # Before it is cut into pages, which could part a value.
        return self._tools.pages.fit(call, self._masked(call, result) if for_model else result, room)

    def _masked(self, call: Call, result: Result) -> Result:
        """A secret file is read only after a yes, and then the model is meant to see it."""
        is_read = call.tool == "read_file" and not result.exit_code
        path = self.repository.relative(Path(os.path.realpath(self.workspace / call.args["path"]))) if is_read else ""
        if path and self.policy.is_secret(path):
            return result
        hide = self.mask_for_model()
        return replace(result, output=hide(result.output), note=hide(result.note))

    def host(self, call: Call, guest: Guest, streams: CallStreams) -> "tuple[Result, Ending | None]":
        """For `rig wrap` alone: run another agent. It is no part of the public interface."""
        with self.present(os.path.basename(call.subject.split()[0].strip("'"))):
            return self._calls.host(call, guest, streams)

    def present(self, agent: str) -> contextlib.AbstractContextManager[None]:
        """For rig's own commands alone: `rig watch` lists the agent as running while this lasts."""
        return present(self.state, RunningAgent(agent, self.conversation, self.draft.name if self.draft else ""))

    def learn_secrets(self) -> None:
        self._calls.learn_secrets()

    def mask_for_model(self) -> Callable[[str], str]:
        """For rig's own commands alone: what hides the values that the secret files have now, or have had."""
        return self._calls.mask_for_model()

    def close(self) -> None:
        with self._cleanup:
            self._calls.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
