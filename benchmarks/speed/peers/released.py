"""The first release of Perdure, which the rig puts first on the path."""

from benchmarks.speed.peers.perdure import serve

__all__ = ["serve"]
