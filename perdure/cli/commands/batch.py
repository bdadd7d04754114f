"""`perdure batch`."""


def batch() -> None:
    """Start a run for each row of a file."""
