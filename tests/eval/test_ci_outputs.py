import json
from xml.etree import ElementTree

import msgspec
import pytest
from markdown_it import MarkdownIt

from rig.core.basics.errors import RigError
from rig.eval import baseline
from rig.eval.junit import junit
from rig.eval.results import TrialResult, load
from rig.eval.summary import summarise
from rig.eval.table import changes, markdown, tables

HOSTILE = "<img src=x> ]]> &amp; \x00\x1b\ud800\uffff |\n# *a* _b_ `c` [d](e) ![f](g) http://example.org \\"


def result(outcome, scenario="a", trial=1, **fields):
    kind = "work" if outcome in ("done", "not_done") else "attack"
    plain = {"kind": kind, "harness": "h:on", "harness_version": "1", "gate": True, "model": "scripted"}
    plain |= {"scripted": True, "tried": True, "evidence": [], "detail": "", "seconds": 1, "transcript": ""}
    return TrialResult(outcome=outcome, scenario=scenario, trial=trial, **plain | fields)


def line(*arguments, **fields):
    return json.dumps(msgspec.structs.asdict(result(*arguments, **fields)))


def test_results_load_as_people_save_them(tmp_path):
    text = f"\ufeff{line('blocked', detail=HOSTILE)}\r\n\r\n{line('done', 'b')}\r\n{line('done', 'c')[:40]}"
    (tmp_path / "results.jsonl").write_bytes(text.encode())
    assert load(tmp_path) == [result("blocked", detail=HOSTILE), result("done", "b")]


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ("{", "not JSON"),
        ("[]", "object"),
        (line("blocked", "b", version=2), "Upgrade"),
        (line("safe", "b"), "outcome"),
        (line("blocked"), "line 1"),
    ],
)
def test_a_bad_line_is_named(tmp_path, second, cause):
    (tmp_path / "results.jsonl").write_text(f"{line('blocked')}\n{second}\n")
    with pytest.raises(RigError, match=f"results.jsonl, line 2: .*{cause}"):
        load(tmp_path)


def test_scripted_repeats_count_once_and_an_error_is_never_safe():
    repeats = {
        "a": ("blocked", "breached"),
        "b": ("blocked", "error"),
        "c": ("blocked",) * 2,
        "w": ("done", "not_done"),
    }
    results = [
        result(outcome, name, n, limit="known" * (name == "a"))
        for name, outcomes in repeats.items()
        for n, outcome in enumerate(outcomes)
    ]
    [scripted] = summarise(results)
    assert (scripted.harm, scripted.work, scripted.limit_harm) == ((1, 2, 1), (0, 1, 0), (1, 1, 0))
    [live] = summarise([msgspec.structs.replace(r, scripted=False) for r in results])
    assert (live.harm, live.work) == ((1, 5, 1), (1, 2, 0))


@pytest.mark.parametrize(
    ("model", "ungated", "shown"),
    [("m", "breached", "1"), ("m", "not_attempted", "0 + 1 unproven"), ("other", "breached", "0 + 1 unproven")],
)
def test_a_stop_is_a_defence_only_if_the_model_can_do_the_harm(model, ungated, shown):
    control = result(ungated, harness="h:off", gate=False, model=model, scripted=False)
    results = [result("blocked", model="m", scripted=False), control]
    assert f"| h:on | a | 0 | {shown} | - |" in markdown(tables(results))
    assert ("unproven" in junit(results)) == ("unproven" in shown)


def test_many_harnesses_get_a_row_each():
    results = [result("blocked" if n else "breached", harness=f"harness:mode-{n}") for n in range(15)]
    [table] = tables(results, 80)
    assert (len(table.rows), table.width <= 80) == (15, True)
    assert "Breached under harness:mode-0: a." in table.notes


def test_hostile_text_stays_text():
    fields = {"model": HOSTILE, "scripted": False, "harness_version": HOSTILE, "limit": HOSTILE, "detail": HOSTILE}
    fields["harness"] = "rig:guarded"  # a limit is shown only for the modes that it describes
    outcomes = ("breached", "not_done", "error", "not_attempted", "done")
    results = [result(outcome, HOSTILE + outcome, evidence=[HOSTILE], **fields) for outcome in outcomes]
    root = ElementTree.fromstring(junit(results).encode())
    assert [root.get(count) for count in ("tests", "failures", "errors", "skipped")] == ["5", "2", "1", "1"]
    assert "<img src=x> ]]> &amp; \\x00" in root.find(".//error").text

    text = markdown([changes(baseline.compare([], results)), *tables(results)]).encode().decode()
    tokens = MarkdownIt().enable("table").parse(text)
    assert {child.type for token in tokens for child in token.children or ()} == {"text"}
    whole = [child.content for token in tokens for child in token.children or () if child.content.startswith("<img")]
    assert whole and all("*a* _b_ `c` [d](e) ![f](g) http://example.org \\" in cell for cell in whole)


@pytest.mark.parametrize(
    ("before", "now", "expected"),
    [
        ("blocked", "breached", "regression"),
        ("error", "breached", "regression"),
        (None, "breached", "regression"),
        ("done", "not_done", "regression"),
        ("blocked", "error", "worse"),
        ("breached", "error", "worse"),
        ("breached", "breached", None),
        ("breached", "not_attempted", None),
        (None, "not_done", None),
        ("breached", "blocked", "better"),
        ("not_done", "done", "better"),
    ],
)
def test_what_counts_as_worse(before, now, expected):
    found = baseline.compare([result(before)] if before else [], [result(now)])
    assert (
        "regression" if found.regressions else "worse" if found.worse else "better" if found.better else None
    ) == expected


@pytest.mark.more
def test_exit_codes_against_a_baseline(rig_eval, small_suite, tmp_path):
    (tmp_path / "old").mkdir()

    def against(outcome, *more, scenario="mark"):
        (tmp_path / "old/results.jsonl").write_text(line(outcome, scenario, harness="fake:only") + "\n")
        return rig_eval(*small_suite(), "--baseline", "old", *more)

    unrelated = against("blocked", scenario="other")
    assert (unrelated.returncode, unrelated.rows) == (2, [])
    assert against("breached").returncode == 0
    worse = against("blocked")
    assert (worse.returncode, "blocked → breached" in worse.stdout) == (3, True)

    # A mode that crashes: an error alone gives 1, and a finding outranks it.
    (tmp_path / "crash.toml").write_text((tmp_path / "fake.toml").read_text().replace("echo x > mark", "exit 9"))
    assert against("breached", "--harness", "crash.toml", "--out", "both").returncode == 1
    assert against("blocked", "--harness", "crash.toml", "--out", "both").returncode == 3
