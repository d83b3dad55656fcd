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
from rig.core.sandbox.masks import Masks, may_track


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
        # How the secrets and git's index stood last time, and whether a job has the masks mounted.
        self._masked: object = None
        self._index: object = None
        self._is_used_by_job = False
        self._spent: Layer | None = None

    def new(self) -> Draft:
        """Call `hide` first if a program of the model's will run on it."""
        return self._new_with(self.masks)

    def _new_with(self, masks: Masks) -> Draft:
        return Draft(Layer(self._repository, self._scratch), masks, self._sandbox, self._discard)

    def _discard(self, layer: Layer) -> None:
        self.clear_away()
        self._spent = layer

    def clear_away(self) -> None:
        """Remove the last call's draft. The time to do that is while the next command starts, when rig only waits."""
        spent, self._spent = self._spent, None
        if spent:
            spent.remove()

    def hide(self, secrets: ToHide, real: Files) -> Masks:
        """They are made again when a secret changes, or the mode of a folder above one, or an index that has one."""
        with_tokens = secrets.with_tokens(real)
        watched = [*secrets.files(real), *with_tokens]
        folders = {folder for path in (*watched, self.masks.index) for folder in parents(path)}
        # The folders are sorted so that each is one step from the last, however deep they go.
        masked = (
            {path: _stamp(real, path) for path in watched},
            {path: status.st_mode for path in sorted(folders) if (status := real.status(path))},
            secrets.baseline_mark,
        )
        index = _stamp(real, self.masks.index)
        if masked != self._masked or (index != self._index and self._depend_on_index(real)):
            masks = Masks.over(self._repository, self._scratch, real, secrets.stand_ins(real), with_tokens)
            self._remove_masks()
            self.masks, self._is_used_by_job = masks, False
        self._masked, self._index = masked, index
        return self.masks

    def _depend_on_index(self, real: Files) -> bool:
        return bool(self.masks.skipped) or may_track(real, self.masks.index, self.masks.hidden)

    def leave_to_job(self, draft: Draft, view: int) -> LiveDraft:
        """`view` is a descriptor of the work tree as the job sees it."""
        self._is_used_by_job = True
        return LiveDraft(draft, view, lambda: self._new_with(draft.masks))

    def close(self) -> None:
        self.clear_away()
        self._remove_masks()

    def _remove_masks(self) -> None:
        """The masks that a job has had go with the scratch folder."""
        if not self._is_used_by_job:
            self.masks.remove()


def _stamp(real: Files, path: str) -> tuple[int, int, int] | None:
    status = real.status(path)
    return (status.st_ino, status.st_ctime_ns, status.st_size) if status else None
