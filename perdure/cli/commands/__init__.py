"""The commands. `../app.py` lists them, in the groups of `--help`."""
