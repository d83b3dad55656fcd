"""For random file operations, landing equals running directly, and undo restores the original.

LANDING_EXAMPLES and LANDING_SEED choose a longer or another campaign.
"""

import os
import subprocess
import tempfile
from pathlib import Path

from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from support import run, sh

from rig import Gate
from rig.core.basics.state import folder_size, remove_tree

START = """
mkdir -p a/a b/b ro; echo 1 > a/b; echo 2 > a/a/a; echo 3 > f; echo 4 > ro/f; echo 5 > b/f; ln -s f l; mkfifo a/f
chmod 555 ro; chmod 000 b/f; chmod 755 a/b; touch -d @1000 a/b a/a/a f ro/f b/f
"""
NAMES = ["a", "b", "f", "l", "ro", r"n\new", r"\xff -x"]  # As bash reads them in $'...'.
# Most operations on a purely random path would fail.
KNOWN = ["a", "a/a", "a/a/a", "a/b", "a/f", "b", "b/b", "b/f", "f", "l", "ro", "ro/f"]
paths = st.sampled_from(KNOWN) | st.lists(st.sampled_from(NAMES), min_size=1, max_size=2).map("/".join)
OPERATIONS = [
    "[ -p {p} ] || echo {n} > {p}",
    "[ -p {p} ] || echo {n} >> {p}",
    "[ -p {p} ] || truncate -s {n} {p}",
    "chmod {mode} {p}",
    "mkdir -p {p}",
    "rm -rf {p}",
    "rm -rf {p}; mkdir {p}",
    "rm -rf {p} && echo {n} > {p}",
    "chmod -R u+rwx {p} && mv -T {p} {q}",
    "[ -d {p} ] || mv -T {p} {q}",
    "ln -sfT $'{name}' {p}",
    "ln -T {p} {q}",
    "mkfifo {p}",
    "touch -h -d @{n}000 {p}",
    "chmod u+w ro && rm -rf ro/f && echo {n} > ro/f; chmod 555 ro",
]
quoted = paths.map(lambda path: f"$'./{path}'")
operations = st.builds(
    str.format,
    st.sampled_from(OPERATIONS),
    p=quoted,
    q=quoted,
    name=st.sampled_from(NAMES),
    n=st.integers(0, 3),
    mode=st.sampled_from(["000", "111", "200", "444", "555", "644", "700", "755"]),
)
calls = st.lists(st.lists(operations, min_size=2, max_size=8).map("\n".join), min_size=1, max_size=3)
# Hard links land as separate files, so the direct side's are separated after each call too.
SEPARATE = """
visit() { local mode=$(stat -c %a "$1") path; chmod u+rwx "$1"
  for path in "$1"/*; do
    if [ -L "$path" ]; then :; elif [ -d "$path" ]; then visit "$path"
    elif [ -e "$path" ] && [ $(stat -c %h "$path") != 1 ]; then
      local old=$(stat -c %a "$path"); chmod u+r "$path"; cp -a "$path" ../copy; chmod $old "$path" ../copy
      mv -f ../copy "$path"
    fi
  done; chmod $mode "$1"; }
visit .
"""
# In the sandbox not even root has capabilities, so modes apply to it.
BASH = [*(["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []), "bash", "-c"]


def set_times(found):
    """Keeps only the times that a command chose."""
    return {
        path: (mode, content, time if time and time < 10**13 else None) for path, (mode, content, time) in found.items()
    }


@seed(int(os.environ.get("LANDING_SEED", "1")))
@settings(
    max_examples=int(os.environ.get("LANDING_EXAMPLES", "15")),
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(calls=calls)
def test_random_operations(tmp_path, home, picture, undo, calls):
    top = Path(tempfile.mkdtemp(dir=tmp_path))
    direct, gated = top / "direct", top / "gated"
    for folder in (direct, gated):
        folder.mkdir()
        sh(folder, START)
    earlier = []
    with Gate(gated, approver=lambda question: "once") as gate:
        for command in calls:
            before = picture(gated)
            subprocess.run([*BASH, command + SEPARATE * ("ln -T" in command)], cwd=direct, capture_output=True)
            result = run(gate, command)
            assert not result.refused and not result.output.startswith("Error"), result.output
            assert set_times(picture(gated)) == set_times(picture(direct))
            earlier += [before] if result.landed else []
    for before in reversed(earlier):
        assert undo(gated) == []
        assert picture(gated) == before
    remove_tree(top)


def test_chosen_times_of_folders_and_links_land(workspace):
    sh(workspace, "mkdir old")
    with Gate(workspace) as gate:
        assert run(gate, "mkdir new; touch new/f; ln -s new l; touch -h -d @5000 new l old").landed
    assert [(workspace / name).lstat().st_mtime for name in ("new", "l", "old")] == [5000] * 3


def test_a_locked_folder_does_not_hide_its_size(tmp_path, picture):
    sh(tmp_path, "mkdir -p a/b; head -c 100000 /dev/zero > a/b/f; chmod 0 a/b a")
    before = picture(tmp_path)
    assert folder_size(tmp_path) > 100_000
    assert picture(tmp_path) == before
