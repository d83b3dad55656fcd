"""All that the promises rest on. It imports nothing else of rig's. Start reading at gate.py."""
