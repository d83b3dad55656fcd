"""`rig policy`: show the effective policy, and where each part came from."""

import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click
from msgspec.structs import asdict

from rig.api import load_policy
from rig.cli.terminal.live import tell
from rig.cli.terminal.screen import counted, paint
from rig.core.basics.text import visible
from rig.journal.origin import origin_under, system_layer
from rig.session import remedies, stored
from rig.tools import classic

if TYPE_CHECKING:
    from rig.core.facts.records import Evidence
    from rig.core.policy.rules import Policy
    from rig.core.store.ledger import Grant

# A layer's name, and the lines that it adds to a section.
Rows = Iterable[tuple[str, Iterable[str]]]


@click.command("policy")
@click.option("--policy", "choice", metavar="guarded|classic|FILE", help="The policy to show.")
@click.option("--forget", is_flag=True, help='Clear all that `rig allow` and answers of "always" have allowed here.')
def command(choice: str | None, forget: bool) -> None:
    """Show the rules that apply in this project, and where each came from.

    What you have allowed is at the end. To allow more, see `rig allow --help`.
    """
    grants = stored.answers_of_always(tell, forget=forget)
    if forget:
        click.echo(f'Forgot {counted(len(grants), "answer")} of "always".')
        if place := stored.forget_all_allowed():
            click.echo(visible(f"Forgot all that `rig allow` had allowed in {place}."))
        return
    policy = load_policy(Path.cwd(), choice)
    click.echo(f"Policy: {policy.name}")
    if policy.name == "classic":
        click.echo(f"Warning: {classic.WARNING}")
    for title, rows in (*_sections(policy), _allowed(policy), _answers(policy, grants)):
        click.echo("\n" + paint(title, bold=True))
        lines = [f"  {layer:<10} {visible(line)}" for layer, texts in rows for line in texts]
        click.echo("\n".join(lines) or "  none")


def _allowed(policy: "Policy") -> tuple[str, Rows]:
    note = "the same command with --remove takes one back"
    if policy.lock_on_allowing:
        note = f"{policy.lock_on_allowing} forbids it, so none applies"
    commands = remedies.commands_that_allowed(stored.allowances_even_if_locked(policy))
    return f"Allowed with `rig allow` ({note})", [("allowed", commands)]


def _answers(policy: "Policy", grants: list["Grant"]) -> tuple[str, Rows]:
    note = "forbidden, so none applies" if "always" in policy.forbid else "`rig policy --forget` clears them"
    rows = []
    for grant in grants:
        scope = ", ".join(grant.scope.split("\0"))
        rows.append(("answer", [f"[{grant.rule}] {grant.reason}", f"  for: {scope}"]))
    return f'Answers of "always" in this workspace ({note})', rows


def _sections(policy: "Policy") -> Iterator[tuple[str, Rows]]:
    layers = [(layer.name, layer.settings) for layer in policy.layers]
    used = {layer.file for layer in policy.layers}
    unused = [str(file) for file in policy.files if str(file) not in used]
    yield "Layers", [*((layer.name, [layer.file]) for layer in policy.layers), ("not in use", unused)]
    yield "Journal", _in_journal(policy)
    yield "Forbidden", [(name, _listed(each.forbid)) for name, each in layers]
    listed = [(name, each.model.hosts) for name, each in layers if each.model.hosts is not None]
    if listed:
        yield "Model endpoints (each list must allow one)", [(name, _listed(x) or ["none"]) for name, x in listed]
    if policy.name == "classic":
        yield "Danger signs (ask)", [("built-in", _listed(map(repr, classic.DANGER_SIGNS)))]
        yield "Safe prefixes (allow)", [("built-in", _listed(map(repr, classic.SAFE_PREFIXES)))]
    else:
        yield from _guarded_sections(policy)
    source = {key: name for name, each in layers for key in each.limits}
    limits = asdict(policy.limits).items()
    yield "Limits", [(source.get(key, "built-in"), [f"{key} = {value}"]) for key, value in limits]


def _in_journal(policy: "Policy") -> Rows:
    yield "all", [f"policy_hash {origin_under(policy)['policy_hash']}"]
    if system := system_layer(policy):
        yield "system", [f"system_policy {system.sha256}"]
    for kind, address in stored.collectors(policy).items():
        yield "system", [f"sent to {address} ({kind}), {counted(stored.count_unsent(kind), 'journal')} waiting"]


def _guarded_sections(policy: "Policy") -> Iterator[tuple[str, Rows]]:
    layers = [(layer.name, layer.settings) for layer in policy.layers]
    titles = {"command": "Commands (default: allow)", "host": "Hosts (default: ask)", "path": "Path rules"}
    for kind, title in titles.items():
        rows = []
        for name, each in layers:
            for rule in each.rules()[kind]:
                access = f" to {rule.access}" if hasattr(rule, "access") else ""
                rows.append((name, [f"{rule.decision}{access} [{rule.id}] {rule.reason}"]))
                rows.append((name, [f"  {line}" for line in _listed(rule.match)]))
        yield title, rows
    for key, title, more in (
        ("secret", "Secret paths", ()),
        ("not_secret", "Exempt from the built-in secret paths", policy.builtin.public),
        ("protected", "Protected paths", policy.builtin.editor_and_ci),
        ("disposable", "Disposable paths", ()),
        ("not_rebuildable", "Never taken for a tool's output", ()),
        ("readable", "Extra readable folders", ()),
    ):
        listed = [(name, _listed(getattr(each.paths, key))) for name, each in layers]
        yield title, [("built-in", _listed(more)), *listed]
    evidence = [f"{each.id}: {_described(each)}" for each in policy.evidence]
    yield "Rebuildable folders, if your git ignores them", [("built-in", evidence)]
    output = [*policy.plain_output.names, "programs, archives and XML test reports, by their first bytes"]
    yield "Rebuildable files, if your git ignores them", [("built-in", output)]
    yield "Variables passed on", [(name, _listed(each.env.allow)) for name, each in layers]
    yield "Variables held back", [("built-in", ["RIG_API_KEY"]), *((n, _listed(x.env.deny)) for n, x in layers)]
    # Names only, because an index URL may hold a token and this output gets pasted into reports.
    source = {key: name for name, each in reversed(layers) for key in each.env.set}
    yield "Variables with a fixed value", [(source[key], [key]) for key in policy.environment({})]


def _described(evidence: "Evidence") -> str:
    if evidence.mark:
        return f"a folder that holds {evidence.mark}"
    if not evidence.manifests:
        return ", ".join(evidence.folders)
    return f"{', '.join(evidence.folders)} beside {' or '.join(evidence.manifests)}"


def _listed(items: Iterable[str]) -> list[str]:
    return textwrap.wrap(", ".join(items), 84, break_long_words=False, break_on_hyphens=False)
