"""What the commands do, for Python."""

from .calls import CallResult
from .client import Client
from .run import Forked, Run

__all__ = ["CallResult", "Client", "Forked", "Run"]
