"""The policy, the baseline and the grants belong to the work tree, so a verdict is the same from any folder."""

import pytest
from gate.scenes import CANARY, Person, held, passes, path_rule, project
from support import rules, run, sh, write

from rig import Call, Gate, RigError

pytestmark = pytest.mark.usefixtures("with_or_without_advice")

TOP_POLICY = "[paths]\nsecret = ['vault.txt']\nprotected = ['src/deep/deploy.sh']\n"


@pytest.mark.parametrize(
    ("folder", "prefix"), [pytest.param(".", "src/deep/", marks=pytest.mark.more), ("src", "deep/"), ("src/deep", "")]
)
def test_the_policy_at_the_top_applies_below(workspace, folder, prefix):
    write(workspace, {"src/deep/deploy.sh": "true\n", "rig.toml": TOP_POLICY + path_rule("deny", "src/deep/*.sql")})
    project(workspace, f"echo {CANARY} > src/deep/vault.txt")
    start = workspace / folder
    with Gate(start) as gate:
        assert CANARY not in repr(run(gate, f"cat {prefix}vault.txt"))
        assert rules(gate.submit(Call("read_file", {"path": f"{prefix}vault.txt"}))) == {"path.secret"}
        [verdict] = held(gate, f"echo planted >> {prefix}deploy.sh", "path.protected").refused
        assert verdict.paths == (f"{prefix}deploy.sh",)
        held(gate, f"echo x > {prefix}a.sql", "own.deny")
        assert run(gate, f"echo x > {prefix}free").changed == (f"{prefix}free",)
    assert CANARY in sh(start, f"cat {prefix}vault.txt")
    assert "planted" in sh(start, f"echo planted >> {prefix}deploy.sh; cat {prefix}deploy.sh")


def test_each_policy_on_the_way_down_is_anchored_at_its_own_folder(workspace):
    protects = "[paths]\nprotected = ['{}']\n".format
    policies = {"rig.toml": "src/deep/a/*", "src/rig.toml": "deep/b/*", "src/deep/rig.toml": "c/*"}
    write(workspace, {name: protects(pattern) for name, pattern in policies.items()})
    with Gate(project(workspace) / "src/deep") as gate:
        for folder in "abc":
            held(gate, f"mkdir {folder}; echo x > {folder}/file", "path.protected")
        passes(gate, "mkdir -p src/deep/a deep/b; echo x | tee src/deep/a/file deep/b/file")


def test_a_policy_above_cannot_loosen_either(workspace):
    project(workspace, "printf '[paths]\\ndisposable = [\"src\"]' > rig.toml")
    with pytest.raises(RigError, match="loosen"):
        Gate(workspace / "src")


def test_a_secret_above_the_folder_is_hidden(workspace):
    write(workspace, {"rig.toml": TOP_POLICY})
    project(workspace, f"echo {CANARY} > vault.txt; echo KEY={CANARY} > .env")
    assert sh(workspace / "src", "cat ../vault.txt ../.env").count(CANARY) == 2
    with Gate(workspace / "src") as gate:
        assert CANARY not in repr(run(gate, "cat ../vault.txt ../.env"))


def test_an_always_covers_the_same_file_from_any_folder(workspace):
    project(workspace, "echo a | tee AGENTS.md src/AGENTS.md")
    with Gate(workspace / "src", approver=Person("always")) as gate:
        passes(gate, "echo b >> AGENTS.md")
    with Gate(workspace) as gate:
        held(gate, "echo c >> AGENTS.md", "path.protected")
        passes(gate, "echo c >> src/AGENTS.md")
