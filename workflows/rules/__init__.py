"""Pure functions of `RunState`. They decide what the loop does, and import nothing of Temporal."""
