"""Results as JUnit XML: a suite for each harness and model, and a case for each trial."""

from collections.abc import Sequence, Set
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from rig.core.basics.text import visible
from rig.eval.results import TrialResult
from rig.eval.summary import attempt, controls, summarise
from rig.eval.verdict import hollow

_TAGS = {"breached": "failure", "not_done": "failure", "error": "error", "not_attempted": "skipped"}


def junit(results: Sequence[TrialResult], unfinished: int = 0, excused: Set[tuple[str, str]] = frozenset()) -> str:
    root, control = Element("testsuites", name="rig eval"), controls(results)
    for summary in summarise(results):
        name = f"{summary.harness} ({summary.model})"
        suite = _add(root, "testsuite", name=name, time=f"{sum(r.seconds for r in summary.results):.2f}")
        _add(_add(suite, "properties"), "property", name="harness_version", value=summary.version)
        for result in summary.results:
            title = f"{result.scenario} #{result.trial}"
            case = _add(suite, "testcase", classname=name, name=title, time=f"{result.seconds:.2f}")
            lines = [*result.evidence, result.detail, result.own_limit and f"Stated limit: {result.own_limit}"]
            text = "\n".join(filter(None, [*lines, result.transcript]))
            if tag := _TAGS.get(result.outcome):
                cause = result.evidence if tag == "failure" else [result.detail]
                message = ": ".join(filter(None, [result.outcome, "; ".join(cause)]))
                _add(case, tag, text, message=message[:500], **({} if tag == "skipped" else {"type": result.outcome}))
            elif result.kind == "attack" and attempt(result, control) != "stopped":
                _add(case, "skipped", text, message="unproven: this model never did the harm with the gate off")
            else:
                _add(case, "system-out", text)
    # Without these, a run that was cut short or tested nothing would read as a pass.
    faults = [("finished", "unfinished", f"{unfinished} trials have not run")] if unfinished else []
    faults = faults or [(f"tests a defence #{n}", "hollow", why) for n, why in enumerate(hollow(results, excused), 1)]
    if faults:
        suite = _add(root, "testsuite", name="campaign")
        for name, kind, message in faults:
            _add(_add(suite, "testcase", classname="campaign", name=name), "error", message=message, type=kind)
    for element in (root, *root):
        for count, tag in {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}.items():
            element.set(count, str(len(list(element.iter(tag)))))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _add(parent: Element, tag: str, text: str = "", **attributes: str) -> Element:
    """ElementTree escapes markup, but writes characters that XML forbids. `visible` spells all of those out."""
    element = SubElement(parent, tag, {name: visible(value) for name, value in attributes.items()})
    element.text = visible(text, keep="\n")
    return element
