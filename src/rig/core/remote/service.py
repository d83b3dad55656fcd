"""Answers a command that wants to list, fetch, push or use gh. Start reading here.

Git's helper in the sandbox only asks. Which remote is meant, what it has and what a push holds are found out here.
An answer is one line of JSON, and after a fetch a pack.
"""

import os
import re
import socket
import tempfile
import threading
from collections.abc import Callable
from functools import partial
from typing import IO

import msgspec

from rig.core.basics.errors import RigError
from rig.core.basics.state import scratch_folder
from rig.core.basics.types import Verdict
from rig.core.policy import remotes
from rig.core.remote import gh
from rig.core.remote.depot import Depot, without_login
from rig.core.remote.outgoing import is_forward, outgoing, present
from rig.core.remote.requests import Fetch, Gh, ListRefs, Push, Request, ToRemote, Update
from rig.core.workspace import Workspace

_MAX_REQUEST = 16 << 20
_THERE = "there"
# Takes verdicts, and whether a yes could not be taken back. It journals them, and raises RigError for a no.
Approve = Callable[[list[Verdict], bool], None]
_at_once = threading.Semaphore(4)


def serve(workspace: Workspace, is_secret: Callable[[str], bool], approve: Approve, connection: socket.socket) -> None:
    with (
        _at_once,
        scratch_folder(workspace.state) as scratch,
        tempfile.TemporaryFile(dir=scratch) as pack,
        connection.makefile("rb") as client,
    ):
        try:
            request = msgspec.json.decode(client.readline(_MAX_REQUEST), type=Request)
            workspace.require_same_place()
            workspace.policy.catch_up()
            depot = Depot(workspace.repository, workspace.policy.limits, scratch)
            work = _Answering(workspace, depot, is_secret, approve)
            if isinstance(request, Push):
                _receive(client, pack, workspace.policy.limits.disk_mb)
            answer = work.answer(request, pack)
        except (RigError, OSError, ValueError, msgspec.DecodeError) as error:
            request, answer = None, {"error": without_login(str(error)).encode(errors="replace").decode()}
        connection.sendall(msgspec.json.encode(answer) + b"\n")
        if isinstance(request, Fetch):
            pack.seek(0)
            connection.sendfile(pack)


def _receive(client: IO[bytes], pack: IO[bytes], megabytes: int) -> None:
    while data := client.read(1 << 20):
        if pack.write(data) and pack.tell() > megabytes << 20:
            raise RigError(f"the push passed the limit disk_mb = {megabytes}")
    pack.seek(0)


class _Answering:
    def __init__(self, workspace: Workspace, depot: Depot, is_secret: Callable[[str], bool], approve: Approve) -> None:
        self._top, self._policy, self._depot = workspace.repository.top, workspace.policy, depot
        self._is_secret, self._approve = is_secret, approve

    def answer(self, request: Request, pack: IO[bytes]) -> dict[str, object]:
        if isinstance(request, Gh):
            return self._gh(request)
        for_push = isinstance(request, Push) or (isinstance(request, ListRefs) and request.for_push)
        url = self._choose(request, for_push=for_push)
        reading = remotes.reading(self._policy, url)
        if isinstance(request, Push):
            return self._push(request, url, reading, pack)
        if isinstance(request, Fetch):
            self._approve([reading], False)
            return self._fetch(request, pack)
        had = present(self._depot, request.had)
        if for_push and reading.decision != "allow":
            return {"refs": None, "had": had}  # The question about the push will cover this too.
        self._approve([reading], False)
        return {"refs": self._list("--symref"), "had": had}

    def _urls(self, name: str, *options: str) -> list[str]:
        """As git would use them. A folder's is from the top of the work tree."""
        urls = self._depot.real("remote", "get-url", *options, "--", name)
        return [x if re.match(r"[^/]+:", x) else os.path.normpath(self._top / os.path.expanduser(x)) for x in urls]

    def _choose(self, request: ToRemote, *, for_push: bool) -> str:
        """Returns its address, with no login in it."""
        settings, name = self._depot.users_settings, request.remote
        pushurls, urls = ([x for key, x in settings if key == f"remote.{name}.{kind}"] for kind in ("pushurl", "url"))
        used = self._urls(name, "--all", *["--push"] * for_push) if urls else []
        for written, url in zip((for_push and pushurls) or urls, used, strict=False):
            if without_login(request.url) in map(without_login, (written, url)):
                self._depot.add_remote(name, url, known_as=_THERE)
                return without_login(url)
        raise RigError(
            "that is not the address which this remote has in the user's repository."
            " If they have just changed it, restart the agent"
        )

    def _list(self, *options: str) -> list[str]:
        return [os.fsencode(row).decode(errors="replace") for row in self._depot.git("ls-remote", *options, _THERE)]

    def _bring(self, objects: list[str], *settings: str) -> None:
        options = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--stdin")
        if objects:
            self._depot.git(*settings, "fetch", *options, _THERE, given=objects)

    def _fetch(self, request: Fetch, pack: IO[bytes]) -> dict[str, object]:
        # A partial clone asks for a file's content, which the server leaves out if it hears of a commit that has it.
        self._bring(request.wanted, *([] if request.had else ["-c", "fetch.negotiationAlgorithm=noop"]))
        revisions = [*request.wanted, *(f"^{commit}" for commit in present(self._depot, request.had))]
        self._depot.git("pack-objects", "--revs", "--stdout", "--missing=allow-promisor", given=revisions, into=pack)
        return {}

    def _push(self, push: Push, url: str, reading: Verdict, pack: IO[bytes]) -> dict[str, object]:
        depot, approved = self._depot, list[Verdict]()
        depot.git("index-pack", "--stdin", "--fsck-objects", given=pack)
        tips = [each.new for each in push.updates if each.new and each.ref.startswith(remotes.HEADS)]
        if set(depot.git("cat-file", "--batch-check=%(objecttype)", given=tips)) & {"tag", "tree", "blob"}:
            raise RigError("a branch can name only a commit")  # The remote would say so too, but keep the object.
        if reading.decision != "allow":  # Not even the remote's host hears of it before a yes.
            approved = self._judge(push, url, push.known, [each for each in push.updates if _insists(each)])
            is_covered = reading.rule == remotes.FETCH and reading.decision == "ask"
            self._approve([*approved, *([] if is_covered else [reading])], True)
        there = {ref: commit for commit, ref in (row.split("\t") for row in self._list())}
        followed = [there[ref] for ref in ("HEAD", *push.followed, *(x.ref for x in push.updates)) if ref in there]
        self._bring(followed)
        forced = [x for x in push.updates if _insists(x) and not is_forward(depot, x, there.get(x.ref))]
        # Anyone can put a commit on another kind of ref, as a pull request from a fork does.
        theirs = [commit for ref, commit in there.items() if ref.startswith((remotes.HEADS, "refs/tags/"))]
        verdicts = self._judge(push, url, theirs, forced)
        if verdicts := [each for each in verdicts if each not in approved]:
            self._approve(verdicts, True)
        # Git moves any other branch only forward.
        leases = [f"--force-with-lease={x.ref}:{x.lease}" for x in forced if x.lease is not None]
        targets = [f"{'+' * (x in forced and x.force)}{x.new or ''}:{x.ref}" for x in push.updates]
        options = [*push.switches, *leases, *(f"--push-option={each}" for each in push.options)]
        done = depot.run("git", "push", "--porcelain", "--no-verify", *options, _THERE, *targets)
        rows = [row for row in done.stdout.decode(errors="replace").splitlines() if "\t" in row]
        return {"rows": rows, "errors": without_login(done.stderr.decode(errors="replace"))}

    def _judge(self, push: Push, url: str, theirs: list[str], forced: list[Update]) -> list[Verdict]:
        policy = self._policy
        branches = (row.split() for row in self._depot.real("for-each-ref", remotes.HEADS))
        pushed = {each.ref for each in push.updates}
        users = [commit for commit, _, ref in branches if not remotes.may_push(policy, ref) and ref not in pushed]
        move = partial(remotes.moving, policy, push.remote, url)
        verdicts = [move(x.ref, deletes=x.new is None, forces=x.new is not None and x in forced) for x in push.updates]
        found = outgoing(self._depot, push, theirs, users, self._is_secret)
        return verdicts + remotes.sending(policy, found, push.options)

    def _gh(self, request: Gh) -> dict[str, object]:
        words, urls = gh.arguments(request), {name: self._urls(name) for name in self._depot.real("remote")}
        if not urls.get(request.remote):
            raise RigError(f"the user's repository has no remote {request.remote!r}")
        self._depot.add_remote(request.remote, urls[request.remote][0], known_as="origin")
        url = without_login(urls[request.remote][0])
        verdicts = [remotes.reading(self._policy, url, with_gh=True)]
        if request.command == gh.CREATE:
            more = [f"--{name} {value}" for name, value in request.options if name not in gh.PLAIN]
            head, holds_secret = dict(request.options).get("head", ""), self._is_secret("\n".join(words))
            owner, _, branch = head.partition(":")
            if branch and owner.lower() in (gh.owner_of(url) for each in urls.values() for url in each):
                head = branch  # The user's own fork.
            verdicts = [each for each in verdicts if each.rule != remotes.FETCH or each.decision == "deny"]
            verdicts += remotes.pull_request(self._policy, url, head, more, holds_secret=holds_secret)
        self._approve(verdicts, request.command == gh.CREATE)
        done = self._depot.run("gh", *words)
        output, errors = (text.decode(errors="replace") for text in (done.stdout, done.stderr))
        return {"output": output, "errors": without_login(errors), "code": done.returncode}


def _insists(update: Update) -> bool:
    return update.force or update.lease is not None
