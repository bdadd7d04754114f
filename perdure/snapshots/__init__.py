"""Snapshots of a workspace, and what is made of them: diffs and undoing."""
