"""Example agents, each in a folder, and the two demos."""
