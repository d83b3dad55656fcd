"""The verdicts on what a call asks for beside file changes: a secret, a host, or leaving the sandbox."""

import os
from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

from msgspec.structs import replace

from rig.core.basics.errors import Forbidden
from rig.core.basics.types import Verdict, strictest
from rig.core.door.addresses import TOOLS
from rig.core.policy import hosts
from rig.core.policy.rules import Policy

NO_RULE = Verdict("allow", "guarded.default", "no rule applies before it runs")
JOB_GOES_ON = Verdict("allow", "guarded.job", "a background job that this command started has changed files")
OUTSIDE_A_DRAFT = Verdict(
    "deny",
    "draft.outside",
    "would run outside the sandbox, on the real files and not the draft's. Land the draft first",
)


def error(reason: str) -> Verdict:
    """Any error or doubt in the gate is a refusal."""
    return Verdict("ask", "gate.error", reason)


def unconfined(policy: Policy, rule: str, reason: str) -> Verdict:
    """For what would happen outside the sandbox. It has no scope, because only a person can allow it, each time."""
    return Verdict("deny" if "outside" in policy.forbid else "ask", rule, reason)


def reading(policy: Policy, path: str, other_names: Iterable[str]) -> Verdict | None:
    found = [verdict for name in (path, *other_names) if (verdict := policy.read_verdict(name))]
    if not found:
        return None
    verdict = strictest(found)
    scope = "" if verdict.rule in policy.locked else f"reads {path}"
    return replace(verdict, reason=f"reads {path}, {verdict.reason}", paths=(path,), scope=scope)


def writing_in_draft(policy: Policy, *names: str) -> Verdict | None:
    """No file change asks in a named draft. But what no yes could land is refused at once."""
    for name in names:
        if (verdict := policy.write_verdict(name)) and verdict.decision == "deny":
            return replace(verdict, reason=f"writes {name}, {verdict.reason}", paths=(name,))
    return None


def loopback_name(policy: Policy, address: str, port: int) -> str:
    """A connection to the machine's loopback comes with an address alone, where a rule may have named `localhost`."""
    if address not in ("127.0.0.1", "::1"):
        return address
    verdicts = {name: policy.host_verdict(name, port) for name in (address, "localhost")}
    for name, verdict in verdicts.items():
        if verdict.decision == "deny":
            return name
    is_named = policy.names_host("localhost", port) and not policy.names_host(address, port)
    return "localhost" if is_named and verdicts[address].rule == "host.unknown" else address


def connection(policy: Policy, host: str, port: int) -> Verdict:
    verdict = policy.host_verdict(host, port)
    meaning = " (any site, by way of the model provider's own tool)" if host.endswith(TOOLS) else ""
    return replace(verdict, reason=f"connects to {host}:{port}{meaning}, {verdict.reason}")


def require_model_host(policy: Policy, url: str, variables: Mapping[str, str] = os.environ) -> None:
    """Every layer that lists the model's hosts has to cover this one, so a later layer can only narrow the list.

    Without TLS, a proxy that `variables` name reads every request, and so has to be covered too.
    """
    lists = [(layer, patterns) for layer in policy.layers if (patterns := layer.settings.model.hosts) is not None]
    if not lists:
        return
    from rig.core.door.onward import proxy_for  # Late, because it is slow to import.

    endpoint = hosts.in_url(url)
    readers = {endpoint: "may not be a model endpoint"}
    if urlsplit(url).scheme == "http" and (proxy := proxy_for("http", *endpoint, variables)):
        readers[hosts.in_url(proxy.url)] = f"is the proxy in {proxy.variable}, and would read the requests"
    for layer, patterns in lists:
        for (host, port), fault in readers.items():
            if not any(hosts.covers(pattern, host, port) for pattern in patterns):
                raise Forbidden(
                    "model.hosts",
                    f"{host}:{port} {fault}: `[model] hosts` in {layer.file} allows "
                    f"{', '.join(patterns) or 'none'}. Use an endpoint that it allows, or add this one there.",
                )


def model_endpoint(address: str) -> Verdict:
    return Verdict("allow", "host.model", f"sends model requests to {address}, which the user's own settings name")


def may_be_private(policy: Policy, verdict: Verdict, host: str, port: int) -> bool:
    """A person's yes to an address covers a private one. A yes to a name does not, and nor does a wildcard."""
    is_address = host == "localhost" or ":" in host or host.replace(".", "").isdigit()
    return (is_address and verdict.decision == "ask") or policy.names_host(host, port)


def private_address(host: str, port: int, why: str) -> Verdict:
    return Verdict("ask", "host.private", f"connects to {host}:{port}: {why}", scope=hosts.with_port(host, port))
