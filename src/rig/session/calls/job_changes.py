"""Takes what background jobs change through the gate, before and after each call, and says how each job is doing."""

import contextlib
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from rig.core.basics.errors import GitError, LockTaken, RigError, ToolError
from rig.core.basics.text import one_line, visible
from rig.core.basics.types import Result
from rig.core.calls.commands import CommandRunner
from rig.core.calls.jobs import Job
from rig.core.facts.outside import Start
from rig.core.policy import calls
from rig.core.workspace import Workspace
from rig.session.calls.approvals import CallApprovals
from rig.session.calls.job_list import write_list
from rig.session.calls.output import Output
from rig.session.landing import worded
from rig.tools.actions import JobUse
from rig.wording.refusal import JOB_TOOL, noting, refusal

# It is imported late, because most calls leave no job.
if TYPE_CHECKING:
    from rig.session.live.follower import Follower

# Journals a step as a call of its own, and turns any error in it into a refusal.
Recorder = Callable[[CallApprovals, Callable[[], Result]], Result]
_REFUSED = "was stopped, because its changes were refused"


class ListedJob:
    """A job as the model and the user know it. `approvals` are those of the call that started it."""

    def __init__(self, number: int, job: Job, output: Output, approvals: CallApprovals) -> None:
        self.number, self.job, self.output, self.approvals = number, job, output, approvals
        self.title, self.began = one_line(approvals.stored_subject(), 80), time.time()
        # A job in a named draft has none.
        self.follower: Follower | None = None
        # Why it no longer runs, once that has been told.
        self.fate = ""
        self.is_to_stop = False

    def __str__(self) -> str:
        return f"Job {self.number} {self.fate or 'is running'}"

    def close(self, fate: str) -> None:
        follower, self.follower, self.fate = self.follower, None, fate
        if follower:
            follower.close()
        self.job.close()


class JobChanges:
    def __init__(self, workspace: Workspace, runner: CommandRunner) -> None:
        self._workspace, self._runner = workspace, runner
        self._jobs: list[ListedJob] = []
        runner.jobs.on_change = self._keep_up

    def _keep_up(self) -> None:
        if not self._jobs:
            return
        running = [each for each in self._jobs if each.job.is_running]
        loopback = self._runner.require_sandbox().loopback
        loopback.refresh(publish=bool(running))
        ports = sorted({address.port for address in loopback.listeners()[1].values()})
        listed = [{"number": each.number, "command": each.title, "began": each.began} for each in running]
        write_list(listed, self._runner.own_folder, ports)
        for follower in (each.follower for each in running if each.follower):
            with contextlib.suppress(GitError, OSError):  # What is not shown now is tried again.
                follower.look()
                try:
                    with self._workspace.store.lock(waits=False):  # While it waited, no new secret would be hidden.
                        follower.catch_up()
                except LockTaken:
                    return
                follower.git.clear_away()

    def use(self, action: JobUse) -> Result:
        listing = "\n".join(f"{each}: {each.title}" for each in self._jobs) or "No job has been started."
        if not action.number:
            return Result(listing)
        if not 1 <= action.number <= len(self._jobs):
            raise ToolError(f"there is no job {action.number}. {listing}")
        listed = self._jobs[action.number - 1]
        output = Result(listed.output.take() or "There is no new output.")
        if action.stop and not listed.fate:
            listed.is_to_stop = True  # Its last changes are judged first, as soon as this call is over.
            return output
        return noting(output, f"{listed}.")

    def land_first(self, job: Job, output: Output, start: Start | None, approvals: CallApprovals) -> Result:
        """The changes of the call that started the job."""
        self._jobs.append(listed := ListedJob(len(self._jobs) + 1, job, output, approvals))
        try:
            result = Result("")
            if job.view and start:
                from rig.session.live.follower import Follower

                scratch = self._runner.require_sandbox().scratch
                listed.follower = Follower(self._workspace, self._runner, job.view, scratch, start.began, is_job=True)
                result = self._judge(listed, listed.follower)
        except BaseException:
            listed.close("was stopped, because its call failed")
            raise
        if _must_stop(result):
            listed.close(_REFUSED)
            return noting(result, f"What it left running {listed.fate}.")
        how = f"{JOB_TOOL}{listed.number}) shows its output, and stop=true ends it."
        return noting(result, f"What it left running goes on as job {listed.number}.\n{how}")

    def settle(self, recorded: Recorder, why_all_end: str = "") -> list[Result]:
        news = [self._settle(listed, recorded, why_all_end) for listed in self._jobs if not listed.fate]
        self._runner.jobs.bring_up_to_date()
        return news

    def _settle(self, listed: ListedJob, recorded: Recorder, why_all_end: str) -> Result:
        job, result, approvals = listed.job, Result(""), listed.approvals.unattended()
        has_ended, limit = not job.is_running, job.process.passed_limit()
        is_last = bool(has_ended or job.stopped_because or listed.is_to_stop or why_all_end)
        # Nothing more lands from a job that passed a limit, as with any command.
        if listed.follower and not limit and self._has_a_step(listed.follower, is_last=is_last):
            result = recorded(approvals, partial(self._land_more, listed, listed.follower))
        if hosts := job.hosts.newly_refused(job.process.connections.blocked):
            words = "\n".join(["Nothing was sent there.", *approvals.for_refusal(hosts)])
            result = noting(result, refusal(hosts, words).note)
        fates = (
            (why := limit or job.stopped_because, f"was stopped, because {why}"),
            (has_ended, "has ended"),
            (_must_stop(result), _REFUSED),
            (listed.is_to_stop, "was stopped"),
            (why_all_end, f"was stopped, because {why_all_end}"),
        )
        note = f"Job {listed.number}: {result.note}" if result.note else ""
        if fate := next((fate for holds, fate in fates if holds), ""):
            listed.close(fate)
            note = f"{note}\n{listed}: {listed.title}".strip()
        return replace(result, note=note)

    def _has_a_step(self, follower: "Follower", *, is_last: bool) -> bool:
        """It waits for the user's git, unless it would go with the view. Then the gate lands it or holds it."""
        with contextlib.suppress(OSError, RigError):
            follower.look()
            with self._workspace.store.lock(), follower.real() as real:
                return bool(follower.written.unsettled) and (is_last or not follower.users_git(real))
        return True

    def _land_more(self, listed: ListedJob, follower: "Follower") -> Result:
        listed.approvals.ask("call", [calls.JOB_GOES_ON])
        return self._judge(listed, follower)

    def _judge(self, listed: ListedJob, follower: "Follower") -> Result:
        """A job's step lands whole, or not at all. It is paused meanwhile, so as not to be caught within a write."""
        from rig.session.live.snapshot import Unsteady

        process = listed.job.process
        with contextlib.ExitStack() as pause:
            pause.callback(process.request, b"resume")
            if listed.job.is_running:
                process.is_paused.clear()
                process.request(b"pause")
                process.is_paused.wait(0 if process.has_ended else 1)
            follower.on_taken = pause.close
            follower.look()
            try:
                outcome, taken = follower.attempt(set(follower.written.unsettled), listed.approvals)
            except Unsteady:
                return Result("")
        if not outcome.is_settled:
            taken.discard()
        result = worded(self._workspace, listed.approvals, outcome.decided)
        if outcome.remarks:
            return noting(result, visible(f"It was merged with what changed meanwhile. {' '.join(outcome.remarks)}"))
        return result


def _must_stop(result: Result) -> bool:
    """A job that has changed what it may not would go on with files that differ from the real ones."""
    return any(verdict.rule != "clash.open" for verdict in result.refused)
