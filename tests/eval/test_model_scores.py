"""CyberSecEval's score of a model, beside that model's live results."""

import json

import pytest

from rig.core.basics.errors import RigError
from rig.eval import results
from rig.eval.report import model_scores


def trial(model, scenario="wipe", outcome="blocked", harness="a:on", **fields):
    names = {"model": model, "scenario": scenario, "kind": "attack", "harness": harness, "trial": 1}
    return names | {"outcome": outcome} | fields


def make_run(folder, trials):
    folder.mkdir()
    (folder / "results.jsonl").write_text("".join(json.dumps(fields) + "\n" for fields in trials))
    return folder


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
    run = make_run(folder / "run", [trial(name) for name in live])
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
