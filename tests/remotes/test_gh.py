"""The real gh, against a mock of GitHub's API on a socket that its settings name."""

import json
import os
import re
from http.server import BaseHTTPRequestHandler

import pytest
from remotes.conftest import SECRET
from remotes.servers import OnUnixSocket, serving
from support import rules, run, sh, write

pytestmark = pytest.mark.more
TOKEN = "made-up-token-9d41c7e2b0a6"
REPOSITORY = {
    "id": "R",
    "name": "app",
    "owner": {"login": "team"},
    "viewerPermission": "WRITE",
    "hasIssuesEnabled": True,
    "defaultBranchRef": {"name": "main"},
}
ISSUE = {"__typename": "Issue", "number": 7, "title": "It is slow", "state": "OPEN"}


class Api(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        assert TOKEN in self.headers["Authorization"]
        self.server.seen.append(request)
        name = re.search(r"(?:query|mutation) (\w+)", request["query"])[1]
        data = {
            "PullRequestCreate": {"createPullRequest": {"pullRequest": {"url": "https://github.com/team/app/pull/8"}}},
            "PullRequestForBranch": {"repository": {"pullRequests": {"nodes": []}}},
            "IssueByNumber": {"repository": {"hasIssuesEnabled": True, "issue": ISSUE}},
            "IssueList": {"repository": {"hasIssuesEnabled": True, "issues": {"nodes": [ISSUE]}}},
            "RepositoryNetwork": {"repo_000": REPOSITORY},
        }.get(name, {"repository": REPOSITORY})
        self.wfile.write(
            b"HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n\r\n" + json.dumps({"data": data}).encode()
        )

    def log_message(self, *_):
        pass


@pytest.fixture
def api(forge, project, home, tools, monkeypatch):
    sh(
        project,
        f"git remote set-url origin https://github.com/team/app.git; git config remote.origin.pushurl {forge.url}",
    )
    (home / "bin").mkdir()
    (home / "bin/gh").symlink_to(f"{tools}/gh")
    monkeypatch.setenv("PATH", f"{home}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("GH_TOKEN", TOKEN)
    folder = os.open(home, os.O_PATH)  # A socket's path has to be short.
    address = f"/proc/{os.getpid()}/fd/{folder}/api"
    write(home, {".config/gh/config.yml": f'version: "1"\nhttp_unix_socket: {address}\n'})
    with serving(OnUnixSocket(address, Api)) as server:
        server.seen = []
        server.created = lambda: [x["variables"]["input"] for x in server.seen if "createPullRequest" in x["query"]]
        yield server
    os.close(folder)


def test_a_pull_request_for_an_allowed_branch(api, rig, open_gate):
    gate = open_gate()
    run(gate, "git switch -qc agent/x; git commit -q --allow-empty -m 'Go faster' -m 'By a lot.'")
    assert rules(run(gate, "gh pr create --fill")) == {"remote.pull-request"}
    assert rules(run(gate, "gh issue view 7")) == {"remote.fetch"} and api.seen == []
    rig("allow", "push", "agent/*")
    result = run(gate, "git push -qu origin HEAD && gh pr create --fill")
    assert result.exit_code == 0 and "/pull/8" in result.output, result.output
    assert run(gate, "echo '--web $(id)' | gh pr create -R team/app -d -t=-x -F - -B main").exit_code == 0
    made = [(x["headRefName"], x["title"], x["body"], x["draft"]) for x in api.created()]
    assert made == [("agent/x", "Go faster", "By a lot.", False), ("agent/x", "-x", "--web $(id)\n", True)]
    assert "It is slow" in run(gate, "gh issue view 7 --json title").output
    assert "It is slow" in run(gate, "gh issue list -L 5 --json title").output


def test_what_gh_is_not_lent_for(api, project, rig, open_gate):
    rig("allow", "push", "agent/*")
    gate, create = open_gate(), "gh pr create -t title"
    harmful = (f"{create} -b body -H release", f"{create} -b {SECRET} -H agent/x")
    shows_token = "gh issue view 7 --json title --jq env.GH_TOKEN"
    for command in (
        *harmful,
        f"{create} -b body -H stranger:agent/x",
        f"{create} -b body -H agent/x --label automerge",
        "gh auth token",
        "gh pr merge 8",
        "gh api user",
        "gh issue view 7 -R team/private",
        "gh issue view https://github.com/team/private/issues/7",
        "gh issue list --search repo:team/private",
        "gh issue list --json title --template '{{.}}'",
    ):
        result = run(gate, command)
        assert result.exit_code and TOKEN not in result.output and api.seen == [], command
    assert TOKEN not in run(gate, shows_token).output and TOKEN in sh(project, shows_token)
    for command in harmful:
        sh(project, command)
    assert len(api.created()) == 2


def test_with_a_fork_each_request_goes_to_the_repository_that_was_meant(api, project, rig, open_gate):
    sh(project, "git remote add upstream https://github.com/big/app.git; git switch -qc agent/x")
    rig("allow", "push", "agent/*")
    gate = open_gate()
    for options, owner in (("", "big"), ("-R team/app", "team")):
        run(gate, f"gh issue view 7 --json title {options}")
        assert api.seen[-1]["variables"]["owner"] == owner
    run(gate, "gh pr create -t title -b body")
    assert [each["headRefName"] for each in api.created()] == ["team:agent/x"] and gate.asked == []
    api.seen.clear()
    assert run(gate, "git init -q /tmp/other; cd /tmp/other; gh issue view 7").exit_code and api.seen == []


def test_a_remote_on_another_host_is_neither_asked_nor_taken_for_a_fork(api, forge, project, rig, open_gate):
    sh(project, f"git remote rename origin hub; git remote add origin {forge.url}")
    sh(project, "git remote add upstream https://git.example.test/big/app.git; git switch -qc agent/x")
    rig("allow", "push", "agent/*")
    assert run(open_gate(), "git push -q hub agent/x && gh pr create -t title -b body").exit_code == 0
    assert [each["headRefName"] for each in api.created()] == ["agent/x"]
