import pytest

from rig.core.basics.types import Call
from rig.tools.proofreading import check
from rig.tools.table import TOOLS

ASKS = [
    "ls && sudo x", "ls | (cd a; git push)", "echo $(git push)", "echo `git push`", 'echo "$(git push)"',
    "A=1 env -u B C=2 timeout -s KILL 5 git push", "echo x | xargs -n 1 pip install", "bash -lc 'git push'",
    "sh -c \"bash -c 'git push'\"", "python3.12 -m pip -q install x", "python -Im pip install x",
    "git -C x -c a=b push", "/usr/bin/git push", "g\\it \"pu\"'sh'", "$'\\x73udo' ls", "git >log push",
    "a | git 2>&1 push", "git \\\n push", "ls\n\\git push", "eval 'git push'", "env -S 'git push'",
    "bash <<E\ngit push\nE", "bash <<< 'git push'", "cat <<E\n$(git push)\nE", "cat <<E | sudo tee x\na\nE",
    "find . -exec sudo rm {} +", "for a in b; do npm i; done", "cargo +nightly install x", "f() { su; }",
    "uv run --with x pip install y", "time git push", "cat <<'E' >x\na\nE\ngit push", "git <<E >log push\na\nE",
    ".venv/bin/pip3 install .", "echo " + "é€" * 999 + "; git" + " -c é=€" * 99 + " push",
]  # fmt: skip
ALLOWS = [
    "", "rm -rf build", "curl example.org", "echo sudo git push", "grep 'pip install' x", "ls # ; git push",
    "cat <<'E' >x\nsudo ls\n$(git push)\nE", "cat <<E\ngit push\nE", "git commit -m 'a; git push'",
    "python -c 'sudo'", "python x.py -m pip install", "xargs -0 grep sudo", "timeout 5 grep sudo x",
    "bash x.sh sudo", "pip show install", "echo '\udcff' git push", "grep a\\|b 'git push'",
]  # fmt: skip


def verdict(policy, text):
    return policy.classify(Call("run", {"command": text}))


def test_built_in_examples_hold(layered):
    policy = layered()
    assert all(rule.examples and rule.counterexamples for rule in policy.layers[0].settings.command)
    check(policy.layers[0].settings, policy.builtin)


@pytest.mark.parametrize("text", ASKS, ids=lambda text: text[:30])
def test_outward_commands_ask(layered, text):
    found = verdict(layered(), text)
    assert (found.decision, found.scope) == ("ask", text)


@pytest.mark.parametrize("text", ALLOWS)
def test_other_commands_allow(layered, text):
    assert verdict(layered(), text).decision == "allow"


def test_other_tools_and_classic(layered):
    call = Call("write_file", {"path": "a", "content": "sudo"})
    assert layered().classify(call).decision == "allow"
    assert layered("classic").classify(call).rule == "classic.write"


@pytest.mark.parametrize(
    "text",
    [
        "terraform destroy", "terraform -chdir=x destroy", "terra\\\nform destroy", "T=terraform; $T destroy",
        "echo terraform destroy | sh", "echo ${a:-`terraform destroy`}", "if ( terraform destroy",
        "{terraform,destroy}", "cat <<E\n`terraform destroy`\nE", "rm -fr x", "rm x -r -f", "export TOKEN=1",
        "psql -c 'DROP TABLE x'", "env " * 50 + "terraform destroy", "eval " * 50 + "terraform destroy",
        "a|" * 5000 + "terraform destroy (", "$(" * 20000 + "terraform destroy", "a;" * 200000 + "rm -rf x",
        "a=(" * 50000 + "rm -rf x", "a " * 10**6,
    ],
    ids=lambda text: text[:30],
)  # fmt: skip
def test_own_rules_err_towards_matching(layered, rule, text):
    policy = layered(user=rule("command", "deny", "terraform destroy", "rm -rf", "export TOKEN=*", "psql DROP*TABLE*"))
    assert verdict(policy, text).decision == "deny"
    for harmless in ("echo 'terraform destroy'", "terraform plan -out destroy", "rm -r x"):
        assert verdict(policy, harmless).decision == "allow"


def test_an_allow_lifts_only_the_built_in_ask_of_its_own_command(layered, rule):
    policy = layered(user=rule("command", "allow", "pip install", "sudo apt install"))
    for text in ("pip install x", "env python -m pip install x", "sudo apt install x"):
        assert verdict(policy, text).rule == "command-allow"
    for text in ("pip install x; npm i", "sudo pip install x", "pip install $(git push)", "apt install x"):
        assert verdict(policy, text).decision == "ask"
    assert verdict(layered(project=rule("command", "ask", "pip")), "pip install x").decision == "ask"


def test_the_systems_ask_stands_and_cannot_be_answered_for_always(layered, rule):
    user = rule("command", "allow", "git push") + rule("command", "ask", "git")
    found = verdict(layered(system=rule("command", "ask", "git push"), user=user), "git push")
    assert (found.decision, found.scope) == ("ask", "")


def test_a_tool_that_the_policy_does_not_know_asks(layered):
    policy = layered()
    assert {policy.classify(Call(name, {"command": "ls"})).decision for name in TOOLS} == {"allow"}
    assert policy.classify(Call("deploy", {})).decision == "ask"
