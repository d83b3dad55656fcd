"""Runs Agent Threat Rules over what was recorded. Nothing here feeds the gate.

`rig detect --json` prints one object, whose texts are all untrusted:

version, pyatr     The versions of this format, which is 1, and of pyatr.
rules, own         How many rules ran, and how many of those were the user's.
skipped, notes     Why each other rule did not run, by id, and warnings.
matches, complete  The number of matches, and whether all was scanned.
journals           A `JournalScan` for each, from journal.py. A match in a prompt or a reply has a null `seq`.
evaluation         Null, or an `EvaluationScan`, from evaluation.py.
"""
