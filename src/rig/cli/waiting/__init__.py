"""Shows the work that waits and the steps that land, for `rig review`, `rig watch` and `rig wrap`."""
