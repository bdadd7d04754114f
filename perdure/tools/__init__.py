"""Tools: how they are declared, checked and run, and the built-in ones."""
