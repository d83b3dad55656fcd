"""The program that fills a named draft can write only to a new folder, which the core chooses."""

import contextlib

import pytest

from rig.api import open_workspace
from rig.core.basics.errors import RigError


def test_the_folder_is_new_and_in_the_drafts_own(workspace):
    with contextlib.closing(open_workspace(workspace)) as opened:
        drafts, readers = opened.state / "drafts", opened.store.git.readers
        (drafts / "night").mkdir(parents=True)
        (drafts / "link").symlink_to(workspace)
        for name in (str(workspace), "..", "link"):
            with pytest.raises(RigError):
                readers.new_filling(name)
        assert not (workspace / "filling").exists()
        assert readers.new_filling("night") == drafts / "night/filling"
        with pytest.raises(FileExistsError):
            readers.new_filling("night")
