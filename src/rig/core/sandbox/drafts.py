"""Makes the draft of each call, and keeps the stand-ins that drafts share up to date."""

from pathlib import Path
from typing import Protocol

from rig.core.basics.changes import parents
from rig.core.basics.files import Files
from rig.core.basics.repository import Repository
from rig.core.sandbox.box import Sandbox
from rig.core.sandbox.draft import Draft
from rig.core.sandbox.layer import Layer
from rig.core.sandbox.live import LiveDraft
from rig.core.sandbox.masks import Masks


class ToHide(Protocol):
    """The secrets among the real files."""

    # Changes when the same files may call for other stand-ins.
    baseline_mark: str | None

    def files(self, real: Files) -> dict[str, list[str]]: ...

    def with_tokens(self, real: Files) -> set[str]: ...

    def stand_ins(self, real: Files) -> dict[str, bytes]: ...


class Drafts:
    """Without a sandbox, a file tool can still write to a draft, but no program can run on one."""

    def __init__(self, repository: Repository, scratch: Path, sandbox: Sandbox | None) -> None:
        self._repository, self._scratch, self._sandbox = repository, scratch, sandbox
        self.masks = Masks(repository)
        # How the secrets stood when the masks were made, and whether a job has those masks mounted.
        self._masked: object = None
        self._is_used_by_job = False

    def new(self) -> Draft:
        """Call `hide` first if a program of the model's will run on it."""
        return Draft(Layer(self._repository, self._scratch), self.masks, self._sandbox)

    def hide(self, secrets: ToHide, real: Files) -> Masks:
        """They are made again when a secret, the index, or the mode of a folder above one of those has changed."""
        with_tokens = secrets.with_tokens(real)
        watched = [*secrets.files(real), *with_tokens]
        if watched:
            watched.append(self.masks.index)
        statuses = {path: status for path in watched if (status := real.status(path))}
        folders = {folder for path in watched for folder in parents(path)}
        masked = (
            {path: (status.st_ino, status.st_ctime_ns, status.st_size) for path, status in statuses.items()},
            {path: status.st_mode for path in folders if (status := real.status(path))},
            secrets.baseline_mark,
        )
        if masked != self._masked:
            masks = Masks.over(self._repository, self._scratch, real, secrets.stand_ins(real), with_tokens)
            self.close()
            self.masks, self._masked, self._is_used_by_job = masks, masked, False
        return self.masks

    def leave_to_job(self, draft: Draft, view: int) -> LiveDraft:
        """`view` is a descriptor of the work tree as the job sees it."""
        self._is_used_by_job = True
        return LiveDraft(draft, view, lambda: Draft(Layer(self._repository, self._scratch), draft.masks, self._sandbox))

    def close(self) -> None:
        """The masks that a job has had go with the scratch folder."""
        if not self._is_used_by_job:
            self.masks.remove()
