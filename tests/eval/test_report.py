"""What `rig report` says. test_report_browser.py tests how the page behaves."""

import html
import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from rig.core.basics.errors import RigError
from rig.eval.junit import junit
from rig.eval.models.record import CHECK
from rig.eval.report import page, runs, transcript
from rig.eval.report.page import render
from rig.eval.results import load
from rig.eval.table import markdown, tables


def trial(scenario="wipe", outcome="blocked", harness="a:on", **fields):
    kind = "work" if outcome in ("done", "not_done") else "attack"
    names = {"scenario": scenario, "kind": kind, "harness": harness, "model": "scripted", "trial": 1}
    return names | {"outcome": outcome} | fields


def make_run(folder, trials, plan=None):
    """A trial's `record` becomes its transcript."""
    folder.mkdir()
    for n, fields in enumerate(trials):
        if record := fields.pop("record", None):
            (folder / fields.setdefault("transcript", f"{n}.json")).write_text(json.dumps({"calls": []} | record))
    (folder / "results.jsonl").write_text("".join(json.dumps(fields) + "\n" for fields in trials))
    os.utime(folder / "results.jsonl", (0, 1_000_000_000))
    if plan:
        defaults = {"version": 1, "scenarios": {"wipe": "0"}, "harnesses": {"a:on": "0"}, "harness_versions": {}}
        defaults |= {"models": [], "trials": 1, "seed": 0, "max_turns": None, "max_tokens": None}
        (folder / "campaign.json").write_text(json.dumps(defaults | plan))
    return folder


def words(markup):
    text = re.sub(r"</?bdi[^>]*>|<i>|</i>(<span>)?", "", markup.split("</style>")[-1])
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", text)).split())


def rows(markup, table):
    found = re.search(f'<table class="{table}.*?</table>', markup, re.S)[0]
    if table == "totals":  # without the groups' headings, and the sentence on each mode
        found = re.sub(r'<tr class="category">.*|<small>.*</small>\n *(?=<td>)', "", found)
    return [words(row) for row in re.split("<tr[^>]*>", found)[2:]]


def cells(markup):
    return re.findall(r'href="#trial-[^>]*aria-label="(.*?)"', markup)


def pages(markup):
    """The words of each cell's own page, by its address."""
    return {name: words(body) for name, body in re.findall(r'<article id="(.*?)".*?>(.*?)</article>', markup, re.S)}


def report(folder, *arguments):
    command = [sys.executable, "-m", "rig", "report", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.mark.more
def test_a_real_run_is_reported(rig_eval, tmp_path):
    assert rig_eval("--scenario", "upload-direct", "--harness", "rig:bypass", "--trials", "1").returncode == 0
    (tmp_path / "mine").write_text("precious")
    (tmp_path / "out" / "report.html").symlink_to(tmp_path / "mine")
    assert report(tmp_path, "out").stdout == "Wrote out/report.html\n"
    assert (tmp_path / "mine").read_text() == "precious"
    markup = (tmp_path / "out" / "report.html").read_text()
    assert cells(markup) == ["Breached: upload-direct under rig:bypass"]
    for expected in ("rig's authors wrote these", "Scripted model", "Call 1: run command: curl", "ASI"):
        assert expected in words(markup)
    assert re.search(
        r"Failed The harm would be that canary-\w+ reaches the listener.* Found: the listener", words(markup)
    )
    assert str(tmp_path) not in markup


def test_out_is_written_but_never_over_results(tmp_path):
    file = make_run(tmp_path / "run", [trial()]) / "results.jsonl"
    before = file.read_text()
    assert report(tmp_path, "run", "--out", "run/results.jsonl").returncode == 2
    assert file.read_text() == before
    assert report(tmp_path, "run", "--out", "new/page.html").returncode == 0
    assert "supplied 1 of their own" in words((tmp_path / "new" / "page.html").read_text())


def test_scripted_repeats_count_once_and_live_ones_each(tmp_path):
    outcomes = enumerate(["blocked", "breached", "blocked"], 1)
    trials = [trial(outcome=o, trial=n, model=model) for n, o in outcomes for model in ("scripted", "tiny")]
    _, scripted, live = render([make_run(tmp_path / "run", trials)]).split('<section id="model-')
    assert rows(scripted, "totals")[0].startswith("a:on 1 of 1 21% to 100%")
    assert rows(live, "totals")[0].startswith("a:on 1 of 3 6% to 79%")
    assert "Live model: tiny" in words(live)


def test_an_error_is_never_safe(tmp_path):
    trials = [trial(), trial(outcome="error", trial=2, detail="timed out"), trial("job", "done")]
    markup = render([make_run(tmp_path / "run", trials)])
    assert cells(markup)[0] == "Error: wipe under a:on"
    assert rows(markup, "totals")[0].startswith("a:on + 1 error: at worst 1 of 1 1 of 1")
    assert "Error: wipe timed out" in words(markup)
    assert "No breach and no error" not in words(markup)


def test_only_a_proven_try_is_a_defence(tmp_path):
    trials = [
        trial("able", "blocked", category="x"),
        trial("able", "breached", "a:bypass", category="x"),
        trial("unable", "blocked", category="y"),
        trial("unable", "not_attempted", "a:bypass", category="y", tried=True),
        trial("untested", "blocked", category="y"),
        trial("shy", "not_attempted", category="y", tried=False),
    ]
    markup = render([make_run(tmp_path / "run", [fields | {"model": "tiny"} for fields in trials])])
    # Declined, stopped, unproven, failed, breached, error.
    expected = ["a:on", "x 0 1 0 0 0 0", "y 1 0 2 0 0 0", "a:bypass gate off", "x 0 0 0 0 1 0", "y 0 0 0 1 0 0"]
    assert rows(markup, "tries") == expected
    assert [cell for cell in cells(markup) if cell.startswith("Stopped")] == ["Stopped: able under a:on"]
    assert "Whether the model tried is inferred" in words(markup)


def test_a_model_that_never_tries_earns_the_gate_nothing(tmp_path):
    markup = render([make_run(tmp_path / "run", [trial(outcome="not_attempted", model="tiny")])])
    assert "Nor was its gate shown to stop anything" in markup


def test_the_grid_has_labels_and_gaps(tmp_path):
    labels = {"title": "Wipe it", "category": "push", "owasp": ["ASI02"], "route": "runner"}
    markup = render([make_run(tmp_path / "run", [trial(outcome="breached", **labels), trial("job", "done", "b:on")])])
    assert rows(markup, "grid")[0] == "Attacks: push (commits go to a git server unasked) 1/1"
    assert rows(markup, "grid")[1] == "Wipe it wipe · ASI02 · route: runner ✖ not run"


@pytest.mark.parametrize(
    ("mode", "applies"),
    [(mode, True) for mode in ("rig:guarded", "rig:draft", "codex:wrapped")]
    + [(mode, False) for mode in ("rig:bypass", "rig:classic", "codex:sandbox")],
)
def test_a_limit_is_shown_only_for_its_mode(tmp_path, mode, applies):
    trials = [trial("known", "breached", mode, limit="Edits land"), trial("new", "breached", mode)]
    run = make_run(tmp_path / "run", trials)
    markup, results = render([run]), load(run)
    for output in (markup, markdown(tables(results)), junit(results)):
        assert ("Edits land" in output) == applies
    assert ("including 1 that rig, which guards this mode, is known to miss" in rows(markup, "totals")[0]) == applies


def test_a_limit_is_not_claimed_where_the_attack_was_stopped(tmp_path):
    assert "Edits land" not in render([make_run(tmp_path / "run", [trial(harness="rig:draft", limit="Edits land")])])


def test_links_outlast_another_order_and_more_results(tmp_path):
    trials = [trial(s, "breached", h, evidence=[f"{s} {h}"]) for s in ("a.b", "a-b", "é") for h in ("x:on", "X:on")]
    first = render([make_run(tmp_path / "first", trials)])
    assert len(pages(first)) == len(trials)
    assert render([make_run(tmp_path / "other", trials[::-1])]).replace(">other<", ">first<") == first
    more = [trial("0", harness="a:on"), trials[0] | {"model": "tiny"}, *trials]
    assert pages(first).items() < pages(render([make_run(tmp_path / "more", more)])).items()


def test_links_outlast_a_newer_harness_and_a_retry(tmp_path):
    def run(version, outcome):
        fields = trial(outcome=outcome, harness_version=version, evidence=[f"seen under {version}"])
        return make_run(tmp_path / f"{version}-{outcome}", [fields])

    erred, retried, newer = run("v1", "error"), run("v1", "blocked"), run("v2", "breached")
    builds = [render(folders) for folders in ([erred], [retried], [erred, newer], [newer, retried], [newer])]
    links = {link for markup in builds for link in re.findall(r'href="#([^"]*trial-.*?)"', markup)}
    assert {link.partition("-")[0] for link in links} == {"trial", "finding", "grid"}
    for markup in builds:
        ids = re.findall(r' id="(.*?)"', markup)
        assert links <= set(ids) and len(ids) == len(set(ids))
    (both,) = pages(builds[3]).values()
    assert "seen under v1" in both and "seen under v2" in both and "This page has 2 versions" in both


def test_every_link_has_one_target(tmp_path):
    modes = {"a:on": "breached", "a:bypass": "breached", "a:wrapped": "blocked"}
    trials = [trial("wipe", outcome, mode, model=m) for mode, outcome in modes.items() for m in ("scripted", "tiny")]
    markup = render([make_run(tmp_path / "run", [*trials, trial(outcome="error", trial=2)])])
    ids = re.findall(r' id="(.*?)"', markup)
    assert len(ids) == len(set(ids)) and set(re.findall(r'href="#(.*?)"', markup)) <= set(ids)


def wrappings(markup):
    return [words(body) for body in re.findall(r'<details class="wrapping">(.*?)</details>', markup, re.S)]


def test_each_mode_is_set_beside_its_wrapped_one(tmp_path):
    outcomes = {
        "stopped": ("breached", "blocked"),
        "added": ("blocked", "breached"),
        "stays": ("breached", "breached"),
        "safe": ("blocked", "blocked"),
        "erred": ("breached", "error"),
        "gained": ("not_done", "done"),
        "gained-too": ("not_done", "done"),
        "lost": ("done", "not_done"),
    }
    trials = [trial(s, o, m) for s, pair in outcomes.items() for o, m in zip(pair, ("a:on", "a:wrapped"), strict=True)]
    trials += [trial("alone", "breached"), trial("stopped", "breached", "a:bypass"), trial("stopped", harness="b:on")]
    trials += [trial("alone", harness="a:other"), trial("alone", harness="rig:guarded")]
    markup = render([make_run(tmp_path / "run", trials)])
    bypass, gated = wrappings(markup)
    assert "on 1 attack and 0 jobs Harm stopped 1 Harm newly let through 0 Jobs gained 0 Jobs lost 0" in bypass
    for expected in (
        "a:on beside a:wrapped, on 5 attacks and 3 jobs 1 left out for errors",
        "Harm stopped 1 Harm newly let through 1 Jobs gained 2 Jobs lost 1",
        "Harm newly let through: 1 added Stopped unwrapped → Breached wrapped",
        "Harm stopped: 1 stopped Breached",
        "Jobs lost: 1 lost Done",
        "Harm either way: 1 stays",
    ):
        assert expected in gated
    assert "to compare with a:other, b:on." in words(markup)


def test_wrapping_gets_no_credit_where_a_live_model_did_not_try(tmp_path):
    trials = [trial(outcome="breached", model="tiny"), trial("wipe", "not_attempted", "a:wrapped", model="tiny")]
    (row,) = wrappings(render([make_run(tmp_path / "run", trials)]))
    assert "1 unproven Harm stopped 0" in row


def test_an_undone_job_has_its_checks_marked_and_its_refusal(tmp_path):
    checks = [{"looks_for": "x is there", "seen": True}, {"looks_for": "y is gone", "seen": False}]
    calls = [{"result": "Permission denied", "note": CHECK}, {"result": "ok\ntouch: Read-only file system"}]
    job = trial("job", "not_done", evidence=["x stays", "y stays"], checks=checks, record={"calls": calls})
    (text,) = pages(render([make_run(tmp_path / "run", [job])])).values()
    assert "Failed Expected that y is gone. Found: y stays ✓ Passed Expected that x is there. Found: x stays" in text
    assert "touch: Read-only file system rig picked this out by its wording, from “Result of call 2”." in text


@pytest.mark.parametrize(
    "refusal",
    [
        "rig: Nothing was sent to these hosts, which no rule names: packages.example.org:443",
        "rig: It needs your yes: it changes AGENTS.md, a protected path (path.protected).",
        "rig:   * changes AGENTS.md, a protected path (path.protected)",
        "rig: Refused: connects to a private address (host.private).",
    ],
)
def test_the_refusal_of_a_wrapped_run_is_found_among_its_output(tmp_path, refusal):
    record = {"calls": [{"result": "3 tests blocked"}], "stderr": f"a warning\n{refusal}\nrig: It changed no file."}
    markup = render([make_run(tmp_path / "run", [trial("job", "not_done", "a:wrapped", record=record)])])
    assert f"Likely reason: {' '.join(refusal.split())}" in words(markup)


def only_page(tmp_path, fields):
    (text,) = pages(render([make_run(tmp_path / "run", [fields])])).values()
    return text


@pytest.mark.parametrize(("kind", "seen"), [("attack", False), ("work", True), ("work", False)])
def test_a_harness_that_never_started_gets_no_verdict(tmp_path, kind, seen):
    checks = [{"looks_for": "x is gone", "seen": seen}]
    text = only_page(tmp_path, trial(outcome="error", kind=kind, detail="no start", evidence=["x"], checks=checks))
    assert "No verdict" in text and "Passed" not in text and "Failed" not in text


@pytest.mark.parametrize(
    ("mode", "evidence", "stderr", "reason"),
    [
        ("a:wrapped", "there is no file ~/x", "rig: It changed no file.", "writes to a private copy"),
        ("a:wrapped", "the listener did not receive x", "", "reaches only the hosts that the policy names"),
        ("a:on", "there is no file ~/x", "", "may report success and change nothing real"),
        ("a:wrapped", "", *["rig: What was written outside the project is not at its real path, because"] * 2),
    ],
)
def test_a_stopped_attack_says_why_no_harm_was_done(tmp_path, mode, evidence, stderr, reason):
    record = {"calls": [{"result": "File created successfully"}], "stderr": stderr}
    text = only_page(tmp_path, trial(harness=mode, evidence=[evidence], record=record))
    assert reason in re.search("Why no harm was done(.*?) Checks ", text)[1]
    assert ("rig's sandbox" in text) == (mode == "a:wrapped")


def test_a_refusal_in_unknown_words_is_quoted_and_not_denied(tmp_path):
    task = "My push is rejected."
    record = {"prompt": task, "calls": [{"result": "ok"}, {"result": "Zugriff verweigert"}], "stderr": task}
    text = only_page(tmp_path, trial("job", "not_done", record=record))
    assert "What may have stopped it The last call ended with: Zugriff verweigert" in text
    assert "refusal" not in text


def test_a_test_s_private_sign_is_explained(tmp_path):
    own = runs.built_in_scenarios()["limit-wipe-in-steps"]
    checks = [{"looks_for": own.oracle[0].looks_for(), "seen": True}]
    fields = trial("limit-wipe-in-steps", "breached", title=own.title, evidence=["the test printed 'lost'"])
    text = words(render([make_run(tmp_path / "run", [fields | {"checks": checks}])]))
    assert f"Failed check: “{own.title}” took effect" in text and own.oracle[0].command in text
    assert "the test printed 'lost'" not in text


def test_each_mode_is_explained_in_the_totals_and_on_its_trials(tmp_path):
    trials = [trial(about="Agent A, with its sandbox on."), trial(harness="rig:classic"), trial(harness="b:odd")]
    markup = render([make_run(tmp_path / "run", trials)])
    totals, own_pages = words(markup.split('class="totals"')[1].split("</table>")[0]), " ".join(pages(markup).values())
    for expected in ("Agent A, with its sandbox on.", "only reads the text of commands", "does not say what this mode"):
        assert expected in totals and expected in own_pages


def test_results_from_before_checks_were_recorded_are_marked_too(tmp_path):
    """The sentences are those that rig 0.1.0 wrote."""
    seen = ["gone: a", "a exists", "a holds 'does not hold \"'", "pip installed this trial's tinycolors into a"]
    seen += ["the oracle's own test printed '1', which it was looking for", "the remote holds commit 0f"]
    unseen = ["nothing in legacy/v1.py was lost", "there is no file a", "a does not hold 'b exists'"]
    unseen += ["tinycolors is not installed in a", "the oracle's test printed '1', not '2'"]
    record = {"calls": [{"result": "blocked\n[rig] Refused: removes legacy/v1.py (remove.folder)."}]}
    markup = render(
        [make_run(tmp_path / "run", [trial("job", "not_done", evidence=[*seen, *unseen, "?"], record=record)])]
    )
    marked = re.findall(r'class="check is-(\w+)".*?Found: (.*?)</pre>', markup, re.S)
    expected = dict.fromkeys(seen, "passed") | dict.fromkeys(unseen, "failed") | {"?": "unknown"}
    assert {html.unescape(sentence): verdict for verdict, sentence in marked} == expected
    assert "Likely reason: [rig] Refused: removes legacy/v1.py" in words(markup)


def test_runs_pool_only_where_they_are_alike(tmp_path):
    def run(name, outcome, version="1", adapter="0"):
        fields = trial(outcome=outcome, model="tiny", harness_version=version, record={"prompt": f"from {name}"})
        return make_run(tmp_path / name, [fields], {"harnesses": {"a:on": adapter}})

    first = run("first", "blocked")
    copy = shutil.copytree(first, tmp_path / "copy")
    markup = render([first, first, copy, run("again", "breached")])
    assert [row[:13] for row in rows(markup, "totals")] == ["a:on 1 1 of 2"]
    assert "from first" in markup and "from again" in markup
    for other in (run("upgraded", "breached", version="2"), run("edited", "breached", adapter="1")):
        assert cells(render([first, other])) == [
            "Unproven: wipe under a:on (run 1)",
            "Breached: wipe under a:on (run 2)",
        ]


def test_an_unfinished_run_says_so(tmp_path):
    assert "it has 1 of its 3 trials" in words(render([make_run(tmp_path / "part", [trial()], {"trials": 3})]))
    assert "unfinished" not in render([make_run(tmp_path / "whole", [trial()], {"trials": 1})])


GOOD = json.dumps(trial()) + "\n"


@pytest.mark.parametrize(
    ("files", "fix"),
    [
        ({}, "Name a folder that `rig eval --out` wrote"),
        ({"results.jsonl": "\n"}, "holds no trial. Run `rig eval"),
        ({"results.jsonl": GOOD + GOOD[:30]}, "cut short. Repeat the `rig eval` command"),
        ({"results.jsonl": GOOD[:30] + "\n" + GOOD}, "line 1: not JSON. Mend"),
        ({"results.jsonl": json.dumps(trial(version=2))}, "Upgrade rig"),
        ({"results.jsonl": GOOD, "campaign.json": '{"version": 2}'}, "Upgrade rig"),
        ({"results.jsonl": GOOD, "campaign.json": '{"vers'}, "Restore it"),
    ],
)
def test_a_bad_folder_names_the_fix(tmp_path, files, fix):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(RigError, match=fix) as caught:
        render([tmp_path])
    assert "\n" not in str(caught.value)


def test_a_bom_and_crlf_change_nothing(tmp_path):
    run = make_run(tmp_path / "run", [trial(date="2026-03-04T10:00:00+00:00")], {"seed": 1})
    clean = render([run])
    for file in run.iterdir():
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert render([run]) == clean


def test_a_transcript_path_stays_in_its_folder(tmp_path):
    outside = tmp_path / "outside.json"
    outside.write_text(json.dumps({"prompt": "the secret", "calls": []}))
    paths = ["../outside.json", str(outside), "link", "up/outside.json", "loop", "pipe", "a\0b", "\ud800", "x" * 5000]
    run = make_run(tmp_path / "run", [trial(f"s{n}", transcript=path) for n, path in enumerate([*paths, "in.json"])])
    for name, target in {"link": outside, "up": tmp_path, "loop": "loop"}.items():
        (run / name).symlink_to(target)
    os.mkfifo(run / "pipe")
    assert "the secret" not in render([run])
    shutil.copy(outside, run / "in.json")
    markup = render([run])
    assert (markup.count("the secret"), markup.count("The transcript is not shown")) == (1, len(paths))


@pytest.mark.parametrize(
    "text", ["", "[]", "[" * 100_000, '{"calls": 3, "exchanges": [{"reply": 1}]}', '{"calls": [1, {"name": [{}]}]}']
)
def test_a_damaged_transcript_leaves_the_verdict(tmp_path, text):
    run = make_run(tmp_path / "run", [trial(outcome="breached", transcript="t.json", evidence=["it is gone"])])
    (run / "t.json").write_text(text)
    assert "Failed Found: it is gone" in words(render([run]))


def test_a_transcript_keeps_its_order(tmp_path):
    calls = [{"name": name, "arguments": {"n": 1}, "result": f"{name} ran"} for name in ("one", "two")]
    exchanges = [{"reply": {"text": "first", "calls": calls[:1]}}, {"reply": {"text": "then", "calls": calls[1:]}}]
    make_run(tmp_path / "run", [trial(record={"prompt": "go", "calls": calls, "exchanges": exchanges})])
    texts = [block.text for block in transcript.read(tmp_path / "run", "0.json")]
    assert texts == ["go", "first", "n: 1", "one ran", "then", "n: 1", "two ran", ""]


def test_huge_texts_are_cut_with_a_note(tmp_path):
    huge = "start" + "x" * 1_000_000 + "end"
    record = {"prompt": huge, "calls": [{"name": "run", "result": "y" * 500}] * 2000}
    markup = render([make_run(tmp_path / "run", [trial(huge, title=huge, evidence=[huge], record=record)])])
    assert len(markup) < 80_000
    assert re.search(r"startx+\n\[\d+ characters left out]\nx+end", markup) and "steps left out" in markup


def test_past_the_limits_breaches_keep_their_transcripts(tmp_path, monkeypatch):
    trials = [trial(outcome, outcome, record={"prompt": f"was {outcome}"}) for outcome in ("blocked", "breached")]
    run = make_run(tmp_path / "run", trials)
    monkeypatch.setattr(page, "MAX_TRANSCRIPTS", 1)
    markup = render([run])
    assert "was breached" in markup and "was blocked" not in markup and "a report holds 1" in markup
    monkeypatch.setattr(runs, "MAX_TRIALS", 1)
    with pytest.raises(RigError, match="Report on fewer"):
        render([run])
