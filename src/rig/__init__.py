"""rig: a coding agent whose gate judges effects.

The names in `__all__` are the whole public Python interface. docs/api.md describes them.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rig.api import Gate
    from rig.core.basics.errors import RigError
    from rig.core.basics.types import Call, Question, Result, Verdict
    from rig.tools.schemas import tool_schemas

__all__ = ["Call", "Gate", "Question", "Result", "RigError", "Verdict", "tool_schemas"]
_HOMES = {"Gate": "rig.api", "RigError": "rig.core.basics.errors", "tool_schemas": "rig.tools.schemas"}


def __getattr__(name: str) -> object:
    # On first use, so that a command which needs no gate does not import one.
    if name not in __all__:
        raise AttributeError(f"module 'rig' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES.get(name, "rig.core.basics.types")), name)
