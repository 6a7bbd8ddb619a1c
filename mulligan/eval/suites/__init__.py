"""Evaluations beyond the trials, each asked for by name. Private."""
