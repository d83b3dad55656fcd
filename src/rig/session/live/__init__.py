"""Keeps a view that lasts, a job's or a wrapped agent's, in step with the real files.

follower.py     the whole: work goes out in steps, and the user's changes come in. Start reading here
outgoing.py     the way out, for one step: to the gate, merged with the user's changes if need be
written.py      what the view's programs have changed since it was last settled
behind.py       what the user has changed that the view does not show yet
bases.py        the version that both sides of a file started from
git_values.py   the same for git's values
snapshot.py     copies a step to a draft, where no program can change it further
steps.py        lands what needs no yes, and keeps the rest waiting
wrapped.py      a wrapped run, from its view to what still waits at its end
runs.py         what is on disk about such a run, for its recovery after a crash

No promise rests on this: each step is a proposal like any other.
"""
