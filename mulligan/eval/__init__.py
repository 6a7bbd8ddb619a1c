"""Trials, drills, metrics and their intervals. Private."""
