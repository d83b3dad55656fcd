"""Other agents behind the gate: `rig wrap` with its profiles, and `rig mcp`."""
