"""The only ways in which a call reaches the machine: in the sandbox, as a file tool, or outside after a yes."""
