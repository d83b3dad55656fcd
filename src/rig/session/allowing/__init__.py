"""What `rig allow` checks and stores. Each kind of allowance is one function."""
