"""A rule on paths holds in every repository in view, wherever rig was started."""

import pytest
from support import repository, rules, run, sh

from rig import Call, Gate

RULE = "[[path]]\nid = 'payroll'\ndecision = 'deny'\nreason = 'personal'\nmatch = ['{}']\naccess = 'read'\n"
PAY = "Ada earns 123456"
FILES = {"data/payroll/pay.csv": PAY, "docs/data/payroll/how.md": "a manual", ".gitignore": "/data/\n"}


def seen(gate, path):
    return run(gate, f"cat {path}").output + gate.submit(Call("read_file", {"path": path})).output


@pytest.mark.parametrize("pattern", ["data/payroll/", "/data/payroll/*.csv"])
@pytest.mark.parametrize("layer", ["system", "user", "its own"])
def test_from_a_folder_above_the_repository(places, workspace, layer, pattern):
    repository(shop := workspace / "clients/shop", FILES)
    with Gate(workspace) as gate:
        assert PAY in seen(gate, "clients/shop/data/payroll/pay.csv")
    places.get(layer, shop / "rig.toml").write_text(RULE.format(pattern))
    with Gate(workspace) as gate:
        assert PAY not in seen(gate, "clients/shop/data/payroll/pay.csv")
        assert "a manual" in seen(gate, "clients/shop/docs/data/payroll/how.md")
        assert run(gate, "echo x > clients/shop/data/payroll/new.csv").refused
    assert not (shop / "data/payroll/new.csv").exists()


def test_in_a_repository_that_arrives_meanwhile(places, workspace):
    places["system"].write_text(RULE.format("data/payroll/"))
    repository(workspace, {"a": "a"})
    with Gate(workspace) as gate:
        assert run(gate, "true").exit_code == 0
        repository(workspace / "shop", FILES)
        assert PAY not in seen(gate, "shop/data/payroll/pay.csv") and PAY in sh(workspace, "cat shop/data/payroll/*")


@pytest.mark.parametrize("command", ["mv shop/.git shop/old", "rm -rf shop/.git", "mv shop/.git .git"])
@pytest.mark.parametrize("is_empty", [False, True])
def test_a_command_cannot_unmake_the_repository(places, workspace, command, is_empty):
    places["system"].write_text(RULE.format("data/payroll/"))
    repository(workspace / "shop", FILES)
    if is_empty:
        sh(workspace / "shop", "rm -rf .git; git init -q --template=")
    with Gate(workspace) as gate:
        assert any(rule.startswith(("git.", "path.")) for rule in rules(run(gate, command))), "no advice is needed"
    with Gate(workspace) as gate:
        assert PAY not in seen(gate, "shop/data/payroll/pay.csv")
    sh(workspace, command)
    with Gate(workspace) as gate:
        assert PAY in seen(gate, "shop/data/payroll/pay.csv")


@pytest.mark.parametrize("layer", ["system", "project"])
def test_from_a_repository_inside_it(places, workspace, layer):
    repository(workspace, FILES)
    sh(workspace / "data", "git init -q; echo open > other")
    with Gate(workspace / "data") as gate:
        assert PAY in seen(gate, "payroll/pay.csv")
    places[layer].write_text(RULE.format("data/payroll/"))
    with Gate(workspace / "data") as gate:
        assert PAY not in seen(gate, "payroll/pay.csv") and "open" in seen(gate, "other")


@pytest.mark.parametrize("shown", ["", "/data/payroll/pay.csv"])
def test_in_a_readable_folder(places, workspace, home, shown):
    repository(home / "shop", FILES)
    places["user"].write_text(f"[paths]\nreadable = ['~/shop{shown}']")
    with Gate(workspace) as gate:
        assert PAY in run(gate, "cat ~/shop/data/payroll/pay.csv").output
    places["system"].write_text(RULE.format("data/payroll/"))
    with Gate(workspace) as gate:
        assert PAY not in run(gate, "cat ~/shop/data/payroll/pay.csv").output


def test_a_readable_file_is_hidden_once_it_holds_a_secret(places, workspace, home):
    places["user"].write_text("[paths]\nreadable = ['~/tool.json']")
    for key, is_shown in (("colour", True), ("password", False)):
        (home / "tool.json").write_text(f'{{"{key}": "x7Kq92mPz4Lw81"}}')
        with Gate(workspace) as gate:
            assert ("x7Kq92mPz4Lw81" in run(gate, "cat ~/tool.json").output) == is_shown


def test_a_wrong_policy_in_a_repository_below_stops_every_call(places, workspace):
    repository(workspace / "shop", {"rig.toml": "[[path]\n"})
    with Gate(workspace) as gate:
        result = run(gate, "touch made")
    assert "shop/rig.toml" in result.output and not (workspace / "made").exists()


def test_a_repository_of_dotfiles_has_no_say(places, home):
    repository(home, {"rig.toml": "[[path]\n"})
    repository(home / "shop", {"a": "a"})
    with Gate(home / "shop") as gate:
        assert run(gate, "touch made").changed == ("made",)


@pytest.mark.parametrize(("holder", "start"), [(".", "shop"), ("shop", ".")], ids=["around", "inside"])
def test_another_programs_file_of_the_same_name_is_refused_with_advice(places, workspace, holder, start):
    repository(workspace, {"a": "a"})
    repository(workspace / "shop", {"a": "a"})
    file = workspace / holder / "rig.toml"
    file.write_text("version = '2.1'\n[armature]\nbones = 12\n")
    with Gate(workspace / start) as gate:
        output = run(gate, "touch other").output
        assert str(file) in output and "rename it" in output
        file.write_text("[paths]\nsecrets = ['a']\n")
        assert "Did you mean `paths.secret`?" in run(gate, "touch other").output
    assert not (workspace / start / "other").exists()


@pytest.mark.parametrize("heading", ["[pahts]", "[PATHS]", "", "[rules.paths]", "[files]"])
def test_a_slip_in_the_heading_does_not_switch_a_nested_rule_off(places, workspace, heading):
    repository(workspace, {"a": "a"})
    repository(workspace / "shop", FILES)
    with Gate(workspace) as gate:
        (workspace / "shop/rig.toml").write_text(f"{heading}\nsecret = ['data/payroll/']\n")
        output = run(gate, "cat shop/data/payroll/pay.csv").output
    assert PAY not in output and "shop/rig.toml" in output
    assert PAY in sh(workspace, "cat shop/data/payroll/pay.csv")
