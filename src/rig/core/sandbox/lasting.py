"""The view of a named draft, which all of a rig's commands, jobs and file tools share.

It has two more layers than a job's. From the top down: the draft's own files, the links to git's objects, a curtain,
the stand-ins, and the real files. The curtain keeps the draft still. No secret is hidden by that alone.
"""

import contextlib
import os
from collections.abc import Collection
from typing import Protocol

from rig.core.basics.changes import Entry
from rig.core.basics.credentials import MARK
from rig.core.basics.errors import RigError, SecretExposed
from rig.core.basics.files import Files, blob_id
from rig.core.basics.repository import Repository
from rig.core.basics.stand_ins import MAX_READ, assignments, is_env_file, stand_in
from rig.core.sandbox.box import Sandbox
from rig.core.sandbox.draft import Draft
from rig.core.sandbox.layer import Layer
from rig.core.sandbox.live import LiveView
from rig.core.sandbox.masks import Masks
from rig.core.sandbox.view import Mount


class Origin(Protocol):
    """What is known of how the draft began."""

    curtain: Layer
    # For each tree, whether any of its real files are meant to show through.
    shows_through: list[bool]

    def draw(self, real: Files) -> bool:
        """Returns whether the curtain has changed."""

    def unedited(self, paths: Collection[str], files: Files) -> Collection[str]:
        """Those that are still the copies which the draft was given."""

    def note_hidden(self, originals: dict[str, Entry], masks: Masks) -> None: ...


class LastingView(LiveView):
    def __init__(self, repository: Repository, sandbox: Sandbox, draft: Draft, origin: Origin) -> None:
        self._origin = origin
        self._checked: Masks | None = None
        super().__init__(repository, sandbox, draft)

    def _overlays(self, sandbox: Sandbox) -> list[Mount]:
        lowers = [self.draft.files.path.with_name("objects"), self._origin.curtain.path, *self.draft.masks.layers]
        overlays = zip(sandbox.overlays(lowers, self.draft.files.path), self._origin.shows_through, strict=True)
        return [each if shows else each._replace(sources=each.sources[:1]) for each, shows in overlays]

    def _is_out_of_sight(self, path: str, files: Layer) -> bool:
        return self._origin.curtain.covers(path) and not files.is_file(path)

    def hide(self, real: Files, masks: Masks) -> None:
        if self._origin.draw(real) or masks is not self._checked:
            self.forget_lookups()
        try:
            super().hide(real, masks)
            if masks is not self._checked:
                self._hide_copies(real, masks)
                self._checked = masks
        finally:
            if hidden := self.newly_hidden:
                self.newly_hidden = []
                self._origin.note_hidden(masks.originals(real, hidden), masks)

    def _hide_copies(self, real: Files, masks: Masks) -> None:
        """Whoever made the draft, it shows no copy of a secret: as that is now, or as it was when it was copied."""
        with self.files() as files:
            texts = {path: files.read(path) for path in masks.hidden if files.is_file(path)}
            others = [path for path, text in texts.items() if blob_id(text) != masks.hidden[path]]
            copies = (
                path for path in others if texts[path] == real.read(path) or _is_stand_in(path, texts[path], real)
            )
            for path in {*self._origin.unedited(others, files), *copies}:
                try:
                    self._put_stand_in(files, path, masks)
                except OSError as error:
                    raise SecretExposed(f"the secret {path} cannot be hidden. Start rig again") from error

    def _take_values_out(self, shown: Masks) -> None:
        """The draft lasts, and the values of `rig allow env` are not to be stored. The next rig puts them back."""
        with Files(self._repository.top) as real:
            texts = {path: real.read(path, MAX_READ) for path in shown.secret_files if is_env_file(path)}
            with_values = (p for p in texts if blob_id(stand_in(p, texts[p]) or b"") != shown.hidden[p])
            if bare := {path: stand_in(path, texts[path], hide_settings=True) or b"" for path in with_values}:
                masks = Masks.over(self._repository, self._sandbox.scratch, real, bare, ())
                self.hide(real, masks)
                masks.remove()

    def close(self) -> None:
        with contextlib.suppress(RigError, OSError):
            self._take_values_out(self._checked or self.draft.masks)
        super().close()
        self._origin.curtain.remove()


def _is_stand_in(path: str, text: bytes, real: Files) -> bool:
    """Whether it is the real env file's, as made when other variables were allowed."""
    if not is_env_file(path):
        return False
    content = real.read(path, MAX_READ)
    names = [name for name, value in assignments(os.fsdecode(text)) if value != MARK]
    return any(text == stand_in(path, content, hide_settings=each, allowed=names) for each in (False, True))
