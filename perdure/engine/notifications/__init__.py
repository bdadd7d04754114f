"""Bringing a notice to a `[[notify]]` target."""
