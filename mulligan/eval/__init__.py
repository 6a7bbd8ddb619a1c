"""Trials, drills, measures, statistics and suites. Private."""
