"""What a wrapped agent is given: its program, home and terminal, and the way to its model."""
