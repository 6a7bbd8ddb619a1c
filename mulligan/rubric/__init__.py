"""The rubric, and the two judges that score turns on it: a model and the built-in rules.

This package is not part of the public API.
"""
