"""Applying a rehearsal. An application is a run like any other, in which the list takes the model's place."""
