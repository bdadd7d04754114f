"""Processes on this machine: the embedded Temporal server, fetched programs, and the hosts of `perdure run`."""
