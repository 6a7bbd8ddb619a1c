"""The suites, which are evaluations beyond the trials that a user asks for by name.

This package is not part of the public API.
"""
