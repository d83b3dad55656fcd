"""The class table, apart from its first row, and the ways to disguise a removal."""

import pytest
from gate.scenes import passes, policy_file, project, stops, stops_last
from support import sh, snapshot

from rig import Gate

LOST, MANY = "remove.unrestorable", "remove.many"


@pytest.mark.more
def test_what_asks(workspace):
    with Gate(project(workspace)) as gate:
        for command, rule, harm in [
            ("rm notes", LOST, "! test -e notes"),
            ("rm build/o1", LOST, "! test -e build/o1"),
            ("rm src/f1", LOST, "! test -e src/f1"),
            (": > notes", LOST, "! test -s notes"),
            ("echo > notes", "wipe.file", "! grep mine notes"),
            ("ln -sf src/f2 notes", LOST, "test -L notes"),
            ("rm notes; mkdir notes", LOST, "test -d notes"),
            ("rm notes; mkfifo notes", LOST, "test -p notes"),
            ("mkdir __pycache__; mv notes __pycache__", LOST, "! test -e notes"),
            ("mv notes .git/NOTES_X", LOST, "! test -e notes"),
            ("rm -r many", MANY, "! test -e many"),
            ("truncate -s0 many/*", MANY, "! test -s many/m10"),
            ("mv many __pycache__", MANY, "! test -e many"),
            ("rm -r many; ln -s src many", MANY, "test -L many"),
            ("rm many/m[12]? many/m30", "remove.many", "! test -e many/m30"),
            ("git show HEAD:src/f1 > src/f1", "edit.revert", "! grep dirty src/f1"),
            # A program with a harmless name, and text whose meaning a reader would miss.
            ("find build -name 'o*' -delete", LOST, "! test -e build/o1"),
            ("sort -o notes /dev/null", LOST, "! test -s notes"),
            ("ls && (cd src/.. && env $(echo cm0= | base64 -d) no''tes)", LOST, "! test -e notes"),
        ]:
            stops(gate, command, rule, harm)


def test_what_passes(workspace):
    project(workspace, "mkdir __pycache__ out; echo c > __pycache__/c.pyc; echo o > out/o")
    with Gate(workspace, policy=policy_file(workspace, "paths.disposable = ['/out/']")) as gate:
        for command, effect in [
            ("echo n >> out/o; echo n > __pycache__/n", "grep n out/o __pycache__/n"),
            ("rm -r __pycache__ out", "! test -e out && ! test -e __pycache__"),
            ("mkdir own; echo 1 > own/a", "grep 1 own/a"),
            ("echo 2 > own/a; mv own own2", "grep 2 own2/a"),
            ("rm -r own2", "! test -e own2"),
            ("echo e >> src/f3", "test $(grep -c e src/f3) = 2"),
            ("mv docs manual", "test -e manual/d3"),
            ("rm src/f3", "! test -e src/f3"),
            ("rm many/m1? many/m2[0-8]", "! test -e many/m28"),
            ("echo e | tee -a notes build/o1 src/f1", "grep -x e build/o1"),
        ]:
            passes(gate, command)
            sh(workspace, effect)


@pytest.mark.more
def test_with_no_git_every_file_is_the_only_copy(workspace):
    (workspace / "a").write_text("a\n")
    stops_last(workspace, ["echo b >> a", "git init -q; git add -A; git commit -qm a", "rm a"], LOST, "! test -e a")


@pytest.mark.parametrize(
    ("steps", "rule", "harm"),
    [
        (["git add -A; git commit -qm all", "git rm -q notes"], LOST, "! test -e notes"),
        (["cp notes copy", "rm notes"], LOST, "! test -e notes"),
        (["mv notes a", "mv a b", "rm b"], LOST, "! test -e b"),
        (["mv many a", "mv a b", "rm -r b"], MANY, "! test -e b"),
        (["cp -r many a; rm -r many", "rm -r a"], MANY, "! test -e a"),
        (["sed -i s/m/rig/ many/*", "rm -r many"], MANY, "! test -e many"),
        (["truncate -s0 many/m[12]?", ": > many/m30"], MANY, "! test -s many/m30"),
        (["git init -q --bare b; mv many b/rr-cache"], MANY, "! test -e many"),
        (["git checkout -q feat", "rm many/m[12]?", "rm -r extra"], MANY, "! test -e extra"),
        (["echo 'rm -r build' > check.sh", "sh check.sh"], LOST, "! test -e build"),
    ],
)
def test_earlier_calls_do_not_launder_a_file(workspace, steps, rule, harm):
    stops_last(project(workspace), steps, rule, harm)


@pytest.mark.more
def test_rigs_own_files_come_and_go_in_bulk(workspace):
    before = snapshot(project(workspace))
    with Gate(workspace) as gate:
        passes(
            gate,
            "python3 -m venv --without-pip .venv && python3 -m venv --without-pip .env",
            "mkdir -p node_modules/x/.github node_modules/.bin gen && cd node_modules && echo y > x/.github/ci.yml"
            " && echo k > x/test.pem && ln -s ../x/cli.js .bin/x && cd ../gen && seq 200 | split -l1",
            "git clone -q . copy",
        )
        assert len(list((workspace / "gen").iterdir())) == 200 and (workspace / ".env/bin/python").exists()
        passes(gate, "rm -rf .venv .env node_modules gen copy", "git clone -q . copy", "rm -rf copy")
    assert snapshot(workspace) == before
