"""rig's own agent at a terminal, for `rig run` and for a conversation."""
