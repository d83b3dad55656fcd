"""Programs that run inside the sandbox, with no more rights than a command. They use the standard library alone."""
