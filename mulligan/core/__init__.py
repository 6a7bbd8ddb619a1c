"""The records, the recipe, the run folder and the errors that every other package builds on.

This package is private.
"""
