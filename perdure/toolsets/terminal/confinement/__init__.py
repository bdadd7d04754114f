"""The part of the sandbox that runs in a command's supervisor, and so has only the standard library."""
