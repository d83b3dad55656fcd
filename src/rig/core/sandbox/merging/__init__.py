"""Merges waiting work with what the user has done since, on a new draft."""
