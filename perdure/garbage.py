"""Python looks for garbage so often that it costs a third of start-up, and a tenth of a busy worker's CPU."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

THRESHOLD = 50_000


@contextmanager
def rare_collections() -> Iterator[None]:
    """A program that has turned collection off, or made it rarer still, keeps its setting."""
    before = gc.get_threshold()[0]
    gc.set_threshold(before and max(before, THRESHOLD))
    try:
        yield
    finally:
        gc.set_threshold(before)
