"""Runs commands in a named draft. Their changes stay there, unjudged, until the draft is landed."""

import contextlib
import os
import re
import threading
import time
from collections.abc import Iterator

from msgspec.structs import replace

from rig.core.actions import CallStreams, Guest
from rig.core.changes import child, name_of
from rig.core.commands import CommandRunner, Ran
from rig.core.differences import is_commit_or_tag
from rig.core.drafts.base import Base, BaseFile
from rig.core.drafts.folder import NamedDraft
from rig.core.drafts.making import make_draft
from rig.core.errors import GitError, RigError, SecretExposed
from rig.core.facts.survey import Survey
from rig.core.files import Files
from rig.core.hosts import Hosts
from rig.core.sandbox import copyup
from rig.core.sandbox.connections import Access
from rig.core.sandbox.lasting import LastingView
from rig.core.sandbox.layer import Layer
from rig.core.sandbox.loopback import Address
from rig.core.sandbox.masks import Masks
from rig.core.sandbox.output import Output
from rig.core.sandbox.process import Process, Streams
from rig.core.workspace import Workspace

_FOLLOW_SECONDS = 0.3


def open_base(workspace: Workspace, draft: NamedDraft) -> Base:
    return Base(draft, workspace.store.catalogue.state_of)


class DraftRunner(CommandRunner):
    """It makes the draft, if there is none of that name yet."""

    def __init__(self, workspace: Workspace, survey: Survey, idle: threading.Lock, draft: NamedDraft) -> None:
        super().__init__(workspace, survey, idle, draft.path)
        self._draft = draft
        try:
            sandbox = self.require_sandbox()
            if not sandbox.is_on_disk:
                raise RigError(
                    f"a draft cannot be kept in {workspace.state}, because its file system cannot hold an overlay. "
                    "Point XDG_STATE_HOME at a folder on an ordinary disk or volume"
                )
            with workspace.store.lock(), Files(self._repository.top) as real:
                if not draft.exists():
                    self._make(real)
                setup = draft.setup()
                # A rig that joins from further up may change more, just as it could outside a draft.
                folder = os.path.commonpath([setup.folder, self._repository.folder]) or "."
                joined = replace(setup, folder=folder, policy=workspace.policy_choice or setup.policy)
                if joined != setup:
                    draft.save_setup(joined)
            self._hidden = set(setup.hidden)
            self._checked_masks: Masks | None = None
            self._view = LastingView(sandbox, self._repository, draft.path, setup.shown_through)
            self._cleanup.callback(self._view.close)
            sandbox.loopback.is_mirrored = self._is_named
        except BaseException:
            self.close()
            raise

    def _is_named(self, address: Address) -> bool:
        """Any other port is the draft's own to use, whoever listens on it outside."""
        return any(self._policy.names_host(host, address.port) for host in (address.host, "localhost"))

    def _make(self, real: Files) -> None:
        self.start(real).close()
        with self.new_draft(real) as empty, contextlib.closing(self.reader(empty)) as reader:
            try:
                ignored = self.inspector.ignored(reader)
            except GitError:  # Without git's word, only the usual names tell what is no source.
                names = self._policy.builtin.dependencies
                ignored = {path for path in real.children(".") if name_of(path) in names}
            make_draft(self._draft, self._repository, real, empty.masks, ignored, self._workspace.policy_choice)

    def _catch_up(self, *, forgets: bool = True) -> Masks:
        """Secrets are hidden by the real files' policy as it is now, not as it was when the draft was made."""
        with self._workspace.store.lock(), Files(self._repository.top) as real:
            self.start(real).close()
            masks = self._current_masks(real)
            self._view.draw_curtain(real, masks)
            if forgets or masks is not self._checked_masks:
                self._view.forget_lookups()
            if newly_secret := [p for p in masks.hidden if p not in self._hidden and not self._view.shows_through(p)]:
                self._hide_copies(newly_secret, masks)
            if masks is not self._checked_masks:
                self._make_sure_of(masks, real)
                self._checked_masks = masks
        return masks

    def _make_sure_of(self, masks: Masks, real: Files) -> None:
        """The kernel does not look again at a folder that a job is using, and so misses a stand-in that comes later."""
        if not (exposed := self._view.exposed(real, masks)):
            return
        for job in self.jobs.open():
            job.stop()
            self._workspace.tell(f"Job {job.number} was stopped, so that the new secret {exposed[0]} could be hidden.")
        self._view.forget_lookups()
        if self._view.exposed(real, masks):
            raise SecretExposed(f"the secret {exposed[0]} cannot be hidden. Start rig again")

    def _hide_copies(self, paths: list[str], masks: Masks) -> None:
        base, hidden = open_base(self._workspace, self._draft), dict[str, BaseFile | None]()
        with self._view.files() as files:
            for path in paths:
                file, was, now = base.files.get(path), base.entry(path), files.describe(path)
                status = masks.layer and masks.layer.status(path)
                if file and was and now and was.content == now.content and masks.layer and status:
                    folder, name = files.at(path, write=True)
                    os.unlink(name, dir_fd=folder)
                    files.copy(path, masks.layer, status)
                    hidden[path] = replace(file, stand_in=masks.hidden[path])
        if hidden:
            base.advance("", hidden)
        self._hidden.update(paths)

    @contextlib.contextmanager
    def files(self) -> Iterator[Files]:
        """The draft's files as a command would see them now."""
        self._catch_up()
        with self._view.files() as files:
            yield files

    def run(self, command: str, hosts: Hosts, streams: CallStreams, cleanup: contextlib.ExitStack) -> Ran:
        masks, output = self._catch_up(), Output()
        self._prepare_moves(command)
        earlier_objects = self._own_objects() if self._signs() else None

        def take(stream: int, data: bytes) -> None:
            output.add(data)
            if streams.sink:
                streams.sink(stream, data)

        process_streams = Streams(take, streams.stdin, hosts.admit, merged=streams.merged)
        process = self._attend(command, masks, self._view.trees, process_streams)
        ended, refused = self._exit(process), hosts.newly_refused(process.connections.blocked)
        job = self._keep_as_job(process, None, hosts) if process.view is not None and not process.has_ended else None
        left_unsigned = earlier_objects is not None and self._made_commit_or_tag(earlier_objects)
        # Forgetting takes time for each name. As outside a draft, the command that looked them up pays, not the next.
        with contextlib.suppress(OSError):  # The next call forgets again, and reports it if that fails too.
            self._view.forget_lookups()
        return Ran(None, None, ended, output.text(), refused, job, left_unsigned)

    def run_guest(self, guest: Guest, hosts: Hosts, streams: CallStreams) -> Ran:
        """When the agent ends, so does all that it left running."""
        sandbox, masks, attendant = self.require_sandbox(), self._catch_up(), guest.attendant
        with self._workspace.store.lock():
            setup = self._draft.setup()
            if missing := sorted(set(guest.own_files) - set(setup.own_files)):
                self._draft.save_setup(replace(setup, own_files=setup.own_files + missing))
        earlier_objects = self._own_objects() if self._signs() else None

        def admit(host: str, port: int) -> Access:
            with contextlib.suppress(RigError, OSError):  # What was allowed before then still holds, and no more.
                self._policy.catch_up()
            return hosts.admit(host, port)

        attendant.serve_models(sandbox.listen)
        sandbox.loopback.refresh(publish=False)
        terminal = attendant.terminal(sandbox.open_terminal)
        sink = streams.sink or (lambda stream, data: None)
        process_streams = Streams(sink, streams.stdin, admit, is_guest=True, terminal=terminal)
        environment = self._environment(masks, takes_untracked=True) | guest.variables
        process = sandbox.start(guest.argv, self._repository.workspace, self._view.trees, process_streams, environment)
        process.publishes = True
        with attendant.attending(process.request), contextlib.closing(process):
            self._follow(process)
        ended, refused = self._exit(process), hosts.newly_refused(process.connections.blocked)
        left_unsigned = earlier_objects is not None and self._made_commit_or_tag(earlier_objects)
        return Ran(None, None, ended, "", refused, None, left_unsigned)

    def _follow(self, process: Process) -> None:
        """A long run has to keep up with `rig allow`, and with the secrets that appear among the real files."""
        while True:
            due = time.monotonic() + _FOLLOW_SECONDS
            process.attend(until=lambda: process.view is not None or time.monotonic() > due)  # noqa: B023
            if process.has_ended or process.view is not None:
                return
            try:
                self._policy.catch_up()
                self._catch_up(forgets=False)
            except SecretExposed:
                raise
            except (RigError, OSError):
                continue  # The user may be half-way through a change, and the next round tries again.

    def _prepare_moves(self, command: str) -> None:
        """`mv` copies a folder that cannot be renamed, but `git mv` gives up. Its last word is only where they go."""
        if sources := re.findall(r"\bgit\b[^;&|\n]*?\smv\s([^;&|\n]+)\s[^;&|\s]+", command):
            start = os.path.join(".", *re.findall(r"(?:\bcd|-C) +([^\s;&|]+)", command))
            paths = (os.path.join(start, word.strip("'\"")) for words in sources for word in words.split())
            with contextlib.suppress(OSError), Files(self._repository.top) as real:  # Git then says what is wrong.
                for folder in copyup.expected(f"git mv {' '.join(paths)}", self._repository, real):
                    self._view.free_for_renaming(folder)

    def _own_objects(self) -> set[str]:
        """The objects that git has written in the draft. A job may be removing some, and only a note depends on it."""
        folders = [child(folder, "objects") for folder in self.inspector.secrets.git_tokens.folders]
        with contextlib.suppress(OSError), Layer(self._repository, self._draft.path, "work") as work:
            return {path for folder in folders for path in work.walk(folder)}
        return set()

    def _made_commit_or_tag(self, earlier_objects: set[str]) -> bool:
        with contextlib.suppress(OSError), Layer(self._repository, self._draft.path, "work") as work:
            return any(is_commit_or_tag(work, path) for path in self._own_objects() - earlier_objects)
        return False

    def _show_jobs_the_real_files(self) -> None:
        """A job shares its view with every command, so it has seen their edits already."""
        if self.jobs.open():
            self._catch_up(forgets=False)
