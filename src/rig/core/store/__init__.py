"""What rig keeps: the ledger, file content, and the one transition that changes the real files."""
