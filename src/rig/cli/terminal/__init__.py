"""Writes to a terminal, reads from one, and puts questions there."""
