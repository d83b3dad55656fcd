"""What `rig watch` follows: the running agents, the change sets, the journals and the open questions."""
