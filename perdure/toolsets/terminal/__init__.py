"""The `terminal` set: shell commands, and the guard and sandbox around them."""
