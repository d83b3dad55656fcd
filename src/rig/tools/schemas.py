"""Describes the tools to the model."""

from typing import Any

import msgspec

from rig.tools.table import TOOLS


def tool_schemas() -> list[dict[str, Any]]:
    schemas = []
    for name, tool in TOOLS.items():
        schema = msgspec.json.schema(tool)["$defs"][tool.__name__]
        # Only the types are sent. Local servers turn lengths and patterns into grammars, and then fail on them.
        properties = {key: {"type": value["type"]} for key, value in schema["properties"].items()}
        parameters = {"type": "object", "properties": properties, "required": schema["required"]}
        function = {"name": name, "description": " ".join(schema["description"].split()), "parameters": parameters}
        schemas.append({"type": "function", "function": function})
    return schemas
