"""Git by value. A call works on a private copy of each git directory, and only values cross to the real one.

values.py     what the values are, and which files hold them
folders.py    which git directories a change set touches
reading.py    has git list them
proposal.py   what is proposed for them, and the checks on its form
arrivals.py   the objects that come with that, checked away from the real repository
history.py    what the user has in git already
comparing.py  whether a real repository's values are as expected, and what a change would let go
crossing.py   how values reach the real repository, under git's own locks

Git does all of the reading and writing, in the sandbox. rig parses none of its formats.
"""
