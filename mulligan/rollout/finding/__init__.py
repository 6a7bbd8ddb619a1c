"""Finds a task's known-good calls in a model's plays of it, or in logs that ended well."""

PLAYS = 4
"""How often a request is played by default. `--help` shows it, so it stands where nothing else is imported."""
