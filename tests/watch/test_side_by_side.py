"""A day's work: an agent on one terminal, `rig watch` on another, and a user who edits, commits and serves."""

import os

import pytest
from support import sh, wait_for
from watch.scene import CHANGE_PROMPT, HOST_PROMPT
from wrap.scene import RIG


@pytest.mark.more
def test_an_agent_and_the_user_work_in_one_tree(watch, project, server):
    watcher = watch()
    agent = watch((*RIG, "wrap", "--", "claude", "PS1='agent> ' exec bash --norc -i"), until="agent>")

    agent.child.sendline("echo 'y = 2' >> app.py")
    watcher.shows("landed   app.py")
    assert (project / "app.py").read_text() == "x = 1\ny = 2\n"

    sh(project, "echo 'from the user' > note; git add note; git commit -qm 'my own commit'")
    agent.child.sendline("until git log -1 --format=%s | grep own; do sleep 0.1; done; cat note; git status -s")
    for text in ("my own commit", "from the user", " M app.py"):
        agent.shows(text)

    agent.child.sendline(f"curl -s localhost:{server.server_port}/page | head -1")
    watcher.asks(HOST_PROMPT, str(server.server_port))
    assert not server.requests
    watcher.answers(HOST_PROMPT, "y")
    agent.shows("served /page")

    agent.child.sendline("echo rules > AGENTS.md")
    watcher.asks(CHANGE_PROMPT, "AGENTS.md")
    agent.child.sendline("echo 'b = 1' > lib/b.py")
    watcher.shows("landed   lib/b.py")
    assert (project / "lib/b.py").exists() and not (project / "AGENTS.md").exists()
    watcher.answers(CHANGE_PROMPT, "y")
    wait_for((project / "AGENTS.md").exists)

    agent.child.sendline("git add -A; git commit -qm 'its commit'; exit 3")
    agent.shows("steps landed")
    assert agent.child.wait() == 3 and not os.path.lexists(project / ".git/index.lock")
    assert sh(project, "git log -2 --format=%s; git status --short") == "its commit\nmy own commit\n"
