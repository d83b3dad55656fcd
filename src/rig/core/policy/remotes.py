"""The verdicts on reading from one of the repository's remotes, on a push, and on gh."""

import fnmatch
import re
from typing import NamedTuple
from urllib.parse import urlsplit

from msgspec.structs import replace

from rig.core.basics.text import one_line
from rig.core.basics.types import Call, Verdict, strictest
from rig.core.policy.calls import unconfined
from rig.core.policy.rules import Policy

FETCH, PUSH, PULL_REQUEST = "remote.fetch", "command.push", "remote.pull-request"
HEADS = "refs/heads/"
_PORTS = {"http": 80, "https": 443, "git": 9418}


class NewCommits(NamedTuple):
    """The commits of a push that the remote does not have."""

    # Each with whether it is a link. The second leaves out commits on the user's own branches, which have landed.
    paths: set[tuple[str, bool]]
    paths_not_landed: set[tuple[str, bool]]
    holds_secret: bool


def reading(policy: Policy, url: str, *, with_gh: bool = False) -> Verdict:
    """An allowed host is enough for git. gh would go on to another one."""
    verdict = unconfined(policy, FETCH, f"reads from {url} with your login")
    if verdict.decision == "deny":
        return replace(verdict, reason=f"{verdict.reason}, and the policy forbids running anything outside the sandbox")
    named = [each for each in _host_verdicts(policy, url) if each.rule != "host.unknown"]
    if named and (strictest(named).decision != "allow" or not with_gh):
        return replace(strictest(named), reason=f"{verdict.reason}: {strictest(named).reason}")
    is_allowed = policy.allowances.fetch or policy.allowances.push
    return replace(verdict, decision="allow" if is_allowed else "ask", scope=url)


def _host_verdicts(policy: Policy, url: str) -> list[Verdict]:
    """A rule that names a host with no port means its SSH server too. A folder has no host."""
    if short := re.match(r"((?:[^/:@]*@)?(?:\[[^/]*\]|[^/:]+)):(?!//|:)", url):
        url = f"ssh://{short[1]}"
    parts = urlsplit(url.rpartition("::")[2] if re.match(r"\w+::", url) else url)
    ports = [parts.port or _PORTS[parts.scheme]] if parts.scheme in _PORTS else [parts.port or 22, 443]
    return [policy.host_verdict(parts.hostname, port) for port in ports] if parts.hostname else []


def may_push(policy: Policy, ref: str) -> bool:
    return any(fnmatch.fnmatchcase(ref, HEADS + pattern) for pattern in policy.allowances.push)


def moving(policy: Policy, remote: str, url: str, ref: str, *, deletes: bool, forces: bool) -> Verdict:
    name = ref.removeprefix(HEADS)
    words = f"git push {'--force ' * forces}{'--delete ' * deletes}{remote} {name}"
    if (by_text := policy.classify(Call("run", {"command": words}))).decision == "deny":
        return by_text  # The rule holds for a push from a script too.
    if deletes or forces:
        return Verdict("ask", "push.rewrite", f"{'deletes' if deletes else 'forces a push over'} {name} at {url}")
    reason, scope = f"pushes {name} to {url} with your login", name if ref.startswith(HEADS) else ""
    return Verdict("allow" if may_push(policy, ref) else "ask", PUSH, reason, scope=scope)


def sending(policy: Policy, outgoing: NewCommits, options: list[str]) -> list[Verdict]:
    """Every commit counts, so what a later one takes out again does too."""
    verdicts = [_secret("pushes")] if outgoing.holds_secret else []
    if options:
        verdicts.append(Verdict("ask", "push.options", f"gives the remote the options {one_line(' '.join(options))}"))
    by_rule: dict[Verdict, list[str]] = {}
    for path, is_link in sorted(outgoing.paths):
        is_new = (path, is_link) in outgoing.paths_not_landed
        if verdict := policy.write_verdict(path, is_link) if is_new else policy.read_verdict(path):
            by_rule.setdefault(verdict, []).append(path)
    for verdict, paths in by_rule.items():
        reason = f"pushes a commit that changes {paths[0]}, {verdict.reason}"
        verdicts.append(replace(verdict, reason=reason, paths=tuple(paths[:20])))
    return verdicts


def pull_request(policy: Policy, url: str, head: str, more: list[str], *, holds_secret: bool) -> list[Verdict]:
    """`more` are options that act on people or on the repository's automation, such as a label."""
    fits = may_push(policy, HEADS + head) and ":" not in head
    reason = f"opens a pull request for {one_line(head)} at {url}, in your name"
    verdicts = [Verdict("allow" if fits else "ask", PULL_REQUEST, reason, scope="" if ":" in head else head)]
    if more:
        verdicts.append(Verdict("ask", "push.options", f"gives it {one_line(' '.join(more))}"))
    return [*verdicts, _secret("publishes")] if holds_secret else verdicts


def _secret(verb: str) -> Verdict:
    return Verdict("ask", "push.secret", f"{verb} the value of one of your secrets")
