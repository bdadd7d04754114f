"""Runs under random faults, judged from outside. `make chaos` is the long version, and test_chaos.py the short."""
