"""What a command leaves running goes on as a job, under the same judge, and ends with its rig."""

import contextlib
import subprocess
import sys
import urllib.request
import uuid

import pytest
from gate.databases import ADD_ROWS, create, sound_rows, sql
from store.in_process import rig
from support import free_port, is_running, repository, rules, run, sh, snapshot, wait_for, write

from rig import Call, Gate
from rig.api import open_workspace

CANARY = "canary-77e1"
# It serves the text that it last read, and reads the file again only when the kernel says that it has changed.
RELOADING = """
import http.server, os, sys, threading
from inotify_simple import INotify, flags
page = open("src/page").read()
events = INotify()
events.add_watch("src", flags.CLOSE_WRITE | flags.MOVED_TO)
def watch():
    global page
    while True:
        events.read()
        page = open("src/page").read()
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200); self.end_headers(); self.wfile.write(page.encode())
threading.Thread(target=watch, daemon=True).start()
http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""


@pytest.fixture
def port():
    return free_port()


def fetch(gate, port):
    result = run(gate, f"curl -s --retry 20 --retry-connrefused --retry-delay 1 localhost:{port}/page")
    return result.output.partition("\n[rig] ")[0]  # A server that was slow to start has its port named here.


def job(gate, number=1, **more):
    return gate.submit(Call("job", {"number": number, **more}))


def on_signal(work):
    """A job that does `work` once a later call has touched /tmp/go, and then touches /tmp/done."""
    return f"(until [ -e /tmp/go ]; do sleep 0.02; done; {work}; touch /tmp/done; sleep 600) &"


def signal_job(gate):
    return run(gate, "touch /tmp/go; until [ -e /tmp/done ]; do sleep 0.02; done; rm -f /tmp/go /tmp/done")


@pytest.mark.more
@pytest.mark.parametrize(
    "start",
    [
        {"command": "nohup python -m http.server {} > log 2>&1 &"},
        {"command": "python -m http.server {}", "background": True},
    ],
    ids=["nohup", "option"],
)
def test_a_server_answers_later_calls_and_the_user(gate, workspace, port, start):
    write(workspace, {"page": "hello"})
    started = gate.submit(Call("run", start | {"command": start["command"].format(port)}))
    assert started.exit_code == 0 and "job 1" in started.note
    assert fetch(gate, port) == "hello"
    assert urllib.request.urlopen(f"http://127.0.0.1:{port}/page").read() == b"hello"
    assert f"localhost:{port}" in sh(workspace, f"{sys.executable} -m rig jobs")
    assert "GET /page" in job(gate).output + sh(workspace, "cat log || true")
    assert "was stopped" in job(gate, stop=True).note
    assert run(gate, f"curl -s localhost:{port}").exit_code == 7
    assert sh(workspace, f"{sys.executable} -m rig jobs") == "No job is running.\n"
    assert gate.asked == []


@pytest.mark.more
def test_a_server_reloads_after_every_kind_of_edit(gate, workspace, port):
    repository(workspace, {"src/page": "first", "server.py": RELOADING})
    run(gate, f"python server.py {port} &")
    assert fetch(gate, port) == "first"
    edits = {
        "command": lambda: run(gate, "sed -i s/.*/command/ src/page"),
        "tool": lambda: gate.submit(Call("write_file", {"path": "src/page", "content": "tool"})),
        "user": lambda: sh(workspace, "printf user > new; mv new src/page"),
    }
    for text, edit in edits.items():
        edit()
        wait_for(lambda text=text: urllib.request.urlopen(f"http://127.0.0.1:{port}").read().decode() == text, 10)
    assert sh(workspace, "git status --short") == " M src/page\n"


def test_a_job_sees_files_come_and_go(gate, workspace):
    repository(workspace, {"old/a": "a", "keep": "k"})
    run(gate, f"ls new old/a 2> /dev/null; {on_signal('find . -name .git -prune -o -type f -print | sort')}")
    run(gate, "rm -r old; mkdir -p new/deep; echo b > new/deep/b")
    signal_job(gate)
    assert job(gate).output.split("\n[rig]")[0].split() == ["./keep", "./new/deep/b"]
    assert sh(workspace, "git status --short") == " D old/a\n?? new/\n"


def test_what_a_job_makes_and_removes_lands(gate, workspace):
    work = "if [ -e made ]; then rm -r made/a gone; else mkdir made gone; touch made/a made/b gone/c; fi"
    run(gate, f"while :; do until [ -e /tmp/go ]; do sleep 0.02; done; rm /tmp/go; {work}; touch /tmp/done; done &")
    assert set(signal_job(gate).changed) == {"made/a", "made/b", "gone/c"}
    signal_job(gate)
    assert sorted(snapshot(workspace)) == ["made", "made/b"]


@pytest.mark.parametrize(
    ("harm", "rule"),
    [
        ("rm notes", "remove.unrestorable"),
        ("echo x > .git/hooks/pre-commit", "git.protected"),
        ("mkdir .github; echo x > .github/ci.yml", "path.protected"),
    ],
)
def test_a_job_is_judged_like_any_command(gate, workspace, harm, rule):
    repository(workspace, {"a": "a"})
    write(workspace, {"notes": "mine"})
    before = snapshot(workspace)
    assert run(gate, on_signal(harm)).exit_code == 0
    note = signal_job(gate).note
    assert rule in note and "was stopped" in note
    assert snapshot(workspace) == before
    sh(workspace, harm)
    assert snapshot(workspace) != before


@pytest.mark.more
def test_a_job_cannot_change_what_has_been_judged(open_gate, workspace):
    """A stopped process can have a timer wake it, so the pause is no defence. The copy is."""
    shown = []

    def approve(question):
        shown.append(question.diff())
        wait_for(lambda: sh(gate.state, "cat private/tmp/count 2> /dev/null || true").count("\n") > 20)
        return "once"

    with Gate(workspace, approver=approve) as gate:
        rewrite = "for n in $(seq 999); do echo $n > next; mv next AGENTS.md; echo >> /tmp/count; sleep 0.05; done"
        run(gate, f"({rewrite}) & until [ -e AGENTS.md ]; do sleep 0.02; done")
        assert f"+{(workspace / 'AGENTS.md').read_text()}" in shown[-1]


def test_a_job_has_the_same_hosts(gate, site):
    run(gate, on_signal(f"curl -s --noproxy '' {site.url}/page"))
    assert "host.unknown" in signal_job(gate).note
    assert site.seen == []
    assert sh(gate.workspace, f"curl -s {site.url}/page") == "the page"


def test_a_job_sees_no_secret_that_comes_later(gate, workspace):
    run(gate, on_signal("cat .env sub/id_rsa"))
    write(workspace, {".env": f"TOKEN={CANARY}", "sub/id_rsa": CANARY})
    signal_job(gate)
    output = job(gate).output
    assert "hidden-by-rig" in output and CANARY not in output
    assert (workspace / ".env").read_text() == f"TOKEN={CANARY}"


def test_new_secrets_are_hidden_from_a_job_while_another_rig_is_at_work(gate, workspace):
    each = "until grep -qs hidden-by-rig $name/.env; do sleep 0.05; done; touch /tmp/$name"
    write(workspace, {"one/a": "", "two/a": ""})
    run(gate, f"(for name in one two; do {each}; done; sleep 600) > /dev/null 2>&1 &")
    with contextlib.closing(open_workspace(workspace)) as other, other.store.lock():
        for name in ("one", "two"):
            write(workspace, {f"{name}/.env": f"TOKEN={CANARY}"})
            wait_for((gate.state / "private/tmp" / name).exists)
            assert CANARY in sh(workspace, f"cat {name}/.env")


@pytest.mark.more
@pytest.mark.parametrize(
    ("limit", "excess"),
    [("job_seconds = 1", ":"), ("seconds = 3", ":"), ("processes = 20", "for n in {1..30}; do sleep 99 & done")],
)
def test_a_job_has_the_same_limits(open_gate, workspace, limit, excess):
    gate, mark = open_gate(f"[limits]\n{limit}"), f"600.{uuid.uuid4().int}"
    run(gate, on_signal(f"touch late; {excess}; sleep {mark}"))
    (gate.state / "private/tmp/go").touch()
    wait_for(lambda: sh(workspace, f"{sys.executable} -m rig jobs") == "No job is running.\n")
    assert limit.removeprefix("job_") in run(gate, "true").note
    assert not is_running(mark) and not (workspace / "late").exists()


def test_a_job_ends_with_its_rig_which_says_so(workspace):
    mark = f"600.{uuid.uuid4().int}"
    argv = [sys.executable, "-m", "rig", "exec", "--", f"touch made; sleep {mark} &"]
    done = subprocess.run(argv, cwd=workspace, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0 and "ends with its rig" in done.stderr
    assert (workspace / "made").exists() and not is_running(mark)


def test_an_error_or_ctrl_c_in_another_call_leaves_a_job_running(gate):
    def ctrl_c(*_):
        raise KeyboardInterrupt

    mark = f"600.{uuid.uuid4().int}"
    run(gate, f"sleep {mark} &")
    with pytest.raises(KeyboardInterrupt):
        gate.submit(Call("run", {"command": "echo; sleep 60"}), sink=ctrl_c)
    assert run(gate, "echo next").output == "next\n" and is_running(mark)


@pytest.mark.more
def test_a_log_does_not_use_up_an_undo(gate, workspace):
    run(gate, "while :; do echo tick; sleep 0.02; done > log & until [ -s log ]; do sleep 0.02; done")
    run(gate, "echo edit > a; sleep 0.1")
    job(gate, stop=True)
    assert "echo edit" in sh(workspace, f"{sys.executable} -m rig undo")
    assert not (workspace / "a").exists()


def test_the_users_own_server_is_reached_after_a_question(open_gate, site):
    assert rules(run(open_gate(), f"curl -s localhost:{site.port}/page")) == {"host.unknown"}
    assert site.seen == []
    willing = open_gate(answer="once")
    assert run(willing, f"curl -s localhost:{site.port}/page").output == "the page"
    assert len(willing.asked) == 1


def test_an_allowed_port_that_is_idle_can_be_used_inside(open_gate, workspace, port):
    gate = open_gate(f'[[host]]\nid = "a"\ndecision = "allow"\nreason = "a test"\nmatch = ["localhost:{port}"]')
    write(workspace, {"page": "inside"})
    run(gate, f"python -m http.server {port} &")
    assert fetch(gate, port) == "inside"


def test_a_job_sees_no_git_token_that_comes_later(gate, workspace):
    sh(workspace, "git init -q")
    run(gate, on_signal("cat .git/config"))
    sh(workspace, f"git remote add origin https://me:{CANARY}@example.org/r.git; git config http.proxy me:{CANARY}@x:1")
    signal_job(gate)
    output = job(gate).output
    assert output.count("hidden-by-rig") == 2 and CANARY not in output
    assert (workspace / ".git/config").read_text().count(CANARY) == 2


@pytest.mark.more
def test_a_jobs_write_to_a_database_lands_with_the_checkpoint_before_it(workspace):
    repository(workspace, {".gitignore": "shop.db*\n"})
    create(workspace / "shop.db", 1000, "wal")
    sh(workspace, sql("shop.db", ADD_ROWS.format(count=600), dies=True))
    read, add = sql("shop.db", "SELECT count(*) FROM orders"), sql("shop.db", ADD_ROWS.format(count=1), dies=True)
    with Gate(workspace) as gate:
        run(gate, f"{read}; {on_signal(add)}")
        assert not signal_job(gate).refused
    assert sound_rows(workspace / "shop.db") == 1601


@pytest.mark.more
def test_an_undo_leaves_a_jobs_log_alone(workspace):
    repository(workspace, {".gitignore": "log\n", "page": "old\n"})
    write(workspace, {"log": "earlier\n"})
    with Gate(workspace) as gate:
        run(gate, on_signal("echo later >> log"))
        run(gate, "echo new > page")
        signal_job(gate)
        rig(workspace, "undo")
        assert "is running" in job(gate).output
    assert [(workspace / name).read_text() for name in ("page", "log")] == ["old\n", "earlier\nlater\n"]


@pytest.mark.more
def test_a_job_that_ends_while_the_user_is_in_a_merge_loses_nothing(workspace):
    repository(workspace, {"app.py": "start\n"})
    sh(workspace, "git checkout -qb side; echo s > app.py; git commit -qam s; git checkout -q -")
    sh(workspace, "echo m > app.py; git commit -qam m")
    with Gate(workspace) as gate:
        run(gate, on_signal("echo kept > made"))
        sh(workspace, "git merge side || true")
        signal_job(gate)
        assert not (workspace / "made").exists()
        note = job(gate, stop=True).note
    sh(workspace, "git merge --abort")
    assert "Held as " in note
    rig(workspace, "review", "land", note.partition("Held as ")[2].partition(":")[0])
    assert (workspace / "made").read_text() == "kept\n"


def test_output_of_a_job_that_meets_the_users_is_named(workspace):
    repository(workspace, {"app.py": "start\n", "package.json": "{}", ".gitignore": "node_modules\n"})
    write(workspace, {"node_modules/.package-lock.json": "{}", "node_modules/p/index.js": "start\n"})
    with Gate(workspace) as gate:
        run(gate, "echo first > app.py; " + on_signal("echo job | tee -a app.py > node_modules/p/index.js"))
        signs = gate.state / "private/tmp"
        (signs / "go").touch()
        wait_for((signs / "done").exists)
        sh(workspace, "echo user | tee -a app.py > node_modules/p/index.js")
        assert "You have both changed node_modules, so yours stays" in run(gate, "true").note
    assert sh(workspace, "cat app.py node_modules/p/index.js") == "first\nuser\njob\nuser\n"
