"""What runs by itself is named, even among a tool's output. What the user's shell would run asks."""

import sys
import zipfile

import pytest
from click.testing import CliRunner
from gate.scenes import held, passes, stops
from support import repository, run, sh, write

from rig import Gate
from rig.cli import rig as command_line

VENV = f"{sys._base_executable} -m venv --without-pip .venv"
SITE = f".venv/lib/python{sys.version_info.major}.{sys.version_info.minor}/site-packages"
INSTALL = f"mkdir {SITE}/shop && for n in $(seq 15); do echo > {SITE}/shop/m$n.py; done"
PTH = f"echo 'import os' > {SITE}/boot.pth"
PLANT = "printf '#!/bin/sh\\ntouch planted\\n' > {0} && chmod +x {0}"


@pytest.fixture(autouse=True)
def project(workspace, monkeypatch):
    repository(workspace, {".gitignore": ".venv\nnode_modules\n", "pyproject.toml": "", "package.json": "{}"})
    sh(workspace, VENV)
    monkeypatch.chdir(workspace)


def rig(*args):
    return CliRunner().invoke(command_line, args).output


def test_a_file_that_python_loads_lands_and_is_named(workspace):
    with Gate(workspace) as gate:
        result = run(gate, f"{INSTALL} && {PTH}")
    assert not result.refused and f"{SITE}/boot.pth" in result.output and "m1.py" not in result.output
    assert "+import os" in rig("diff") and f"runs by itself: {SITE}/boot.pth" in rig("diff", "--stat")


@pytest.mark.more
@pytest.mark.parametrize("draft", [None, "night"])
def test_each_is_named_in_the_review(workspace, draft):
    with Gate(workspace, draft=draft) as gate:
        result = run(gate, f"{INSTALL}; {PTH}; echo : >> .venv/bin/activate; {PLANT.format('.venv/bin/git')}")
    for text in (rig("review"), rig("review", "show", draft or result.held), *([] if draft else [result.output])):
        assert all(path in text for path in (f"{SITE}/boot.pth", ".venv/bin/activate", ".venv/bin/git")), text
    assert not (workspace / ".venv/bin/git").exists()


@pytest.mark.parametrize(
    ("command", "typed"),
    [
        ("echo 'touch planted' >> .venv/bin/activate", "true"),
        ("touch .venv/pyvenv.cfg; sed -i '1a : > planted' .venv/bin/activate", "true"),
        (PLANT.format(".venv/bin/git"), "git status"),
        (PLANT.format(".venv/bin/tac"), "tac /dev/null"),
        ("rm .venv/bin/python3; " + PLANT.format(".venv/bin/python3"), "python3 -V"),
        (f"rm -r .venv; {VENV}; echo 'touch planted' >> .venv/bin/activate", "true"),
        (f"mkdir -p node_modules/.bin; {PLANT.format('node_modules/.bin/git')}", "PATH=node_modules/.bin:$PATH git gc"),
    ],
)
def test_what_the_shell_would_run_asks(workspace, command, typed):
    with Gate(workspace) as gate:
        stops(
            gate,
            command,
            "shell.program",
            f'sed -i "s|{workspace}|$PWD|" .venv/bin/activate; . .venv/bin/activate; {typed}; test -e planted',
        )


@pytest.mark.more
def test_a_new_environment_and_an_install_ask_nothing(workspace):
    for version in "12":
        info = f"shop-{version}.dist-info"
        with zipfile.ZipFile(workspace / f"shop-{version}-py3-none-any.whl", "w") as wheel:
            wheel.writestr("shop.pth", "import os\n")
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: shop\nVersion: {version}\n")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/entry_points.txt", f"[console_scripts]\nshop = a:v{version}\ntac = a:b\n")
            wheel.writestr(f"{info}/RECORD", "")
    write(workspace, {"install": ".venv/bin/pip install -q --no-index shop-$1-*.whl"})
    with Gate(workspace) as gate:
        passes(gate, f"rm -r .venv && {VENV} --prompt other", VENV.replace("--without-pip", ""))
        first = run(gate, "sh install 1")
        assert not first.refused and ".venv/bin/tac" in first.note and "bin/shop" not in first.note
        passes(gate, "sh install 2")
    assert "v2" in (workspace / ".venv/bin/shop").read_text()


@pytest.mark.parametrize(
    "path",
    [
        ".jj/repo/config.toml",
        ".hg/hgrc",
        "lefthook.toml",
        ".config/lefthook.json",
        ".lintstagedrc",
        "web/lint-staged.config.mjs",
        "cloudbuild.yaml",
        "buildspec.yml",
    ],
)
def test_the_settings_of_hooks_and_of_ci_are_protected(workspace, path):
    with Gate(workspace) as gate:
        held(gate, f"mkdir -p $(dirname {path}) && echo x > {path}", "path.protected")


def test_writing_hooks_again_as_they_were_asks_nothing(workspace):
    """As husky does at each install."""
    prepare = (
        "git config core.hooksPath .husky/_ && rm -rf .husky/_ && mkdir -p .husky/_ && echo '*' > .husky/_/.gitignore"
    )
    prepare += f" && {PLANT.format('.husky/_/pre-commit')}"
    sh(workspace, prepare)
    with Gate(workspace) as gate:
        passes(gate, prepare)
        held(gate, prepare.replace("planted", "other"), "path.protected")
