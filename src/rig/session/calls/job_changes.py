"""Takes what background jobs change through the gate, before and after each call, and says how each job is doing."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from rig.core.basics.files import Files
from rig.core.basics.types import Result
from rig.core.calls.commands import CommandRunner
from rig.core.calls.jobs import Job, OwnDraft
from rig.core.policy import calls
from rig.core.sandbox.draft import Draft
from rig.core.workspace import Workspace
from rig.session.calls import job_list
from rig.session.calls.approvals import CallApprovals
from rig.session.landing import judge_and_land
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
        runner.on_jobs_change = partial(job_list.write_list, runner.jobs, runner.own_folder)

    def use(self, action: JobUse) -> Result:
        if not action.number:
            return Result(job_list.listing(self._jobs))
        job = job_list.find(self._jobs, action.number)
        output = Result(job.new_output() or "There is no new output.")
        if action.stop and not job.fate:
            self._to_stop.add(job.number)  # Its last changes are judged first, as soon as this call is over.
            return output
        return noting(output, f"Job {job.number} {job.fate or 'is running'}.")

    def land_first(self, job: Job, draft: Draft | None, approvals: CallApprovals) -> Result:
        """The changes of the call that started the job."""
        self._approvals[job.number] = approvals
        try:
            result = self._judge(job, job.own, draft) if job.own and draft else Result("")
        except BaseException:
            job.close("was stopped, because its call failed")
            raise
        if self._must_stop(result):
            job.close("was stopped, because its changes were refused")
            return noting(result, f"What it left running {job.fate}.")
        how = f"{JOB_TOOL}{job.number}) shows its output, and stop=true ends it."
        return noting(result, f"What it left running goes on as job {job.number}.\n{how}")

    def settle(self, recorded: Recorder, *, why_all_end: str = "") -> list[Result]:
        news = []
        for job in self._jobs.open():
            has_ended, limit = not job.is_running, job.process.passed_limit()
            result, approvals = Result(""), self._approvals[job.number]
            # Nothing more lands from a job that passed a limit, as with any command.
            if not limit and job.own and job.own.draft.has_changed():
                result = recorded(approvals, partial(self._land_more, job, job.own))
            if hosts := job.hosts.newly_refused(job.process.connections.blocked):
                result = noting(
                    result, refusal(hosts, "\n".join(["Nothing was sent there.", *approvals.for_refusal(hosts)])).note
                )
            fate = self._fate(job, result, limit, has_ended=has_ended, why_all_end=why_all_end)
            note = f"Job {job.number}: {result.note}" if result.note else ""
            if fate:
                job.close(fate)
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

    def _land_more(self, job: Job, own: OwnDraft) -> Result:
        job.approvals.ask("call", [calls.JOB_GOES_ON])
        with job.paused():
            draft = own.draft.copy()
        with draft:
            return self._judge(job, own, draft)

    def _judge(self, job: Job, own: OwnDraft, draft: Draft) -> Result:
        result = judge_and_land(self._workspace, self._runner.inspector, job.approvals, draft, own.start)
        if result.landed:
            # The job has these paths as they now are, so they need not be written back to it.
            landed = self._workspace.store.catalogue.load(result.landed)
            own.start.git_so_far += landed.git
            with Files(self._workspace.repository.top) as real:
                for change in landed.changes:
                    status = real.status(change.path)
                    own.start.in_step[change.path] = status.st_ctime_ns if status else 0
        return result
