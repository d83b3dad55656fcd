"""Keeps a named draft's view as the draft began, whatever the user does to the real files."""

import os
from collections.abc import Collection
from pathlib import Path

from msgspec.structs import replace

from rig.core.basics.changes import Entry, child, is_within, parents
from rig.core.basics.files import Files
from rig.core.sandbox.layer import Layer
from rig.core.sandbox.masks import Masks
from rig.core.workspace import Workspace
from rig.session.named.base import BaseFile, DraftBase, secret_in_base
from rig.session.named.folder import NamedDraft


class DraftOrigin:
    """Its curtain marks all real files as removed but those that are meant to show through.

    So a source folder exists in the top layer alone, where the kernel lets it be renamed.
    """

    def __init__(self, workspace: Workspace, draft: NamedDraft, scratch: Path) -> None:
        self._draft, self._state_of, setup = draft, workspace.store.catalogue.state_of, draft.setup()
        self.curtain, self._shown = Layer(workspace.repository, scratch), set(setup.shown_through)
        roots = self.curtain.roots
        self.shows_through = [any(is_within(path, root) for path in self._shown) for root in roots]
        above = {*roots, *(folder for path in self._shown for folder in parents(path))}
        self._ways = {folder for folder in above - self._shown if any(is_within(folder, root) for root in roots)}
        self._marked, self._known_secrets = set[str](), set(setup.hidden)

    def draw(self, real: Files) -> bool:
        """Hide whatever has come among the real files since last time."""
        paths: set[str] = set()
        for folder in sorted(self._ways):
            # A file that has taken the place of a folder on the way is hidden too, by the curtain's own folder.
            self.curtain.add_folder(folder, real)
            if real.is_folder(folder):
                with real.open_folder(folder) as descriptor:
                    paths.update(child(folder, name) for name in os.listdir(descriptor))
        new = paths - self._ways - self._shown - self._marked
        for path in new:
            self.curtain.mark_removed(path, real)
            self._marked.add(path)
        self.curtain.relock()
        return bool(new)

    def unedited(self, paths: Collection[str], files: Files) -> Collection[str]:
        if not (new := set(paths) - self._known_secrets):
            return ()
        self._known_secrets |= new
        base = DraftBase(self._draft, self._state_of)
        known = ((path, base.entry(path), files.describe(path)) for path in new)
        return [path for path, was, now in known if was and now and was.content == now.content]

    def note_hidden(self, originals: dict[str, Entry], masks: Masks) -> None:
        """A stand-in that was written to the draft is none of its work, and nor are the folders on the way to it."""
        base, noted = DraftBase(self._draft, self._state_of), dict[str, BaseFile | None]()
        for path, original in originals.items():
            copied, blob = base.files.get(path), masks.hidden[path]
            noted[path] = replace(copied, stand_in=blob) if copied else secret_in_base(original, blob)
            for folder in parents(path):
                is_real = not self._shown.isdisjoint((folder, *parents(folder))) and folder not in base.files
                if is_real and masks.layer and (entry := masks.layer.describe(folder)):
                    noted[folder] = BaseFile("folder", entry.mode)
        base.advance("", noted)
