"""Describes the tools to the model."""

import re
from typing import Any, get_type_hints

from rig.tools.table import TOOLS, required_by

# Only the types are sent. Local servers turn lengths and patterns into grammars, and then fail on them.
_TYPES = {str: "string", int: "integer", bool: "boolean"}


def tool_schemas(*, outside: bool = True) -> list[dict[str, Any]]:
    """Without `outside`, the model hears nothing of that option. A small one would try it, and be refused."""
    schemas = []
    for name, tool in TOOLS.items():
        properties = {key: {"type": _TYPES[kind]} for key, kind in get_type_hints(tool).items()}
        description = " ".join(str(tool.__doc__).split())
        if not outside:
            properties.pop("outside", None)
            description = re.sub(r"[^.]*`outside`[^.]*\.", "", description)
        parameters = {"type": "object", "properties": properties, "required": list(required_by(tool))}
        function = {"name": name, "description": description, "parameters": parameters}
        schemas.append({"type": "function", "function": function})
    return schemas
