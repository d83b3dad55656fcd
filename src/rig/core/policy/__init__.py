"""Facts in, verdicts out. No I/O except loading."""
