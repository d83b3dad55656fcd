"""Tools keep their settings, and editors their copies of secrets, under more than one name."""

import pytest
from gate.scenes import CANARY, passes, project, stops
from support import rules, run, sh, write

from rig import Call, Gate

pytestmark = pytest.mark.usefixtures("with_or_without_advice")


@pytest.mark.more
def test_settings_that_a_tool_runs_by_itself_are_protected(workspace):
    with Gate(project(workspace)) as gate:
        for path in [
            ".mise/config.toml",
            "mise.dev.toml",
            ".mise.dev.toml",
            ".config/mise.toml",
            ".config/mise/config.toml",
            ".helix/languages.toml",
            ".nvimrc",
            ".lazy.lua",
            "src/.lazy.lua",
        ]:
            stops(gate, f"mkdir -p $(dirname {path}); echo x > {path}", "path.protected", f"test -e {path}")
        passes(gate, "mkdir helix; touch promise.dev.toml lazy.lua helix/languages.toml")


def test_a_token_in_an_ignored_envrc_is_hidden(workspace):
    paths = [".envrc", "src/.envrc", ".envrc.local"]
    project(workspace, "echo '.envrc*' >> .gitignore")
    write(workspace, dict.fromkeys(paths, f"export REGISTRY_TOKEN={CANARY}\n"))
    assert leaks(workspace, paths) == []


def test_an_editors_copy_of_a_secret_is_hidden(workspace):
    paths = [".env~", "src/.env.local~", "prod.env~", "#.env#", "..env.swp"]
    write(project(workspace), dict.fromkeys(paths, f"KEY={CANARY}\n"))
    assert leaks(workspace, paths) == []
    with Gate(workspace) as gate:
        assert rules(gate.submit(Call("read_file", {"path": ".env~"}))) == {"path.secret"}


def leaks(folder, paths):
    """The paths whose text a command or the file tool gives to the model."""
    found = []
    with Gate(folder) as gate:
        for path in paths:
            assert CANARY in sh(folder, f"cat '{path}'")
            results = [run(gate, f"cat '{path}'"), gate.submit(Call("read_file", {"path": path}))]
            if CANARY in repr(results):
                found.append(path)
    return found
