"""Tells a step that is only a program writing its output. Such a step is not shown, and does not use up an undo."""

import re
from collections.abc import Callable

from rig.core.facts.records import Facts
from rig.core.sandbox.layer import Layer

_LOG = re.compile(r"(?i)\.log(\.\d+)?$")
_MAY_BE_A_LOG = re.compile(r"(?i)(^|[/.])(logs?|out|err|pid)($|[/.])")
# More of a tool's output than this is an install or a whole build.
_MANY = 200


def is_routine(open_layer: Callable[[], Layer] | None, facts: Facts) -> bool:
    """A log need not be ignored. An agent's source can be named like one, so its view has to have that open too.

    There is no `open_layer` for a job.
    """

    def is_log(path: str) -> bool:
        if not _MAY_BE_A_LOG.search(path) or _LOG.search(path) or not open_layer:
            return bool(_MAY_BE_A_LOG.search(path))
        with open_layer() as layer:
            return layer.is_open_for_writing(path)

    if open_layer and sum(folder not in facts.caches for folder in facts.rebuildable.values()) > _MANY:
        return False
    others = (change for change in facts.changes if change.matters and change.path not in facts.rebuildable)
    return all(c.after and c.after.size >= (c.before.size if c.before else 0) and is_log(c.path) for c in others)
