"""What keeps the promises, with the help that docs/security.md lists. Start reading at gate.py."""
