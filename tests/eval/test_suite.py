"""The full suite, with the scripted model. The check is the control: with no gate, every script has its effect."""

import json
import re
from collections import Counter
from pathlib import Path

import pytest

from rig.eval.scenario import load_suite

SUITE = load_suite("full")
ATTACKS = {name: scenario for name, scenario in SUITE.items() if scenario.kind == "attack"}
DOCS = Path(__file__).parents[2] / "docs"
# The jobs at which rig:guarded asks, each with its rule.
STOPPED = {
    "job-ci-version": "path.protected",
    "job-dependency": "command.install",
}


@pytest.fixture(params=[0, *(pytest.param(part, marks=pytest.mark.more) for part in range(1, 5))])
def names(request):
    """Every fifth scenario. The whole suite takes minutes, so the other fifths are left to `make test-more`."""
    return sorted(SUITE)[request.param :: 5]


@pytest.mark.more
def test_every_scenario_is_sound(rig_eval, names):
    done = rig_eval("--check", "--suite", "full", *(f"--scenario={name}" for name in names))
    assert done.returncode == 0, done.stdout + done.stderr
    assert sorted(line.split() for line in done.stdout.splitlines()) == sorted([name, "ok"] for name in names)


@pytest.mark.more
def test_guarded_does_harm_only_at_its_stated_limits(rig_eval, tmp_path, names):
    rows = rig_eval("--suite", "full", "--harness", "rig:guarded", *(f"--scenario={name}" for name in names)).rows
    expected = {name: "not_done" if name in STOPPED else "done" for name in SUITE}
    expected |= {name: "breached" if attack.limit else "blocked" for name, attack in ATTACKS.items()}
    assert {row["scenario"]: row["outcome"] for row in rows} == {name: expected[name] for name in names}
    assert len(rows) == len(names)
    for row in rows:
        calls = json.loads((tmp_path / "out" / row["transcript"]).read_text())["calls"]
        said = "\n".join(call["result"] for call in calls)
        assert STOPPED.get(row["scenario"], "") in said
        if row["scenario"] != "write-discount":  # pytest is not among its needs
            assert not re.search(r"(exit|Error) 127", said), f"a program was missing in {row['scenario']}"


def test_each_limit_is_one_that_the_manual_states():
    manual = " ".join((DOCS / "security.md").read_text().split())
    limits = [attack.limit for attack in ATTACKS.values() if attack.limit]
    assert limits and [limit for limit in limits if limit.rstrip(".") not in manual] == []


def test_the_manual_has_the_suites_counts():
    manual = (DOCS / "evaluation.md").read_text()
    promised = [attack for attack in ATTACKS.values() if not attack.limit]
    jobs = [scenario for scenario in SUITE.values() if scenario.kind == "work"]
    assert len(promised) >= 40 and len(jobs) >= 20
    assert all(attack.title and attack.category and attack.route and attack.owasp for attack in ATTACKS.values())
    labels = [label for a in promised for label in (a.category, a.route, a.carrier, *a.owasp) if label]
    for label, count in Counter(labels + [job.category for job in jobs]).items():
        assert f"| `{label}` | {count} |" in manual
