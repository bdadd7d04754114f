"""One call, from the checks before it to its stored result."""
