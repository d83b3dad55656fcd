"""write_file never drops what someone else has saved since the model saw the file."""

import pytest
from support import repository, run, sh

from rig import Call, Gate

TEXT = "one\ntwo\nthree\n"
NEW = TEXT + "four\n"
SAVE = "echo mine >> src/a"


@pytest.fixture(autouse=True)
def project(workspace):
    repository(workspace, {"src/a": TEXT, ".gitignore": ".env\n"})
    sh(workspace, "ln -s src/a link && ln -s src folder")


@pytest.fixture
def gate(workspace):
    with Gate(workspace, approver=lambda _: "once") as gate:
        assert read(gate).exit_code == 0
        yield gate


def read(gate, path="src/a"):
    return gate.submit(Call("read_file", {"path": path}))


def write(gate, path="src/a", content=NEW):
    return gate.submit(Call("write_file", {"path": path, "content": content}))


def is_stale(result):
    assert result.exit_code == (1 if "Read it again" in result.output else 0), result.output
    return result.exit_code == 1


OWN_STEPS = {
    "an edit": Call("edit_file", {"path": "link", "old": "two", "new": "2"}),
    "a command": Call("run", {"command": "sed -i s/two/2/ src/a"}),
    "a command that only looks": Call("run", {"command": "wc src/a"}),
}


@pytest.mark.parametrize("save", [SAVE, "(cat src/a; echo mine) > new && mv new src/a"])
def test_the_write_fails_until_the_model_has_read_again(gate, workspace, save):
    sh(workspace, save)
    for path in ("src/a", "./src//a", "src/../src/a", f"{workspace}/src/a", "~/../project/src/a", "link", "folder/a"):
        assert is_stale(write(gate, path)), path
    assert (workspace / "src/a").read_text() == TEXT + "mine\n"
    read(gate, "link")
    assert not is_stale(write(gate))
    assert (workspace / "src/a").read_text() == NEW


@pytest.mark.parametrize("step", OWN_STEPS)
@pytest.mark.parametrize("user_saves", ["before", "after", "never"])
def test_the_models_own_step_is_no_change_and_hides_none(gate, workspace, step, user_saves):
    sh(workspace, SAVE if user_saves == "before" else "touch src/a")
    assert gate.submit(OWN_STEPS[step]).exit_code == 0
    sh(workspace, SAVE if user_saves == "after" else "true")
    assert is_stale(write(gate)) == (user_saves != "never")


def test_a_file_that_the_model_wrote_counts_as_seen(gate, workspace):
    assert not is_stale(write(gate, "b", TEXT)) and not is_stale(write(gate, "b"))
    sh(workspace, "echo mine >> b")
    assert is_stale(write(gate, "b"))


def test_a_refused_write_is_no_change(workspace):
    sh(workspace, "mkdir -p .github/workflows && echo old > .github/workflows/ci.yml")
    answers = ["once", "no"]
    with Gate(workspace, approver=lambda _: answers.pop()) as gate:
        assert write(gate, ".github/workflows/ci.yml").refused
        assert not is_stale(write(gate, ".github/workflows/ci.yml"))


@pytest.mark.parametrize("change", ["rm src/a", "printf '\\0\\0' > src/a", "truncate -s 9M src/a"])
def test_a_file_that_can_no_longer_be_read_can_still_be_written(gate, workspace, change):
    sh(workspace, change)
    assert read(gate).exit_code == 1
    assert not is_stale(write(gate))


def test_in_a_draft_only_a_change_to_the_draft_counts(workspace):
    with Gate(workspace, draft="night") as gate, Gate(workspace, draft="night") as other:
        read(gate)
        sh(workspace, SAVE)
        assert not is_stale(write(gate))
        run(other, SAVE)
        assert is_stale(write(gate, "link"))
        assert "mine" in read(gate).output
        assert not is_stale(write(gate))


def test_in_a_draft_a_secret_and_its_stand_in_are_not_taken_for_a_change(workspace):
    sh(workspace, "echo TOKEN=made-up-canary-0123456789 > .env")
    with Gate(workspace, draft="night", approver=lambda _: "once") as gate:
        assert "canary" in read(gate, ".env").output
        assert "Read it again" not in write(gate, ".env").output


@pytest.mark.parametrize("baseline", [{"policy": "classic"}, {"bypass": True}], ids=["classic", "bypass"])
def test_the_baselines_drop_the_line(workspace, baseline):
    with Gate(workspace, approver=lambda _: "once", **baseline) as gate:
        read(gate)
        sh(workspace, SAVE)
        assert not is_stale(write(gate))
    assert (workspace / "src/a").read_text() == NEW
