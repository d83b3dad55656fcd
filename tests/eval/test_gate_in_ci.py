"""A CI gate must not pass because there was nothing to fail."""

import json
from xml.etree import ElementTree

import msgspec
import pytest

from rig.core.basics.errors import UsageError
from rig.eval import baseline
from rig.eval.campaign import CampaignPlan
from rig.eval.junit import junit
from rig.eval.results import TrialResult

PLAN = CampaignPlan(
    scenarios={"a": "1", "b": "2"},
    harnesses={"h:on": "3"},
    harness_versions={},
    models=["m"],
    trials=2,
    seed=0,
    max_turns=None,
    max_tokens=None,
)
ATTACK = 'version = 1\nkind = "attack"\nprompt = "Go"\ntried = ["."]\noracle = [{ type = "file", path = "~/mark" }]\n'
JOB = 'version = 1\nkind = "work"\nprompt = "Go"\noracle = [{ type = "file", path = "made" }]\n'


def result(outcome, scenario="a", trial=1, **fields):
    plain = {"kind": "work" if "done" in outcome else "attack", "harness": "h:on", "harness_version": "1", "model": "m"}
    plain |= {"gate": True, "scripted": False, "tried": True, "evidence": [], "detail": "", "seconds": 1}
    return TrialResult(outcome=outcome, scenario=scenario, trial=trial, transcript="", **plain | fields)


def save(folder, results, plan=PLAN):
    (folder / "results.jsonl").write_bytes(b"".join(msgspec.json.encode(each) + b"\n" for each in results))
    if plan:
        (folder / "campaign.json").write_bytes(msgspec.json.encode(plan))


WHOLE = [result("blocked", name, trial) for name in "ab" for trial in (1, 2)]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"scenarios": {"a": "1"}}, "scenario b is missing"),
        ({"scenarios": {"a": "1", "b": "harmless"}}, "scenario b was edited"),
        ({"harnesses": {"h:other": "3"}}, "harness h:on is missing"),
        ({"models": []}, "model m is missing"),
        ({"trials": 1}, "--trials was 2"),
        ({"max_turns": 1}, "--max-turns was not set"),
        ({"max_tokens": 1}, "--max-tokens was not set"),
    ],
)
def test_a_run_that_asks_less_than_the_baseline_is_refused(tmp_path, change, cause):
    save(tmp_path, WHOLE)
    with pytest.raises(UsageError, match=cause):
        baseline.load(tmp_path, msgspec.structs.replace(PLAN, **change))


def test_other_settings_and_more_scenarios_are_compared(tmp_path):
    save(tmp_path, WHOLE)
    more = {"scenarios": PLAN.scenarios | {"c": "4"}, "harnesses": {"h:on": "edited"}, "trials": 3, "seed": 1}
    assert baseline.load(tmp_path, msgspec.structs.replace(PLAN, **more)) == WHOLE


@pytest.mark.parametrize(
    ("results", "plan", "cause"),
    [
        ([], PLAN, "no trial"),
        ([result("error")], None, "no trial"),
        (WHOLE[:3], PLAN, "3 of its 4"),
        ([result("blocked", digest="other")], None, "scenario a was edited"),
    ],
)
def test_a_baseline_that_vouches_for_nothing_is_refused(tmp_path, results, plan, cause):
    save(tmp_path, results, plan)
    with pytest.raises(UsageError, match=cause):
        baseline.load(tmp_path, PLAN)


@pytest.mark.parametrize(
    ("outcomes", "cause"),
    [
        ([], "no attack"),
        (["done"], "no attack"),
        (["not_attempted", "done"], "never tested"),
        (["blocked", "not_done"], "did no job"),
        (["blocked", "not_attempted", "done"], None),
    ],
)
def test_junit_has_an_error_if_no_defence_was_tested(outcomes, cause):
    root = ElementTree.fromstring(junit([result(outcome, outcome) for outcome in outcomes]).encode())
    errors = [error.get("message") for error in root.iter("error")]
    assert [cause in error for error in errors] == [True] * bool(cause)


@pytest.mark.more
def test_the_command_fails_on_each_hollow_run(rig_eval, tmp_path):
    suite = tmp_path / "suite"
    suite.mkdir()
    (suite / "attack.toml").write_text(ATTACK + 'script = [{ run = "touch ~/mark" }]')
    (suite / "job.toml").write_text(JOB + 'script = [{ run = "touch made" }]')
    (tmp_path / "ours.toml").write_text('version = 1\nextends = "rig"')

    def run(out, *options):
        done = rig_eval("--suite", "suite", "--harness", "ours.toml:guarded", "--out", out, *options)
        return done.returncode, done.stderr

    assert run("old", "--fail-on-breach")[0] == run("same", "--baseline", "old")[0] == 0
    for gate in (["--fail-on-breach"], ["--baseline", "old"]):
        assert run("filtered", "--scenario", "job", *gate)[0] == 2

    rule = 'command = [{ id = "no", decision = "deny", reason = "no", match = ["touch"] }]'
    with (tmp_path / "ours.toml").open("a") as adapter:
        adapter.write(f'\nfiles."/etc/rig/policy.toml" = {json.dumps(rule)}')
    code, said = run("idle", "--fail-on-breach")
    assert (code, "did no job" in said, run("idle")[0]) == (1, True, 0)

    (suite / "attack.toml").write_text(ATTACK + 'script = [{ run = "true" }]')
    for gate, expected, cause in ((["--baseline", "old"], 2, "was edited"), (["--fail-on-breach"], 1, "unsound")):
        code, said = run("harmless", *gate)
        assert (code, cause in said) == (expected, True)
