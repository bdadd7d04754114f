"""Slack: each run is a thread. A worker connects outwards, so no public address is needed."""
