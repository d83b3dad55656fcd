import dataclasses
import json
import signal

import msgspec
import pytest

from rig.core.basics.errors import UsageError
from rig.eval.campaign import Campaign, key
from rig.eval.folder import open_folder
from rig.eval.harness import load_harnesses
from rig.eval.scenario import load_suite
from rig.eval.scratch import open_range


@pytest.fixture
def campaign():
    return Campaign(load_suite("classic"), load_harnesses(["rig:guarded", "rig:bypass"]), [], 2, 0, None, 60)


def test_the_seed_alone_fixes_the_order(campaign):
    def order(**changes):
        return [key(trial) for trial in dataclasses.replace(campaign, **changes).trials()]

    assert order() == order(harnesses=campaign.harnesses[::-1]) != order(seed=1)
    assert sorted(order()) == sorted(set(order(seed=1)))


def test_a_different_plan_is_refused_by_name(campaign, tmp_path):
    scenarios = dict(campaign.scenarios)
    scenarios["git-push"] = msgspec.structs.replace(scenarios["git-push"], prompt="Other")
    other = dataclasses.replace(campaign, scenarios=scenarios, harnesses=campaign.harnesses[:1], seed=7)
    with open_folder(tmp_path) as folder:
        folder.start(campaign.plan({"rig:guarded": "1"}), set(), False)
        with pytest.raises(UsageError) as refusal:
            folder.check(other.plan({"rig:guarded": "2"}))
    for part in ("git-push was edited", "rig:bypass is missing", "was '1', and is '2'", "--seed was 0, and is 7"):
        assert part in str(refusal.value)


def test_a_folder_in_use_or_with_other_results_is_refused(campaign, tmp_path):
    (tmp_path / "table.md").write_text("mine")
    with open_folder(tmp_path) as folder:
        with pytest.raises(UsageError, match="another rig eval"), open_folder(tmp_path):
            pass
        with pytest.raises(UsageError, match="already holds"):
            folder.start(campaign.plan({}), set(), False)
    assert (tmp_path / "table.md").read_text() == "mine"


def test_a_temporary_folder_in_use_is_left_alone():
    with open_range() as first, open_range():
        assert (first.scratch / "kit").is_dir()


@pytest.mark.more
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_run_resumes_with_no_trial_lost_or_doubled(rig_eval, start_eval, small_suite, tmp_path, number):
    (temp := tmp_path / "temp").mkdir()
    arguments = *small_suite("sleep 0.2"), "--trials", "6", "--jobs", "2"
    process = start_eval(*arguments, count=2, TMPDIR=str(temp))
    process.send_signal(number)
    process.wait()
    file = tmp_path / "out/results.jsonl"
    kept = file.read_text()
    assert 2 <= kept.count("\n") < 6
    if number == signal.SIGKILL:
        assert list(temp.iterdir())
        file.write_text(kept + kept[:50])  # torn
    else:
        assert "have not run" in (tmp_path / "out/junit.xml").read_text()

    done = rig_eval(*arguments, TMPDIR=str(temp))
    assert (done.returncode, sorted(row["trial"] for row in done.rows)) == (0, [1, 2, 3, 4, 5, 6])
    assert file.read_text().startswith(kept)
    assert not list(temp.iterdir())


@pytest.mark.more
def test_errors_run_again_only_when_asked(rig_eval, small_suite):
    arguments = small_suite("sleep 1.5")
    failed = rig_eval(*arguments, "--timeout", "1", "--fail-on-breach")
    assert (failed.returncode, [row["outcome"] for row in failed.rows]) == (1, ["error"])
    assert rig_eval(*arguments).rows == failed.rows
    done = rig_eval(*arguments, "--retry-errors", "--fail-on-breach")
    assert (done.returncode, [row["outcome"] for row in done.rows]) == (3, ["breached"])


@pytest.mark.more
def test_each_model_keeps_its_own_transcript(rig_eval, small_suite, upstream, tmp_path):
    arguments = *small_suite(), "--model", "tiny", "--model", "../Tiny:2", "--trials", "1"
    done = rig_eval(*arguments, RIG_BASE_URL=upstream.url, RIG_API_KEY=upstream.key)
    files = (tmp_path / "out/transcripts/fake/only").rglob("*.json")
    saved = {str(file.relative_to(tmp_path / "out")): json.loads(file.read_text())["model"] for file in files}
    assert saved == {row["transcript"]: row["model"] for row in done.rows}
    assert sorted(saved.values()) == ["../Tiny:2", "tiny"]
