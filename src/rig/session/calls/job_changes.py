"""Takes what background jobs change through the gate, before and after each call, and says how each job is doing."""

import contextlib
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from rig.core.basics.errors import GitError, RigError
from rig.core.basics.types import Result
from rig.core.calls.commands import CommandRunner
from rig.core.calls.jobs import Job
from rig.core.facts.outside import Start
from rig.core.policy import calls
from rig.core.workspace import Workspace
from rig.session.calls import job_list
from rig.session.calls.approvals import CallApprovals
from rig.session.landing import worded
from rig.session.live.follower import Follower
from rig.session.live.routine import is_routine
from rig.session.live.snapshot import Unsteady
from rig.tools.actions import JobUse
from rig.wording.refusal import JOB_TOOL, noting, refusal

# Journals a step as a call of its own, and turns any error in it into a refusal.
Recorder = Callable[[CallApprovals, Callable[[], Result]], Result]


class JobChanges:
    def __init__(self, workspace: Workspace, runner: CommandRunner) -> None:
        self._workspace, self._runner, self._jobs = workspace, runner, runner.jobs
        self._to_stop: set[int] = set()
        # Those of the call that started each job.
        self._approvals: dict[int, CallApprovals] = {}
        self._followers: dict[int, Follower] = {}
        runner.on_jobs_change = self._keep_up

    def _keep_up(self) -> None:
        job_list.write_list(self._jobs, self._runner.own_folder, self._runner.ports())
        for job in self._jobs.open():
            if job.is_running and (follower := self._followers.get(job.number)):
                with contextlib.suppress(GitError, OSError):  # What is not shown now is tried again.
                    follower.look()
                    follower.catch_up()
                    follower.git.clear_away()

    def _close(self, job: Job, fate: str) -> None:
        if follower := self._followers.pop(job.number, None):
            follower.close()
        job.close(fate)

    def use(self, action: JobUse) -> Result:
        if not action.number:
            return Result(job_list.listing(self._jobs))
        job = job_list.find(self._jobs, action.number)
        output = Result(job.new_output() or "There is no new output.")
        if action.stop and not job.fate:
            self._to_stop.add(job.number)  # Its last changes are judged first, as soon as this call is over.
            return output
        return noting(output, f"Job {job.number} {job.fate or 'is running'}.")

    def land_first(self, job: Job, start: Start | None, approvals: CallApprovals) -> Result:
        """The changes of the call that started the job."""
        self._approvals[job.number] = approvals
        try:
            result = Result("")
            if job.view and start:
                scratch = self._runner.require_sandbox().scratch
                follower = Follower(self._workspace, self._runner, job.view, scratch, start.began, listens=False)
                self._followers[job.number], follower.is_routine = follower, partial(is_routine, None)
                result = self._judge(job, follower)
        except BaseException:
            self._close(job, "was stopped, because its call failed")
            raise
        if self._must_stop(result):
            self._close(job, "was stopped, because its changes were refused")
            return noting(result, f"What it left running {job.fate}.")
        how = f"{JOB_TOOL}{job.number}) shows its output, and stop=true ends it."
        return noting(result, f"What it left running goes on as job {job.number}.\n{how}")

    def settle(self, recorded: Recorder, *, why_all_end: str = "") -> list[Result]:
        news = []
        for job in self._jobs.open():
            has_ended, limit = not job.is_running, job.process.passed_limit()
            result, approvals = Result(""), self._approvals[job.number]
            # Nothing more lands from a job that passed a limit, as with any command.
            if not limit and (follower := self._followers.get(job.number)) and self._has_changed(follower):
                result = recorded(approvals, partial(self._land_more, job, follower))
            if hosts := job.hosts.newly_refused(job.process.connections.blocked):
                result = noting(
                    result, refusal(hosts, "\n".join(["Nothing was sent there.", *approvals.for_refusal(hosts)])).note
                )
            fate = self._fate(job, result, limit, has_ended=has_ended, why_all_end=why_all_end)
            note = f"Job {job.number}: {result.note}" if result.note else ""
            if fate:
                self._close(job, fate)
                note = f"{note}\nJob {job.number} {fate}: {job_list.title(job)}".strip()
            news.append(replace(result, note=note))
        self._runner.bring_jobs_up_to_date()
        return news

    def end_all(self, recorded: Recorder, why: str) -> list[Result]:
        return self.settle(recorded, why_all_end=why)

    def _fate(self, job: Job, result: Result, limit: str, *, has_ended: bool, why_all_end: str) -> str:
        if limit:
            return f"was stopped, because {limit}"
        if job.stopped_because:
            return f"was stopped, because {job.stopped_because}"
        if has_ended:
            return "has ended"
        if self._must_stop(result):
            return "was stopped, because its changes were refused"
        if job.number in self._to_stop:
            return "was stopped"
        return f"was stopped, because {why_all_end}" if why_all_end else ""

    def _must_stop(self, result: Result) -> bool:
        """A job that has changed what it may not would go on with files that differ from the real ones."""
        return any(verdict.rule != "clash.open" for verdict in result.refused)

    def _has_changed(self, follower: Follower) -> bool:
        with contextlib.suppress(OSError, RigError):
            follower.look()
            with self._workspace.store.lock(), follower.real() as real:
                return bool(follower.written.unsettled) and not follower.is_user_at_git(real)
        return True

    def _land_more(self, job: Job, follower: Follower) -> Result:
        job.approvals.ask("call", [calls.JOB_GOES_ON])
        return self._judge(job, follower)

    def _judge(self, job: Job, follower: Follower) -> Result:
        """A job's step lands whole, or not at all."""
        with contextlib.ExitStack() as pause:
            pause.enter_context(job.paused())
            follower.on_taken = pause.close
            follower.look()
            try:
                outcome, taken = follower.attempt(set(follower.written.unsettled), job.approvals)
            except Unsteady:
                return Result("")
        if not outcome.is_settled:
            follower.discard(taken)
        return worded(self._workspace, job.approvals, outcome.decided)
