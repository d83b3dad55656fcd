"""The first half of the path: carries out a call on a draft, and hands that to gate.py. Start at gated.py."""
