"""Runs a command."""
