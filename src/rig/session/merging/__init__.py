"""Merges work that the user's own has overtaken. Git does the merging, in a scratch repository in the sandbox.

No promise rests on this: what comes of it is a proposal like any other.
"""
