"""Other agents behind the gate: `rig wrap` and `rig mcp`."""
