"""A tool's output may go with no question, but only on evidence that a command cannot plant."""

import sys

import pytest
from gate.scenes import passes, policy_file, stops, stops_last
from support import repository, sh, write

from rig import Gate

LOST = "remove.unrestorable"
IGNORED = "/target\n/node_modules\n/dist\n/build\n/out\n/cache\n/data/\n"
MANIFESTS = {"Cargo.toml": "", "package.json": "{}", "CMakeLists.txt": "", "pyproject.toml": ""}
BUILT = {
    "target/debug/app": "binary",
    "node_modules/x/index.js": "code",
    "node_modules/x/AGENTS.md": "shipped",
    "dist/index.js": "bundle",
    "out/CMakeCache.txt": "cache",
    "out/a.o": "object",
    "cache/CACHEDIR.TAG": "tag",
    "cache/entry": "entry",
    ".venv/pyvenv.cfg": "home",
    ".venv/.gitignore": "*",
    ".venv/lib/x.py": "code",
}
MINE = {"build/report.pdf": "signed", "data/target/rows": "mine", "data/dist/rows": "mine", "notes": "mine"}


@pytest.fixture
def built(workspace):
    repository(workspace, {".gitignore": IGNORED, "src/a": "a", **MANIFESTS})
    write(workspace, BUILT | MINE)
    return workspace


def test_output_that_the_user_built_may_go(built):
    with Gate(built) as gate:
        passes(gate, "echo other words > target/debug/app", "mv dist dist.old")
        passes(gate, "rm -rf node_modules dist.old target out cache .venv")
    assert not any((built / name).exists() for name in BUILT)


def test_what_rig_built_stays_rebuildable_after_the_user_builds_on_it(workspace):
    repository(workspace, {".gitignore": IGNORED, **MANIFESTS})
    with Gate(workspace) as gate:
        passes(gate, "mkdir out .venv; touch out/CMakeCache.txt .venv/pyvenv.cfg; echo '*' > .venv/.gitignore")
        write(workspace, {"out/a.o": "object", ".venv/x.py": "code"})
        passes(gate, "rm out/CMakeCache.txt", "rm out/a.o; touch out/CMakeCache.txt", "rm -r .venv")
    assert not (workspace / "out/a.o").exists() and not (workspace / ".venv").exists()


@pytest.mark.parametrize(
    "steps",
    [
        ["rm -r build"],
        ["touch build/CACHEDIR.TAG; rm build/report.pdf"],
        ["touch build/CACHEDIR.TAG build/pyvenv.cfg build/CMakeCache.txt", "rm build/report.pdf"],
        ["mv cache/CACHEDIR.TAG out/CMakeCache.txt build", "rm build/report.pdf"],
        ["ln -s ../cache/CACHEDIR.TAG build", "rm build/report.pdf"],
        ['echo \'{"dependencies": {"react-scripts": "5"}}\' > package.json', "rm -r build"],
        ["touch build.gradle; git add -A; git commit -qm x", "rm -r build"],
        ["git mv Cargo.toml build.gradle", "rm -r build"],
        ["mv build/report.pdf target"],
        ["rm -r dist", "mv build dist"],
        ["rm -r out", "mkdir out; touch out/CMakeCache.txt; mv build/report.pdf out"],
    ],
    ids=" / ".join,
)
def test_planted_evidence_does_not_count(built, steps):
    stops_last(built, steps, LOST, "! test -e build/report.pdf")


def test_a_planted_manifest_does_not_count(built):
    stops_last(built, ["cp Cargo.toml package.json data", "rm -r data/target data/dist"], LOST, "! test -e data/dist")


@pytest.mark.parametrize(
    "plant", ["echo /web/dist >> .gitignore", "echo dist > web/.gitignore", "echo dist >> .git/info/exclude"]
)
def test_a_planted_pattern_does_not_count(built, plant):
    write(built, {"web/package.json": "{}", "web/dist/page": "written by the user"})
    stops_last(built, [plant, "rm -r web/dist"], LOST, "! test -e web/dist")


def test_the_users_patterns_still_count_after_rig_has_added_its_own(built):
    with Gate(built) as gate:
        passes(gate, "echo more >> .gitignore; echo '# x' >> Cargo.toml", "rm -r target")
    assert not (built / "target").exists()


def test_a_tracked_file_in_output_keeps_its_class(built):
    sh(built, "git add -f dist/index.js; git commit -qm kept; echo my edit >> dist/index.js")
    stops_last(built, ["rm -r dist"], LOST, "! test -e dist")


def test_a_policy_can_switch_it_off(built):
    with Gate(built, policy=policy_file(built, "paths.not_rebuildable = ['dist/']")) as gate:
        stops(gate, "rm -r dist", LOST, "! test -e dist")
        passes(gate, "rm -r target")
    write(built, {"rig.toml": "paths.not_rebuildable = ['*']"})
    stops_last(built, ["rm -r cache"], LOST, "! test -e cache")


def test_in_a_python_project_only_packages_are_output(workspace):
    repository(workspace, {".gitignore": "dist\n", "pyproject.toml": ""})
    write(workspace, {"dist/a-1-py3-none-any.whl": "wheel", "dist/a-1.tar.gz": "source", "dist/report": "signed"})
    stops_last(workspace, ["rm dist/a-1*", "rm -r dist"], LOST, "! test -e dist")


@pytest.mark.parametrize("folder", ["dist", "node_modules/x"])
def test_a_repository_of_the_users_in_output_is_not_rebuildable(built, folder):
    sh(built / folder, "git init -q; git add -A; git commit -qm pages; echo my edit >> index.js")
    stops_last(built, ["rm -r target", f"rm {folder}/index.js"], LOST, f"! test -e {folder}/index.js")


@pytest.mark.parametrize("in_one_call", [True, False])
def test_output_that_goes_into_git_is_shown_in_the_diff(built, in_one_call):
    make = "mkdir util; (cd util; touch pyvenv.cfg $(seq 11); echo '*' > .gitignore; echo 'import os' > __init__.py)"
    steps = [make, "git add -f util/__init__.py", "git commit -qm util"]
    with Gate(built) as gate:
        passes(gate, *(["; ".join(steps)] if in_one_call else steps))
    shown = sh(built, f"{sys.executable} -m rig diff")
    assert "rebuildable util/" in shown and "+import os" in shown


def test_an_undo_does_not_claim_the_output_that_it_leaves_alone(built):
    with Gate(built) as gate:
        passes(gate, "echo rig > dist/index.js; echo rig > src/a")
    said = sh(built, f"echo mine > dist/index.js; {sys.executable} -m rig undo")
    assert said.endswith("took back the changes to src/a\n")
    assert sh(built, "cat dist/index.js src/a") == "mine\na"


def test_bytecode_in_a_changed_output_folder_shares_its_line(built):
    with Gate(built) as gate:
        passes(gate, "cd .venv/lib; mkdir __pycache__; touch $(seq 11) __pycache__/x.cpython-311.pyc")
    assert (built / ".venv/lib/__pycache__/x.cpython-311.pyc").exists()
    shown = sh(built, f"{sys.executable} -m rig diff")
    assert "rebuildable .venv/: 12 paths" in shown and "__pycache__" not in shown
