"""Takes a conversation's calls to the core, one at a time, and words what comes back."""
