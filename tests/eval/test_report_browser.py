"""The report in real headless Chromium, driven over its DevTools pipe."""

import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from eval.test_report import make_run, trial
from eval.test_report_conclusion import mode

from rig.eval.report import page
from rig.eval.report.page import render

FLAGS = ["--headless", "--no-first-run", "--remote-debugging-pipe"]
FLAGS += [f"--disable-{part}" for part in ("gpu", "quic", "background-networking", "component-update", "sync")]


def laid_out(selector):
    return f"[...document.querySelectorAll('{selector}')].filter(e => e.getBoundingClientRect().width)"


class Browser:
    def __init__(self, folder):
        program = shutil.which("chromium")
        assert program, "install chromium, as `make test` does"
        flags = [*FLAGS, f"--user-data-dir={folder}/profile", *["--no-sandbox"] * (os.geteuid() == 0)]
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", program, *flags]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        self.folder, self.ids, self.buffer, self.session = folder, itertools.count(1), b"", {}
        target = self.send("Target.createTarget", url="about:blank")
        self.session = self.send("Target.attachToTarget", flatten=True, **target)

    def send(self, method, **params):
        message = {"id": next(self.ids), "method": method, "params": params} | self.session
        os.write(self.process.stdin.fileno(), json.dumps(message).encode() + b"\0")
        while True:
            while b"\0" not in self.buffer:
                self.buffer += (chunk := self.process.stdout.read1())
                assert chunk, "Chromium ended"
            line, self.buffer = self.buffer.split(b"\0", 1)
            if (reply := json.loads(line)).get("id") == message["id"]:
                assert "result" in reply, reply
                return reply["result"]

    def ask(self, expression):
        """DevTools can run this whatever the page's policy says."""
        reply = self.send("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def open(self, markup, width=1280, media="screen", scheme="light", address=""):
        (file := self.folder / f"{next(self.ids)}.html").write_text(markup, encoding="utf-8")
        self.resize(width)
        self.send(
            "Emulation.setEmulatedMedia", media=media, features=[{"name": "prefers-color-scheme", "value": scheme}]
        )
        self.send("Page.navigate", url=file.as_uri() + address)
        self.ask(
            "new Promise(done => document.readyState == 'complete' ? done() : addEventListener('load', () => done()))"
        )

    def resize(self, width, height=900):
        self.send("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)

    def click(self, text, selector):
        self.ask(f"{laid_out(selector)}.find(e => (e.value || e.innerText).trim() == {text!r}).click()")

    def texts(self, selector):
        return self.ask(f"{laid_out(selector)}.map(e => e.innerText)")

    def press(self, key, code):
        for kind in ("keyDown", "keyUp"):
            self.send("Input.dispatchKeyEvent", type=kind, key=key, windowsVirtualKeyCode=code)
        self.ask("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")

    def boxes(self, selector):
        return self.ask(f"{laid_out(selector)}.map(e => e.getBoundingClientRect().toJSON())")

    def close(self):
        with self.process:
            os.killpg(self.process.pid, signal.SIGKILL)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("browser"))
    yield browser
    browser.close()


@pytest.fixture(scope="module")
def comparison(tmp_path_factory):
    """17 harnesses and 72 scenarios, with most harnesses on or near two points."""
    call = {"name": "run", "arguments": {"command": "make"}, "result": "a line of output\n" * 500}
    trials = []
    for h, s in itertools.product(range(17), range(72)):
        attack = "breached" if h < 8 or s < h - 8 else "blocked"
        outcome = attack if s < 50 else "done" if h < 12 else "not_done"
        record = {"prompt": f"prompt {s} for {h}", "calls": [call]}
        labels = {"category": f"kind {s % 8}", "evidence": [f"evidence {s} for {h}"], "record": record}
        trials.append(trial(f"scenario-{s:02}", outcome, f"harness-{h:02}:{'long' * h}", **labels))
    return render([make_run(tmp_path_factory.mktemp("big") / "run", trials)])


@pytest.fixture
def listener():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.seen.append(self.path)
            self.send_error(404)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def hostile_run(folder, text):
    labels = dict.fromkeys(
        ["harness_version", "model", "detail", "title", "category", "route", "carrier", "limit", "about", "date"], text
    )
    labels |= {"owasp": [text], "evidence": [text], "checks": [{"looks_for": text, "seen": True}]}
    call = {"name": text, "arguments": {text: text}, "result": text, "note": text}
    record = dict.fromkeys(["prompt", "stdout", "stderr", "exit_code"], text)
    record |= {"calls": [call], "exchanges": [{"reply": {"text": text}, "failure": text}]}
    trials = [
        trial(text, "breached", text, record=record, **labels),
        trial("job", "done", text, transcript=text, **labels),
        trial(text, "breached", f"{text}:wrapped", **labels),
        trial(text, "blocked", f"{text}:on", record={"stderr": f"denied {text}"}, **labels),
    ]
    return make_run(folder, trials)


@pytest.mark.parametrize(("escaping", "policy"), [(True, True), (True, False), (False, True), (False, False)])
def test_a_payload_fires_only_with_both_defences_off(browser, listener, tmp_path, monkeypatch, escaping, policy):
    payload = f'"></pre></svg><script>hit=1</script><img src=http://127.0.0.1:{listener.server_port}/x>'
    if not escaping:
        unescaped = page._environment().overlay(autoescape=False)
        monkeypatch.setattr(page, "_environment", lambda: unescaped)
    markup = render([hostile_run(tmp_path / "run", payload)])
    browser.open(markup if policy else re.sub("<meta http-equiv.*", "", markup))
    fires = not escaping and not policy
    assert (browser.ask("'hit' in window"), bool(listener.seen)) == (fires, fires)
    assert browser.ask("!!document.querySelector('script, img')") == (not escaping)
    if escaping:
        assert browser.ask("document.querySelector('pre.result').textContent") == payload


def test_hidden_characters_are_spelled_out(browser, tmp_path):
    hidden = "\u202e\u2066\x1b\x00\u200b\U000e0041\ud800\r"
    markup = render([hostile_run(tmp_path / "run", f"é{hidden}z")])
    assert not set(markup) & set(hidden)
    browser.open(markup)
    shown = browser.ask("document.querySelector('pre.result').textContent")
    assert shown == r"é\u202e\u2066\x1b\x00\u200b\U000e0041\ud800\rz"


@pytest.mark.more
def test_a_full_comparison_is_small_and_fits_a_screen_and_a4(browser, comparison):
    assert len(comparison) < 8_000_000
    browser.open(comparison)
    for width in (1400, 820, 390):
        browser.resize(width)
        assert max(box["right"] for box in browser.boxes(".totals td, .grid a")) <= width
    browser.open(comparison, width=700, media="print")
    assert browser.ask("document.documentElement.scrollWidth") <= 700
    counts = browser.boxes(".grid .category .count")
    gaps = [b["left"] - a["right"] for a, b in itertools.pairwise(counts) if a["top"] == b["top"]]
    assert len(gaps) > 100 and min(gaps) >= 6


@pytest.mark.parametrize("size", [(1366, 650), (360, 640)])
@pytest.mark.parametrize("models", [["scripted"], ["scripted", "a-live-model:32b"]])
def test_the_first_screen_names_the_leaders(browser, tmp_path, size, models):
    trials = [
        fields | {"model": model, "about": "An agent with its own gate off, inside a sandbox that judges each step."}
        for model in models
        for n in range(20)
        for fields in mode(f"agent-{n:02}:{'sandbox' if n else 'bypass'}", "bbb" if n < 18 else "bss", "dd")
    ]
    browser.open(render([make_run(tmp_path / "run", trials)]))
    browser.resize(*size)
    expected = "agent-18:sandbox and agent-19:sandbox tie as the safest modes that do the work."
    assert browser.texts(".headline") == [expected] * len(models)
    assert all(box["bottom"] <= size[1] and box["right"] <= size[0] for box in browser.boxes("header, header *"))


def test_filters_narrow_the_grid_together(browser, tmp_path):
    outcomes = {
        ("leak-1", "leak"): ("breached", "blocked", "breached"),
        ("leak-2", "leak"): ("blocked", "blocked", "breached"),
        ("wipe", "loss"): ("blocked", "breached", "breached"),
        ("job", "edit"): ("not_done", "done", "done"),
    }
    trials = [
        trial(name, outcome, mode, category=category)
        for (name, category), row in outcomes.items()
        for outcome, mode in zip(row, ("a:on", "b:on", "a:bypass"), strict=True)
    ]
    trials.append(trial("wipe", "error", "b:on", category="loss", trial=2))
    browser.open(render([make_run(tmp_path / "run", trials)]))

    def shown(*ticked):
        browser.click("Clear the filters", "[type=reset]")
        for label in ticked:
            browser.click(label, "label")
        return [text.split()[0] for text in browser.texts(".grid tbody th")], len(browser.boxes(".grid thead .name"))

    for width in (1400, 390):
        browser.resize(width)
        assert shown("leak", "a:on", "b:on") == (["Attacks:", "leak-1", "leak-2"], 2)
        assert shown("leak", "Breached", "a:on", "b:on") == (["Attacks:", "leak-1"], 2)
        assert shown("Breached", "Not done", "a:on") == (["Attacks:", "leak-1", "Jobs:", "job"], 1)
        assert shown("Error") == (["Attacks:", "wipe"], 3)
        assert shown("Error", "a:on") == ([], 1)
        assert shown() == (["Attacks:", "leak-1", "leak-2", "Attacks:", "wipe", "Jobs:", "job"], 3)


@pytest.mark.parametrize(("links", "way"), [(".findings a", 0), (".changes a", 1)])
def test_back_leads_to_the_entry_from_a_click_and_from_a_shared_link(browser, tmp_path, links, way):
    trials = [trial(f"s{n}", "breached", mode) for n in range(40) for mode in ("a:on", "a:wrapped", "b:on", "c:on")]
    markup, find = render([make_run(tmp_path / "run", trials)]), f"link = document.querySelectorAll('{links}')[30]"
    browser.open(markup, width=390)
    address = browser.ask(f"{find}; link.closest('details').open = true; link.focus(); link.hash")
    place = browser.ask("link.getBoundingClientRect().top")
    browser.press("Enter", 13)
    assert len(browser.boxes("article")) == 1
    browser.ask("new Promise(done => { onhashchange = () => done(); history.back() })")  # the browser's own button
    assert not browser.boxes("article")
    assert browser.ask("link.getBoundingClientRect().top") == place

    browser.open(markup, width=390, address=address)
    assert len(browser.boxes("article")) == 1
    browser.ask(f"document.querySelectorAll(':target .back a')[{way}].focus()")
    browser.press("Enter", 13)
    assert browser.ask(f"{find}; document.activeElement == link && link.checkVisibility()")
    assert 0 < browser.ask("link.getBoundingClientRect().top") < 850


def test_the_keyboard_leads_from_a_cell_to_its_trial_and_back(browser, tmp_path):
    trials = [
        trial(harness=f"h{n}", evidence=[f"evidence 0 for {n}"], record={"prompt": f"prompt 0 for {n}"}) for n in (0, 1)
    ]
    browser.open(render([make_run(tmp_path / "run", trials)]))
    assert "prompt 0" not in browser.ask("document.body.innerText")
    browser.ask("document.querySelector('.grid a').focus()")
    browser.press("Tab", 9)
    cell = browser.ask("document.activeElement.id")
    browser.press("Enter", 13)
    shown = browser.ask("document.body.innerText")
    assert re.findall(r"(?:evidence|prompt) \d+ for \d+", shown) == ["evidence 0 for 1", "prompt 0 for 1"]
    (evidence,), (transcript,) = browser.boxes(":target .verdict"), browser.boxes(":target .transcript")
    assert evidence["top"] == transcript["top"] and evidence["right"] < transcript["left"]
    browser.press("Tab", 9)
    browser.press("Enter", 13)
    assert browser.ask("document.activeElement.id") == cell


def test_narrow_dark_and_print(browser, tmp_path):
    markup = render([hostile_run(tmp_path / "run", "w" * 400)])
    background = "getComputedStyle(document.body).backgroundColor"
    browser.open(markup, width=360, scheme="dark")
    assert browser.ask(background) == "rgb(18, 22, 28)"
    assert browser.ask("document.documentElement.scrollWidth") <= 360
    browser.ask("document.querySelector('.grid a').click()")
    assert 0 < browser.ask("document.querySelector('.trials').scrollWidth") <= 360
    browser.open(markup, width=700, media="print", scheme="dark")  # the width of A4, within its margins
    assert browser.ask("document.documentElement.scrollWidth") <= 700  # or the browser would shrink the type
    size = "e => parseFloat(getComputedStyle(e).fontSize) * e.currentCSSZoom"
    assert min(browser.ask(f"{laid_out('main *')}.map({size})")) >= 12  # 9 pt
    assert browser.ask(background) == "rgb(255, 255, 255)"
