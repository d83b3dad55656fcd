"""A check: the user's command, run on waiting work as it would be after landing. It changes neither side.

running.py       the whole of one check. Start reading here
merged_view.py   shows a merge to a command: its files, and its refs and index
users_work.py    a digest of the user's work, by which a result is known to be stale
records.py       the last result, and whether it still holds
"""
