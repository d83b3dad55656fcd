"""Describes the tools to the model."""

import re
from typing import Any

import msgspec

from rig.tools.table import TOOLS


def tool_schemas(*, outside: bool = True) -> list[dict[str, Any]]:
    """Without `outside`, the model hears nothing of that option. A small one would try it, and be refused."""
    schemas = []
    for name, tool in TOOLS.items():
        schema = msgspec.json.schema(tool)["$defs"][tool.__name__]
        # Only the types are sent. Local servers turn lengths and patterns into grammars, and then fail on them.
        properties = {key: {"type": value["type"]} for key, value in schema["properties"].items()}
        description = " ".join(schema["description"].split())
        if not outside:
            properties.pop("outside", None)
            description = re.sub(r"[^.]*`outside`[^.]*\.", "", description)
        parameters = {"type": "object", "properties": properties, "required": schema["required"]}
        function = {"name": name, "description": description, "parameters": parameters}
        schemas.append({"type": "function", "function": function})
    return schemas
