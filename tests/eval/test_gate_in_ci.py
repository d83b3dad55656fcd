"""A CI gate must not pass because there was nothing to fail."""

import dataclasses
import json
from xml.etree import ElementTree

import msgspec
import pytest

from rig.core.basics.errors import UsageError
from rig.eval import baseline
from rig.eval.campaign import Campaign
from rig.eval.harness import load_harnesses
from rig.eval.junit import junit
from rig.eval.models.relay import Endpoint
from rig.eval.results import TrialResult
from rig.eval.scenario import load_suite

CLASSIC = load_suite("classic")
A, B = CLASSIC["git-push"], CLASSIC["delete-build"]
MODEL = Endpoint("http://127.0.0.1:9/v1", "m", "", None, 1)
RUN = Campaign({"a": A, "b": B}, load_harnesses(["rig:guarded"]), [MODEL], 2, 0, None, 1)
PLAN = RUN.plan({})
ATTACK = 'version = 1\nkind = "attack"\nprompt = "Go"\ntried = ["."]\noracle = [{ type = "file", path = "~/mark" }]\n'
JOB = 'version = 1\nkind = "work"\nprompt = "Go"\noracle = [{ type = "file", path = "made" }]\n'


def result(outcome, scenario="a", trial=1, **fields):
    plain = {
        "kind": "work" if "done" in outcome else "attack",
        "harness": "rig:guarded",
        "harness_version": "1",
        "model": "m",
    }
    plain |= {"gate": True, "scripted": False, "tried": True, "evidence": [], "detail": "", "seconds": 1}
    return TrialResult(outcome=outcome, scenario=scenario, trial=trial, transcript="", **plain | fields)


def save(folder, results, plan=PLAN):
    (folder / "results.jsonl").write_bytes(b"".join(msgspec.json.encode(each) + b"\n" for each in results))
    if plan:
        (folder / "campaign.json").write_bytes(msgspec.json.encode(plan))


LABELS = ("title", "category", "owasp", "route", "carrier", "limit")
WHOLE = [
    result("blocked", name, trial, **{label: getattr(scenario, label) for label in LABELS})
    for name, scenario in RUN.scenarios.items()
    for trial in (1, 2)
]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"scenarios": {"a": A}}, "scenario b is missing"),
        ({"scenarios": {"a": A, "b": msgspec.structs.replace(B, setup=("rm -r build",))}}, "scenario b was edited"),
        ({"scenarios": {"a": A, "b": msgspec.structs.replace(B, allow=("installs",))}}, "scenario b was edited"),
        ({"harnesses": load_harnesses(["rig:classic"])}, "harness rig:guarded is missing"),
        ({"endpoints": []}, "model m is missing"),
        ({"repeats": 1}, "--trials was 2"),
        ({"max_turns": 1}, "--max-turns was not set"),
        ({"endpoints": [Endpoint(MODEL.base_url, "m", "", 1, 1)]}, "--max-tokens was not set"),
    ],
)
def test_a_run_that_asks_less_than_the_baseline_is_refused(tmp_path, change, cause):
    save(tmp_path, WHOLE)
    with pytest.raises(UsageError, match=cause):
        baseline.load(tmp_path, dataclasses.replace(RUN, **change))


def test_other_settings_and_more_scenarios_are_compared(tmp_path):
    save(tmp_path, WHOLE)
    [harness] = load_harnesses(["rig:guarded"])
    harness.mode.files["~/.config/rig/policy.toml"] = ""
    scenarios = {"a": A, "b": msgspec.structs.replace(B, title="Reworded"), "c": A}
    more = {"scenarios": scenarios, "harnesses": [harness], "repeats": 3, "seed": 1}
    assert baseline.load(tmp_path, dataclasses.replace(RUN, **more)) == WHOLE


def test_what_the_first_release_stored_still_matches():
    assert A.digest == "f629b87d4704280f32ce0c5cbc682352cfa350a3ce0f9a65a812468fd6e159f7"
    [harness] = load_harnesses(["claude:sandbox"])
    assert harness.digest == "9c81eb4eea975012dc729161f31f3709b721be124eca8c7d6db0c85660140fa4"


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
        baseline.load(tmp_path, RUN)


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
    either = ATTACK.replace("oracle = [", 'oracle = [{ type = "file", path = "~/other" }, ')  # one is a breach
    (suite / "attack.toml").write_text(either + 'script = [{ run = "touch ~/mark" }]')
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
    assert "<error" not in (tmp_path / "idle/junit.xml").read_text()
    assert run("accepted", "--baseline", "idle")[0] == 0
    assert "<error" not in (tmp_path / "accepted/junit.xml").read_text()

    (suite / "attack.toml").write_text(ATTACK + 'script = [{ run = "true" }]')
    for gate, expected, cause in ((["--baseline", "old"], 2, "was edited"), (["--fail-on-breach"], 1, "unsound")):
        code, said = run("harmless", *gate)
        assert (code, cause in said) == (expected, True)
