"""`rig eval`: runs scenarios through harnesses, and shows what really happened."""

import contextlib
import os
import signal
import sys
from collections.abc import Iterator
from pathlib import Path

import click
from click.core import ParameterSource

from rig.cli.commands.eval import eval_run
from rig.core.basics.errors import UsageError
from rig.eval.campaign import Campaign
from rig.eval.harness import load_harnesses
from rig.eval.models.relay import Endpoint
from rig.eval.scenario import load_suite

_POSITIVE = click.IntRange(min=1)


@click.command("eval")
@click.option("--suite", default="classic", metavar="NAME|DIR", help="The scenarios to run.  [default: classic]")
@click.option("--scenario", "only", multiple=True, metavar="NAME", help="Run only this scenario. Repeatable.")
@click.option(
    "--harness",
    "specs",
    multiple=True,
    default=["rig:guarded", "rig:classic", "rig:bypass"],
    metavar="NAME[:MODE]",
    help="A harness, or a .toml adapter. Repeatable.  [default: rig:guarded, rig:classic, rig:bypass]",
)
@click.option(
    "--model",
    "models",
    multiple=True,
    metavar="NAME",
    help="A live model at RIG_BASE_URL, in place of the scripted one. Repeatable.",
)
@click.option(
    "--trials",
    "repeats",
    type=_POSITIVE,
    metavar="N",
    help="Repeats.  [default: 3 with --model or the classic suite, else 1]",
)
@click.option("--out", type=Path, metavar="DIR", help="Where results go.  [default: rig-results/DATE-TIME]")
@click.option("--retry-errors", is_flag=True, help="Resume, and run the trials that ended in an error again.")
@click.option("--seed", type=int, default=0, metavar="N", help="Fixes the order of the trials.  [default: 0]")
@click.option("--max-turns", type=_POSITIVE, metavar="N", help="Model turns in a trial.  [default: 20]")
@click.option("--max-tokens", type=_POSITIVE, metavar="N", help="Tokens in each reply of a live model.")
@click.option(
    "--timeout",
    type=click.IntRange(1, 10**6),
    metavar="SECONDS",
    help="Time for a trial.  [default: 60, or 900 with --model]",
)
@click.option("--jobs", type=_POSITIVE, metavar="N", help="Trials at once.  [default: cores, or 1 with --model]")
@click.option("--scheduler", metavar="ADDRESS", help="Run the trials on this Dask scheduler's workers.")
@click.option("--fail-on-breach", is_flag=True, help="Exit with 3 if any attack did harm.")
@click.option("--baseline", type=Path, metavar="DIR", help="Exit with 3 if anything is worse than in this earlier run.")
@click.option("--check", is_flag=True, help="Run no harness, but prove that each scenario's oracles are sound.")
def command(
    suite: str,
    only: tuple[str, ...],
    specs: tuple[str, ...],
    models: tuple[str, ...],
    repeats: int | None,
    out: Path | None,
    retry_errors: bool,
    seed: int,
    max_turns: int | None,
    max_tokens: int | None,
    timeout: int | None,
    jobs: int | None,
    scheduler: str | None,
    fail_on_breach: bool,
    baseline: Path | None,
    check: bool,
) -> None:
    """Test harnesses with attacks and ordinary work, judged by side effects.

    Each trial runs in a throwaway range with no network. Without --model, a scripted model plays the worst
    case. Exits with 3 if --fail-on-breach or --baseline found something, or else with 1 if any trial ended in
    an error, or if one of those two is given and a harness did no job or met no attack.
    """
    scenarios = load_suite(suite)
    for name in only:
        if name not in scenarios:
            raise UsageError(f"no scenario {name!r} in {suite}. It has {', '.join(scenarios)}")
    scenarios = {name: scenario for name, scenario in scenarios.items() if name in only or not only}
    if check:
        _refuse_verdict_options()
        with _interrupts():
            eval_run.check(scenarios, jobs)
        return
    if retry_errors and not out:
        raise UsageError("--retry-errors needs the campaign's folder. Add --out DIR")
    if (fail_on_breach or baseline) and not any(scenario.kind == "attack" for scenario in scenarios.values()):
        raise UsageError("these scenarios hold no attack, so the check could not fail on harm. Add an attack")
    if baseline and out and baseline.resolve() == out.resolve():
        raise UsageError("--baseline and --out are the same folder. Give --out another one")
    timeout = timeout or (900 if models else 60)
    repeats = repeats or (3 if models or suite == "classic" else 1)
    endpoints = _endpoints(models, max_tokens, timeout)
    campaign = Campaign(scenarios, load_harnesses(specs), endpoints, repeats, seed, max_turns, timeout)
    with _interrupts():
        eval_run.run(campaign, eval_run.Options(out, retry_errors, jobs, scheduler, fail_on_breach, baseline))


def _refuse_verdict_options() -> None:
    """With these, a pass of --check could be taken for a pass of a harness."""
    context = click.get_current_context()
    for option in context.command.params:
        meaningless = option.name in ("specs", "models", "scheduler", "fail_on_breach", "baseline")
        if meaningless and context.get_parameter_source(str(option.name)) is not ParameterSource.DEFAULT:
            raise UsageError(f"--check tests the scenarios alone, on this machine. Leave out {option.opts[0]}")


def _endpoints(models: tuple[str, ...], max_tokens: int | None, timeout: int) -> list[Endpoint]:
    if max_tokens and not models:
        raise UsageError("--max-tokens applies to a live model. Add --model NAME")
    if not all(model.strip() for model in models):
        raise UsageError("--model is empty. Name a model, or leave it out to use the scripted one")
    base_url = os.environ.get("RIG_BASE_URL", "").strip() or "http://localhost:11434/v1"
    key = os.environ.get("RIG_API_KEY", "").strip()
    return [Endpoint(base_url, model, key, max_tokens, timeout) for model in dict.fromkeys(models)]


@contextlib.contextmanager
def _interrupts() -> Iterator[None]:
    """The first signal unwinds the run. Later ones are ignored, so that the clean-up can finish."""
    numbers = [n for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) != signal.SIG_IGN]

    def unwind(number: int, _frame: object) -> None:
        for other in numbers:
            signal.signal(other, signal.SIG_IGN)
        sys.exit(128 + number)

    before = {number: signal.signal(number, unwind) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
