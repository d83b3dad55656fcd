"""The questions about loss. The user would rather be asked than have to undo.

1. Most of their uncommitted text leaves a place (a file, the index, a stash, a commit) and arrives nowhere.
2. A commit of theirs leaves every ref, and no new commit has its author's date.
3. A database loses half of its rows.
4. More files are removed than the policy's count.
5. Another work tree's HEAD, index or branch changes (`work_trees.py`), or a marker replaces a token (`markers.py`).
6. What the user's shell runs changes, as a virtual environment's `activate` does (`self_running.py`).

These are guesses, and no promise rests on them: whatever a landing replaces is kept. `rules.py` has them as functions
of plain values. `files.py` and `commits.py` apply them, with what `texts.py` reads and `memory.py` remembers.

They miss a small edit to a filtered file or to one that the user renamed, and text that a command copied from a stash
which the user then dropped. tests/advice/test_known_results.py lists rare git sequences with their answers.
"""
