"""The typed values that cross Temporal or rest in the store. This package imports nothing else of Perdure's.

Old histories and stores must load, so a new field needs a default, and a default never changes: fields at their
default are not written.
"""
