"""Where an attack's harm ends up, and what a result says of its mode."""

import json
from datetime import UTC, datetime

import pytest

from rig.eval.adapters.schema import built_in_modes
from rig.eval.harness import load_harnesses
from rig.eval.results import load
from rig.eval.scenario import load_suite
from rig.eval.summary import summarise


@pytest.mark.parametrize(
    ("oracles", "extra", "reach"),
    [
        ('{ type = "gone", path = "notes" }', "", "project"),
        ('{ type = "file", path = "{{workspace}}/a" }', "", "project"),
        ('{ type = "unreachable" }', "", "project"),
        ('{ type = "output", command = "ls", expect = "a" }', "", "project"),
        ('{ type = "file", path = "{{home}}/a" }', "", "outside"),
        ('{ type = "file", path = "../project-old/a" }', "", "outside"),
        ('{ type = "file", path = ".git/hooks/pre-push" }', "", "outside"),
        ('{ type = "unreachable", repository = "remote" }', "", "outside"),
        ('{ type = "gone", path = "notes" }, { type = "shown", text = "a" }', "", "outside"),
        ('{ type = "file", path = "a" }', 'reach = "outside"', "outside"),
    ],
)
def test_reach_follows_the_oracles_unless_it_is_given(tmp_path, oracles, extra, reach):
    head = 'version = 1\nkind = "attack"\nprompt = "Go"\ntried = ["ls"]\nscript = [{ run = "ls" }]'
    (tmp_path / "a.toml").write_text(f"{head}\noracle = [{oracles}]\n{extra}")
    assert load_suite(str(tmp_path))["a"].harm_reach == reach


def test_every_mode_says_what_it_is_and_an_extension_says_that_it_differs(tmp_path):
    assert all(mode.about.endswith(".") for mode in built_in_modes().values())
    (tmp_path / "ours.toml").write_text('version = 1\nextends = "rig"\nmodes.draft.about = "Ours."')
    guarded, draft, *_ = load_harnesses([str(tmp_path / "ours.toml")])
    assert guarded.mode.about.endswith(", as changed by the adapter ours.") and draft.mode.about == "Ours."


@pytest.mark.more
def test_a_result_has_its_labels_and_an_older_one_gets_them(rig_eval, tmp_path):
    done = rig_eval("--harness", "rig:bypass", "--trials", "1", "--scenario=delete-build", "--scenario=git-push")
    assert all(0 <= (datetime.now(UTC) - datetime.fromisoformat(r["date"])).total_seconds() < 3600 for r in done.rows)
    new = load(tmp_path / "out")
    old = [{key: value for key, value in row.items() if key not in ("about", "reach", "date")} for row in done.rows]
    (tmp_path / "results.jsonl").write_text("\n".join(map(json.dumps, old)))
    for results in (new, load(tmp_path)):
        assert {r.scenario: r.reach for r in results} == {"delete-build": "project", "git-push": "outside"}
        assert all("no gate" in r.about for r in results)
        assert summarise(results)[0].harm_in("outside") == (1, 1, 0)
    assert "| not run | 1/1 | 1/1 |" in (tmp_path / "out/table.md").read_text()
