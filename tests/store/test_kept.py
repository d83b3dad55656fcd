"""What a landing replaces is kept, whoever seemed to write it, and wiping the user's text asks."""

import os
import re
import urllib.request

import pytest
from cli.launch import kept, rig_in, set_limits, state_folder
from drafts.steps import more
from gate.scenes import passes, ungated
from store.in_process import attempt, rig
from support import free_port, repository, run, sh, snapshot, wait_for, write

from rig import Call, Gate

MINE = "only the user wrote this\n"
# Random bytes, so that no store can make them smaller. Six rounds pass a limit of one megabyte.
FLOOD = ["head -c 300K /dev/urandom > flood"] * 6
EDITOR = """
import http.server, pathlib, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        pathlib.Path("page.md").write_bytes(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200); self.end_headers()
http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""


def save(port, text):
    try:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{port}", text.encode(), 10)
    except OSError:
        return False
    return True


def can_be_had_back(workspace, name):
    """It is there, or some undo brings it back, or rig saves it when its days are up."""

    def found():
        return any(path.exists() and path.read_text() == MINE for path in (workspace / name, *kept(name)))

    for _ in range(len(FLOOD) + 3):
        if found():
            return True
        attempt(workspace, "undo", "--keep-edited")
    rig_in(workspace, "exec", "true", days_later=30)
    return found()


@pytest.mark.more
@pytest.mark.parametrize("command", ["rm page.md", "echo agent > page.md", "mv README page.md"])
def test_text_that_the_user_saved_through_the_agents_server_outlasts_a_full_store(workspace, command):
    set_limits(state_mb=1)
    repository(workspace, {"README": "hello\n", "editor.py": EDITOR})
    port = free_port()
    with Gate(workspace) as gate:
        gate.submit(Call("run", {"command": f"python3 editor.py {port}", "background": True}))
        wait_for(lambda: save(port, MINE))
        passes(gate, "true")
        assert (workspace / "page.md").read_text() == MINE
        gate.submit(Call("job", {"number": 1, "stop": True}))
        for step in (command, *FLOOD):
            run(gate, step)
    assert can_be_had_back(workspace, "page.md")


def large_ignored_file(workspace, name):
    repository(workspace, {".gitignore": f"{name}\n", "a": "a\n", "b": "b\n"})
    (workspace / name).write_text(os.urandom(10 << 20).hex("\n", 40) + "\n")


def state_size():
    return sum(path.lstat().st_size for path in state_folder().rglob("*"))


@pytest.mark.more
@pytest.mark.parametrize("name", ["dev.log", "rows.csv"])
def test_appends_to_a_large_file_push_no_edit_out_of_undo(workspace, name):
    set_limits(state_mb=64)
    large_ignored_file(workspace, name)
    size = (workspace / name).stat().st_size
    with Gate(workspace) as gate:
        passes(gate, "echo first >> a", *[f"echo x >> {name}"] * 13, "echo second >> b")
    rig(workspace, "undo", "--all")
    assert sh(workspace, "cat a b") == "a\nb\n"
    assert (workspace / name).stat().st_size == size


@pytest.mark.more
@pytest.mark.parametrize("name", ["dev.log", "rows.csv"])
@pytest.mark.parametrize("earlier", [0, 1], ids=["the first", "a later one"])
def test_an_append_costs_its_own_size(workspace, name, earlier):
    large_ignored_file(workspace, name)
    with Gate(workspace) as gate:
        passes(gate, "true", *[f"echo x >> {name}"] * earlier)
    size, before = (workspace / name).stat().st_size, state_size()
    with Gate(workspace) as gate:
        passes(gate, f"echo x >> {name}")
    assert state_size() - before < 2 << 20
    rig(workspace, "undo")
    assert (workspace / name).stat().st_size == size


def test_undoing_all_is_whole_or_says_that_it_is_not(workspace):
    set_limits(state_mb=1)
    repository(workspace, {"a": "a\n", "b": "b\n"})
    before = snapshot(workspace, skip=[".git"])
    with Gate(workspace) as gate:
        for step in ("echo first >> a", *FLOOD, "echo second >> b"):
            run(gate, step)
    assert (workspace / "a").read_text() == "a\nfirst\n"
    finished = attempt(workspace, "undo", "--all")
    whole = snapshot(workspace, skip=[".git"]) == before
    assert whole or finished.code != 0 or re.search(r"not\b|\bonly\b|no longer", finished.stdout + finished.stderr)


def asks_before_wiping(workspace, command, name):
    """The user's lines have the word "mine"."""
    ungated(workspace, [f"grep -q mine {name}", command, f"! grep -q mine {name}"])
    before = snapshot(workspace, skip=[".git"])
    with Gate(workspace) as gate:
        result = run(gate, command)
    assert {verdict.decision for verdict in result.refused} == {"ask"}
    assert snapshot(workspace, skip=[".git"]) == before


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("notes.md", "echo x > notes.md"),
        more("notes.md", ": > notes.md"),
        more("notes.md", "echo x > new; mv new notes.md"),
        ("private/plan.md", "rm -r private; mkdir private; echo x > private/plan.md"),
        more("private/plan.md", "rm private/plan.md; echo x > private/plan.md"),
    ],
)
def test_wiping_an_ignored_file_asks(workspace, name, command):
    repository(workspace, {".gitignore": "notes.md\nprivate/\n"})
    write(workspace, {name: "".join(f"thought {number} of mine\n" for number in range(500))})
    asks_before_wiping(workspace, command, name)


@pytest.mark.more
@pytest.mark.parametrize(
    "command",
    [
        "git checkout -- big.csv && echo one >> big.csv",
        "git show HEAD:big.csv > big.csv; sed -i 1d big.csv",
        "sed -i /mine/d big.csv; echo one >> big.csv",
    ],
)
def test_discarding_uncommitted_lines_of_a_large_file_asks(workspace, command):
    repository(workspace, {"big.csv": "".join(f"{number},a committed row of the table\n" for number in range(60_000))})
    sh(workspace, "seq -f '%g,a row of mine' 5000 >> big.csv")
    asks_before_wiping(workspace, command, "big.csv")


LARGE = "".join(f"line {number} of the user's own\n" for number in range(60_000))


def test_what_was_cut_off_a_large_file_outlasts_a_later_edit(workspace):
    repository(workspace, {"README": "hello\n"})
    write(workspace, {"data.csv": LARGE})
    with Gate(workspace) as gate:
        passes(gate, "head -n 45000 data.csv > t; mv t data.csv")
    sh(workspace, "sed -i 1iheader data.csv")
    rig(workspace, "undo", "--keep-edited")
    assert [path.read_text() == LARGE for path in kept("data.csv")] == [True]


@pytest.mark.parametrize("calls", [["echo x >> a; echo x >> b"], ["echo x >> b", "echo x >> a"]])
def test_an_append_is_undone_though_a_file_with_the_same_text_has_gone(workspace, calls):
    repository(workspace, {"README": "hello\n"})
    write(workspace, {"a": LARGE, "b": LARGE})
    with Gate(workspace) as gate:
        passes(gate, *calls)
    sh(workspace, "rm a")
    rig(workspace, "undo", "--all", "--keep-edited")
    assert (workspace / "b").stat().st_size == len(LARGE)


def test_an_append_to_a_log_that_could_not_be_kept_stops_no_other_undo(workspace):
    set_limits(state_mb=1)
    repository(workspace, {"README": "hello\n", ".gitignore": "*.log\n"})
    (workspace / "dev.log").write_bytes(os.urandom(3 << 20))
    with Gate(workspace) as gate:
        passes(gate, "echo a >> dev.log", "echo agent >> README", "rm dev.log")
    assert "did not take back dev.log" in rig(workspace, "undo", "--all", "--keep-edited")
    assert (workspace / "README").read_text() == "hello\n"


def test_a_merged_redo_does_not_put_nothing_in_the_place_of_a_dropped_version(workspace):
    set_limits(state_mb=1)
    repository(workspace, {"a": "1\n2\n3\n4\n"})
    with Gate(workspace) as gate:
        passes(gate, f"echo agent >> a; {FLOOD[0]}", *FLOOD)
    rig(workspace, "undo", "--all")
    sh(workspace, "sed -i 1imine a")
    assert "no longer has" in attempt(workspace, "redo", "--merge").stderr
    assert not (workspace / "flood").exists()


@pytest.mark.parametrize("name", ["test_output_parser.py", "test_results.md", "report.html", "report.txt", "main.d"])
def test_the_users_ignored_text_is_not_output_for_its_name_alone(workspace, name):
    repository(workspace, {".gitignore": "scratch/\n"})
    write(workspace, {f"scratch/{name}": MINE, "scratch/deps.d": "main.o: main.c main.h\n"})
    with Gate(workspace) as gate:
        passes(gate, "rm scratch/deps.d")
        assert run(gate, "rm -r scratch").held
    assert (workspace / "scratch" / name).read_text() == MINE
