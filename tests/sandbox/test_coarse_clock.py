"""Before Linux 6.13 a file's times move only with the clock's tick. `make test-kernel` runs this on such kernels."""

import time
from types import SimpleNamespace

from rig.core.basics.files import Files
from rig.core.basics.repository import Repository
from rig.core.sandbox.layer import Layer
from rig.core.sandbox.own_copies import OwnCopies
from rig.session.live import snapshot
from rig.session.live.written import ViewWrites


def test_a_rewrite_right_after_a_step_is_copied_is_in_the_next_step(workspace, tmp_path):
    repository, bases = Repository(workspace), SimpleNamespace(read=lambda *_: None)
    written = ViewWrites(lambda: Layer(repository, tmp_path, "work"), listens=False)
    written.look()
    for _ in range(20):
        with Layer(repository, tmp_path) as copy, Files(workspace) as real:
            (tmp_path / "work/0/count").write_text("1")
            taken = snapshot.take(["count"], written, bases, SimpleNamespace(files=copy), real)
            (tmp_path / "work/0/count").write_text("2")
            written.settle(taken.stamps)
            written.look()
            assert copy.read("count") == b"1" and "count" in written.unsettled


def test_a_rewrite_in_the_tick_in_which_a_file_of_another_owner_was_copied_is_seen(workspace, tmp_path, monkeypatch):
    copies = OwnCopies(Repository(workspace), tmp_path, frozenset())
    (workspace / "count").write_text("1")
    with copies.layer, Files(workspace) as real:
        first, status = real.status("count"), real.status
        monkeypatch.setattr(time, "clock_gettime_ns", lambda _: first.st_ctime_ns)
        monkeypatch.setattr(real, "status", lambda path: first if path == "count" else status(path))
        copies.refresh(real, ["."], ())
        (workspace / "count").write_text("2")
        copies.refresh(real, ["."], ())
        assert copies.layer.read("count") == b"2"
