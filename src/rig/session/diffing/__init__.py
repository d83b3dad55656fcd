"""The parts of a diff, which ../diff.py puts into words.

listing.py      which paths are shown, and in what order. It starts no sandbox
sides.py        one side of a path, with its text
comparing.py    hunks, moves and patches, as git finds them
patch.py        the files' changes, for `git apply`
recorded.py     what new commits, stashes and index entries change
only_in_git.py  those of these changes that the files do not have
"""
