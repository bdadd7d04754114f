"""Batches: a run for each row of a file."""

from .batches import Batches
from .status import Batch, BatchResult

__all__ = ["Batch", "BatchResult", "Batches"]
