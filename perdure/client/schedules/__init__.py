"""Schedules: a run at set times."""
