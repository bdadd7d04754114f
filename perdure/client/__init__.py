"""What the commands do, for Python."""

from .client import Client
from .run import CallResult, Forked, Run

__all__ = ["CallResult", "Client", "Forked", "Run"]
