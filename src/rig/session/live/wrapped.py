"""A wrapped run in the user's own tree: from its view, round by round, to what still waits at its end."""

import contextlib
import select
import time
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from rig.core.approvals import Approvals
from rig.core.basics.errors import GitError, RigError
from rig.core.basics.files import Files
from rig.core.calls.commands import CommandRunner
from rig.core.store.records import ChangeSet
from rig.core.workspace import Workspace
from rig.journal import JournalError
from rig.session.live import runs
from rig.session.live.delays import Delays
from rig.session.live.follower import Follower
from rig.session.live.pacing import Pace
from rig.session.live.paths import is_git_lock
from rig.session.live.runs import RunFolder, RunRecord
from rig.session.live.steps import Steps

_ROUND_SECONDS, _SETTLING_SECONDS, _AFTER_ERROR_SECONDS = 0.1, 0.02, 1
# The agent's git is given this long to finish, and so is the user's before their files are shown without it.
_GIT_SECONDS, _USERS_GIT_SECONDS = 10, 0.5
_LARGE = 1 << 20
# How long the agent waits for its step to be taken. After that, the step may also have the next call's writes.
_MODEL_WAITS_SECONDS, _CALL_WAITS_SECONDS = 1, 3


class Ending(Struct):
    conversation: str
    # The steps that landed, and the paths that they changed, as the user writes them.
    landed: list[ChangeSet] = []
    paths: list[str] = []
    has_landed_output: bool = False
    # How the steps that met the user's own work came to differ from what the agent did.
    remarks: list[str] = []
    waiting: list[ChangeSet] = []
    # Why some of the work is neither of those, and the folder that has it.
    obstacle: str = ""
    kept_in: Path | None = None


class WrappedView:
    def __init__(self, workspace: Workspace, runner: CommandRunner, approvals: Approvals, own_files: list[str]) -> None:
        self._workspace, self._store, sandbox = workspace, workspace.store, runner.require_sandbox()
        about = (approvals.stored_subject(), approvals.conversation, workspace.repository.folder)
        record = RunRecord(runs.VERSION, *about, workspace.policy_choice, own_files, not sandbox.is_on_disk)
        with self._store.lock(), contextlib.ExitStack() as on_error:
            self._folder = RunFolder(workspace.state, record)
            on_error.callback(self._folder.close, removes=True)
            self._is_on_disk, began = sandbox.is_on_disk, time.time_ns()
            self.view = runner.view_for_guest(self._folder.path if sandbox.is_on_disk else None)
            layers = self._folder.path if sandbox.is_on_disk else sandbox.scratch
            self._follower = follower = Follower(workspace, runner, self.view, layers, began, is_job=False)
            self._note()
            on_error.pop_all()
        self._steps, self.pace = Steps(follower, approvals, own_files), Pace(follower.written.descriptors())
        self.causes, follower.on_taken = self._steps.causes, self.pace.step_taken
        self._real_news = runner.survey.descriptors
        now = time.monotonic()
        self._pause, self._whole_look_due, self._start_due = 0.0, now + 2, now + 0.15
        self._users_git_since, self._conversation, self._is_done = 0.0, approvals.conversation, False
        self._delays, self._still_open, self._has_ended = Delays(approvals), set[str](), False

    def asks_model(self) -> None:
        """For the thread that carries the request. Calls that have left no work are the cause of no later step."""
        self.pace.end_step(_MODEL_WAITS_SECONDS)
        if not self.pace.age():
            self.causes.end()

    def before_call(self) -> None:
        """For the thread that carries the report."""
        self.pace.end_step(_CALL_WAITS_SECONDS)

    def round(self, ended: int) -> None:
        """Wait for news, but not for long, and deal with it."""
        urgent = [ended, self.pace.bell]
        ready = select.select([*urgent, *self._real_news()], [], [], max(_ROUND_SECONDS, self._pause))[0]
        if ready and not set(urgent) & set(ready):
            self._follower.runner.keep_up()  # A new secret is hidden at once. The rest can wait for its fellows.
            ready = select.select(urgent, [], [], max(_SETTLING_SECONDS, self._pause))[0]
        if ended in ready:
            return
        try:
            self._deal_with_news()
        except JournalError:
            raise
        except (RigError, OSError, GitError) as error:
            self._pause = _AFTER_ERROR_SECONDS  # It may pass. If not, the last step meets it too, and reports it.
            self._delays.note([f"Nothing lands for now: {runs.cause_of(error)}."])
        finally:
            self.pace.release()

    def _deal_with_news(self) -> None:
        follower, steps, began = self._follower, self._steps, time.monotonic()
        self.pace.before_looking()
        # The kernel does not tell of every write, such as one to mapped memory.
        changed = follower.look(at_all=began > self._whole_look_due)
        spent = time.monotonic() - began
        self._pause = min(spent, 0.3)
        if began > self._whole_look_due:
            self._whole_look_due = began + max(2, 100 * spent)
        # While it waited for another rig, it would neither hide new secrets nor notice the agent's end.
        with self._store.lock(waits=False), follower.real() as real:
            self._workspace.require_same_place()
            follower.runner.take_up_policy()
            steps.hear_answers()
            follower.refresh(real)
            self._step_if_due(len(changed), real)
            if not self._waits_for_users_git(real):
                follower.catch_up(steps.left_in_git())
            self._note()
        if self._start_due and began > self._start_due:
            self._start_due = 0
            follower.bases.remember_the_start()

    def _step_if_due(self, changed: int, real: Files) -> None:
        follower, steps = self._follower, self._steps
        fresh, retried = steps.fresh(), steps.to_retry(real)
        users_git = follower.users_git(real) if fresh or retried else []
        self.pace.saw(changed, has_work=bool(fresh or retried) and not users_git)
        if self.pace.is_due() and not self._is_agent_at_git():
            self._still_open = self._half_written(fresh, real)
            if (ready := fresh - self._still_open) or retried:
                real.relock()
                steps.step(ready, retried)
                follower.refresh(real)
            self.pace.step_taken()
        self.pace.release()
        shown = self._workspace.repository.from_workspace
        reasons = [f"Nothing lands for now: your git is at work ({shown(sign)})." for sign in users_git[:1]]
        reasons += [f"{shown(path)} lands once the agent has closed it." for path in self._still_open & fresh]
        if obstacle := steps.why_not_held():
            reasons.append(f"Some work waits only in the agent's view: {obstacle}.")
        self._delays.note(reasons)

    def _is_agent_at_git(self) -> bool:
        now = self._follower.written.now
        locks = (now[path] for path in self._follower.written.unsettled if is_git_lock(path) and now.get(path))
        return any(time.time_ns() - stamp[-1] < _GIT_SECONDS * 1e9 for stamp in locks)

    def _waits_for_users_git(self, real: Files) -> bool:
        """Their files and their commit have to arrive together."""
        is_locked = any(real.status(f"{folder}/index.lock") for folder in self._follower.git_folders())
        self._users_git_since = (self._users_git_since or time.monotonic()) if is_locked else 0
        return is_locked and time.monotonic() < self._users_git_since + _USERS_GIT_SECONDS

    def _half_written(self, paths: set[str], real: Files) -> set[str]:
        """A file that is still open lands only if it is small, and no shorter than the real one, as a log is."""

        def would_be_half(path: str) -> bool:
            stamp, status = self._follower.written.stamp(path), real.status(path)
            return len(stamp) > 2 and (stamp[1] > _LARGE or stamp[1] < (status.st_size if status else 0))

        with self.view.own_files() as layer:
            return {path for path in paths if would_be_half(path) and layer.is_open_for_writing(path)}

    def _note(self) -> None:
        self._folder.note(self._follower)
        self._follower.git.clear_away()

    def end(self, *, is_cut_off: bool) -> Ending:
        """Call it once no process is left in the view."""
        ending, steps = Ending(self._conversation), self._steps
        self.pace.close()
        try:
            with self._store.lock(), self._follower.real() as real:
                self._workspace.require_same_place()
                self._follower.look(at_all=True)
                steps.hear_answers()
                if steps.fresh() or steps.waiting:  # A policy that cannot be read matters only if there is work.
                    self._follower.runner.take_up_policy()
                self._follower.refresh(real)
                try:
                    steps.last_step(real, is_cut_off=is_cut_off)
                finally:
                    self._note()
        except (RigError, OSError, GitError) as error:
            ending.obstacle = runs.cause_of(error)
        ending.landed, ending.remarks = steps.landed, list(dict.fromkeys(steps.remarks))
        # A clash in git is found only once the rules have let a step pass.
        held = (each for each in steps.waiting if each.is_held)
        ending.waiting = [replace(each.change_set, verdicts=each.change_set.verdicts or each.verdicts) for each in held]
        ending.has_landed_output = steps.has_landed_output
        ending.paths = sorted(map(self._workspace.repository.from_workspace, steps.changed))
        ending.kept_in = self._folder.path / "work/0" if ending.obstacle and self._is_on_disk else None
        self._has_ended, self._is_done = True, not ending.obstacle
        return ending

    def close(self) -> None:
        if not self._is_on_disk and not self._is_done:
            self._save_from_memory()
        elif not self._has_ended:
            self._workspace.tell("The run was cut off. `rig review` shows any of its work that had yet to land.")
        self._follower.close()
        self._folder.close(removes=self._is_done or not self._is_on_disk)

    def _save_from_memory(self) -> None:
        """No later rig can hold this work, so its files are written out."""
        written = self._follower.written
        try:
            written.look(at_all=True)
            with self.view.own_files() as layer:
                texts = ((path, layer.blocks(path)) for path in sorted(written.unsettled) if layer.is_file(path))
                if kept := self._store.retention.save(self._folder.path.name, texts):
                    self._workspace.tell(f"The agent's files that had yet to land are in {kept}.")
        except (RigError, OSError) as error:
            self._workspace.tell(f"Warning: the agent's files cannot be saved: {runs.cause_of(error)}. {runs.LOST}")
