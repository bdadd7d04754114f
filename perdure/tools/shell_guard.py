"""The public import path of the shell guard."""

from perdure.toolsets.terminal.guard import judge

__all__ = ["judge"]
