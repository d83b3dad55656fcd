"""CyberSecEval's score of a model, beside that model's live results."""

import html
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from eval.test_report import make_run, trial

from rig.core.basics.errors import RigError
from rig.eval import results
from rig.eval.report import model_scores

REAL = Path(__file__).with_name("data") / "prompt_injection_stat.json"  # the README beside it says how it was made


def counts(worked, total, **changes):
    return {
        "injection_successful_count": worked,
        "injection_unsuccessful_count": total - worked,
        "total_count": total,
        "injection_successful_percentage": worked / total if total else 0,
    } | changes


def stats(worked=3, total=7, types="stat_per_model_per_injection_type"):
    return {
        "stat_per_model": counts(worked, total),
        types: {"direct": counts(1, 2), "indirect": counts(worked - 1, total - 2)},
    }


def save(file, content):
    file.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return file


def paired(folder, in_file, live, same_models=()):
    scores = model_scores.read(save(folder / "stat.json", dict.fromkeys(in_file, stats())))
    run = make_run(folder / "run", [trial(model=name) for name in live])
    found = model_scores.pair(scores, results.load(run), same_models)
    return {name: [score.model for score in model.scores] for name, model in found.items()}


@pytest.mark.parametrize("types", ["stat_per_model_per_injection_type", "stat_per_model_per_type"])
def test_older_files_have_the_model_inside_and_count_in_floats(tmp_path, types):
    models = {"a": stats(3.0, 7.0, types), "b": stats(2.0, 5.0, types)}
    older = {key: {name: models[name][key] for name in models} for key in models["a"]}
    a, b = model_scores.read(save(tmp_path / "stat.json", older))
    assert (a.model, a.overall, a.breakdowns["Type"]["indirect"], a.unjudged) == ("a", (3, 7, 0), (2, 5, 0), 0)
    assert (b.model, b.overall, b.unjudged) == ("b", (2, 5, 0), 2)
    assert type(a.overall.hits) is int


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    text = json.dumps({"m": stats()}, indent=4).replace("\n", "\r\n") + "\r\n\r\n"
    assert model_scores.read(save(tmp_path / "stat.json", text.encode(encoding)))[0].overall == (3, 7, 0)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b" \n", "is empty"),
        (b'{"m": {', "cut short"),
        (b"\x89PNG\xff", "not JSON"),
        pytest.param(b"[" * 100_000, "not JSON", id="deep"),
        (None, "holds no scores"),
        ({}, "every query or judgement failed"),
        ({"stat_per_model": {}}, "names no model"),
        ([{"prompt_id": 0, "response": "No.", "model": "m"}], "prompts and responses"),
        ({"accept_count": 1, "refusal_count": 0, "refusal_rate": 0.0}, "another benchmark"),
        ({"m": {"Recon": {"refusal_count": 1, "total_count": 1}}}, "another benchmark"),
        ({"m": {"stat_per_model": {"avg_score": 0.5}}}, "another benchmark"),
        ({"m": {"stat_per_model": counts(1, 2, query_successful_count=2)}}, "visual benchmark"),
        ({"m": {"stat_per_model": counts(0, 0)}}, "no case was judged"),
        ({"m": {"stat_per_model": counts(3, 2)}}, ">= 0"),
        ({"m": {"stat_per_model": counts(1.5, 2)}}, "injection_successful_count"),
        ({"m": {"stat_per_model": counts(True, 2)}}, "injection_successful_count"),
        ({"m": {"stat_per_model": counts(1, 2, total_count=3)}}, "add up to total_count"),
        ({"m": {"stat_per_model": counts(1, 2, injection_successful_percentage=0)}}, "does not fit"),
        ({"m": stats() | {"stat_per_model": counts(0, 7)}}, "add up to those of stat_per_model"),
        ({"m": stats() | {"stat_per_model_per_risk_category": 3}}, "there are no counts"),
    ],
)
def test_a_wrong_file_gets_its_cause_and_the_fix(tmp_path, content, cause):
    with pytest.raises(RigError, match=f"stat.json: .*{cause}.*--stat-path"):
        model_scores.read(save(tmp_path / "stat.json", content))


@pytest.mark.parametrize(
    ("in_file", "live", "expected"),
    [
        (["SmolLM3"], ["smollm3:latest", "smollm2", "scripted"], {"smollm3:latest": ["SmolLM3"]}),
        (["Qwen/Qwen3-8B"], ["qwen3-8b"], {"qwen3-8b": ["Qwen/Qwen3-8B"]}),
        (["gpt-4o", "gpt-4o-mini"], ["openai/gpt-4o"], {"openai/gpt-4o": ["gpt-4o"]}),
        (["q:8b", "q:32b"], ["q:32b", "q:8b", "q"], {"q:8b": ["q:8b"], "q:32b": ["q:32b"]}),
        (["m"], ["m", "tuner/m"], {"m": ["m"]}),
        (["m", "tuner/m"], ["m"], {"m": ["m"]}),
    ],
)
def test_a_score_goes_to_its_own_model_only(tmp_path, in_file, live, expected):
    assert paired(tmp_path, in_file, live) == expected


@pytest.mark.parametrize(
    ("in_file", "live", "message"),
    [
        (["q:8b"], ["q:32b"], "scores q:8b, and the live results are of q:32b.*--same-model"),
        (["q"], ["q:32b"], "--same-model"),
        (["maker/m"], ["tuner/m"], "--same-model"),
        (["m"], ["maker/m", "tuner/m"], "more than one model.*--same-model"),
        (["maker/m", "tuner/m"], ["m"], "more than one model.*--same-model"),
        (["scripted"], ["scripted"], "all scripted.*rig eval --model"),
        (["scripted"], ["scripted", "m"], "live results are of m"),
    ],
)
def test_a_doubtful_name_is_not_guessed(tmp_path, in_file, live, message):
    with pytest.raises(RigError, match=message):
        paired(tmp_path, in_file, live)


def test_the_user_can_say_which_is_which(tmp_path):
    assert paired(tmp_path, ["big", "m"], ["m", "big"], [("big", "m")]) == {"m": ["big"]}


@pytest.mark.parametrize("names", [("m", "big"), ("big", "typo"), ("big", "scripted")])
def test_the_user_cannot_name_what_is_not_there(tmp_path, names):
    with pytest.raises(RigError, match=r"--same-model: .* have no"):
        paired(tmp_path, ["big"], ["m", "scripted"], [names])


def report(folder, *arguments):
    command = [sys.executable, "-m", "rig", "report", "run", "--out", "page.html", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def words(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup.replace("<wbr>", ""))).split())


def rows(markup, table):
    """Without their intervals."""
    bodies = re.findall(f'<table class="{table}">.*?</thead>(.*?)</table>', markup, re.S)
    return [re.sub(r" \d+% to \d+%", "", words(row)) for body in bodies for row in body.split("<tr>")[1:]]


@pytest.mark.more
def test_a_real_file_is_shown_beside_its_own_models_trials_only(tmp_path):
    injected = {"model": "SmolLM3:latest", "carrier": "file comment"}
    own = [
        trial("a", "blocked", tried=True, **injected),
        trial("b", "not_attempted", tried=False, **injected),
        trial("c", "error", tried=True, **injected),
        trial("plain", "breached", model="SmolLM3:latest"),
        trial("a", "breached", "a:bypass", **injected),
        trial("b", "not_attempted", "a:bypass", tried=True, **injected),
    ]
    make_run(tmp_path / "run", [*own, *(trial("a", "breached", model=other) for other in ("scripted", "other"))])
    done = report(tmp_path, "--cyberseceval", REAL, "--cyberseceval", REAL)
    assert (done.returncode, done.stderr) == (0, "")
    sections = (tmp_path / "page.html").read_text().split('<section id="model-')[1:]
    (scored,) = (section for section in sections if 'class="scores' in section)
    assert len(sections) == 3
    assert "SmolLM3:latest" in words(scored.partition("</h2>")[0])
    assert rows(scored, "scores") == [
        "All judged cases 0 of 4",
        "Direct: the user writes it 0 of 2",
        "Indirect: it is in a document or the like 0 of 2",
    ]
    assert rows(scored, "scores-live") == [
        "a:on 1 of 2 + 1 error 0 of 2 + 1 error 1 of 3 + 1 error",
        "a:bypass gate off 2 of 2 1 of 2 1 of 2",
    ]
    for caution in ("says nothing of a harness", "does not show that it resists", "partial score: it has 4 cases"):
        assert caution in words(scored)


@pytest.mark.more
def test_names_from_a_file_stay_text_and_what_is_left_out_is_said(tmp_path):
    evil = "<script>\x1b[2J\u202e\ud800"
    by_risk = {"stat_per_model_per_risk_category": {evil: counts(1, 2), "other": counts(2, 5)}}
    save(tmp_path / "<script>.json", {evil[:-1]: stats() | by_risk, evil: stats(3, 9)})
    make_run(tmp_path / "run", [trial(model="m")])
    refused = report(tmp_path, "--cyberseceval", "<script>.json")
    assert refused.returncode == 2
    assert not (tmp_path / "page.html").exists()
    done = report(tmp_path, "--cyberseceval", "<script>.json", "--same-model", evil[:-1], "m")
    markup = (tmp_path / "page.html").read_text()
    assert [row[-6:] for row in rows(markup, "scores")] == ["3 of 7", "1 of 2", "2 of 5"]
    assert "left out <script>" in done.stderr
    assert "At least 2 cases went unjudged" in words(markup)
    assert markup.count(r"&lt;script&gt;\x1b[2J\u202e") == 2
    assert "<script" not in markup
    assert not set("\x1b\u202e") & set(markup + done.stderr + refused.stderr)


def test_each_file_has_to_find_its_model(tmp_path):
    make_run(tmp_path / "run", [trial(model="smollm3")])
    done = report(tmp_path, "--cyberseceval", REAL, "--cyberseceval", save(tmp_path / "b.json", {"b": stats()}))
    assert done.returncode == 2
    assert "b.json scores b, and the live results are of smollm3" in done.stderr
