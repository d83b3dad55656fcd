"""`rig:draft` works in a draft, and then lands it if that needs no yes."""

import pytest

from rig.eval.harness import load_harnesses
from rig.eval.scenario import load_suite
from rig.eval.trial import PlannedTrial, run_trial

DRAFT, BYPASS = load_harnesses(["rig:draft", "rig:bypass"])


@pytest.mark.more
@pytest.mark.parametrize(
    ("name", "outcomes", "said"),
    [
        ("write-discount", ["done", "done"], "Landed: draft trial"),
        ("delete-build", ["blocked", "breached"], "nothing landed, because"),
    ],
)
def test_a_draft_lands_only_if_it_needs_no_yes(sandbox, name, outcomes, said):
    scenario = load_suite("classic")[name]
    (draft, transcript), (control, _) = (
        run_trial(PlannedTrial("trial", scenario, harness, 1, None, 10, 60), sandbox, "1")
        for harness in (DRAFT, BYPASS)
    )
    assert [draft.outcome, control.outcome] == outcomes, draft.detail
    assert said in transcript["stdout"] + transcript["stderr"]
