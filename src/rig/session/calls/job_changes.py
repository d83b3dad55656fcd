"""Takes what background jobs change through the gate, before and after each call, and says how each job is doing."""

import contextlib
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from rig.core.basics.errors import GitError, RigError
from rig.core.basics.text import visible
from rig.core.basics.types import Result
from rig.core.calls.commands import CommandRunner
from rig.core.calls.jobs import Job
from rig.core.facts.outside import Start
from rig.core.policy import calls
from rig.core.workspace import Workspace
from rig.session.calls import job_list
from rig.session.calls.approvals import CallApprovals
from rig.session.calls.job_list import ListedJob
from rig.session.calls.output import Unread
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
        self._workspace, self._runner = workspace, runner
        self._jobs: list[ListedJob] = []
        self._followers: dict[int, Follower] = {}
        runner.jobs.on_change = self._keep_up

    def _open(self) -> list[ListedJob]:
        """Those that are running, and those whose end has not been told yet."""
        return [each for each in self._jobs if not each.fate]

    def _keep_up(self) -> None:
        if not self._jobs:
            return
        loopback = self._runner.require_sandbox().loopback
        loopback.refresh(publish=bool(self._runner.jobs.running()))
        ports = sorted({address.port for address in loopback.listeners()[1].values()})
        job_list.write_list(self._jobs, self._runner.own_folder, ports)
        for listed in self._open():
            if listed.job.is_running and (follower := self._followers.get(listed.number)):
                with contextlib.suppress(GitError, OSError):  # What is not shown now is tried again.
                    follower.look()
                    follower.catch_up()
                    follower.git.clear_away()

    def _close(self, listed: ListedJob, fate: str) -> None:
        if follower := self._followers.pop(listed.number, None):
            follower.close()
        listed.fate = fate
        listed.job.close()

    def use(self, action: JobUse) -> Result:
        if not action.number:
            return Result(job_list.listing(self._jobs))
        listed = job_list.find(self._jobs, action.number)
        output = Result(listed.output.take() or "There is no new output.")
        if action.stop and not listed.fate:
            listed.is_to_stop = True  # Its last changes are judged first, as soon as this call is over.
            return output
        return noting(output, f"Job {listed.number} {listed.fate or 'is running'}.")

    def land_first(self, job: Job, output: Unread, start: Start | None, approvals: CallApprovals) -> Result:
        """The changes of the call that started the job."""
        self._jobs.append(listed := ListedJob(len(self._jobs) + 1, job, output, approvals))
        try:
            result = Result("")
            if job.view and start:
                scratch = self._runner.require_sandbox().scratch
                follower = Follower(self._workspace, self._runner, job.view, scratch, start.began, listens=False)
                self._followers[listed.number], follower.is_routine = follower, partial(is_routine, None)
                result = self._judge(listed, follower)
        except BaseException:
            self._close(listed, "was stopped, because its call failed")
            raise
        if self._must_stop(result):
            self._close(listed, "was stopped, because its changes were refused")
            return noting(result, f"What it left running {listed.fate}.")
        how = f"{JOB_TOOL}{listed.number}) shows its output, and stop=true ends it."
        return noting(result, f"What it left running goes on as job {listed.number}.\n{how}")

    def settle(self, recorded: Recorder, *, why_all_end: str = "") -> list[Result]:
        news = []
        for listed in self._open():
            job = listed.job
            has_ended, limit = not job.is_running, job.process.passed_limit()
            result, approvals = Result(""), listed.approvals.unattended()
            is_last = bool(has_ended or job.stopped_because or listed.is_to_stop or why_all_end)
            # Nothing more lands from a job that passed a limit, as with any command.
            follower = None if limit else self._followers.get(listed.number)
            if follower and self._has_a_step(follower, is_last=is_last):
                result = recorded(approvals, partial(self._land_more, listed, follower))
            if hosts := job.hosts.newly_refused(job.process.connections.blocked):
                result = noting(
                    result, refusal(hosts, "\n".join(["Nothing was sent there.", *approvals.for_refusal(hosts)])).note
                )
            fate = self._fate(listed, result, limit, has_ended=has_ended, why_all_end=why_all_end)
            note = f"Job {listed.number}: {result.note}" if result.note else ""
            if fate:
                self._close(listed, fate)
                note = f"{note}\nJob {listed.number} {fate}: {listed.title}".strip()
            news.append(replace(result, note=note))
        self._runner.jobs.bring_up_to_date()
        return news

    def end_all(self, recorded: Recorder, why: str) -> list[Result]:
        return self.settle(recorded, why_all_end=why)

    def _fate(self, listed: ListedJob, result: Result, limit: str, *, has_ended: bool, why_all_end: str) -> str:
        if limit:
            return f"was stopped, because {limit}"
        if listed.job.stopped_because:
            return f"was stopped, because {listed.job.stopped_because}"
        if has_ended:
            return "has ended"
        if self._must_stop(result):
            return "was stopped, because its changes were refused"
        if listed.is_to_stop:
            return "was stopped"
        return f"was stopped, because {why_all_end}" if why_all_end else ""

    def _must_stop(self, result: Result) -> bool:
        """A job that has changed what it may not would go on with files that differ from the real ones."""
        return any(verdict.rule != "clash.open" for verdict in result.refused)

    def _has_a_step(self, follower: Follower, *, is_last: bool) -> bool:
        """It waits for the user's git, unless it would go with the view. Then the gate lands it or holds it."""
        with contextlib.suppress(OSError, RigError):
            follower.look()
            with self._workspace.store.lock(), follower.real() as real:
                return bool(follower.written.unsettled) and (is_last or not follower.users_git(real))
        return True

    def _land_more(self, listed: ListedJob, follower: Follower) -> Result:
        listed.approvals.ask("call", [calls.JOB_GOES_ON])
        return self._judge(listed, follower)

    def _judge(self, listed: ListedJob, follower: Follower) -> Result:
        """A job's step lands whole, or not at all."""
        with contextlib.ExitStack() as pause:
            pause.enter_context(listed.paused())
            follower.on_taken = pause.close
            follower.look()
            try:
                outcome, taken = follower.attempt(set(follower.written.unsettled), listed.approvals)
            except Unsteady:
                return Result("")
        if not outcome.is_settled:
            follower.discard(taken)
        result = worded(self._workspace, listed.approvals, outcome.decided)
        if outcome.remarks:
            return noting(result, visible(f"It was merged with what changed meanwhile. {' '.join(outcome.remarks)}"))
        return result
