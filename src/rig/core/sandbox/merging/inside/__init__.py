"""The part of a merge that runs in the sandbox, on a draft that is then judged. Start at main.py.

A copy of this folder runs there alone, so it imports only the standard library and its own files.
"""
