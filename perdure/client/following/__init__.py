"""Waiting for a run, and following its events."""
