"""A SQLite database and the files beside it are one thing. None of them may be kept or replaced without the rest."""

ENDINGS = ("-wal", "-shm", "-journal")


def main_file(path: str) -> str:
    return next((path.removesuffix(ending) for ending in ENDINGS if path.endswith(ending)), path)


def with_side_files(path: str) -> list[str]:
    """Every name that the same database could have a part under."""
    return [main_file(path) + ending for ending in ("", *ENDINGS)]
