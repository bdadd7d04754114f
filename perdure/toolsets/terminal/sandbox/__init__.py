"""Bubblewrap around shell commands. The worker plans what a command may see, and its supervisor carries that out."""
