import os
import threading
from http.server import ThreadingHTTPServer

import pytest
from support import repository
from wrap.scene import AGENTS, LiveAgent, Upstream


@pytest.fixture
def project(workspace, tmp_path, monkeypatch):
    """A repository, and under each agent's name a program that runs its first argument as a script."""
    repository(workspace, {"app.py": "x = 1\n", "lib/a.py": "a = 1\n", ".gitignore": ".env\n"})
    (tmp_path / "bin").mkdir()
    for name in (*AGENTS, "stranger"):
        (tmp_path / "bin" / name).write_text('#!/bin/bash\neval "$1"\n')
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "CLAUDE", "OPEN", "CODEX_", "QWEN_", "MSWEA_")) or "proxy" in name.lower():
            monkeypatch.delenv(name)
    return workspace


@pytest.fixture
def server():
    """A listener on loopback, which keeps each request and repeats its headers in the reply."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Upstream) as listening:
        listening.requests, listening.url = [], f"http://127.0.0.1:{listening.server_port}"
        threading.Thread(target=listening.serve_forever, args=(0.01,), daemon=True).start()
        yield listening
        listening.shutdown()


@pytest.fixture
def start(project):
    """Starts a wrapped shell in the project, and ends it if the test does not."""
    agents = []

    def start(folder=project):
        agents.append(LiveAgent(folder))
        return agents[-1]

    yield start
    for agent in (each for each in agents if each.process.poll() is None):
        agent.kill()
