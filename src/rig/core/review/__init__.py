"""Shows a person the work that waits, and brings it up to date with their own before gate.py lands it."""
