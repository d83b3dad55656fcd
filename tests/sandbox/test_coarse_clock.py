"""Before Linux 6.13 a file's times move only with the clock's tick. `make test-kernel` runs this on such kernels."""

from types import SimpleNamespace

from rig.core.basics.files import Files
from rig.core.basics.repository import Repository
from rig.core.sandbox.layer import Layer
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
