"""Named drafts: making one, what is noted about it, and working in it."""
