"""What the commands do, for Python."""

from .client import Client
from .run import Forked, Run

__all__ = ["Client", "Forked", "Run"]
