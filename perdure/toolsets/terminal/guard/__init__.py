"""The shell guard: what a command would do, and whether a person must see it first."""
