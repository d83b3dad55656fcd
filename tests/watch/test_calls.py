"""The calls that a wrapped agent reports, as a person at `rig watch` meets them."""

import pytest
from support import wait_for
from watch.scene import HOST_PROMPT, records
from wrap.test_commands import call, report, set_rule

pytestmark = pytest.mark.more


@pytest.mark.parametrize("options", [(), ("--draft", "night")])
def test_calls_are_shown_and_a_command_that_asks_waits_for_the_answer(watch, agent, notices, options):
    set_rule("ask")
    watcher, wrapped = watch(), agent(*options)
    wrapped.run(call("echo 1 > first"))
    watcher.shows("reported $ echo 1 > first")

    for name, reply in (("wanted", "y"), ("unwanted", "n")):
        wrapped.begin(call(f"touch {name}"))
        watcher.asks(HOST_PROMPT, f"touch {name}")
        watcher.answers(HOST_PROMPT, reply)
        assert ("Refused: touches a file" in wrapped.output()) == (reply == "n")
    assert wrapped.run("ls *wanted") == "wanted\n"
    watcher.shows("refused  $ touch unwanted")
    watcher.shows("wrote    first, in a draft" if options else "landed   first")
    watcher.shows("by: $ echo 1 > first" if options else "by: echo 1 > first")
    assert "run it in the agent's sandbox, this once" in watcher.text
    assert [each["through"] for each in records(stage="hook", by="person")] == ["rig watch"] * 2
    wait_for(lambda: any("rig: a command waits for you" in each for each in notices()))

    wrapped.run(report("Bash", command="echo \x1b[2J\x1b]0;title\x07 last"))
    watcher.shows("title")
    assert "reported $ echo 1 > first" in watcher.text


def test_a_file_tools_path_is_shown_from_the_project_and_a_command_as_it_is(watch, agent, project):
    watcher, wrapped = watch(), agent()
    wrapped.run(report("Write", file_path=f"{project}/lib/new.py"))
    watcher.shows("reported Write lib/new.py")
    wrapped.run(report("Bash", command=f"ls {project}/lib"))
    watcher.until(lambda: f"ls{project}/lib" in "".join(watcher.text.split()))
