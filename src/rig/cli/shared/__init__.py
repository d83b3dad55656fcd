"""The options of several commands, and their ways to open a gate, a review or a journal."""
