"""A repository's work trees share what `rig allow` has allowed, and no other folder can borrow it."""

import json
import shutil

import pytest
from support import repository, rules, run, sh, write

from rig.api import load_policy
from rig.core.basics.state import private_folder, state_of


@pytest.fixture
def linked(workspace, tmp_path):
    repository(workspace, {"a": "1\n"})
    sh(workspace, "git worktree add -q ../linked")
    return tmp_path / "linked"


@pytest.fixture
def rig_in(rig, monkeypatch):
    def run_in(folder, *args):
        monkeypatch.chdir(folder)
        return rig(*args)

    return run_in


def hosts(folder):
    return set(load_policy(folder).allowances.hosts)


def as_released(folder, **allowed):
    (private_folder(state_of(folder)) / "allowed.json").write_text(json.dumps({"version": 1, **allowed}))


def test_a_running_gate_follows_what_another_work_tree_allows(workspace, linked, open_gate, rig_in, serve):
    site, gate = serve("site.test"), open_gate(folder=linked)
    fetch = f"curl -sf {site.url}/page"
    assert rules(run(gate, fetch)) == {"host.unknown"}
    assert "and its linked work trees" in rig_in(workspace, "allow", "host", site.host)
    assert run(gate, fetch).output == "the page"
    assert site.host in rig_in(linked, "policy")
    rig_in(linked, "allow", "host", site.host, "--remove")
    assert rules(run(gate, fetch)) == {"host.unknown"}
    assert (len(site.seen), hosts(workspace)) == (1, set())


def test_it_outlasts_the_work_tree_and_is_forgotten_from_any(workspace, linked, rig_in):
    rig_in(linked, "allow", "host", "a.test")
    sh(workspace, "git worktree add -q .trees/inner && git worktree remove ../linked")
    assert hosts(workspace) == hosts(workspace / ".trees/inner") == {"a.test"}
    rig_in(workspace / ".trees/inner", "policy", "--forget")
    assert not hosts(workspace)


@pytest.mark.parametrize(
    ("setup", "one"),
    [
        ("git clone -q --bare project b.git; cd b.git; git worktree add -q ../one; git worktree add -q ../two", "one"),
        ("git clone -q --bare project one/.bare; cd one; echo gitdir: .bare > .git; git worktree add -q ../two", "one"),
        (
            "git init -q top; cd top; git -c protocol.file.allow=always submodule -q add ../project sub; "
            "git -C sub worktree add -q ../../two",
            "top/sub",
        ),
    ],
)
def test_bare_repositories_and_submodules_share_with_their_own(workspace, linked, tmp_path, rig_in, setup, one):
    sh(tmp_path, setup)
    rig_in(tmp_path / one, "allow", "host", "a.test")
    assert hosts(tmp_path / "two") == {"a.test"}
    assert not hosts(workspace) | hosts(tmp_path / "top")


@pytest.mark.parametrize(
    "plant",
    [
        "echo gitdir: $P/.git > .git",
        "ln -s $P/.git .git",
        "cp ../linked/.git .",
        "ln -s ../linked/.git .git",
        "git init -q; echo $P/.git > .git/commondir; echo $PWD/.git > .git/gitdir",
        "mkdir -p worktrees/x; cd worktrees/x; touch HEAD; echo $P/.git > commondir; echo ../../.git > gitdir; "
        "echo gitdir: worktrees/x > ../../.git",
        "git clone -q --bare $P ../own.git; git -C ../own.git worktree add -q ../planted; "
        "git -C ../own.git config core.worktree $P",
    ],
)
def test_a_folder_cannot_borrow_by_naming_a_repository(workspace, linked, tmp_path, rig_in, plant):
    rig_in(workspace, "allow", "host", "a.test")
    sh(tmp_path, f"mkdir planted; cd planted; P={workspace}; {plant}")
    assert (hosts(linked), hosts(tmp_path / "planted")) == ({"a.test"}, set())
    rig_in(tmp_path / "planted", "allow", "host", "b.test")
    assert hosts(workspace) == {"a.test"}


def test_what_a_linked_work_tree_had_is_shared_once_rig_starts_there(workspace, linked, capsys):
    as_released(workspace, hosts=["a.test"], installs={"hosts": ["one.test:443"]})
    as_released(linked, hosts=["b.test"], gpu=True, installs={"hosts": ["two.test:443"]})
    assert hosts(workspace) == {"a.test"}
    assert hosts(linked) == hosts(workspace) == {"a.test", "b.test"}
    assert capsys.readouterr().err.count("now holds in every work tree") == 1
    allowances = load_policy(workspace).allowances
    assert (allowances.gpu, allowances.installs.hosts) == (True, ("one.test:443", "two.test:443"))


def test_what_is_taken_back_does_not_return_from_an_earlier_file(workspace, linked, rig_in):
    as_released(workspace, hosts=["a.test"], gpu=True)
    as_released(linked, hosts=["a.test", "b.test"], gpu=True)
    rig_in(workspace, "allow", "host", "a.test", "--remove")
    rig_in(workspace, "allow", "gpu", "--remove")
    assert (hosts(linked), load_policy(linked).allowances.gpu) == ({"b.test"}, False)
    as_released(linked, hosts=["c.test"])
    rig_in(workspace, "policy", "--forget")
    assert not hosts(linked)


def test_a_damaged_earlier_file_is_named_and_allows_nothing(workspace, linked, capsys):
    write(private_folder(state_of(linked)), {"allowed.json": "{"})
    assert not hosts(linked)
    assert "rig policy --forget" in capsys.readouterr().err


def test_allowing_in_a_linked_work_tree_does_not_strand_a_moved_projects_state(workspace, linked, tmp_path, rig_in):
    rig_in(workspace, "review")
    rig_in(workspace, "allow", "host", "a.test")
    shutil.move(workspace, tmp_path / "moved")
    sh(tmp_path / "moved", "git worktree repair")
    rig_in(linked, "allow", "host", "b.test")
    assert hosts(tmp_path / "moved") == {"a.test", "b.test"}
