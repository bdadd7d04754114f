"""Requests to a model: for the next step, for a summary, and to compact the context."""
