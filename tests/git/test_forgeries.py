"""A command can write anything in its private git directory. Only what git reads there as a value may cross."""

import pytest
from gate.scenes import CANARY, ungated
from support import repository, run, sh, snapshot

from rig import Gate
from rig.core.git.proposal import GitProposal
from rig.core.git.values import GitChange, Move, Place

HEAD = "$(git rev-parse HEAD)"


@pytest.mark.parametrize(
    "command",
    [
        f'echo "{HEAD} info/grafts" >> .git/packed-refs',
        f'echo "{HEAD} shallow" >> .git/packed-refs',
        "echo 'ref: info/grafts' > .git/refs/heads/other; git rev-parse HEAD > .git/info/exclude",
        "git rev-parse HEAD > .git/description; echo 'ref: description' > .git/refs/heads/other",
    ],
)
def test_no_ref_names_another_file_of_the_git_directory(workspace, command):
    repository(workspace, {"a": "a\n"})
    sh(workspace, "git commit -q --allow-empty -m second")
    control, _ = ungated(workspace, [command])
    assert snapshot(control / ".git") != snapshot(workspace / ".git")
    with Gate(workspace) as gate:
        run(gate, command)
    sh(workspace, "! ls .git/info/grafts && ! ls .git/shallow && ! ls .git/refs/heads/other && ! ls .git/packed-refs")


def test_a_forged_object_does_not_pass_for_another(workspace):
    repository(workspace, {"a": "a\n"})
    forge = """set -e; good=$(echo good | git hash-object --stdin); evil=$(echo evil | git hash-object -w --stdin)
    place() { echo $1 | sed 's|..|.git/objects/&/|'; }; mkdir -p $(dirname $(place $good))
    cp $(place $evil) $(place $good); git update-index --add --cacheinfo 100644,$good,b"""
    control, _ = ungated(workspace, [forge])
    assert sh(control, "git show :b") == "evil\n"
    with Gate(workspace) as gate:
        assert run(gate, forge).refused
    sh(workspace, "git fsck && ! git show :b")


@pytest.mark.parametrize("target", ["../HEAD", "/run/rig-now$PWD/.git/logs/HEAD", "/run/rig-start$PWD/.git/logs/HEAD"])
def test_a_link_does_not_make_a_token_the_message_of_a_stash(workspace, target):
    repository(workspace, {"a": "a\n"})
    sh(workspace, f"git update-ref -m 'pull https://me:{CANARY}@example.org/' HEAD $(git commit-tree -m x -p @ @:)")
    link = f"echo >> .git/logs/HEAD; git rev-parse HEAD > .git/refs/stash; ln -s {target} .git/logs/refs/stash"
    control, _ = ungated(workspace, [link.replace(target, "../HEAD")])
    assert CANARY in sh(control, "git log -g --format=%gs refs/stash")
    with Gate(workspace) as gate:
        run(gate, link)
        assert CANARY not in run(gate, "git log -g --format=%gs refs/stash; grep -r canary .git").output
    assert CANARY not in sh(workspace, "cat .git/logs/refs/stash || true")


@pytest.mark.parametrize("folder", ["../other/.git", "sub/../../other/.git", "link/.git"])
def test_a_faulty_reading_moves_no_ref_outside_the_workspace(workspace, monkeypatch, folder):
    other = workspace.parent / "other"
    repository(workspace, {"sub/a": "a\n"})
    sh(workspace, "git clone -q . ../other; ln -s ../other link")
    tag = {"refs/tags/planted": Move("", sh(other, "git rev-parse HEAD").strip())}

    def submit(folder):
        monkeypatch.setattr("rig.api.read_proposal", lambda *_: GitProposal([GitChange(Place(folder, folder), tag)]))
        with Gate(workspace, approver=lambda question: "once") as gate:
            run(gate, "date +%N > b")

    submit(folder)
    assert not sh(other, "git tag")
    submit(".git")
    assert sh(workspace, "git tag") == "planted\n"
