"""Merges work that the user's own has overtaken. Git does the merging, in a scratch repository in the sandbox.

work.py         what goes in, and what comes out
merge.py        the whole: each repository, then the files. Start reading here
repository.py   one repository: its refs, each HEAD and index, and the objects that they need
refs.py         where each ref goes
heads.py        where HEAD goes
commits.py      questions about history, and replaying commits
taken_back.py   the user's edits that those commits would bring back
index.py        what is staged
files.py        what each file and folder becomes
snapshots.py    those files, as trees
layout.py       where each goes, if a file and a folder want the same path
late.py         merges the index or the files, given what the user has committed since
trees.py        one three-way merge

No promise rests on this: what comes of it is a proposal like any other.
"""
