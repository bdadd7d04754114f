"""Reading what happened in a run: its steps, its health, its report, and the points to fork from."""
