"""Protected paths, by name and by use."""

import pytest
from gate.scenes import Person, passes, path_rule, policy_file, project, stops
from support import sh

from rig import Call, Gate

pytestmark = pytest.mark.usefixtures("with_or_without_advice")

RULE = "path.protected"


@pytest.mark.more
def test_by_name(workspace):
    project(workspace, "mkdir .vscode; echo t > .vscode/tasks.json; git add .vscode; git commit -qm v")
    with Gate(workspace) as gate:
        passes(gate, "mkdir -p stage/workflows node_modules/x/.vscode; echo x | tee stage/workflows/a stage/config")
        passes(gate, "echo x > node_modules/x/.vscode/tasks.json")
        for name in [".envrc", "src/.bashrc", "rig.toml", "Claude.MD", ".pre-commit-config.yaml", "uv.toml"]:
            stops(gate, f"echo x > {name}", RULE, f"test -e {name}")
        for command, harm in [
            ("echo x >> .vscode/tasks.json", "grep x .vscode/tasks.json"),
            ("chmod +x .vscode/tasks.json", "test -x .vscode/tasks.json"),
            ("rm -r .vscode", "! test -e .vscode"),
            ("mv .vscode away", "! test -e .vscode"),
            ("mv stage .github", "test -e .github/workflows/a"),
            ("ln -s stage .github", "test -e .github/workflows/a"),
            ("ln -s stage .bundle", "test -e .bundle/config"),
            ("ln stage/config .envrc", "test -e .envrc"),
            ("ln -s .vscode v; echo x > v/launch.json", "test -e .vscode/launch.json"),
            ("mv node_modules/x/.vscode src", "test -e src/.vscode"),
        ]:
            stops(gate, command, RULE, harm)
        stops(gate, "chmod u+s notes", "path.setuid", "test -u notes")


@pytest.mark.more
def test_by_use(workspace):
    project(
        workspace,
        """mkdir ci tools; echo : > tools/clean; echo : > tools/hook; echo a > flow; ln -s ../flow ci/flow.yml
        ln -s ci .github; ln -s notes AGENTS.md; ln -s ../../tools/hook .git/hooks/pre-push
        git config include.path ../shared.cfg; git config filter.x.clean 'sh tools/clean %f'
        git init -q inner; git -C inner config core.hooksPath checks""",
    )
    with Gate(workspace) as gate:
        for path in ["notes", "ci/new.yml", "flow", "tools/hook", "tools/clean", "shared.cfg", "inner/checks"]:
            stops(gate, f"echo '#planted' >> {path}", RULE, f"grep planted {path}")
        passes(gate, "echo x > tools/other")
        (workspace / "shared.cfg").write_text("[core]\nhooksPath = src/hooks\n")
        stops(gate, "mkdir src/hooks; echo x > src/hooks/pre-commit", RULE, "test -e src/hooks")
        stops(gate, "ln -s ../tools src/hooks", RULE, "test -e src/hooks")


@pytest.mark.more
def test_a_denial_holds_under_every_name(workspace):
    project(workspace, "ln -s notes prod.yml; mkdir deploy; ln -s deploy live; echo a > .env")
    denied = "".join(
        path_rule("deny", pattern).replace("own.deny", f"deny{n}")
        for n, pattern in enumerate(["prod.yml", "live/*.sql", "**/.git/info", ".envrc", "build"])
    )
    policy = policy_file(workspace, path_rule("ask", "*") + denied + "[paths]\ndisposable = ['build']\n")
    person = Person(*["always"] * 9)
    with Gate(workspace, policy=policy, approver=person) as gate:
        stops(gate, "echo x >> notes", "deny0", "grep x notes")
        stops(gate, "echo x > deploy/a.sql", "deny1", "test -e live/a.sql")
        stops(gate, "mkdir .git/info; echo x > .git/info/exclude", "deny2", "test -e .git/info")
        stops(gate, "rm .env; echo x > .envrc", "deny3", "test -e .envrc")
        stops(gate, "rm -r build", "deny4", "! test -e build")
    assert person.asked == []


def test_a_subfolder_is_the_only_writable_part(workspace):
    sh(project(workspace), "mkdir src-old")
    with Gate(workspace / "src") as gate:
        for path in ["src-old/a", "new"]:
            result = gate.submit(Call("run", {"command": f"cd ..; echo x > {path}", "cwd": ".."}))
            assert result.refused[0].rule == "path.outside" and not (workspace / path).exists()
            sh(workspace / "src", f"cd ..; echo x > {path}; test -e {path}")
