"""Short tasks on a real model, judged by code: `make bench-tasks`."""
