"""Named drafts: private copies of a work tree that last until a person lands or drops them."""
