"""Evaluates policies: trials, drills, measures, statistics, the gate and the suites.

This package is not part of the public API.
"""
