"""What the model is offered and told, and the signs of life of a run that nobody watches."""

import json

import click
import pytest
from click.testing import CliRunner
from fake_model import FakeModel, call
from support import wait_for, write

import rig
from rig.agent.loop import Budget
from rig.cli.commands import run
from rig.cli.shared import common
from rig.cli.terminal import ask, live
from rig.core.basics.types import Declined, Verdict
from rig.tools.next_steps import NEXT, with_next_step
from rig.wording.refusal import refusal


@pytest.fixture
def model(workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    with FakeModel([]) as model:
        monkeypatch.setenv("RIG_BASE_URL", model.url)
        monkeypatch.setenv("RIG_MODEL", "scripted")
        yield model


def work(queued=list, *, turns=50, draft=None, flags=None):
    with run.session_here(lambda _: None, flags or {}, None, False, draft=draft) as session:
        return session.work("go", Budget(turns), queued)


@pytest.mark.parametrize("setting", ["attended", "unattended", "draft", "forbidden"])
def test_outside_is_offered_only_where_it_can_be_granted(model, workspace, monkeypatch, setting):
    if setting != "unattended":
        monkeypatch.setattr(common, "terminal_approver", lambda: lambda _: "no")
    if setting == "forbidden":
        write(workspace, {"rig.toml": 'forbid = ["outside"]'})
    model.replies.append(call("run", command="touch made", outside=True))
    work(draft="night" if setting == "draft" else None)
    first = json.dumps(model.requests[0])
    assert ("outside" in json.dumps(model.requests[0]["tools"])) == (setting == "attended") and len(first) < 4000
    assert (model.requests[0]["tools"] == rig.tool_schemas()) == (setting == "attended")
    assert "again without `outside`" in model.requests[1]["messages"][-1]["content"]
    assert not (workspace / "made").exists()


@pytest.mark.parametrize("rule", ["host.unknown", "remove.many", "gate.error", "a-rule-of-my-own"])
def test_every_refusal_names_a_next_step(rule):
    result = with_next_step(refusal([Verdict("ask", rule, "does it")], "Nothing ran."))
    assert result.output.splitlines()[-1].startswith(NEXT)
    assert with_next_step(rig.Result("Refused: by the compiler", 1)).note == ""


@pytest.mark.parametrize(
    ("typed", "answer"),
    [
        ("N", "no"),
        ("yy", "no"),
        ("n, Use Trash", Declined("Use Trash")),
        ("no need to", Declined("no need to")),
        ("yes but only a.txt", Declined("yes but only a.txt")),
        ("YES", "once"),
    ],
)
def test_only_a_bare_yes_allows_and_other_words_are_a_reason(typed, answer):
    assert ask.converse(rig.Question("rm a.txt", ()), lambda *_: typed, {}) == answer


def test_a_queued_line_outlives_a_trim_and_stays_queued_at_a_limit(model, workspace):
    write(workspace, {"long": "some words\n" * 2000})
    model.replies += [call("read_file", path="long", offset=number) for number in range(1, 20)]
    batches = [[], ["use tabs"], *[[]] * 13, ["too late"]]
    assert work(lambda: batches.pop(0), turns=15, flags={"window": 6000}).reason == "turns"
    head = model.requests[-1]["messages"][1]["content"]
    assert "steps were dropped" in head and "use tabs" in head and batches == [["too late"]]


@pytest.mark.parametrize("policy", ["guarded", "classic"])
def test_watching_a_command_does_not_change_its_output(workspace, policy):
    command = rig.Call("run", {"command": "for n in $(seq 200); do echo $n; echo -$n >&2; done"})
    seen = []
    with rig.Gate(workspace, policy=policy, approver=lambda _: "once") as gate:
        output = gate.submit(command, watch=lambda _, data: seen.append(data)).output
    assert output == b"".join(seen).decode() == "".join(f"{n}\n-{n}\n" for n in range(1, 201))


@pytest.mark.parametrize("as_json", [False, True])
def test_a_long_wait_gives_signs_of_life(model, home, monkeypatch, as_json):
    """The model and the command each wait until their sign has been given."""
    monkeypatch.setattr(live, "_LOG_PATIENCE", 0.1)
    written, real_echo = [], click.echo
    command = call("run", command="printf 'ear''ly\\033[2J\\n'; until [ -e /tmp/go ]; do sleep 0.1; done; seq 20")

    def echo(text, **options):
        real_echo(text, **options)
        written.append(text)
        if "  | early" in text:
            (next(home.glob(".local/state/rig/*/private/tmp")) / "go").touch()

    def reply(_):
        wait_for(lambda: "waiting for the model" in "".join(written))
        return {"content": "Done."} if as_json else command

    monkeypatch.setattr(click, "echo", echo)
    model.replies.append(reply)
    done = CliRunner().invoke(run.command, ["--max-seconds", "120", *["--json"] * as_json, "go"])
    assert done.exit_code == 0, done.output
    if as_json:
        events = [json.loads(line) for line in done.stdout.splitlines()]
        # On a busy machine, the wait after the reply may get a notice too.
        assert [event["event"] for event in events[:2]] == ["start", "notice"]
        assert [event["event"] for event in events if event["event"] != "notice"] == ["start", "reply", "end"]
        assert "waiting for the model" in events[1]["text"] and not done.stderr
    else:
        rows = done.stderr.splitlines()
        assert rows[0].startswith("... waiting for the model (") and rows[1].startswith("... $ printf")
        assert "  | early" in rows and "\x1b" not in done.stderr and "% full" in done.stderr
