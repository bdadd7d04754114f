"""The values of a call that say whom or where, and when two such values are the same."""

from .finding import Target, no_targets

__all__ = ["Target", "no_targets"]
