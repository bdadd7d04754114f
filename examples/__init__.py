"""Example agents, each in a folder, and the demos."""
