"""Finds out what a change set means: whose each file is, what is secret, and what git did. It only reads."""
