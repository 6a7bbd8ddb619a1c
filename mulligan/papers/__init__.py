"""Code that only reproduces a paper: the reflection and memory suites, and the forecast of unrecovered errors.

This package is not part of the public API.
"""
