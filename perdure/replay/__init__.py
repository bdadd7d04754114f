"""Giving past tasks to the present agent, on their recorded results, and comparing the effects."""
